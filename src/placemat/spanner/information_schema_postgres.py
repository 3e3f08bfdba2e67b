"""How the rows of INFORMATION_SCHEMA differ in the PostgreSQL dialect. Names here are still in upper case."""

from collections.abc import Sequence
from typing import Any

from placemat.spanner.schema.model import Schema

_SIZES = ("CHARACTER_MAXIMUM_LENGTH", "NUMERIC_PRECISION", "NUMERIC_PRECISION_RADIX", "NUMERIC_SCALE")
_SEQUENCE_NUMBERS = ("COUNTER_START_VALUE", "SKIP_RANGE_MIN", "SKIP_RANGE_MAX")
_PRECISIONS = {
    "bigint": (64, 2, 0),
    "double precision": (53, 2, None),
    "real": (24, 2, None),
    "numeric": (None, 10, None),
}
_OPTION_TYPES = {
    "STRING": "character varying",
    "STRING(MAX)": "character varying",
    "BOOL": "boolean",
    "INT64": "bigint",
}

INTEGER_COLUMNS = (*_SIZES, *_SEQUENCE_NUMBERS)


def column_names(view: str, googlesql: Sequence[str]) -> Sequence[str]:
    if view == "SEQUENCES":
        names = ("SEQUENCE_CATALOG", "SEQUENCE_SCHEMA", "SEQUENCE_NAME", "DATA_TYPE", "CYCLE_OPTION", "SEQUENCE_KIND")
        return (*names, *_SEQUENCE_NUMBERS)
    return (*googlesql, *_SIZES) if view == "COLUMNS" else googlesql


def respelled(schema: Schema, view: str, row: dict[str, Any]) -> tuple[Any, ...]:
    """Turn a row of GoogleSQL's into one with the columns of `column_names`."""
    for name, value in row.items():
        if "CATALOG" in name:
            row[name] = schema.database_id
        elif "SCHEMA" in name:
            row[name] = value.lower() or "public"
        elif isinstance(value, bool):
            row[name] = "YES" if value else "NO"
        elif name == "OPTION_TYPE":
            row[name] = _OPTION_TYPES[value]
    if view == "SEQUENCES" and (sequence := schema.find_sequence((row["NAME"],))):
        numbers = sequence.start_counter or 1, *(sequence.skip_range or (None, None))
        return *row.values(), "NO", "bit_reversed_positive", *numbers
    if view != "COLUMNS":
        return tuple(row.values())
    base, _, length = row["SPANNER_TYPE"].removesuffix(")").partition("(")
    is_array = row["SPANNER_TYPE"].endswith("[]")
    row["DATA_TYPE"] = "ARRAY" if is_array else base
    return *row.values(), int(length) if length and not is_array else None, *_PRECISIONS.get(base, (None,) * 3)
