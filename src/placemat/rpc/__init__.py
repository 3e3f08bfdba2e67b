"""gRPC on HTTP/2, and the parts of the Google API conventions that both products share."""
