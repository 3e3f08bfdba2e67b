"""Running a query of a change stream, and writing its records as each dialect has them.

A record is first made as plain dicts and lists. PostgreSQL gets that as one JSONB value, and GoogleSQL as the STRUCTs
of `CHANGE_RECORD`. A stream has one partition, which never splits.
"""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, Final

from msgspec import json

from placemat.geo.ledger import ReadMode
from placemat.rpc.messages import Message
from placemat.runtime import fibers
from placemat.runtime.errors import InvalidArgument, OutOfRange
from placemat.spanner.access import check_stream
from placemat.spanner.api.requests import Request
from placemat.spanner.api.results import Heading, Result
from placemat.spanner.api.scope import Scope
from placemat.spanner.api.values import spanner, type_message
from placemat.spanner.api.wire_rows import Codec
from placemat.spanner.change_streams.feed import Change
from placemat.spanner.change_streams.function import CHANGE_RECORD
from placemat.spanner.data import records
from placemat.spanner.schema.model import ChangeStream
from placemat.sql.dialect import Dialect
from placemat.sql.engine import Query
from placemat.sql.postgres.values import jsonb
from placemat.sql.types import Kind, Type
from placemat.sql.values.documents import normalize_json
from placemat.sql.values.times import TIMESTAMP_MAX, format_rfc3339, parse_rfc3339

_HEARTBEAT_MILLISECONDS: Final = range(100, 300_001)


def read_stream(request: Request, query: Query, values: list[Any], heading: Heading, scope: Scope) -> Result:
    """Rows must reach the client as they are read, since a resume token is a position in the stream."""
    selector, node = request.transaction, query.explain()
    is_strong = selector.single_use.read_only.WhichOneof("timestamp_bound") in (None, "strong")
    if not scope.is_streaming or selector.WhichOneof("selector") not in (None, "single_use") or not is_strong:
        raise InvalidArgument("A change stream is read by ExecuteStreamingSql, in a single-use strong transaction.")
    while node.name in ("Filter", "Compute", "Unnest"):
        node = node.children[0]
    if node.name != "Scan" or len(query.tables) > 1:
        raise InvalidArgument("A query of a change stream cannot join, group, sort or limit its records.")
    reader = _Reader(scope)
    # Not `query.run`, which a strict server shuffles.
    return Result(heading, Query.run(query, values, reader), position=lambda: reader.position)


