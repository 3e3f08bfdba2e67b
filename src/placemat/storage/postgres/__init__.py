"""Stores in PostgreSQL or Citus, which several servers can share."""

from importlib.util import find_spec

from placemat.runtime.errors import FailedPrecondition

if find_spec("psycopg_pool") is None:
    raise FailedPrecondition("A PostgreSQL store needs Placemat to be installed with its extra `postgres`.")
