"""Stores in PostgreSQL or Citus, which several servers can share."""
