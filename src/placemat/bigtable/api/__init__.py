"""Translates between the Bigtable protobuf APIs and the types of the product."""
