"""Protocol buffers and enums as SQL values, on the protobuf library."""
