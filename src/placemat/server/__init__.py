"""Wires the layers into a server, and starts and stops it."""
