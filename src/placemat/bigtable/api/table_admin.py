"""The `google.bigtable.admin.v2.BigtableTableAdmin` service."""

from functools import partial, reduce

from msgspec.structs import replace

from placemat.bigtable.rows import layout
from placemat.bigtable.rows.cells import MAX_TIMESTAMP
from placemat.bigtable.schema import Family, GcTerm, TableSchema, simplified
from placemat.bigtable.tables import Tables
from placemat.bigtable.writes.mutations import check_row_key
from placemat.rpc import paging
from placemat.rpc.call import Call
from placemat.rpc.messages import Message, Package, micros_of, protobuf, refuse_unbuilt, timestamp
from placemat.rpc.operations import Operations
from placemat.runtime.clock import Clock
from placemat.runtime.errors import InvalidArgument, Unimplemented
from placemat.storage.catalog import Catalog
from placemat.storage.store import Batch

admin = Package("google.bigtable.admin.v2")

_MAX_GC_RULE_BYTES = 500
_UNBUILT_TABLE_FIELDS = ("change_stream_config", "automated_backup_policy", "tiered_storage_config", "row_key_schema")


class TableAdminApi:
    def __init__(self, tables: Tables, catalog: Catalog, operations: Operations, clock: Clock) -> None:
        self._tables = tables
        self._catalog = catalog
        self._operations = operations
        self._clock = clock

    def create_table(self, request: Message, call: Call) -> Message:
        given = request.table
        refuse_unbuilt(given, *_UNBUILT_TABLE_FIELDS)
        for split in request.initial_splits:
            check_row_key(split.key)
        schema = TableSchema(
            id=0,
            granularity_micros=1 if given.granularity == admin.Table.MICROS else 1000,
            deletion_protection=given.deletion_protection,
            splits=tuple(sorted({split.key for split in request.initial_splits})),
        )
        for name in sorted(given.column_families):
            schema = schema.with_family(name, _family(given.column_families[name]))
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
            if path != "deletion_protection":
                raise InvalidArgument(f"update_mask names {path!r}, which cannot be updated.")
        started = timestamp(self._clock.now_micros())
        schema = self._tables.alter(name, partial(replace, deletion_protection=request.table.deletion_protection))
        metadata = admin.UpdateTableMetadata(
            name=name, start_time=started, end_time=timestamp(self._clock.now_micros())
        )
        batch = Batch()
        response = self._describe(name, schema, admin.Table.SCHEMA_VIEW)
        operation = self._operations.record(batch, self._operations.new_name(name), metadata, response)
        self._catalog.commit(batch)
        return operation

    def delete_table(self, request: Message, call: Call) -> Message:
        self._tables.delete(request.name)
        return protobuf.Empty()

    def modify_column_families(self, request: Message, call: Call) -> Message:
        if not request.modifications:
            raise InvalidArgument("modifications must not be empty.")
        schema = self._tables.alter(request.name, partial(reduce, self._modify, request.modifications))
        return self._describe(request.name, schema, admin.Table.SCHEMA_VIEW)

    def drop_row_range(self, request: Message, call: Call) -> Message:
        writer = self._tables.get(request.name).replicas[0].writer
        if request.row_key_prefix:
            writer.drop(layout.span_of_prefix(request.row_key_prefix))
        elif not request.HasField("delete_all_data_from_table"):
            raise InvalidArgument("Give a row_key_prefix that is not empty, or delete_all_data_from_table.")
        elif request.delete_all_data_from_table:
            writer.drop(layout.WHOLE_TABLE)
        return protobuf.Empty()

    def generate_consistency_token(self, request: Message, call: Call) -> Message:
        return admin.GenerateConsistencyTokenResponse(consistency_token=self._consistency_token(request.name))

    def check_consistency(self, request: Message, call: Call) -> Message:
        if request.consistency_token != self._consistency_token(request.name):
            raise InvalidArgument("consistency_token was not issued for this table.")
        # An instance has one cluster, and a write is on it by the time that it is acknowledged.
        return admin.CheckConsistencyResponse(consistent=True)

    def _consistency_token(self, table_name: str) -> str:
        return f"table-{self._tables.get(table_name).schema.id}"

    def _modify(self, schema: TableSchema, modification: Message) -> TableSchema:
        match modification.WhichOneof("mod"):
            case "create":
                return schema.with_family(modification.id, _family(modification.create))
            case "update":
                if set(modification.update_mask.paths) - {"gc_rule"}:
                    raise InvalidArgument("Only a column family's gc_rule can be updated.")
                return schema.with_updated_family(
                    modification.id, _family(modification.update), self._clock.now_micros()
                )
            case "drop" if modification.drop:
                return schema.without_family(modification.id)
        raise InvalidArgument(f"The modification of {modification.id!r} must create, update or drop it.")

    def _describe(self, name: str, schema: TableSchema, view: int) -> Message:
        table = admin.Table(name=name)
        if view in (admin.Table.SCHEMA_VIEW, admin.Table.FULL):
            table.granularity = admin.Table.MICROS if schema.granularity_micros == 1 else admin.Table.MILLIS
            table.deletion_protection = schema.deletion_protection
            for family_name, family in schema.families.items():
                table.column_families[family_name].MergeFromString(family.description)
        if view in (admin.Table.REPLICATION_VIEW, admin.Table.ENCRYPTION_VIEW, admin.Table.FULL):
            for replica in self._tables.get(name).replicas:
                table.cluster_states[replica.cluster.id].replication_state = admin.Table.ClusterState.READY
        return table


def _family(message: Message) -> Family:
    if message.value_type.WhichOneof("kind"):
        raise Unimplemented("Aggregate column families are not implemented.")
    if message.gc_rule.ByteSize() > _MAX_GC_RULE_BYTES:
        raise InvalidArgument(f"A gc_rule may be at most {_MAX_GC_RULE_BYTES} bytes.")
    return Family(message.SerializeToString(), _gc_terms(message.gc_rule))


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
