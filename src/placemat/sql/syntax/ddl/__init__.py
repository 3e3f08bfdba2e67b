"""From Spanner's DDL to statements that still hold names. `parser` is the way in, and `tree` is what comes out."""
