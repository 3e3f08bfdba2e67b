"""The part of a table that an authorized view shows.

Reads and predicates never test a cell for being outside. They get only the cells inside to begin with, so no filter,
count or size can depend on the rest.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import cast

from placemat.bigtable.replica import Replica, Row
from placemat.bigtable.rows import filters
from placemat.bigtable.rows.cells import size_bytes
from placemat.bigtable.rows.layout import Span, merged, span_of_key, span_of_prefix
from placemat.bigtable.writes.mutations import (
    DELETE_FROM_FAMILY,
    DELETE_FROM_ROW,
    NOT_SET,
    Mutate,
    Mutation,
    RowWrite,
)
from placemat.rpc.messages import Message
from placemat.runtime.errors import PermissionDenied
from placemat.storage.store import PAGE_ENTRIES

_SAMPLE_EVERY_BYTES = 8 << 20


class Columns:
    """The qualifiers of one family that are in the view."""

    def __init__(self, family_subsets: Message) -> None:
        self._exact = frozenset(family_subsets.qualifiers)
        self._prefixes = tuple(family_subsets.qualifier_prefixes)

    def has(self, qualifier: bytes) -> bool:
        return qualifier in self._exact or qualifier.startswith(self._prefixes)

    def has_range(self, start: bytes, end: bytes | None) -> bool:
        if end is None:
            return b"" in self._prefixes
        if start in self._exact and (start, end) == span_of_key(start):
            return True
        return any(start.startswith(prefix) and end <= span_of_prefix(prefix)[1] for prefix in self._prefixes)


class Subset:
    """`check_current` raises once the view shows something else, which ends the reads that are under way."""

    def __init__(self, subset_view: Message, check_current: Callable[[], None]) -> None:
        self._check_current = check_current
        self._row_prefixes = tuple(subset_view.row_prefixes)
        self._spans = merged([span_of_prefix(prefix) for prefix in self._row_prefixes])
        self.families = {name.encode(): Columns(given) for name, given in subset_view.family_subsets.items()}
        self._cells = filters.Interleave(
            [
                filters.Chain([filters.ColumnRange(family, b"", None), filters.NameMatch(columns.has, on_family=False)])
                for family, columns in sorted(self.families.items())
            ]
        )

    def clip(self, spans: list[Span]) -> list[Span]:
        """The parts of sorted, separate spans that are in the view."""
        clipped: list[Span] = []
        given = own = 0
        while given < len(spans) and own < len(self._spans):
            (given_start, given_end), (own_start, own_end) = spans[given], self._spans[own]
            if (start := max(given_start, own_start)) < (end := min(given_end, own_end)):
                clipped.append((start, end))
            if given_end < own_end:
                given += 1
            else:
                own += 1
        return clipped

    def read(
        self,
        replica: Replica,
        spans: list[Span],
        reverse: bool = False,
        first_limit: int = PAGE_ENTRIES,
        meant_for: filters.Filter | None = None,
    ) -> Iterator[list[Row]]:
        """`Replica.read`, of a table that holds only what is in the view."""
        needed = self._cells if meant_for is None else self.confine(meant_for)
        for number, batch in enumerate(replica.read(self.clip(spans), reverse, first_limit, meant_for=needed)):
            if number:
                self._check_current()
            yield [(row_key, inside) for row_key, cells in batch if (inside := self._cells.run(row_key, cells))]

    def sample(self, replica: Replica, span: Span, splits: tuple[bytes, ...]) -> Iterator[tuple[bytes, int]]:
        """`Replica.sample` likewise. The end of each of the view's ranges is a sample too."""
        offset_bytes = 0
        for start, end in self.clip([span]):
            for boundary in [*(split for split in splits if start < split < end), end]:
                self._check_current()
                sampled_at_bytes = offset_bytes
                for batch in self.read(replica, [(start, boundary)]):
                    for row_key, cells in batch:
                        if offset_bytes - sampled_at_bytes >= _SAMPLE_EVERY_BYTES:
                            yield row_key, offset_bytes
                            sampled_at_bytes = offset_bytes
                        offset_bytes += len(row_key) + size_bytes(cells)
                yield boundary, offset_bytes
                start = boundary

    def confine(self, predicate: filters.Filter) -> filters.Filter:
        return filters.Chain([self._cells, predicate])

    def admitted(self, writes: list[RowWrite]) -> list[RowWrite]:
        """Fail the entries of a batch that reach outside, and return the rest."""
        for write in writes:
            try:
                self.check_entry(write)
            except PermissionDenied as error:
                write.error = error
        return [write for write in writes if write.error is None]

    def check_entry(self, write: RowWrite) -> None:
        self.check_write(write.row_key, cast(Mutate, write).mutations)

    def check_write(self, row_key: bytes, mutations: Iterable[Mutation]) -> None:
        if not row_key.startswith(self._row_prefixes):
            raise outside(f"Row {row_key[:64]!r}")
        for mutation in mutations:
            if mutation.kind == DELETE_FROM_ROW:
                raise PermissionDenied("DeleteFromRow is not allowed: it may delete cells outside the Authorized View.")
            if mutation.kind == DELETE_FROM_FAMILY:
                self.check_range(mutation.family, b"", None)
            elif mutation.kind != NOT_SET:
                self.check_column(mutation.family, mutation.qualifier)

    def check_column(self, family: bytes, qualifier: bytes) -> None:
        if not self.columns(family).has(qualifier):
            raise outside(f"Column {qualifier[:64]!r} of family {_shown(family)}")

    def check_range(self, family: bytes, start: bytes, end: bytes | None) -> None:
        if not self.columns(family).has_range(start, end):
            raise outside(f"Part of the range of columns in family {_shown(family)}")

    def columns(self, family: bytes) -> Columns:
        if family not in self.families:
            raise outside(f"Column family {_shown(family)}")
        return self.families[family]


def outside(subject: str) -> PermissionDenied:
    return PermissionDenied(f"{subject} is outside the Authorized View.")


def _shown(family: bytes) -> str:
    return repr(family[:64].decode(errors="replace"))
