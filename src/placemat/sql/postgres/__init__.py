"""Spanner's PostgreSQL dialect: what it overrides in the one parser and analyser, and its own values and functions."""