class _Reader:
    """A `StreamReader`."""

    def __init__(self, scope: Scope) -> None:
        self.position = scope.resumed.position
        self._scope = scope
        self._write = _as_jsonb if scope.database.schema.dialect is Dialect.POSTGRESQL else _as_structs

    def values(self, stream: ChangeStream, arguments: Mapping[str, Any]) -> Iterator[list[Any]]:
        start_nanos, end_nanos = arguments["start_timestamp"], arguments["end_timestamp"]
        token, heartbeat_ms = arguments["partition_token"], arguments["heartbeat_milliseconds"]
        only_token = f"partition-{stream.id}"
        if start_nanos is None or heartbeat_ms is None:
            raise InvalidArgument("start_timestamp and heartbeat_milliseconds must not be NULL.")
        if end_nanos is not None and end_nanos < start_nanos:
            raise InvalidArgument("end_timestamp must not be before start_timestamp.")
        if heartbeat_ms not in _HEARTBEAT_MILLISECONDS:
            raise OutOfRange("heartbeat_milliseconds must be between 100 and 300000.")
        if arguments["read_options"] is not None:
            raise InvalidArgument("read_options must be NULL.")
        if token not in (None, only_token):
            raise InvalidArgument(f"partition_token is not one that change stream {stream.name} gave out.")
        database, start_micros = self._scope.database, -(-start_nanos // 1000)
        self._scope.ledger.read(ReadMode.STRONG, database.layout.default_home.site)
        if not self.position:
            database.feeds.check_start(stream, start_micros)
        if token is None:
            if not self.position:
                self.position = b"listed"
                children = [{"token": only_token, "parent_partition_tokens": []}]
                record = {"start_timestamp": format_rfc3339(start_nanos), "record_sequence": _sequence(0)}
                yield [self._write({"child_partitions_record": record | {"child_partitions": children}})]
            return
        end_micros = (TIMESTAMP_MAX if end_nanos is None else end_nanos) // 1000
        for step in database.feeds.follow(stream, start_micros, end_micros, heartbeat_ms / 1000, self.position):
            if self._scope.rights is not None:  # The query may run for days, so a revocation must reach it.
                check_stream(self._scope.renew_rights(database.layout), stream)
            values = [self._write({"data_change_record": _data_change(change)}) for change in step.changes]
            self.position = step.position
            yield values or [self._write({"heartbeat_record": {"timestamp": _time(step.through_micros)}})]


def _data_change(change: Change) -> dict[str, Any]:
    fibers.checkpoint()
    record = change.record
    runs = [[(column.name, Codec(column.type)) for column in run] for run in record.columns]

    def mod(encoded: bytes) -> dict[str, Any]:
        values = iter(records.decode(encoded, 0))
        objects = [{name: codec.to_wire(next(values)) for name, codec in run} for run in runs]
        return dict(zip(("keys", "new_values", "old_values"), objects, strict=True))

    column_types = [
        {
            "name": column.name,
            "type": _type_json(type_message(column.type)),
            "is_primary_key": column in record.columns[0],
            "ordinal_position": column.position,
        }
        for column in sorted(set(chain(*record.columns)), key=lambda column: column.position)
    ]
    return {
        "commit_timestamp": _time(change.commit_micros),
        "record_sequence": _sequence(change.sequence),
        "server_transaction_id": str(change.commit_micros),
        "is_last_record_in_transaction_in_partition": change.sequence + 1 == record.records_in_transaction,
        "table_name": record.table_name,
        "column_types": column_types,
        "mods": list(map(mod, record.mods)),
        "mod_type": record.mod_type,
        "value_capture_type": record.value_capture_type,
        "number_of_records_in_transaction": record.records_in_transaction,
        "number_of_partitions_in_transaction": 1,
        "transaction_tag": record.origin.tag,
        "is_system_transaction": record.origin.is_expiry,
    }


def _type_json(message: Message) -> dict[str, Any]:
    described: dict[str, Any] = {"code": spanner.TypeCode.Name(message.code)}
    if message.HasField("array_element_type"):
        described["array_element_type"] = _type_json(message.array_element_type)
    if message.type_annotation:
        described["type_annotation"] = spanner.TypeAnnotationCode.Name(message.type_annotation)
    if message.proto_type_fqn:
        described["proto_type_fqn"] = message.proto_type_fqn
    return described


def _time(micros: int) -> str:
    return format_rfc3339(micros * 1000)


def _sequence(number: int) -> str:
    return f"{number:08}"


def _as_jsonb(record: dict[str, Any]) -> str:
    """A text column can hold a NUL, which jsonb cannot. Refusing the record would block the stream for good."""
    return jsonb.write(jsonb.parse(json.encode(record).decode()), allows_nul=True)


def _as_structs(record: dict[str, Any]) -> Any:
    kinds = {field.name: [record[field.name]] if field.name in record else [] for field in CHANGE_RECORD.element.fields}
    return _typed([kinds], CHANGE_RECORD)


def _typed(value: Any, type_: Type) -> Any:
    if type_.kind is Kind.ARRAY:
        return [_typed(element, type_.element) for element in value]
    if type_.kind is Kind.STRUCT:
        return tuple(_typed(value[field.name], field.type) for field in type_.fields)
    if type_.kind is Kind.JSON:
        return normalize_json(json.encode(value).decode())
    return parse_rfc3339(value) if type_.kind is Kind.TIMESTAMP else value
