"""What each kind of write does to one row. A write checks all that can fail before it changes the draft."""

from typing import Final, final

from mypy_extensions import i64

from placemat.bigtable.edits import DELETE_COLUMN, DELETE_FAMILY, DELETE_ROW, RowChange, make_stamp
from placemat.bigtable.rows.cells import MAX_TIMESTAMP, Cell
from placemat.bigtable.rows.filters import Filter
from placemat.bigtable.rows.layout import MAX_ROW_KEY_BYTES
from placemat.bigtable.writes.aggregates import NO_INPUT
from placemat.bigtable.writes.draft import ROW_END, ROW_START, Draft
from placemat.bigtable.writes.rules import MAX_QUALIFIER_BYTES, TableRules
from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, StatusError

MAX_MUTATIONS: Final = 100_000
MAX_VALUE_BYTES: Final = 100 << 20
MIN_TOKEN_BYTES: Final = 8
MAX_TOKEN_BYTES: Final = 1024
TOKEN_LIFETIME_MICROS: Final = 15 * 60 * 1_000_000

SERVER_TIME: Final = -1

NOT_SET: Final = 0
SET_CELL: Final = 1
DELETE_FROM_COLUMN: Final = 2
DELETE_FROM_FAMILY: Final = 3
DELETE_FROM_ROW: Final = 4
ADD_TO_CELL: Final = 5
MERGE_TO_CELL: Final = 6


