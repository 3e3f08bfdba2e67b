"""Replication: carrying each cluster's writes to the others, and knowing when they have arrived."""
