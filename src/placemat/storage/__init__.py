"""Ordered maps of bytes, and what both products build directly on them."""