@final
class Mutation(Cell):
    """A mutation of any kind. A SetCell becomes the very cell that it sets, once its timestamp is settled.

    DeleteFromColumn's range runs from `timestamp` to `end_timestamp`, unless that is 0. The `value` of AddToCell
    and MergeToCell is their input, from the field of its Value message that `input_field` names.
    """

    def __init__(self) -> None:
        super().__init__(b"", b"", 0)
        self.kind: i64 = NOT_SET
        self.end_timestamp: i64 = 0
        # The client's library chose the timestamp, so one that is too fine is rounded rather than refused.
        self.timestamp_is_automatic = False
        self.has_raw_qualifier = False
        self.has_raw_timestamp = False
        self.input_field: i64 = 0
        self.input_type_tag: i64 = 0
        self._holds_state = False
        self._takes_server_time = False

    def check(self, rules: TableRules) -> None:
        if self.kind == SET_CELL:
            rules.check_plain_column(self.family, self.qualifier)
            _check_value_size(len(self.value))
            if self.timestamp != SERVER_TIME:
                self._check_timestamp(rules)
        elif self.kind == NOT_SET:
            raise InvalidArgument("A mutation must set one of set_cell, add_to_cell, merge_to_cell and delete_from_*.")
        elif self.kind >= ADD_TO_CELL:
            self._check_aggregation(rules)
        elif self.kind != DELETE_FROM_ROW:
            rules.check_column(self.family, self.qualifier)
            rules.check_timestamp(self.timestamp)
            rules.check_timestamp(self.end_timestamp)
            if self.end_timestamp and self.end_timestamp < self.timestamp:
                raise InvalidArgument(f"The time range from {self.timestamp} to {self.end_timestamp} is inverted.")

    def is_as_valid_as(self, checked: "Mutation") -> bool:
        """A quick test for the SetCells of one row, which mostly share a family and a timestamp."""
        return (
            self.kind == SET_CELL
            and checked.kind == SET_CELL
            and self.family is checked.family
            and self.timestamp == checked.timestamp
            and not checked.timestamp_is_automatic
            and len(self.qualifier) + len(self.value) <= MAX_QUALIFIER_BYTES
        )

    def apply(self, draft: Draft, rules: TableRules, now_micros: i64, token: bytes, index: i64) -> None:
        if self.kind == SET_CELL:
            if self.timestamp == SERVER_TIME or self._takes_server_time:
                self._takes_server_time = True  # A write that is tried again is made at the later time.
                self.timestamp = rules.rounded(now_micros)
            elif self.timestamp_is_automatic:
                self.timestamp = rules.rounded(self.timestamp)
            _set(draft, self)
        elif self.kind == DELETE_FROM_COLUMN:
            newest: i64 = self.end_timestamp - 1 if self.end_timestamp else MAX_TIMESTAMP
            if self.timestamp <= newest:
                _delete(draft, DELETE_COLUMN, self.family, self.qualifier, self.timestamp, newest)
        elif self.kind == DELETE_FROM_FAMILY:
            _delete(draft, DELETE_FAMILY, self.family, b"", 0, 0)
        elif self.kind == DELETE_FROM_ROW:
            _delete(draft, DELETE_ROW, b"", b"", 0, 0)
        elif self.value:
            self.timestamp = rules.rounded(self.timestamp)
            if draft.journal is None:
                draft.merge(self, rules.check_aggregate_column(self.family, self.qualifier))
            else:
                draft.journal.add(draft, self, token, index)

    def _check_timestamp(self, rules: TableRules) -> None:
        if self.timestamp < 0 or not self.timestamp_is_automatic:
            rules.check_timestamp(self.timestamp)

    def _check_aggregation(self, rules: TableRules) -> None:
        """Also turn the input into a state. A MergeToCell without one is left empty, and does nothing."""
        aggregate = rules.check_aggregate_column(self.family, self.qualifier)
        name = "add_to_cell" if self.kind == ADD_TO_CELL else "merge_to_cell"
        if not self.has_raw_qualifier:
            raise InvalidArgument(f"{name}.column_qualifier must be a raw_value.")
        if not self.has_raw_timestamp:
            raise InvalidArgument(f"{name}.timestamp must be a raw_timestamp_micros.")
        self._check_timestamp(rules)
        _check_value_size(len(self.value))
        if self._holds_state:  # It has been checked before.
            return
        if self.kind == ADD_TO_CELL:
            self.value = aggregate.state_to_add(self.input_field, self.value)
        elif self.input_field != NO_INPUT:
            self.value = aggregate.state_to_merge(self.input_field, self.value)
        self._holds_state = True
        fibers.share_time()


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
        self.token = b""
        # When the client first sent the write, or 0 if it has not said.
        self.first_sent_micros = 0

    def check(self, rules: TableRules) -> None:
        """Raise if it is invalid whatever the row holds."""
        _check_request(self.row_key, len(self.mutations))
        _check_mutations(self.mutations, rules)
        if len(self.token) > 0 and not MIN_TOKEN_BYTES <= len(self.token) <= MAX_TOKEN_BYTES:
            raise InvalidArgument(f"idempotency.token must have from {MIN_TOKEN_BYTES} to {MAX_TOKEN_BYTES} bytes.")

    def apply(self, draft: Draft, rules: TableRules, now_micros: i64) -> None:
        self.check(rules)
        if len(self.token) == 0 or self._claim_token(draft, now_micros):
            _apply_mutations(self.mutations, draft, rules, now_micros, self.token)

    def _claim_token(self, draft: Draft, now_micros: i64) -> bool:
        """Return False if the write has been applied before. Only aggregates need protecting from that."""
        if not any(mutation.kind >= ADD_TO_CELL for mutation in self.mutations):
            return True
        if draft.token_stamp(self.token) is not None:
            return False
        if self.first_sent_micros and self.first_sent_micros < int(now_micros) - TOKEN_LIFETIME_MICROS:
            raise FailedPrecondition(
                "idempotency.start_time is over 15 minutes ago, so an earlier attempt may have been forgotten."
            )
        if draft.journal is None:
            draft.keep_token(self.token, make_stamp(now_micros))
        else:
            draft.journal.remember(draft, self.token)
        return True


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
        self.matched = self._matches(draft, rules, now_micros)
        _apply_mutations(self._if_true if self.matched else self._if_false, draft, rules, now_micros)

    def _matches(self, draft: Draft, rules: TableRules, now_micros: i64) -> bool:
        if type(self._predicate) is Filter and rules.retention.visible(draft.leading(), now_micros):
            return True
        cells = rules.retention.visible(draft.needed_by(self._predicate, rules.families), now_micros)
        return len(self._predicate.run(self.row_key, cells)) > 0


class Modification:
    """A read-modify-write rule: bytes to append, or a number to add."""

    def __init__(self, family: bytes, qualifier: bytes, change: bytes | int) -> None:
        self.family = family
        self.qualifier = qualifier
        self.change = change

    def apply_to(self, value: bytearray) -> None:
        if isinstance(self.change, bytes):
            _check_value_size(len(value) + len(self.change))
            value.extend(self.change)
        elif len(value) in (0, 8):
            value[:] = ((int.from_bytes(value, "big") + self.change) % (1 << 64)).to_bytes(8, "big")
        else:
            raise FailedPrecondition(f"Cannot increment a value of {len(value)} bytes: it must be a 64-bit integer.")


