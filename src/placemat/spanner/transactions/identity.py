"""What is sent or stored of a transaction: its id, and how it ended."""

from enum import IntEnum

from msgspec import Struct


class IdKind(IntEnum):
    STRONG = 0
    STALE = 1
    READ_WRITE = 2
    PARTITIONED_DML = 3


class TransactionId(Struct, frozen=True, array_like=True):
    kind: IdKind
    database_id: int
    micros: int
    age_micros: int = 0
    is_excluded: bool = False
    """From change streams. Only partitioned DML, of which the server keeps nothing, says so here."""


class Outcome(Struct, frozen=True, array_like=True):
    commit_micros: int
    mutation_count: int
