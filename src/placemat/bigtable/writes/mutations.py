"""What each kind of write does to one row. A write checks all that can fail before it changes the draft."""

from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from placemat.bigtable.rows.cells import MAX_TIMESTAMP, Cell
from placemat.bigtable.rows.filters import Filter
from placemat.bigtable.rows.garbage import Retention
from placemat.bigtable.rows.layout import MAX_ROW_KEY_BYTES
from placemat.bigtable.writes.draft import ROW_END, ROW_START, Draft
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, NotFound, StatusError, Unimplemented

MAX_MUTATIONS: Final = 100_000
MAX_QUALIFIER_BYTES: Final = 16 << 10
MAX_VALUE_BYTES: Final = 100 << 20

SERVER_TIME: Final = -1

NOT_SET: Final = 0
SET_CELL: Final = 1
DELETE_FROM_COLUMN: Final = 2
DELETE_FROM_FAMILY: Final = 3
DELETE_FROM_ROW: Final = 4
ADD_TO_CELL: Final = 5
MERGE_TO_CELL: Final = 6


@final
class TableRules:
    """What a write needs to know of its table's schema."""

    def __init__(self, families: set[bytes], granularity_micros: i64, retention: Retention) -> None:
        self.families = families
        self.granularity_micros = granularity_micros
        self.retention = retention

    def check_column(self, family: bytes, qualifier: bytes) -> None:
        if family not in self.families:
            raise NotFound(f"Requested column family not found: {family.decode(errors='replace')!r}.")
        if len(qualifier) > MAX_QUALIFIER_BYTES:
            raise InvalidArgument(f"A column qualifier of {len(qualifier)} bytes exceeds {MAX_QUALIFIER_BYTES}.")

    def check_timestamp(self, timestamp: i64) -> None:
        if timestamp < 0:
            raise InvalidArgument(f"Invalid timestamp {timestamp}: it must not be negative.")
        if timestamp % self.granularity_micros:
            raise InvalidArgument(
                f"Timestamp granularity mismatch. {timestamp} is not a multiple of {self.granularity_micros}."
            )

    def rounded(self, timestamp: i64) -> i64:
        return timestamp - timestamp % self.granularity_micros


@final
@mypyc_attr(acyclic=True)
class Mutation(Cell):
    """A mutation of any kind. A SetCell becomes the very cell that it sets, once its timestamp is settled.

    DeleteFromColumn's range runs from `timestamp` to `end_timestamp`, unless that is 0.
    """

    def __init__(self) -> None:
        super().__init__(b"", b"", 0)
        self.kind: i64 = NOT_SET
        self.end_timestamp: i64 = 0
        # The client's library chose the timestamp, so one that is too fine is rounded rather than refused.
        self.timestamp_is_automatic = False

    def check(self, rules: TableRules) -> None:
        if self.kind == SET_CELL:
            rules.check_column(self.family, self.qualifier)
            _check_value_size(len(self.value))
            if self.timestamp != SERVER_TIME and (self.timestamp < 0 or not self.timestamp_is_automatic):
                rules.check_timestamp(self.timestamp)
        elif self.kind == NOT_SET:
            raise InvalidArgument("A mutation must set one of set_cell and the delete_from fields.")
        elif self.kind >= ADD_TO_CELL:
            raise Unimplemented("AddToCell and MergeToCell are not implemented.")
        elif self.kind != DELETE_FROM_ROW:
            rules.check_column(self.family, self.qualifier)
            rules.check_timestamp(self.timestamp)
            rules.check_timestamp(self.end_timestamp)
            if self.end_timestamp and self.end_timestamp < self.timestamp:
                raise InvalidArgument(f"The time range from {self.timestamp} to {self.end_timestamp} is inverted.")

    def apply(self, draft: Draft, rules: TableRules, now_micros: i64) -> None:
        family, qualifier = self.family, self.qualifier
        if self.kind == SET_CELL:
            if self.timestamp == SERVER_TIME or self.timestamp_is_automatic:
                self.timestamp = rules.rounded(now_micros if self.timestamp == SERVER_TIME else self.timestamp)
            draft.put(self)
        elif self.kind == DELETE_FROM_COLUMN:
            newest: i64 = self.end_timestamp - 1 if self.end_timestamp else MAX_TIMESTAMP
            draft.remove(Cell(family, qualifier, newest), Cell(family, qualifier, self.timestamp - 1))
        elif self.kind == DELETE_FROM_FAMILY:
            draft.remove(Cell(family, b"", MAX_TIMESTAMP), Cell(family + b"\x00", b"", MAX_TIMESTAMP))
        else:
            draft.remove(ROW_START, ROW_END)


class RowWrite:
    """An atomic change to one row. Once the writer has finished with it, `error` says whether it was refused."""

    def __init__(self, row_key: bytes) -> None:
        self.row_key = row_key
        self.error: StatusError | None = None

    def apply(self, draft: Draft, rules: TableRules, now_micros: i64) -> None:
        raise NotImplementedError


class Mutate(RowWrite):
    def __init__(self, row_key: bytes, mutations: list[Mutation]) -> None:
        super().__init__(row_key)
        self.mutations = mutations

    def apply(self, draft: Draft, rules: TableRules, now_micros: i64) -> None:
        _check_request(self.row_key, len(self.mutations))
        _check_mutations(self.mutations, rules)
        _apply_mutations(self.mutations, draft, rules, now_micros)


