"""How INFORMATION_SCHEMA differs in the PostgreSQL dialect. Names here are still in upper case."""

from collections.abc import Iterable, Sequence
from typing import Any

from placemat.spanner.schema.model import Schema

GOOGLESQL_NAMES = {"ENABLED_ROLES": "ROLES", "APPLICABLE_ROLES": "ROLE_GRANTEES"}

_SIZES = ("CHARACTER_MAXIMUM_LENGTH", "NUMERIC_PRECISION", "NUMERIC_PRECISION_RADIX", "NUMERIC_SCALE")
_SEQUENCE_NUMBERS = ("COUNTER_START_VALUE", "SKIP_RANGE_MIN", "SKIP_RANGE_MAX")
_SEQUENCE_BOUNDS = ("START_VALUE", "MINIMUM_VALUE", "MAXIMUM_VALUE", "INCREMENT")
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


def _named(*nouns: str) -> str:
    return " ".join(f"{noun}_CATALOG {noun}_SCHEMA {noun}_NAME" for noun in nouns)


def _grants(target: str) -> str:
    return f"GRANTOR GRANTEE {target} PRIVILEGE_TYPE IS_GRANTABLE"


_COLUMNS = {
    "COLUMNS": f"""
        {_named("TABLE")} COLUMN_NAME ORDINAL_POSITION COLUMN_DEFAULT IS_NULLABLE DATA_TYPE CHARACTER_MAXIMUM_LENGTH
        CHARACTER_OCTET_LENGTH NUMERIC_PRECISION NUMERIC_PRECISION_RADIX NUMERIC_SCALE DATETIME_PRECISION INTERVAL_TYPE
        INTERVAL_PRECISION {_named("CHARACTER_SET", "COLLATION", "DOMAIN", "UDT", "SCOPE")} MAXIMUM_CARDINALITY
        DTD_IDENTIFIER IS_SELF_REFERENCING IS_IDENTITY IDENTITY_GENERATION IDENTITY_START IDENTITY_INCREMENT
        IDENTITY_MAXIMUM IDENTITY_MINIMUM IDENTITY_CYCLE IS_GENERATED GENERATION_EXPRESSION IS_UPDATABLE SPANNER_TYPE
        IS_STORED SPANNER_STATE ON_UPDATE_EXPRESSION IS_HIDDEN IDENTITY_KIND IDENTITY_START_WITH_COUNTER
        IDENTITY_SKIP_RANGE_MIN IDENTITY_SKIP_RANGE_MAX
    """,
    "TABLES": f"""
        {_named("TABLE")} TABLE_TYPE SELF_REFERENCING_COLUMN_NAME REFERENCE_GENERATION {_named("USER_DEFINED_TYPE")}
        IS_INSERTABLE_INTO IS_TYPED COMMIT_ACTION PARENT_TABLE_NAME ON_DELETE_ACTION SPANNER_STATE INTERLEAVE_TYPE
        ROW_DELETION_POLICY_EXPRESSION
    """,
    "VIEWS": f"""
        {_named("TABLE")} VIEW_DEFINITION CHECK_OPTION IS_UPDATABLE IS_INSERTABLE_INTO IS_TRIGGER_UPDATABLE
        IS_TRIGGER_DELETABLE IS_TRIGGER_INSERTABLE_INTO SECURITY_TYPE
    """,
    "SCHEMATA": f"CATALOG_NAME SCHEMA_NAME SCHEMA_OWNER {_named('DEFAULT_CHARACTER_SET')} SQL_PATH",
    "SEQUENCES": f"""
        {_named("SEQUENCE")} DATA_TYPE {" ".join((*_SIZES[1:], *_SEQUENCE_BOUNDS))} CYCLE_OPTION SEQUENCE_KIND
        {" ".join(_SEQUENCE_NUMBERS)}
    """,
    "ENABLED_ROLES": "ROLE_NAME SPANNER_IS_SYSTEM",
    "APPLICABLE_ROLES": "GRANTEE ROLE_NAME IS_GRANTABLE",
    **dict.fromkeys(("TABLE_PRIVILEGES", "ROLE_TABLE_GRANTS"), f"{_grants(_named('TABLE'))} WITH_HIERARCHY"),
    **dict.fromkeys(("COLUMN_PRIVILEGES", "ROLE_COLUMN_GRANTS"), _grants(f"{_named('TABLE')} COLUMN_NAME")),
    **dict.fromkeys(("CHANGE_STREAM_PRIVILEGES", "ROLE_CHANGE_STREAM_GRANTS"), _grants(_named("CHANGE_STREAM"))),
    **dict.fromkeys(("ROUTINE_PRIVILEGES", "ROLE_ROUTINE_GRANTS"), _grants(_named("SPECIFIC", "ROUTINE"))),
}
_SOURCES = {
    "SPANNER_IS_SYSTEM": "IS_SYSTEM",
    **{f"SEQUENCE_{part}": part for part in ("CATALOG", "SCHEMA", "NAME")},
    **{f"ROUTINE_{part}": f"SPECIFIC_{part}" for part in ("CATALOG", "SCHEMA", "NAME")},
}
"""For a column that GoogleSQL has under another name."""
_CONSTANTS = {"IS_GRANTABLE": "NO", "CYCLE_OPTION": "NO", "SEQUENCE_KIND": "bit_reversed_positive"}
"""Any other column that GoogleSQL lacks is NULL."""

INTEGER_COLUMNS = (
    *(*_SIZES, *_SEQUENCE_NUMBERS, *_SEQUENCE_BOUNDS),
    *("CHARACTER_OCTET_LENGTH", "DATETIME_PRECISION", "INTERVAL_PRECISION", "MAXIMUM_CARDINALITY"),
)


def view_names(googlesql: Iterable[str]) -> list[str]:
    renamed = {theirs: ours for ours, theirs in GOOGLESQL_NAMES.items()}
    return [renamed.get(name, name) for name in googlesql]


def column_names(view: str, googlesql: Iterable[str]) -> Sequence[str]:
    return _COLUMNS[view].split() if view in _COLUMNS else tuple(googlesql)


def respelled(schema: Schema, view: str, row: dict[str, Any]) -> tuple[Any, ...]:
    """Turn a row of GoogleSQL's into one with the columns of `column_names`."""
    names = column_names(view, row)
    if view == "SEQUENCES" and (sequence := schema.find_sequence((f"{row['SCHEMA']}.{row['NAME']}".lstrip("."),))):
        numbers = sequence.start_counter or 1, *(sequence.skip_range or (None, None))
        row |= zip(_SEQUENCE_NUMBERS, numbers, strict=True)
    elif view == "COLUMNS":
        base, _, length = row["SPANNER_TYPE"].removesuffix(")").partition("(")
        is_array = row["SPANNER_TYPE"].endswith("[]")
        sizes = int(length) if length and not is_array else None, *_PRECISIONS.get(base, (None,) * 3)
        row |= {"DATA_TYPE": "ARRAY" if is_array else base, **dict(zip(_SIZES, sizes, strict=True))}
    values = (row.get(name if name in row else _SOURCES.get(name, name), _CONSTANTS.get(name)) for name in names)
    return tuple(_value(schema, name, value) for name, value in zip(names, values, strict=True))


def _value(schema: Schema, column: str, value: Any) -> Any:
    if "CATALOG" in column and value is not None:
        return schema.database_id
    if "SCHEMA" in column and value in ("", "INFORMATION_SCHEMA"):
        return value.lower() or "public"
    if isinstance(value, bool):
        return "YES" if value else "NO"
    return _OPTION_TYPES[value] if column == "OPTION_TYPE" else value
