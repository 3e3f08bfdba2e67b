"""Spanner's gRPC services. They check requests, and translate between protobuf and the product's own types."""
