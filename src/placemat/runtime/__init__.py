"""What every layer stands on: errors, time, fibers and protobuf wire bytes."""
