"""`pg_catalog`, PostgreSQL's own description of a schema. A column that Spanner does not fill is NULL.

An object's oid follows from its id in the schema, which leaves room after it for a table's primary key and defaults.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from placemat.spanner.change_streams.function import PARAMETERS
from placemat.spanner.information_schema.derived import DerivedTable
from placemat.spanner.information_schema.pg_columns import columns_of
from placemat.spanner.information_schema.visibility import Visible
from placemat.spanner.schema.model import Column, Index, Table, namespace_of, short_name
from placemat.spanner.schema.spelling import spelling
from placemat.sql import catalog, types

NAME = "pg_catalog"

_Rows = Iterator[dict[str, Any]]

_FIRST_OID = 100_000
_OIDS_PER_OBJECT = 2048
_KEY_INDEX, _KEY_CONSTRAINT, _FIRST_DEFAULT = 1, 2, 3
_NAMESPACES = {NAME: 11, "public": 2200, "spanner": 50_000, "information_schema": 75_003}
_ACCESS_METHODS = {"t": 75_001, "i": 75_002}
_SEQUENCE_CACHE = 1000
_TYPES = {
    # The name and oid, an array's oid, the length and the category.
    types.BOOL: ("bool", 16, 1000, 1, "B"),
    types.BYTES: ("bytea", 17, 1001, -1, "U"),
    types.INT64: ("int8", 20, 1016, 8, "N"),
    None: ("text", 25, 1009, -1, "S"),
    types.PG_OID: ("oid", 26, 1028, 4, "N"),
    types.FLOAT32: ("float4", 700, 1021, 4, "N"),
    types.FLOAT64: ("float8", 701, 1022, 8, "N"),
    types.STRING: ("varchar", 1043, 1015, -1, "S"),
    types.DATE: ("date", 1082, 1182, 4, "D"),
    types.TIMESTAMP: ("timestamptz", 1184, 1185, 8, "D"),
    types.INTERVAL: ("interval", 1186, 1187, 16, "T"),
    types.PG_NUMERIC: ("numeric", 1700, 1231, -1, "N"),
    types.UUID: ("uuid", 2950, 2951, 16, "U"),
    types.PG_JSONB: ("jsonb", 3802, 3807, -1, "U"),
}
_PREFERRED_TYPES = ("bool", "text", "oid", "float8", "timestamptz", "interval")


def _oid(object_id: int, part: int = 0) -> int:
    return _FIRST_OID + object_id * _OIDS_PER_OBJECT + part


def _type_oid(type_: types.Type) -> int:
    return _TYPES[type_.element][2] if type_.arguments else _TYPES[type_][1]


def _schema_name(name: str) -> str:
    return namespace_of(name) or "public"


def _namespace_oid(visible: Visible, name: str) -> int:
    namespace = namespace_of(name)
    return _oid(visible.schema.ids_by_name[namespace.lower()]) if namespace else _NAMESPACES["public"]


def _numbers(table: Table, column_ids: Iterable[int]) -> list[int]:
    return [table.positions[column_id] + 1 for column_id in column_ids]


def _key_name(table: Table) -> str:
    return f"PK_{short_name(table.name)}"


def _indexes(visible: Visible) -> Iterator[tuple[Table, Index | None, int, str, list[int]]]:
    """Yield each index, or None for a primary key, with its table, oid, name and columns' ids."""
    for table in visible.tables:
        if visible.has_columns(table, key_ids := [part.column_id for part in table.key]):
            yield table, None, _oid(table.id, _KEY_INDEX), _key_name(table), key_ids
        for index in visible.indexes(table):
            column_ids = [*(part.column_id for part in index.key), *index.stored_ids]
            yield table, index, _oid(index.id), short_name(index.name), column_ids


def _pg_am(_: Visible) -> _Rows:
    return ({"oid": oid, "amname": "spanner_default", "amtype": kind} for kind, oid in _ACCESS_METHODS.items())


def _pg_attrdef(visible: Visible) -> _Rows:
    for table in visible.tables:
        for column in visible.columns(table):
            if text := column.generated.text if column.generated else spelling(visible.schema).default_text(column):
                at = table.positions[column.id]
                yield {
                    "oid": _oid(table.id, _FIRST_DEFAULT + at),
                    "adrelid": _oid(table.id),
                    "adnum": at + 1,
                    "adbin": text,
                }


