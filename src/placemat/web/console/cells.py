"""Bigtable's rows: a page with the latest cell of each column, and every version in one row."""

import struct
from datetime import timedelta
from typing import Any

from placemat.client.cells import read_rows
from placemat.client.results import Description
from placemat.client.values import escape_bytes, to_text, unescape_bytes
from placemat.client.wording import counted
from placemat.rpc.messages import Message
from placemat.rpc.services import TABLE_ADMIN
from placemat.sql.dialect import Dialect
from placemat.sql.types import BYTES, TIMESTAMP, Kind, Type
from placemat.web.console.formats import link
from placemat.web.console.grids import MAX_SHOWN_CHARACTERS, PAGE_ROWS, Grid, Heading, Shown
from placemat.web.console.visit import Visit

MAX_COLUMNS = 30
MAX_VERSIONS = 500

_MAX_OPENED_BYTES = 4000
_PACKED = {Kind.INT64: ">q", Kind.FLOAT64: ">d", Kind.FLOAT32: ">f", Kind.BOOL: "?"}
# A materialized view's columns are cells in this family, beside an empty cell that only marks the row.
_VIEW_FAMILY = "default"
_YEAR_1900_MICROS, _YEAR_10000_MICROS = -2_208_988_800 * 10**6, 253_402_300_800 * 10**6


def page(visit: Visit, described: Description) -> dict[str, Any]:
    start = unescape_bytes(visit.request.query_params.get("key", "").encode())
    limits = [{"cells_per_column_limit_filter": 1}, {"cells_per_row_limit_filter": MAX_COLUMNS + 1}]
    request = {"rows": {"row_ranges": [{"start_key_closed": start}]}, "filter": {"chain": {"filters": limits}}}
    types = _Types(described)
    rows = {
        escape_bytes(key): {
            (family, qualifier): _shown(value, types.of(family, qualifier), MAX_SHOWN_CHARACTERS)
            for family, qualifier, _, value in cells
            if not types.is_marker(family, qualifier)
        }
        for key, cells in read_rows(visit.caller, **_source(visit, described), rows_limit=PAGE_ROWS + 1, **request)
    }
    keys, path = list(rows), f"tables/{described.relation.name}"
    found = sorted({column for key in keys[:PAGE_ROWS] for column in rows[key]})
    columns = found[:MAX_COLUMNS]
    headings = [Heading("row key", is_key=True), *(types.heading(*column) for column in columns)]
    lines = [
        [Shown(key, href=link(visit.target, path, row=key)), *(rows[key].get(column, Shown("")) for column in columns)]
        for key in keys[:PAGE_ROWS]
    ]
    has_more = len(keys) > PAGE_ROWS
    return {
        "grid": Grid(headings, lines, has_more),
        "next_link": link(visit.target, path, key=keys[-1]) if has_more else "",
        "hides_columns": len(found) > MAX_COLUMNS,
    }


def versions(visit: Visit, described: Description) -> dict[str, Any]:
    key = visit.request.query_params["row"]
    request = {
        "rows": {"row_keys": [unescape_bytes(key.encode())]},
        "filter": {"cells_per_row_limit_filter": MAX_VERSIONS + 1},
    }
    found = [cell for _, cells in read_rows(visit.caller, **_source(visit, described), **request) for cell in cells]
    types = _Types(described)
    columns: dict[tuple[str, str], list[tuple[str | None, Shown]]] = {}
    for family, qualifier, micros, value in found[:MAX_VERSIONS]:
        version = _time(micros), _shown(value, types.of(family, qualifier), _MAX_OPENED_BYTES)
        columns.setdefault((family, escape_bytes(qualifier)), []).append(version)
    return {"key": key, "columns": columns, "cut_at": MAX_VERSIONS if len(found) > MAX_VERSIONS else None}


def retention(visit: Visit, described: Description) -> dict[str, str]:
    """Each family's garbage-collection rule, in words."""
    if described.relation.kind != "table":
        return {}
    table = visit.caller.call(TABLE_ADMIN, "GetTable", name=_source(visit, described)["table_name"])
    conditions = {name: _condition(family.gc_rule) for name, family in table.column_families.items()}
    return {name: f"drops cells {each}" if each else "keeps every version" for name, each in conditions.items()}


def _condition(rule: Message, is_nested: bool = False) -> str:
    match kind := rule.WhichOneof("rule"):
        case "max_num_versions":
            return f"past {counted(rule.max_num_versions, 'version')}"
        case "max_age":
            return "older than " + str(timedelta(seconds=rule.max_age.seconds)).removesuffix(", 0:00:00")
        case "union" | "intersection":
            parts = [_condition(each, True) or "never" for each in getattr(rule, kind).rules]
            joined = (" or " if kind == "union" else " and ").join(parts)
            return f"({joined})" if is_nested else joined
    return ""


def _source(visit: Visit, described: Description) -> dict[str, str]:
    if described.relation.kind == "table":
        return {"table_name": f"{visit.target.name}/tables/{described.relation.name}"}
    return {"materialized_view_name": f"{visit.target.name}/materializedViews/{described.relation.name}"}


class _Types:
    """What the cells of a table or a materialized view hold, as far as its SQL columns tell."""

    def __init__(self, described: Description) -> None:
        self._is_view = described.relation.kind != "table"
        self._by_name = {column.name: column.type for column in described.columns}

    def is_marker(self, family: str, qualifier: bytes) -> bool:
        return self._is_view and family == _VIEW_FAMILY and not qualifier

    def of(self, family: str, qualifier: bytes) -> Type:
        is_column = self._is_view and family == _VIEW_FAMILY
        found = self._by_name.get(qualifier.decode(errors="replace") if is_column else family, BYTES)
        return found.value if found.kind is Kind.MAP else found

    def heading(self, family: str, qualifier: bytes) -> Heading:
        is_column = self._is_view and family == _VIEW_FAMILY
        return Heading(escape_bytes(qualifier), str(self.of(family, qualifier)) if is_column else family)


def _shown(value: bytes, value_type: Type, max_bytes: int) -> Shown:
    if len(value) > max_bytes:
        return Shown(escape_bytes(value[:max_bytes]) + "…", counted(len(value), "byte"))
    as_number = int.from_bytes(value, signed=True) if len(value) == 8 else None
    if value_type == TIMESTAMP and as_number is not None:
        return Shown(_time(as_number))
    if (layout := _PACKED.get(value_type.kind)) and struct.calcsize(layout) == len(value):
        return Shown(to_text(struct.unpack(layout, value)[0], value_type, Dialect.BIGTABLE))
    # Counters are kept as eight bytes, and text seldom starts as a small number does.
    is_counter = as_number is not None and value[0] in (0, 255)
    return Shown(escape_bytes(value), f"INT64 {as_number}" if is_counter else "")


def _time(micros: int) -> str | None:
    """A cell's timestamp may be any number, even one that is no likely date."""
    is_date = _YEAR_1900_MICROS <= micros < _YEAR_10000_MICROS
    return to_text(micros * 1000, TIMESTAMP, Dialect.BIGTABLE) if is_date else str(micros)
