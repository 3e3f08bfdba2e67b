"""Spanner's gRPC services. They translate protobuf to the product's own types, and hold no logic."""
