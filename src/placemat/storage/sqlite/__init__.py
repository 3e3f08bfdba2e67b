"""The embedded store: one SQLite file, or SQLite in memory."""
