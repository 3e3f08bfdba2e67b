"""The SQL calls of the `google.bigtable.v2.Bigtable` service.

A prepared query is the query itself, with what it was promised to return. The server keeps nothing for it, so it
outlives a restart, and the engine's cache of plans makes it as quick as a handle would be.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING
from zlib import crc32

import msgspec

from placemat.bigtable.api import sql_values
from placemat.bigtable.api.result_stream import ResultStream, bigtable
from placemat.bigtable.api.routing import route, route_to_cluster
from placemat.bigtable.instances import Instances
from placemat.bigtable.query.plans import Planner, signature, sources_of
from placemat.bigtable.query.sources import Execution
from placemat.bigtable.replica import Replica
from placemat.rpc.call import Call
from placemat.rpc.messages import Message, google_rpc, timestamp
from placemat.runtime.clock import Clock
from placemat.runtime.errors import FailedPrecondition, InvalidArgument
from placemat.sql.types import Type

if TYPE_CHECKING:
    from placemat.bigtable.query.advice import Adviser
    from placemat.sql.engine import Query

# As on the service, clients are told to prepare again well before a plan is refused.
_VALID_MICROS = 10_000_000
_EXPIRES_MICROS = 40_000_000
_MAX_METADATA_BYTES = 1 << 20


class _Prepared(msgspec.Struct, frozen=True, array_like=True):
    instance_name: str
    sql: str
    parameter_types: dict[str, Type]
    signature: int
    prepared_micros: int


_PREPARED = msgspec.msgpack.Decoder(_Prepared)
_CHECKSUM_BYTES = 4


class QueryApi:
    def __init__(self, planner: Planner, instances: Instances, adviser: Callable[[], "Adviser"], clock: Clock) -> None:
        self._planner = planner
        self._instances = instances
        self._adviser = adviser
        self._clock = clock

    def prepare_query(self, request: Message, call: Call) -> Message:
        given = request.param_types
        types = {name: sql_values.parameter_type(name, given[name]) for name in sorted(given)}
        query = self._planner.plan(request.instance_name, request.query, types)
        self._route(request, query, call)
        now_micros = self._clock.now_micros()
        prepared = _Prepared(request.instance_name, request.query, types, signature(query), now_micros)
        return bigtable.PrepareQueryResponse(
            metadata=_metadata(query),
            prepared_query=_with_checksum(msgspec.msgpack.encode(prepared)),
            valid_until=timestamp(now_micros + _VALID_MICROS),
        )

    def execute_query(self, request: Message, call: Call) -> Iterator[Message]:
        if bool(request.query) == bool(request.prepared_query):
            raise InvalidArgument("Give exactly one of query and prepared_query.")
        given = request.params
        if request.query:
            sql = request.query
            types = {name: sql_values.parameter_type(name, given[name].type) for name in sorted(given)}
            query = self._planner.plan(request.instance_name, sql, types)
        else:
            prepared = _decode(request)
            sql, types = prepared.sql, prepared.parameter_types
            query = self._replan(prepared, is_resumed=bool(request.resume_token))
        named = sql_values.parameter_values(types, given)
        values = [
            sql_values.view_parameter(each.name, request.view_parameters) if each.of_view else named[each.name]
            for each in query.parameters
        ]
        execution = Execution(self._route(request, query, call))
        if request.query and not request.resume_token:
            yield bigtable.ExecuteQueryResponse(metadata=_metadata(query))
        try:
            yield from ResultStream(sql, query, values).messages(execution, request.resume_token)
        finally:
            if execution.scanned_table:
                self._adviser().record_scan(request.instance_name, sql)

    def _replan(self, prepared: _Prepared, is_resumed: bool) -> "Query":
        # A client cannot change plans once it has passed rows on, so a stream may be resumed at any age.
        if not is_resumed and self._clock.now_micros() > prepared.prepared_micros + _EXPIRES_MICROS:
            raise _expired(f"It is over {_EXPIRES_MICROS // 1_000_000} seconds old.")
        try:
            query = self._planner.plan(prepared.instance_name, prepared.sql, prepared.parameter_types)
        except InvalidArgument as error:
            raise _expired(error.message) from None
        if signature(query) != prepared.signature:
            raise _expired("What it reads has changed.")
        return query

    def _route(self, request: Message, query: "Query", call: Call) -> Replica | None:
        """Return the replica that serves the call, if it reads a table."""
        if sources := sources_of(query):
            return route(sources[0].table, call, request.app_profile_id)
        route_to_cluster(self._instances.find_or_assume(request.instance_name), call, request.app_profile_id)
        return None


def _with_checksum(data: bytes) -> bytes:
    return data + crc32(data).to_bytes(_CHECKSUM_BYTES)


def _decode(request: Message) -> _Prepared:
    data = request.prepared_query[:-_CHECKSUM_BYTES]
    try:
        prepared = _PREPARED.decode(data) if _with_checksum(data) == request.prepared_query else None
    except (ValueError, RecursionError, msgspec.DecodeError):
        prepared = None
    if prepared is None or not sql_values.PARAMETER_TYPES.issuperset(prepared.parameter_types.values()):
        raise InvalidArgument("prepared_query is not one that PrepareQuery gave out.")
    if prepared.instance_name != request.instance_name:
        raise InvalidArgument("prepared_query belongs to another instance.")
    return prepared


def _metadata(query: "Query") -> Message:
    metadata = bigtable.ResultSetMetadata()
    for column in query.columns:
        sql_values.describe_type(column.type, metadata.proto_schema.columns.add(name=column.name).type)
    if metadata.ByteSize() > _MAX_METADATA_BYTES:
        raise InvalidArgument(f"The names and types of a query's columns may take {_MAX_METADATA_BYTES >> 20} MiB.")
    return metadata


def _expired(cause: str) -> FailedPrecondition:
    failure = google_rpc.PreconditionFailure(violations=[{"type": "PREPARED_QUERY_EXPIRED", "description": cause}])
    return FailedPrecondition(f"The prepared query has expired, and must be prepared again. {cause}", failure)
