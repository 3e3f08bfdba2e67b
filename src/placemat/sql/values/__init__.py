"""Text forms, ranges and keys of SQL values. Bad text and values out of range raise OutOfRange."""
