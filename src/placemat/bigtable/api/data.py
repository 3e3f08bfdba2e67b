"""The row calls of the `google.bigtable.v2.Bigtable` service."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from operator import attrgetter
from time import monotonic_ns
from typing import Final, Protocol

from placemat.bigtable.access.subset import Subset
from placemat.bigtable.api.filters import FilterCompiler, half_open
from placemat.bigtable.api.flow_control import rate_limit_info
from placemat.bigtable.api.routing import route, route_to_cluster
from placemat.bigtable.api.row_stream import RowStream
from placemat.bigtable.api.view_predicates import check_predicate
from placemat.bigtable.api.write_requests import WriteRequest, entry_statuses, read_mutation
from placemat.bigtable.faults import EntryFaults
from placemat.bigtable.instances import Instances
from placemat.bigtable.load import UNIT_BYTES
from placemat.bigtable.rows import layout
from placemat.bigtable.rows.filters import Filter
from placemat.bigtable.rows.layout import END_OF_TABLE, WHOLE_TABLE, Span
from placemat.bigtable.tables import ServedTable
from placemat.bigtable.writes.mutations import (
    MAX_MUTATIONS,
    CheckAndMutate,
    Modification,
    Mutation,
    ReadModifyWrite,
    check_row_key,
    too_many_mutations,
)
from placemat.rpc.call import Call
from placemat.rpc.messages import Message, Package
from placemat.runtime import fibers, wire
from placemat.runtime.errors import InvalidArgument

bigtable: Final = Package("google.bigtable.v2")

UNPARSED_METHODS: Final = frozenset({"MutateRow", "MutateRows"})
"""Those whose handlers take the bytes of their request."""
MAX_READ_REQUEST_BYTES: Final = 512 << 10
_REQUEST_STATS_FULL: Final = 2
_PASS_ALL: Final = Filter()


class TableFinder(Protocol):
    def get(self, name: str) -> ServedTable: ...


class AuthorizedViewFinder(Protocol):
    def open(self, name: str) -> tuple[ServedTable, Subset]: ...


class ViewReads(Protocol):
    """Serves the reads that name a materialized view."""

    def read_rows(self, request: Message, call: Call) -> Iterator[bytes]: ...

    def sample_row_keys(self, request: Message, call: Call) -> Iterator[Message]: ...


class DataApi:
    def __init__(
        self,
        instances: Instances,
        tables: TableFinder,
        authorized_views: AuthorizedViewFinder,
        views: ViewReads,
        filters: FilterCompiler,
        faults: EntryFaults,
    ) -> None:
        self._instances = instances
        self._authorized_views = authorized_views
        self._faults = faults
        self._views = views
        self._tables = tables
        self._filters = filters

    def ping_and_warm(self, request: Message, call: Call) -> bytes:
        route_to_cluster(self._instances.find_or_assume(request.name), call, request.app_profile_id)
        return b""

    def read_rows(self, request: Message, call: Call) -> Iterator[bytes]:
        if request.ByteSize() > MAX_READ_REQUEST_BYTES:
            raise InvalidArgument(f"A ReadRows request may be at most {MAX_READ_REQUEST_BYTES >> 10} KiB.")
        rows_limit: int = request.rows_limit
        if rows_limit < 0:
            raise InvalidArgument("rows_limit must not be negative.")
        if not 0 <= request.request_stats_view <= _REQUEST_STATS_FULL:
            raise InvalidArgument(f"request_stats_view {request.request_stats_view} is not a view.")
        if _names_view(request):
            return self._views.read_rows(request, call)
        table, subset = self._target(request.table_name, request.authorized_view_name)
        spans = row_spans(request.rows)
        only_key = spans[0][0] if len(spans) == 1 and spans[0] == layout.span_of_key(spans[0][0]) else None
        replica = route(table, call, request.app_profile_id, only_key)
        stream = RowStream(replica, spans, request.reversed, rows_limit, call)
        row_filter = self._filter(request.filter, table, subset) if request.HasField("filter") else _PASS_ALL
        if subset is not None:
            stream.read = partial(subset.read, replica)
        if request.request_stats_view == _REQUEST_STATS_FULL:
            return with_statistics(stream, row_filter)
        if row_filter is _PASS_ALL and subset is None:
            return stream.as_stored()
        return stream.filtered(row_filter)

    def sample_row_keys(self, request: Message, call: Call) -> Iterator[Message]:
        if _names_view(request):
            yield from self._views.sample_row_keys(request, call)
            return
        table, subset = self._target(request.table_name, request.authorized_view_name)
        span = row_span(request.row_range)
        # The last sample is the range's end as it was given, which is empty for the end of the table.
        end_key = request.row_range.end_key_open or request.row_range.end_key_closed
        replica, splits = route(table, call, request.app_profile_id), table.schema.splits
        samples = replica.sample(span, splits) if subset is None else subset.sample(replica, span, splits)
        for row_key, offset_bytes in samples:
            yield bigtable.SampleRowKeysResponse(
                row_key=end_key if row_key == span[1] else row_key, offset_bytes=offset_bytes
            )

    def mutate_row(self, data: bytes, call: Call) -> bytes:
        request = WriteRequest(data)
        request.read_mutate_row()
        table, subset = self._target(request.table_name, request.authorized_view_name)
        write = request.writes[0]
        if subset is not None:
            subset.check_entry(write)
        route(table, call, request.app_profile_id, write.row_key).writer.write_one(write)
        return b""

    def mutate_rows(self, data: bytes, call: Call) -> list[bytes]:
        request = WriteRequest(data)
        request.read_mutate_rows()
        table, subset = self._target(request.table_name, request.authorized_view_name)
        writes = request.writes
        only_key = writes[0].row_key if len(writes) == 1 else None
        load_units = max(len(writes), len(data) // UNIT_BYTES)
        replica = route(table, call, request.app_profile_id, only_key, load_units=load_units)
        rate_limit = rate_limit_info(call, table.instance, replica, request.app_profile_id)
        admitted = writes if subset is None else subset.admitted(writes)
        replica.writer.write(self._faults.spared(writes, admitted, replica.writer.rules))
        # A message that lacked the rate limit would turn the client's limiter off.
        return [message + rate_limit for message in entry_statuses(writes)]

    def check_and_mutate_row(self, request: Message, call: Call) -> Message:
        table, subset = self._target(request.table_name, request.authorized_view_name)
        predicate = self._filter(request.predicate_filter, table, subset)
        if_true, if_false = _mutations(request.true_mutations), _mutations(request.false_mutations)
        if subset is not None:
            subset.check_write(request.row_key, if_true + if_false)
            check_predicate(request.predicate_filter, subset)
            predicate = subset.confine(predicate)
        write = CheckAndMutate(request.row_key, predicate, if_true, if_false)
        route(table, call, request.app_profile_id, is_transaction=True).writer.write_one(write)
        return bigtable.CheckAndMutateRowResponse(predicate_matched=write.matched)

    def read_modify_write_row(self, request: Message, call: Call) -> Message:
        table, subset = self._target(request.table_name, request.authorized_view_name)
        modifications = [_modification(rule) for rule in _within_limit(request.rules)]
        if subset is not None:
            subset.check_write(request.row_key, [])
            for modification in modifications:
                subset.check_column(modification.family, modification.qualifier)
        write = ReadModifyWrite(request.row_key, modifications)
        route(table, call, request.app_profile_id, is_transaction=True).writer.write_one(write)
        response = bigtable.ReadModifyWriteRowResponse()
        response.row.key = write.row_key
        for name, cells in groupby(write.written, attrgetter("family")):
            family = response.row.families.add(name=name)
            for cell in cells:
                family.columns.add(qualifier=cell.qualifier).cells.add(
                    timestamp_micros=cell.timestamp, value=cell.value
                )
        return response

    def _target(self, table_name: str, authorized_view_name: str) -> tuple[ServedTable, Subset | None]:
        if not authorized_view_name:
            return self._tables.get(table_name), None
        if table_name:
            raise _two_targets()
        return self._authorized_views.open(authorized_view_name)

    def _filter(self, message: Message, table: ServedTable, subset: Subset | None) -> Filter:
        compiled = self._filters.compile(message)
        for family in compiled.families:
            if subset is None or family.encode() in subset.families:  # A view does not tell which others exist.
                table.schema.family(family)
        return compiled.filter


def _names_view(request: Message) -> bool:
    if not request.materialized_view_name:
        return False
    if request.table_name or request.authorized_view_name:
        raise _two_targets()
    return True


def _two_targets() -> InvalidArgument:
    return InvalidArgument("A request names one table or one view, not both.")


def row_spans(row_set: Message) -> list[Span]:
    spans: list[Span] = []
    for row_key in row_set.row_keys[:]:
        check_row_key(row_key)
        spans.append(layout.span_of_key(row_key))
    for row_range in row_set.row_ranges[:]:
        spans.append(row_span(row_range))
    return layout.merged(spans) if len(spans) > 1 else spans or [WHOLE_TABLE]


def row_span(row_range: Message) -> Span:
    start, end = half_open(row_range, "key")
    given_start = row_range.start_key_closed or row_range.start_key_open
    given_end = row_range.end_key_open or row_range.end_key_closed
    if end is None or not given_end:  # Clients send an empty key to mean that there is no end.
        return start, END_OF_TABLE
    if given_start > given_end or (given_start == given_end and row_range.start_key_open):
        raise InvalidArgument("Error in field 'row_ranges': start_key must be less than end_key.")
    return start, end


def with_statistics(stream: RowStream, row_filter: Filter) -> Iterator[bytes]:
    started_ns = monotonic_ns()
    yield from stream.filtered(row_filter)
    response = bigtable.ReadRowsResponse()
    statistics = response.request_stats.full_read_stats_view
    counts = statistics.read_iteration_stats
    counts.rows_seen_count, counts.rows_returned_count = stream.rows_seen, stream.rows_returned
    counts.cells_seen_count, counts.cells_returned_count = stream.cells_seen, stream.cells_returned
    statistics.request_latency_stats.frontend_server_latency.FromNanoseconds(monotonic_ns() - started_ns)
    yield response.SerializeToString()


def _within_limit(messages: Message) -> Iterator[Message]:
    if len(messages) > MAX_MUTATIONS:
        raise too_many_mutations()
    for message in messages:
        fibers.checkpoint()
        yield message


def _mutations(messages: Message) -> list[Mutation]:
    serialized: list[bytes] = [message.SerializeToString() for message in _within_limit(messages)]
    return [read_mutation(wire.Reader(data), len(data)) for data in serialized]


def _modification(rule: Message) -> Modification:
    kind = rule.WhichOneof("rule")
    if kind is None:
        raise InvalidArgument("A read-modify-write rule must set append_value or increment_amount.")
    return Modification(rule.family_name.encode(), rule.column_qualifier, getattr(rule, kind))
