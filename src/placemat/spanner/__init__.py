"""Cloud Spanner."""
