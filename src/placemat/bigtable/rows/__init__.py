"""Rows as they are stored and read: cells, layout, garbage collection and filters."""
