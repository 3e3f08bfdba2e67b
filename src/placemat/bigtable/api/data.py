"""The row calls of the `google.bigtable.v2.Bigtable` service."""

from collections.abc import Iterator
from functools import partial
from time import monotonic_ns
from typing import Final, Protocol

from placemat.bigtable.access.subset import Subset
from placemat.bigtable.api.filters import FilterCompiler
from placemat.bigtable.api.flow_control import rate_limit_info
from placemat.bigtable.api.read_requests import ReadRequest, read_row_range, read_row_set
from placemat.bigtable.api.routing import route, route_to_cluster
from placemat.bigtable.api.row_stream import RowStream
from placemat.bigtable.api.view_predicates import check_predicate
from placemat.bigtable.api.write_requests import WriteRequest, entry_statuses, modified_row, predicate_outcome
from placemat.bigtable.faults import EntryFaults
from placemat.bigtable.instances import Instances
from placemat.bigtable.load import UNIT_BYTES
from placemat.bigtable.rows import layout
from placemat.bigtable.rows.filters import Filter, NewestVersions
from placemat.bigtable.rows.layout import Span
from placemat.bigtable.tables import ServedTable
from placemat.bigtable.writes.mutations import CheckAndMutate, ReadModifyWrite
from placemat.rpc.call import Call
from placemat.rpc.messages import Message, Package, parsed
from placemat.runtime.errors import InvalidArgument

bigtable: Final = Package("google.bigtable.v2")

UNPARSED_METHODS: Final = frozenset({"ReadRows", "MutateRow", "MutateRows", "CheckAndMutateRow", "ReadModifyWriteRow"})
"""Those whose handlers take the bytes of their request."""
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

    def read_rows(self, data: bytes, call: Call) -> Iterator[bytes]:
        request = ReadRequest(data)
        if request.materialized_view_name:
            return self._read_view(data, call)
        table, subset = self._target(request.table_name, request.authorized_view_name)
        spans = read_row_set(request.row_set)
        start, end = spans[0]
        only_key = start if len(spans) == 1 and layout.is_one_key(start, end) else None
        replica = route(table, call, request.app_profile_id, only_key)
        stream = RowStream(replica, spans, request.is_reversed, request.rows_limit, call)
        row_filter = self._filter(request.filter, table, subset) if request.filter else _PASS_ALL
        if subset is not None:
            # Which cells a filter leaves unloaded depends on those outside the view, so statistics must not show it.
            stream.read = partial(subset.read, replica, meant_for=None if request.wants_statistics else row_filter)
        if request.wants_statistics:
            return with_statistics(stream, row_filter)
        if subset is None and row_filter is _PASS_ALL:
            return stream.as_stored()
        if subset is None and isinstance(row_filter, NewestVersions):
            return stream.as_stored(row_filter)
        return stream.filtered(row_filter)

    def sample_row_keys(self, request: Message, call: Call) -> Iterator[Message]:
        if request.materialized_view_name:
            _check_names_only_view(request)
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

    def check_and_mutate_row(self, data: bytes, call: Call) -> bytes:
        request = WriteRequest(data)
        row_key, row_filter, if_true, if_false = request.read_check_and_mutate_row()
        table, subset = self._target(request.table_name, request.authorized_view_name)
        predicate = self._filter(row_filter, table, subset)
        if subset is not None:
            subset.check_write(row_key, if_true + if_false)
            check_predicate(parsed(bigtable.RowFilter, row_filter), subset)
            predicate = subset.confine(predicate)
        write = CheckAndMutate(row_key, predicate, if_true, if_false)
        route(table, call, request.app_profile_id, is_transaction=True).writer.write_one(write)
        return predicate_outcome(write.matched)

    def read_modify_write_row(self, data: bytes, call: Call) -> bytes:
        request = WriteRequest(data)
        row_key, modifications = request.read_read_modify_write_row()
        table, subset = self._target(request.table_name, request.authorized_view_name)
        if subset is not None:
            subset.check_write(row_key, [])
            for modification in modifications:
                subset.check_column(modification.family, modification.qualifier)
        write = ReadModifyWrite(row_key, modifications)
        route(table, call, request.app_profile_id, is_transaction=True).writer.write_one(write)
        return modified_row(row_key, write.written)

    def _read_view(self, data: bytes, call: Call) -> Iterator[bytes]:
        request = parsed(bigtable.ReadRowsRequest, data)
        _check_names_only_view(request)
        return self._views.read_rows(request, call)

    def _target(self, table_name: str, authorized_view_name: str) -> tuple[ServedTable, Subset | None]:
        if not authorized_view_name:
            return self._tables.get(table_name), None
        if table_name:
            raise _two_targets()
        return self._authorized_views.open(authorized_view_name)

    def _filter(self, serialized: bytes, table: ServedTable, subset: Subset | None) -> Filter:
        compiled = self._filters.compile_serialized(serialized)
        for family in compiled.families:
            if subset is None or family.encode() in subset.families:  # A view does not tell which others exist.
                table.schema.family(family)
        return compiled.filter


def _check_names_only_view(request: Message) -> None:
    if request.table_name or request.authorized_view_name:
        raise _two_targets()


def _two_targets() -> InvalidArgument:
    return InvalidArgument("A request names one table or one view, not both.")


def row_spans(row_set: Message) -> list[Span]:
    return read_row_set(row_set.SerializeToString())


def row_span(row_range: Message) -> Span:
    return read_row_range(row_range.SerializeToString())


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
