"""Rows and index entries: where they live, their versions, and the rules for reading and changing them."""
