"""Timestamps, locks, and the transactions built on them."""
