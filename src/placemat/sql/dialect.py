"""The SQL dialects that the engine speaks."""

from enum import Enum


class Dialect(Enum):
    SPANNER = "Spanner GoogleSQL"
    BIGTABLE = "GoogleSQL for Bigtable"
