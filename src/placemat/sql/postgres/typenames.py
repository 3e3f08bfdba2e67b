"""PostgreSQL's names for the types."""

from placemat.sql import types
from placemat.sql.types import Kind, Type

_NAMES = {
    types.BOOL: ("bool", "boolean"),
    types.BYTES: ("bytea",),
    types.DATE: ("date",),
    types.FLOAT32: ("float4", "real"),
    types.FLOAT64: ("float8", "float", "double precision"),
    types.INT64: ("int8", "int", "integer", "bigint"),
    types.INTERVAL: ("interval",),
    types.PG_JSONB: ("jsonb",),
    types.PG_NUMERIC: ("numeric", "decimal", "numeric"),
    types.PG_OID: ("oid",),
    types.STRING: ("varchar", "text", "character varying"),
    types.TIMESTAMP: ("timestamptz", "timestamp with time zone"),
    types.UUID: ("uuid",),
}
"""The first is the name in the catalog, and the last the one that is shown."""

TYPES = {name: type_ for type_, names in _NAMES.items() for name in names}
UNBUILT_TYPES = """
    bit bpchar char character cidr inet int2 int4 json money name regclass smallint time timestamp timetz
    spanner.tokenlist xml
"""


def catalog_name(name: str) -> str:
    """What a cast to this type calls its column."""
    return name if name == "text" else _NAMES[TYPES[name]][0]


def shown(type_: Type, length: int | None = None) -> str:
    if type_.kind is Kind.ARRAY:
        return f"{shown(type_.element, length)}[]"
    return _NAMES[type_][-1] + (f"({length})" if length else "")
