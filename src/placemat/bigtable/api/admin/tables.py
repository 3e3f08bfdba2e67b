"""The `google.bigtable.admin.v2.BigtableTableAdmin` service."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from functools import partial, reduce
from typing import Any

import msgspec
from msgspec.structs import replace

from placemat.bigtable.admin.clusters import delete_table
from placemat.bigtable.admin.descriptions import admin, describe_schema
from placemat.bigtable.replication.replicas import Point
from placemat.bigtable.rows import layout
from placemat.bigtable.rows.cells import MAX_TIMESTAMP
from placemat.bigtable.schema import DAY_MICROS, Family, GcTerm, TableSchema, simplified
from placemat.bigtable.tables import Table, Tables
from placemat.bigtable.writes.mutations import check_row_key
from placemat.rpc import paging
from placemat.rpc.call import Call
from placemat.rpc.host import Host
from placemat.rpc.messages import Message, micros_of, protobuf, refuse_unbuilt, timestamp
from placemat.runtime.errors import InvalidArgument, Unimplemented
from placemat.storage.store import Batch

_MAX_GC_RULE_BYTES = 500
_AGGREGATES: dict[str, Any] = {"sum": "sum", "min": "min", "max": "max", "hllpp_unique_count": "hll"}
_INPUT_TYPES: dict[str, Any] = {"int64_type": "int64", "bytes_type": "bytes", "string_type": "string"}
_STREAM_PATHS = ("change_stream_config", "change_stream_config.retention_period")
_UNBUILT_TABLE_FIELDS = ("automated_backup_policy", "tiered_storage_config")


class TableAdminApi:
    def __init__(self, host: Host, tables: Tables) -> None:
        self._host = host
        self._tables = tables
        self._catalog = host.catalog
        self._operations = host.operations
        self._clock = host.clock

    def create_table(self, request: Message, call: Call) -> Message:
        given = request.table
        refuse_unbuilt(given, *_UNBUILT_TABLE_FIELDS)
        if given.granularity not in admin.Table.TimestampGranularity.values():
            raise InvalidArgument(f"table.granularity {given.granularity} is neither MILLIS nor MICROS.")
        for split in request.initial_splits:
            check_row_key(split.key)
        schema = TableSchema(
            id=0,
            granularity_micros=1 if given.granularity == admin.Table.MICROS else 1000,
            deletion_protection=given.deletion_protection,
            splits=tuple(sorted({split.key for split in request.initial_splits})),
            stream_retention_micros=_stream_retention_micros(given),
        )
        for name in sorted(given.column_families):
            schema = schema.with_family(name, _family(given.column_families[name]))
        if given.HasField("row_key_schema"):
            _check_row_key_schema(given.row_key_schema, schema)
            schema = replace(schema, row_key_schema=given.row_key_schema.SerializeToString())
        table = self._tables.create(request.parent, request.table_id, schema)
        return self._describe(table.name, table.schema, admin.Table.SCHEMA_VIEW)

    def get_table(self, request: Message, call: Call) -> Message:
        return self._describe(
            request.name, self._tables.get(request.name).schema, request.view or admin.Table.SCHEMA_VIEW
        )

    def list_tables(self, request: Message, call: Call) -> Message:
        view = request.view or admin.Table.NAME_ONLY
        tables, token = paging.page(
            request,
            lambda after: (
                (name, self._describe(name, schema, view))
                for name, schema in self._tables.schemas(request.parent, after)
            ),
        )
        return admin.ListTablesResponse(tables=tables, next_page_token=token)

    def update_table(self, request: Message, call: Call) -> Message:
        name = request.table.name
        if not request.update_mask.paths:
            raise InvalidArgument("update_mask must name the fields to update.")
        for path in request.update_mask.paths:
            if path.partition(".")[0] in (*_UNBUILT_TABLE_FIELDS, "column_families"):
                raise Unimplemented(f"Updating a table's {path} with UpdateTable is not implemented.")
            if path not in ("deletion_protection", "row_key_schema", *_STREAM_PATHS):
                raise InvalidArgument(f"update_mask names {path!r}, which cannot be updated.")
        started = timestamp(self._clock.now_micros())
        schema = self._tables.alter(name, partial(_updated, request))
        metadata = admin.UpdateTableMetadata(
            name=name, start_time=started, end_time=timestamp(self._clock.now_micros())
        )
        batch = Batch()
        response = self._describe(name, schema, admin.Table.SCHEMA_VIEW)
        operation = self._operations.record(batch, self._operations.new_name(name), metadata, response)
        self._catalog.commit(batch)
        return operation

    def delete_table(self, request: Message, call: Call) -> Message:
        delete_table(self._host, self._tables, request.name)
        return protobuf.Empty()

    def undelete_table(self, request: Message, call: Call) -> Message:
        name, now = request.name, timestamp(self._clock.now_micros())
        metadata = admin.UndeleteTableMetadata(name=name, start_time=now, end_time=now)
        return self._tables.undelete(
            name,
            lambda batch, schema: self._operations.record(
                batch, self._operations.new_name(name), metadata, describe_schema(name, schema)
            ),
        )

    def modify_column_families(self, request: Message, call: Call) -> Message:
        if not request.modifications:
            raise InvalidArgument("modifications must not be empty.")
        schema = self._tables.alter(request.name, partial(reduce, self._modify, request.modifications))
        return self._describe(request.name, schema, admin.Table.SCHEMA_VIEW)

    def drop_row_range(self, request: Message, call: Call) -> Message:
        table = self._tables.get(request.name)
        if request.row_key_prefix:
            self._tables.drop_rows(table, layout.span_of_prefix(request.row_key_prefix))
        elif not request.HasField("delete_all_data_from_table"):
            raise InvalidArgument("Give a row_key_prefix that is not empty, or delete_all_data_from_table.")
        elif request.delete_all_data_from_table:
            self._tables.drop_rows(table, layout.WHOLE_TABLE)
        return protobuf.Empty()

    def generate_consistency_token(self, request: Message, call: Call) -> Message:
        table = self._tables.get(request.name)
        token = urlsafe_b64encode(msgspec.msgpack.encode((table.schema.id, table.replication.point())))
        return admin.GenerateConsistencyTokenResponse(consistency_token=token)

    def check_consistency(self, request: Message, call: Call) -> Message:
        table = self._tables.get(request.name)
        point = _point_in(request.consistency_token, table)
        # Data Boost reads a cluster's own writes as soon as they are acknowledged.
        is_consistent = request.HasField("data_boost_read_local_writes") or table.replication.has_passed(point)
        return admin.CheckConsistencyResponse(consistent=is_consistent)

    def _modify(self, schema: TableSchema, modification: Message) -> TableSchema:
        match modification.WhichOneof("mod"):
            case "create":
                schema = schema.with_family(modification.id, _family(modification.create))
                if schema.row_key_schema:
                    _check_row_key_schema(admin.Type.Struct.FromString(schema.row_key_schema), schema)
                return schema
            case "update":
                if set(modification.update_mask.paths) - {"gc_rule"}:
                    raise InvalidArgument("Only a column family's gc_rule can be updated.")
                family = _with_gc_rule(schema.family(modification.id), modification.update)
                return schema.with_updated_family(modification.id, family, self._clock.now_micros())
            case "drop" if modification.drop:
                return schema.without_family(modification.id)
        raise InvalidArgument(f"The modification of {modification.id!r} must create, update or drop it.")

    def _describe(self, name: str, schema: TableSchema, view: int) -> Message:
        if view not in admin.Table.View.values():
            raise InvalidArgument(f"view {view} is not a view of a table.")
        has_schema = view in (admin.Table.SCHEMA_VIEW, admin.Table.FULL)
        table = describe_schema(name, schema) if has_schema else admin.Table(name=name)
        if view in (admin.Table.REPLICATION_VIEW, admin.Table.ENCRYPTION_VIEW, admin.Table.FULL):
            states = admin.Table.ClusterState
            for cluster in self._tables.get(name).instance.record.clusters:
                state = table.cluster_states[cluster.id]
                state.replication_state = states.INITIALIZING if cluster.creation else states.READY
                if view != admin.Table.REPLICATION_VIEW:  # What the service says of a cluster with no key of its own.
                    state.encryption_info.add(encryption_type=admin.EncryptionInfo.GOOGLE_DEFAULT_ENCRYPTION)
        return table


def _stream_retention_micros(table: Message) -> int:
    if not table.HasField("change_stream_config"):
        return 0
    retention_micros = micros_of(table.change_stream_config.retention_period)
    if not DAY_MICROS <= retention_micros <= 7 * DAY_MICROS:
        raise InvalidArgument("change_stream_config.retention_period must be from 1 to 7 days.")
    return retention_micros


def _point_in(token: str, table: Table) -> Point:
    try:
        table_id, point = msgspec.msgpack.decode(urlsafe_b64decode(token), type=tuple[int, Point])
    except (ValueError, msgspec.DecodeError):
        table_id, point = None, {}
    if table_id != table.schema.id:
        raise InvalidArgument("consistency_token was not issued for this table.")
    return point


def _updated(request: Message, schema: TableSchema) -> TableSchema:
    given, paths = request.table, request.update_mask.paths
    if "deletion_protection" in paths:
        schema = replace(schema, deletion_protection=given.deletion_protection)
    if any(path in paths for path in _STREAM_PATHS):
        schema = replace(schema, stream_retention_micros=_stream_retention_micros(given))
    if "row_key_schema" in paths and (wanted := given.row_key_schema.SerializeToString()) != schema.row_key_schema:
        if wanted and schema.row_key_schema:
            raise InvalidArgument("A row_key_schema cannot be changed in place. Remove it first, then add another.")
        if wanted:
            _check_row_key_schema(given.row_key_schema, schema)
        elif not request.ignore_warnings:
            raise InvalidArgument("Removing a row_key_schema breaks the queries that use it. Set ignore_warnings.")
        schema = replace(schema, row_key_schema=wanted)
    return schema


def _check_row_key_schema(message: Message, schema: TableSchema) -> None:
    from placemat.bigtable.query.row_key_schema import check  # Keeps SQL out of the server's start-up.

    check(message, schema.families)


def _family(message: Message) -> Family:
    if not message.value_type.WhichOneof("kind"):
        return _with_gc_rule(Family(), message)
    if not message.value_type.HasField("aggregate_type"):
        raise InvalidArgument("A column family's value_type must be an aggregate_type.")
    described = admin.ColumnFamily(value_type=message.value_type)
    given = described.value_type.aggregate_type
    aggregate = _AGGREGATES.get(given.WhichOneof("aggregator"))
    if aggregate is None:
        raise InvalidArgument("value_type.aggregate_type must set one of sum, min, max and hllpp_unique_count.")
    input_type = _INPUT_TYPES.get(given.input_type.WhichOneof("kind"))
    if input_type is None or (input_type != "int64" and aggregate != "hll"):
        allowed = "Int64, Bytes or String" if aggregate == "hll" else "Int64"
        raise InvalidArgument(f"value_type.aggregate_type.input_type must be {allowed}.")
    if given.input_type.int64_type.encoding.HasField("ordered_code_bytes"):
        raise InvalidArgument("value_type.aggregate_type.input_type must have the encoding big_endian_bytes.")
    if aggregate == "hll":
        given.state_type.bytes_type.encoding.raw.SetInParent()
    else:
        given.state_type.int64_type.encoding.big_endian_bytes.SetInParent()
    return _with_gc_rule(Family(described.SerializeToString(), (), aggregate, input_type), message)


def _with_gc_rule(family: Family, message: Message) -> Family:
    """Give a family the gc_rule of a ColumnFamily message. Its type stays as it is."""
    described = admin.ColumnFamily.FromString(family.description)
    given, kept = message.value_type, described.value_type
    if given.WhichOneof("kind") and _aggregator(given) != _aggregator(kept):
        raise InvalidArgument("A column family's value_type cannot be changed.")
    if message.gc_rule.ByteSize() > _MAX_GC_RULE_BYTES:
        raise InvalidArgument(f"A gc_rule may be at most {_MAX_GC_RULE_BYTES} bytes.")
    described.ClearField("gc_rule")
    if message.HasField("gc_rule"):
        described.gc_rule.CopyFrom(message.gc_rule)
    return replace(family, description=described.SerializeToString(), gc_terms=_gc_terms(message.gc_rule))


def _aggregator(value_type: Message) -> tuple[str | None, ...]:
    aggregate = value_type.aggregate_type
    return value_type.WhichOneof("kind"), aggregate.WhichOneof("aggregator"), aggregate.input_type.WhichOneof("kind")


def _gc_terms(rule: Message) -> tuple[GcTerm, ...]:
    match rule.WhichOneof("rule"):
        case "max_num_versions":
            if rule.max_num_versions < 1:
                raise InvalidArgument("max_num_versions must be at least 1.")
            return (GcTerm(newer_versions=rule.max_num_versions),)
        case "max_age":
            if micros_of(rule.max_age) < 1000:
                raise InvalidArgument("max_age must be at least one millisecond.")
            return (GcTerm(age_micros=min(micros_of(rule.max_age), MAX_TIMESTAMP)),)
        case "union":
            return simplified(term for member in rule.union.rules for term in _gc_terms(member))
        case "intersection" if rule.intersection.rules:
            members = map(_gc_terms, rule.intersection.rules)
            return reduce(lambda left, right: simplified(a.both(b) for a in left for b in right), members)
    return ()
