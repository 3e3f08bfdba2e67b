"""The SQL dialects that the engine speaks."""

from enum import Enum


class Dialect(Enum):
    SPANNER = "Spanner GoogleSQL"
    BIGTABLE = "GoogleSQL for Bigtable"
    POSTGRESQL = "Spanner PostgreSQL"

    @property
    def is_spanner(self) -> bool:
        return self is not Dialect.BIGTABLE