def _pg_attribute(visible: Visible) -> _Rows:
    def row(oid: int, number: int, column: Column) -> dict[str, Any]:
        return {
            "attrelid": oid,
            "attname": column.name,
            "atttypid": _type_oid(column.type),
            "attnum": number,
            "attndims": len(column.type.arguments),
            "attcacheoff": -1,
            "attcompression": "",
            "attinhcount": 0,
            "attnotnull": column.not_null,
            "atthasdef": bool(column.default or column.generated),
            "attidentity": "d" if column.identity_id else "",
            "attgenerated": "s" if column.generated else "",
            "atthasmissing": False,
            "attisdropped": False,
            "attislocal": True,
        }

    for table in visible.tables:
        yield from (row(_oid(table.id), table.positions[column.id] + 1, column) for column in visible.columns(table))
    for view in visible.views:
        yield from (row(_oid(view.id), *numbered) for numbered in enumerate(view.columns, 1))
    for table, _, oid, _, column_ids in _indexes(visible):
        for number, column in enumerate(map(table.column, column_ids), 1):
            yield row(oid, number, Column(column.id, column.name, column.type))


def _pg_class(visible: Visible) -> _Rows:
    def row(oid: int, name: str, kind: str, width: int | None) -> dict[str, Any]:
        return {
            "oid": oid,
            "relname": short_name(name),
            "relnamespace": _namespace_oid(visible, name),
            "relkind": kind,
            "relam": _ACCESS_METHODS.get(kind.replace("r", "t"), 0),
            "relnatts": width,
            "relchecks": 0,
            "relhasindex": False,
            "relpersistence": "p",
            "relispopulated": True,
        }

    for table in visible.tables:
        details = {"relhasindex": bool(table.index_ids), "relchecks": len(table.checks)}
        yield row(_oid(table.id), table.name, "r", len(table.columns)) | details
    for table, _, oid, name, column_ids in _indexes(visible):
        yield row(oid, table.name, "i", len(column_ids)) | {"relname": name}
    yield from (row(_oid(view.id), view.name, "v", len(view.columns)) for view in visible.views)
    yield from (row(_oid(sequence.id), sequence.name, "S", None) for sequence in visible.sequences)


def _pg_collation(_: Visible) -> _Rows:
    common = {"collnamespace": _NAMESPACES[NAME], "collisdeterministic": True, "collencoding": -1}
    yield {"oid": 100, "collname": "default", "collprovider": "d", **common}
    yield {"oid": 950, "collname": "C", "collprovider": "c", **common}


def _pg_constraint(visible: Visible) -> _Rows:
    def rows(table: Table, oid: int, name: str, kind: str, column_ids: Sequence[int], **details: Any) -> _Rows:
        if visible.has_columns(table, column_ids):
            yield {
                "oid": oid,
                "conname": short_name(name),
                "connamespace": _namespace_oid(visible, table.name),
                "contype": kind,
                "conrelid": _oid(table.id),
                "conkey": _numbers(table, column_ids),
                "convalidated": True,
                "confrelid": 0,
                "confupdtype": " ",
                "confdeltype": " ",
                **details,
            }

    for table in visible.tables:
        key_ids = [part.column_id for part in table.key]
        yield from rows(table, _oid(table.id, _KEY_CONSTRAINT), _key_name(table), "p", key_ids)
        for check in table.checks:
            yield from rows(table, _oid(check.id), check.name, "c", check.condition.column_ids)
        for key in table.foreign_keys:
            referenced = visible.schema.tables[key.referenced_table_id]
            details = {"confrelid": _oid(referenced.id), "confkey": _numbers(referenced, key.referenced_ids)}
            actions = {"confupdtype": "a", "confdeltype": "c" if key.cascades else "a"}
            yield from rows(table, _oid(key.id), key.name, "f", key.column_ids, **details, **actions)


def _pg_index(visible: Visible) -> _Rows:
    for table, index, oid, _, column_ids in _indexes(visible):
        yield {
            "indexrelid": oid,
            "indrelid": _oid(table.id),
            "indkey": _numbers(table, column_ids),
            "indnatts": len(column_ids),
            "indnkeyatts": len((index or table).key),
            "indisunique": index is None or index.unique,
            "indisprimary": index is None,
            **dict.fromkeys(("indisvalid", "indisready", "indislive"), True),
            **dict.fromkeys(("indisexclusion", "indisclustered", "indcheckxmin", "indisreplident"), False),
        }


