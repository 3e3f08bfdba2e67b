"""What a write did, in the form in which other clusters repeat it.

Every edit has a stamp: its commit's time, the number of the cluster that made it, and its place in that commit.
Stamps are bytes that sort in that order, so any two edits anywhere have a winner on which all clusters agree.
"""

import struct
from typing import Final

import msgspec

from placemat.bigtable.rows.layout import Span

SET: Final = 1
ADD: Final = 2
DELETE_COLUMN: Final = 3
DELETE_FAMILY: Final = 4
DELETE_ROW: Final = 5
TOKEN: Final = 6

UNREPLICATED: Final = 0
"""The origin of an edit that was made while its table had only one cluster."""

_STAMP: Final = struct.Struct(">QII")
STAMP_BYTES: Final = _STAMP.size
_MAX_PART: Final = (1 << 32) - 1


def make_stamp(commit_micros: int, origin: int = 0, index: int = 0) -> bytes:
    return _STAMP.pack(commit_micros, origin, index)


def last_stamp(commit_micros: int) -> bytes:
    """A stamp that no edit of that time, or of an earlier one, exceeds."""
    return _STAMP.pack(commit_micros, _MAX_PART, _MAX_PART)


def commit_of(stamp: bytes) -> tuple[int, int]:
    """The time and the origin."""
    commit_micros, origin, _ = _STAMP.unpack(stamp)
    return commit_micros, origin


class CommitClock:
    """Gives the commits of one table, on all its clusters, times that rise even if the wall clock steps back."""

    def __init__(self) -> None:
        self.last_micros = 0

    def next(self, now_micros: int) -> int:
        self.last_micros = max(now_micros, self.last_micros + 1)
        return self.last_micros

    def observe(self, commit_micros: int) -> None:
        self.last_micros = max(self.last_micros, commit_micros)


class Edit(msgspec.Struct, frozen=True, array_like=True, gc=False):
    kind: int
    stamp: bytes
    family: bytes = b""
    qualifier: bytes = b""
    timestamp: int = 0
    """The cell's, or the newest that DELETE_COLUMN removes."""
    value: bytes = b""
    """What SET writes, the aggregate state that ADD merges in, or the TOKEN.

    For the sake of a change stream, DELETE_ROW lists here the families that it emptied, with spaces between.
    """
    identity: bytes = b""
    """Tells one ADD to a cell from another. The attempts of a request with an idempotency token share theirs."""
    oldest: int = 0
    """The oldest timestamp that DELETE_COLUMN removes."""


class RowChange(msgspec.Struct, frozen=True, array_like=True, tag=1):
    """The edits of one atomic write, in order."""

    row_key: bytes
    is_garbage_collection: bool
    edits: list[Edit]

    @property
    def stamp(self) -> bytes:
        return self.edits[0].stamp


class Drop(msgspec.Struct, frozen=True, array_like=True, tag=2):
    """A DropRowRange."""

    span: Span
    stamp: bytes


Effect = RowChange | Drop
