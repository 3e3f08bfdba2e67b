"""SQL types, and the plain Python values that stand for them.

    NULL       None                         TIMESTAMP  int, nanoseconds since 1970
    BOOL       bool                         DATE       int, days since 1970
    INT64      int                          NUMERIC    Decimal
    FLOAT64    float                        JSON       str, its normalised text
    FLOAT32    float, rounded to 32 bits    ARRAY      list
    STRING     str                          STRUCT     tuple
    BYTES      bytes                        MAP        dict, in key order
    UUID       bytes, 16 of them            INTERVAL   intervals.Interval
    PROTO      bytes, in wire format        ENUM       int, its number

PG_NUMERIC and PG_JSONB, of the PostgreSQL dialect, are a Decimal that keeps its scale and a str in another normal form.
Its PG_OID is an int.

A value does not know its type: the plan does. Values are never modified, so lists and dicts may be shared.
"""

from collections.abc import Iterable
from enum import Enum

from msgspec import Struct

from placemat.runtime.errors import Unimplemented


class Kind(Enum):
    BOOL = "BOOL"
    INT64 = "INT64"
    FLOAT32 = "FLOAT32"
    FLOAT64 = "FLOAT64"
    NUMERIC = "NUMERIC"
    STRING = "STRING"
    BYTES = "BYTES"
    DATE = "DATE"
    TIMESTAMP = "TIMESTAMP"
    JSON = "JSON"
    UUID = "UUID"
    INTERVAL = "INTERVAL"
    ARRAY = "ARRAY"
    STRUCT = "STRUCT"
    MAP = "MAP"
    PROTO = "PROTO"
    ENUM = "ENUM"
    PG_NUMERIC = "PG_NUMERIC"
    PG_JSONB = "PG_JSONB"
    PG_OID = "PG_OID"


SPANNER_ONLY_KINDS = (Kind.NUMERIC, Kind.JSON, Kind.UUID, Kind.INTERVAL)


class Field(Struct, frozen=True):
    name: str
    """Empty for an anonymous field. Names need not be distinct."""
    type: "Type"


class Type(Struct, frozen=True, cache_hash=True, omit_defaults=True):
    """A type. Compare with `==`, not `is`, since one may have been read back from a store."""

    kind: Kind
    arguments: "tuple[Type, ...]" = ()
    """An ARRAY's element type, or a MAP's key and value types."""
    fields: tuple[Field, ...] = ()
    """A STRUCT's fields."""
    name: str = ""
    """The full name of a PROTO or an ENUM, which a `protos.bundle.Bundle` defines."""

    @property
    def element(self) -> "Type":
        """Of an ARRAY."""
        return self.arguments[0]

    @property
    def key(self) -> "Type":
        """Of a MAP."""
        return self.arguments[0]

    @property
    def value(self) -> "Type":
        """Of a MAP."""
        return self.arguments[1]

    @property
    def parts(self) -> "tuple[Type, ...]":
        """The types directly inside this one."""
        return self.arguments or tuple(field.type for field in self.fields)

    def contains(self, *kinds: Kind) -> bool:
        """Whether this type, or one inside it at any depth, is of one of the kinds."""
        return self.kind in kinds or any(part.contains(*kinds) for part in self.parts)

    @property
    def is_orderable(self) -> bool:
        """Whether it may be used with `<`, ORDER BY, MIN and MAX."""
        return self.kind not in (Kind.JSON, Kind.PG_JSONB, Kind.ARRAY, Kind.STRUCT, Kind.MAP, Kind.PROTO)

    @property
    def is_equatable(self) -> bool:
        """Whether it may be used with `=` and IN."""
        return not self.contains(Kind.JSON, Kind.PG_JSONB, Kind.ARRAY, Kind.MAP, Kind.PROTO)

    @property
    def is_groupable(self) -> bool:
        """Whether its values have a grouping key, for GROUP BY and DISTINCT. A dialect may allow fewer."""
        return not self.contains(Kind.JSON, Kind.PG_JSONB, Kind.MAP, Kind.PROTO)

    def __str__(self) -> str:
        if self.kind is Kind.STRUCT:
            return f"STRUCT<{', '.join(f'{field.name} {field.type}'.lstrip() for field in self.fields)}>"
        if self.arguments:
            return f"{self.kind.value}<{', '.join(map(str, self.arguments))}>"
        return self.name or str(self.kind.value)

    def __repr__(self) -> str:
        return str(self)


BOOL = Type(Kind.BOOL)
INT64 = Type(Kind.INT64)
FLOAT32 = Type(Kind.FLOAT32)
FLOAT64 = Type(Kind.FLOAT64)
NUMERIC = Type(Kind.NUMERIC)
STRING = Type(Kind.STRING)
BYTES = Type(Kind.BYTES)
DATE = Type(Kind.DATE)
TIMESTAMP = Type(Kind.TIMESTAMP)
JSON = Type(Kind.JSON)
UUID = Type(Kind.UUID)
INTERVAL = Type(Kind.INTERVAL)
PG_NUMERIC = Type(Kind.PG_NUMERIC)
PG_JSONB = Type(Kind.PG_JSONB)
PG_OID = Type(Kind.PG_OID)

INT64_MIN = -(2**63)
INT64_MAX = 2**63 - 1

_SCALARS = {
    **{str(type_): type_ for type_ in (BOOL, INT64, FLOAT32, FLOAT64, NUMERIC, STRING, BYTES, DATE, TIMESTAMP, JSON)},
    "UUID": UUID,
    "INTERVAL": INTERVAL,
    "BOOLEAN": BOOL,
    "DECIMAL": NUMERIC,
}
_NOT_BUILT = ("TOKENLIST", "GEOGRAPHY")


def array_of(element: Type) -> Type:
    return Type(Kind.ARRAY, (element,))


def map_of(key: Type, value: Type) -> Type:
    return Type(Kind.MAP, (key, value))


def struct_of(fields: Iterable[tuple[str, Type]]) -> Type:
    """Build a STRUCT from (name, type) pairs."""
    return Type(Kind.STRUCT, fields=tuple(Field(name, type_) for name, type_ in fields))


def proto_named(name: str) -> Type:
    return Type(Kind.PROTO, name=name)


def enum_named(name: str) -> Type:
    return Type(Kind.ENUM, name=name)


def scalar_named(name: str) -> Type | None:
    """Return the scalar type of that name in any case, or None. A documented type that we lack is Unimplemented."""
    name = name.upper()
    if name in _NOT_BUILT:
        raise Unimplemented(f"The type {name} is not implemented")
    return _SCALARS.get(name)
