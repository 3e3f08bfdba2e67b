"""A server inside the test's own process."""