class CheckAndMutate(RowWrite):
    def __init__(self, row_key: bytes, predicate: Filter, if_true: list[Mutation], if_false: list[Mutation]) -> None:
        super().__init__(row_key)
        self._predicate = predicate
        self._if_true = if_true
        self._if_false = if_false
        self.matched = False

    def apply(self, draft: Draft, rules: TableRules, now_micros: i64) -> None:
        _check_request(self.row_key, max(len(self._if_true), len(self._if_false)))
        _check_mutations(self._if_true + self._if_false, rules)
        cells = rules.retention.visible(draft.between(ROW_START, ROW_END), now_micros)
        self.matched = len(self._predicate.run(self.row_key, cells)) > 0
        _apply_mutations(self._if_true if self.matched else self._if_false, draft, rules, now_micros)


class Modification:
    """A read-modify-write rule: bytes to append, or a number to add."""

    def __init__(self, family: bytes, qualifier: bytes, change: bytes | int) -> None:
        self.family = family
        self.qualifier = qualifier
        self.change = change

    def applied_to(self, value: bytes) -> bytes:
        if isinstance(self.change, bytes):
            _check_value_size(len(value) + len(self.change))
            return value + self.change
        if len(value) not in (0, 8):
            raise FailedPrecondition(f"Cannot increment a value of {len(value)} bytes: it must be a 64-bit integer.")
        return ((int.from_bytes(value, "big") + self.change) % (1 << 64)).to_bytes(8, "big")


class ReadModifyWrite(RowWrite):
    def __init__(self, row_key: bytes, modifications: list[Modification]) -> None:
        super().__init__(row_key)
        self._modifications = modifications
        self.written: list[Cell] = []

    def apply(self, draft: Draft, rules: TableRules, now_micros: i64) -> None:
        _check_request(self.row_key, len(self._modifications))
        results: dict[tuple[bytes, bytes], Cell] = {}
        for modification in self._modifications:
            family, qualifier = modification.family, modification.qualifier
            rules.check_column(family, qualifier)
            newest = results.get((family, qualifier))
            if newest is None:
                visible = rules.retention.visible(draft.newest(family, qualifier), now_micros)
                newest = visible[0] if visible else Cell(family, qualifier, 0)
            timestamp = max(rules.rounded(now_micros), newest.timestamp)
            results[family, qualifier] = Cell(family, qualifier, timestamp, modification.applied_to(newest.value))
        self.written = sorted(results.values(), key=Cell.position)
        for cell in self.written:
            draft.put(cell)
            if cell.family in rules.retention.versioned_families:
                _collect_column(draft, cell.family, cell.qualifier, rules, now_micros)


class CollectGarbage(RowWrite):
    def apply(self, draft: Draft, rules: TableRules, now_micros: i64) -> None:
        cells = draft.between(ROW_START, ROW_END)
        visible = rules.retention.visible(cells, now_micros)
        if len(visible) < len(cells):
            draft.remove(ROW_START, ROW_END)
            for cell in visible:
                draft.put(cell)


def check_row_key(row_key: bytes) -> None:
    if len(row_key) == 0:
        raise InvalidArgument("Row keys must be non-empty.")
    if len(row_key) > MAX_ROW_KEY_BYTES:
        raise InvalidArgument(f"A row key of {len(row_key)} bytes exceeds the limit of {MAX_ROW_KEY_BYTES}.")


def too_many_mutations() -> InvalidArgument:
    return InvalidArgument(f"Too many mutations: a request may hold at most {MAX_MUTATIONS:,}.")


def _check_request(row_key: bytes, mutation_count: i64) -> None:
    check_row_key(row_key)
    if mutation_count == 0:
        raise InvalidArgument("No mutations provided.")
    if mutation_count > MAX_MUTATIONS:
        raise too_many_mutations()


def _check_value_size(size_bytes: i64) -> None:
    if size_bytes > MAX_VALUE_BYTES:
        raise InvalidArgument(f"A cell value of {size_bytes} bytes exceeds the limit of {MAX_VALUE_BYTES >> 20} MiB.")


def _check_mutations(mutations: list[Mutation], rules: TableRules) -> None:
    for mutation in mutations:
        mutation.check(rules)


def _apply_mutations(mutations: list[Mutation], draft: Draft, rules: TableRules, now_micros: i64) -> None:
    # Garbage goes before a delete, which could otherwise bring it back into view, and after the cells that make more.
    _collect_columns(mutations, DELETE_FROM_COLUMN, draft, rules, now_micros)
    for mutation in mutations:
        mutation.apply(draft, rules, now_micros)
    _collect_columns(mutations, SET_CELL, draft, rules, now_micros)


def _collect_columns(mutations: list[Mutation], kind: i64, draft: Draft, rules: TableRules, now_micros: i64) -> None:
    families = rules.retention.versioned_families
    if len(families) > 0:
        for family, qualifier in {
            (m.family, m.qualifier) for m in mutations if m.kind == kind and m.family in families
        }:
            _collect_column(draft, family, qualifier, rules, now_micros)


def _collect_column(draft: Draft, family: bytes, qualifier: bytes, rules: TableRules, now_micros: i64) -> None:
    end = Cell(family, qualifier, -1)
    versions = draft.between(Cell(family, qualifier, MAX_TIMESTAMP), end)
    kept = len(rules.retention.visible(versions, now_micros))
    if kept < len(versions):
        draft.remove(versions[kept], end)