def _pg_indexes(visible: Visible) -> _Rows:
    for table, _, _, name, _ in _indexes(visible):
        yield {"schemaname": _schema_name(table.name), "tablename": short_name(table.name), "indexname": name}


def _pg_namespace(visible: Visible) -> _Rows:
    named = {each.name: _oid(each.id) for each in visible.schema.namespaces.values()}
    return ({"oid": oid, "nspname": name} for name, oid in (_NAMESPACES | named).items())


def _pg_proc(visible: Visible) -> _Rows:
    """The functions that read change streams."""
    for stream in visible.streams("EXECUTE"):
        namespace = _namespace_oid(visible, stream.name) if namespace_of(stream.name) else _NAMESPACES["spanner"]
        yield {
            "oid": _oid(stream.id),
            "proname": f"read_json_{short_name(stream.name)}",
            "pronamespace": namespace,
            "provariadic": 0,
            "prokind": "f",
            "proretset": True,
            "prorettype": _type_oid(types.PG_JSONB),
            "pronargs": len(PARAMETERS),
            "pronargdefaults": 0,
            "proargtypes": [_type_oid(each.type) for each in PARAMETERS],
        }


def _pg_sequence(visible: Visible) -> _Rows:
    for sequence in visible.sequences:
        numbers = {"seqstart": sequence.start_counter or 1, "seqcache": _SEQUENCE_CACHE, "seqcycle": False}
        yield {"seqrelid": _oid(sequence.id), "seqtypid": _type_oid(types.INT64), **numbers}


def _pg_sequences(visible: Visible) -> _Rows:
    for sequence in visible.sequences:
        numbers = {"start_value": sequence.start_counter or 1, "cache_size": _SEQUENCE_CACHE, "cycle": False}
        yield {"schemaname": _schema_name(sequence.name), "sequencename": short_name(sequence.name), **numbers}


def _pg_settings(_: Visible) -> _Rows:
    yield {
        "name": "max_index_keys",
        "category": "Preset Options",
        "short_desc": "The most columns in an index's key.",
        "context": "internal",
        "vartype": "integer",
        "source": "default",
        "pending_restart": False,
        **dict.fromkeys(("setting", "min_val", "max_val", "boot_val", "reset_val"), "16"),
    }


def _pg_tables(visible: Visible) -> _Rows:
    for table in visible.tables:
        names = {"schemaname": _schema_name(table.name), "tablename": short_name(table.name)}
        yield {**names, "hasindexes": bool(table.index_ids)}


def _pg_type(_: Visible) -> _Rows:
    common = {"typnamespace": _NAMESPACES[NAME], "typtype": "b", "typisdefined": True, "typdelim": ",", "typrelid": 0}
    for name, oid, array_oid, length, category in _TYPES.values():
        yield {
            "oid": oid,
            "typname": name,
            "typlen": length,
            "typbyval": 0 < length <= 8,
            "typcategory": category,
            "typispreferred": name in _PREFERRED_TYPES,
            "typelem": 0,
            "typarray": array_oid,
            **common,
        }
        yield {
            "oid": array_oid,
            "typname": f"_{name}",
            "typlen": -1,
            "typbyval": False,
            "typcategory": "A",
            "typispreferred": False,
            "typelem": oid,
            "typarray": 0,
            **common,
        }


def _pg_views(visible: Visible) -> _Rows:
    for view in visible.views:
        yield {"schemaname": _schema_name(view.name), "viewname": short_name(view.name), "definition": view.query}


_CONTENTS: dict[str, Callable[[Visible], _Rows]] = {
    rows.__name__[1:]: rows
    for rows in (
        *(_pg_am, _pg_attrdef, _pg_attribute, _pg_class, _pg_collation, _pg_constraint, _pg_index, _pg_indexes),
        *(_pg_namespace, _pg_proc, _pg_sequence, _pg_sequences, _pg_settings, _pg_tables, _pg_type, _pg_views),
    )
}


class CatalogTable(DerivedTable):
    def __init__(self, name: str, visible: Visible) -> None:
        super().__init__(NAME, name, columns_of(name), visible)

    def derive(self) -> Iterator[catalog.Row]:
        rows = _CONTENTS[self.name](self._visible) if self.name in _CONTENTS else ()
        return (tuple(row.get(column.name) for column in self.columns) for row in rows)
