"""CREATE, ALTER and DROP CHANGE STREAM."""

from collections import Counter

from msgspec.structs import replace

from placemat.runtime.errors import FailedPrecondition, InvalidArgument, Unimplemented
from placemat.spanner.schema.ddl import rules
from placemat.spanner.schema.model import ChangeStream, Column, Schema, Table, WatchedTable
from placemat.sql.syntax.ddl import tree as ddl

MAX_STREAMS = 10
MAX_STREAMS_PER_COLUMN = 3
MAX_NAME_CHARS = 118
"""It leaves room for the prefix of the read function's name."""
DEFAULT_RETENTION = "7d"

_FLAGS = ("allow_txn_exclusion", "exclude_delete", "exclude_insert", "exclude_ttl_deletes", "exclude_update")
_CHOICES = {
    "partition_mode": ("IMMUTABLE_KEY_RANGE", "MUTABLE_KEY_RANGE"),
    "value_capture_type": ("OLD_AND_NEW_VALUES", "NEW_VALUES", "NEW_ROW", "NEW_ROW_AND_OLD_VALUES"),
}
_OPTIONS = {**dict.fromkeys(_FLAGS, bool), **dict.fromkeys(("retention_period", *_CHOICES), str)}


def create_stream(schema: Schema, statement: ddl.CreateChangeStream) -> Schema:
    name = statement.name
    if statement.if_not_exists and schema.find_change_stream(name):
        return schema
    rules.check_name("Change stream", name)
    if len(name) > MAX_NAME_CHARS:
        raise InvalidArgument(f"The name of a change stream has at most {MAX_NAME_CHARS} characters.")
    rules.check_new_name(schema, "Change stream", name)
    rules.check_limit(len(schema.change_streams) + 1, MAX_STREAMS, "change streams in the database")
    return _watching(
        schema, _with_options(ChangeStream(schema.last_id + 1, name), statement.options), statement.watched
    )


def alter_stream(schema: Schema, statement: ddl.AlterChangeStream) -> Schema:
    stream = _stream_named(schema, statement.name)
    if isinstance(statement.change, ddl.Watched):
        return _watching(schema, stream, statement.change)
    return _with_stream(schema, _with_options(stream, statement.change.options))


def drop_stream(schema: Schema, statement: ddl.DropChangeStream) -> Schema:
    if statement.if_exists and not schema.find_change_stream(statement.name):
        return schema
    return rules.without(schema, _stream_named(schema, statement.name))


def naming(schema: Schema, table: Table, column: Column | None = None) -> list[str]:
    """Return the streams whose FOR names a table, or a column of it, and so keeps it from being dropped."""
    return [
        stream.name
        for stream in schema.change_streams.values()
        for each in stream.tables
        if each.table_id == table.id and (column is None or column.id in (each.column_ids or ()))
    ]


def check_watchable(schema: Schema, table: Table) -> None:
    """A stream's records live in the default placement, which must get no copy of a placed row."""
    for stream in schema.change_streams.values() if table.placed else ():
        if stream.watched_columns(table) is not None:
            raise FailedPrecondition(
                f"Change stream {stream.name} cannot watch table {table.name}, whose rows are in placements."
            )


def _stream_named(schema: Schema, name: str) -> ChangeStream:
    return rules.found(schema.find_change_stream(name), "Change stream", name)


def _with_stream(schema: Schema, stream: ChangeStream) -> Schema:
    return replace(rules.with_name(schema, stream), change_streams=schema.change_streams | {stream.id: stream})


def _with_options(stream: ChangeStream, given: ddl.Options) -> ChangeStream:
    rules.check_options(given, _OPTIONS, (), "change stream")
    for name, choices in _CHOICES.items():
        if given.get(name) not in (None, *choices):
            raise InvalidArgument(f"The {name} of a change stream must be one of: {', '.join(choices)}.")
    options = replace(stream.options, **given)
    if options.partition_mode == "MUTABLE_KEY_RANGE":
        raise Unimplemented("A change stream with the partition_mode MUTABLE_KEY_RANGE is not implemented.")
    period = DEFAULT_RETENTION if options.retention_period is None else options.retention_period
    return replace(stream, options=options, retention_seconds=rules.seconds_of("retention_period", period, "1d", "30d"))


def _watching(schema: Schema, stream: ChangeStream, watched: ddl.Watched) -> Schema:
    tables: dict[int, WatchedTable] = {}
    for each in watched.tables:
        table = rules.user_table_named(schema, each.name)
        if table.id in tables:
            raise InvalidArgument(f"Change stream {stream.name} names table {table.name} more than once.")
        column_ids = None if each.columns is None else _column_ids(stream, table, each.columns)
        tables[table.id] = WatchedTable(table.id, column_ids)
    schema = _with_stream(schema, replace(stream, watches_all=watched.everything, tables=tuple(tables.values())))
    for table in schema.tables.values():
        check_watchable(schema, table)
    _check_overlap(schema)
    return schema


def _column_ids(stream: ChangeStream, table: Table, names: tuple[str, ...]) -> tuple[int, ...]:
    columns = rules.distinct_columns(table, names, f"Change stream {stream.name}")
    for column in columns:
        refusal = f"Change stream {stream.name} cannot name {table.name}.{column.name}"
        if column in table.key_columns:
            raise InvalidArgument(f"{refusal}: the primary key is always watched.")
        if column.generated:
            raise InvalidArgument(f"{refusal}: it is generated.")
    return tuple(column.id for column in columns)


def _check_overlap(schema: Schema) -> None:
    """Streams count for the tables and columns that may be added too, so that adding one needs no check."""
    streams = schema.change_streams.values()
    named = [each for stream in streams for each in stream.tables]
    on_all = sum(stream.watches_all for stream in streams)
    on_tables = Counter(each.table_id for each in named if each.column_ids is None)
    on_columns = Counter((each.table_id, id_) for each in named for id_ in each.column_ids or ())
    counts = [*on_tables.values(), *(count + on_tables[table_id] for (table_id, _), count in on_columns.items())]
    rules.check_limit(on_all + max(counts, default=0), MAX_STREAMS_PER_COLUMN, "change streams on one column")
