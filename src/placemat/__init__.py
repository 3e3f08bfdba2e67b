"""One durable server for the gRPC APIs of Cloud Bigtable and Cloud Spanner."""