class ReadModifyWrite(RowWrite):
    def __init__(self, row_key: bytes, modifications: list[Modification]) -> None:
        super().__init__(row_key)
        self._modifications = modifications
        self.written: list[Cell] = []

    def apply(self, draft: Draft, rules: TableRules, now_micros: i64) -> None:
        _check_request(self.row_key, len(self._modifications))
        results: dict[tuple[bytes, bytes], tuple[int, bytearray]] = {}
        for modification in self._modifications:
            family, qualifier = modification.family, modification.qualifier
            rules.check_plain_column(family, qualifier)
            if (family, qualifier) not in results:
                visible = rules.retention.visible(draft.newest(family, qualifier), now_micros)
                newest = visible[0] if visible else Cell(family, qualifier, 0)
                timestamp = max(rules.rounded(now_micros), newest.timestamp)
                results[family, qualifier] = int(timestamp), bytearray(newest.value)
            modification.apply_to(results[family, qualifier][1])
            fibers.share_time()
        self.written = [
            Cell(column[0], column[1], results[column][0], bytes(results[column][1])) for column in sorted(results)
        ]
        for cell in self.written:
            _set(draft, cell)
        for cell in self.written:  # Afterwards, so that the write is one change and not several.
            if cell.family in rules.retention.capped_families:
                _collect_column(draft, cell.family, cell.qualifier, rules, now_micros)


class CollectGarbage(RowWrite):
    def apply(self, draft: Draft, rules: TableRules, now_micros: i64) -> None:
        cells = draft.between(ROW_START, ROW_END)
        visible = rules.retention.visible(cells, now_micros)
        passed: i64 = 0
        collected: Cell | None = None
        for cell in cells:
            if passed < len(visible) and visible[passed] is cell:
                passed += 1
            elif collected is None or not collected.shares_column(cell):
                collected = cell
                _delete(draft, DELETE_COLUMN, cell.family, cell.qualifier, 0, cell.timestamp, True)


class Replicate(RowWrite):
    """Changes that other clusters made. Versions that they push out are collected as after a local write."""

    def __init__(self, row_key: bytes, changes: list[RowChange]) -> None:
        super().__init__(row_key)
        self._changes = changes

    def apply(self, draft: Draft, rules: TableRules, now_micros: i64) -> None:
        journal = draft.journal
        assert journal is not None
        edits = [edit for change in self._changes for edit in change.edits]
        versioned, capped = rules.retention.versioned_families, rules.retention.capped_families
        for family, qualifier in sorted(
            {(e.family, e.qualifier) for e in edits if e.kind == DELETE_COLUMN and e.family in versioned}
        ):
            _collect_column(draft, family, qualifier, rules, now_micros)
        journal.receive(draft, self._changes)
        for family, qualifier in sorted({(e.family, e.qualifier) for e in edits if e.family in capped}):
            _collect_column(draft, family, qualifier, rules, now_micros)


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
    previous: Mutation | None = None
    for mutation in mutations:
        if previous is None or not mutation.is_as_valid_as(previous):
            mutation.check(rules)
        previous = mutation


def _apply_mutations(
    mutations: list[Mutation], draft: Draft, rules: TableRules, now_micros: i64, token: bytes = b""
) -> None:
    # Garbage goes before a delete, which could otherwise bring it back into view, and after the cells that make more.
    _collect_columns(mutations, True, draft, rules, now_micros)
    for index, mutation in enumerate(mutations):
        mutation.apply(draft, rules, now_micros, token, index)
    _collect_columns(mutations, False, draft, rules, now_micros)


def _set(draft: Draft, cell: Cell) -> None:
    if draft.journal is None:
        draft.put(cell)
    else:
        draft.journal.set(draft, cell)


def _delete(
    draft: Draft, kind: i64, family: bytes, qualifier: bytes, oldest: i64, newest: i64, is_garbage: bool = False
) -> None:
    if draft.journal is None:
        draft.delete(kind, family, qualifier, oldest, newest)
    else:
        draft.journal.delete(draft, kind, family, qualifier, oldest, newest, is_garbage)


def _collect_columns(
    mutations: list[Mutation], of_deletes: bool, draft: Draft, rules: TableRules, now_micros: i64
) -> None:
    families = rules.retention.versioned_families if of_deletes else rules.retention.capped_families
    if len(families) > 0:
        for family, qualifier in {
            (m.family, m.qualifier): True
            for m in mutations
            if (m.kind == DELETE_FROM_COLUMN) == of_deletes and m.family in families
        }:
            _collect_column(draft, family, qualifier, rules, now_micros)


def _collect_column(draft: Draft, family: bytes, qualifier: bytes, rules: TableRules, now_micros: i64) -> None:
    versions = draft.between(Cell(family, qualifier, MAX_TIMESTAMP), Cell(family, qualifier, -1))
    kept = len(rules.retention.visible(versions, now_micros))
    if kept < len(versions):
        _delete(draft, DELETE_COLUMN, family, qualifier, 0, versions[kept].timestamp, True)
