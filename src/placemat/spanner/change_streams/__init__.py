"""Change streams: recording what commits do to rows, and following that record."""
