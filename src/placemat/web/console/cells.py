"""Bigtable's rows: a page with the latest cell of each column, and every version in one row."""

import struct
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from placemat.client.channel import BIGTABLE
from placemat.client.results import Description
from placemat.client.values import escape_bytes, to_text, unescape_bytes
from placemat.sql.dialect import Dialect
from placemat.sql.types import TIMESTAMP, Kind, Type
from placemat.web.console.formats import link
from placemat.web.console.grids import MAX_SHOWN_CHARACTERS, PAGE_ROWS, Grid, Heading, Shown
from placemat.web.console.visit import Visit

MAX_COLUMNS = 30
MAX_VERSIONS = 500

_MAX_OPENED_BYTES = 4000
_PACKED = {Kind.INT64: ">q", Kind.FLOAT64: ">d", Kind.FLOAT32: ">f", Kind.BOOL: "?"}
# A materialized view's columns are cells in this family, beside an empty cell that only marks the row.
_VIEW_FAMILY = "default"


class _Cell(Struct):
    row_key: bytes
    family: str
    qualifier: bytes
    timestamp_micros: int
    start: bytes
    """As much of the value as can be shown."""
    size_bytes: int


def page(visit: Visit, described: Description) -> dict[str, Any]:
    path = f"tables/{described.relation.name}"
    start = unescape_bytes(visit.request.query_params.get("key", "").encode())
    limits = [{"cells_per_column_limit_filter": 1}, {"cells_per_row_limit_filter": MAX_COLUMNS + 1}]
    request = {"rows": {"row_ranges": [{"start_key_closed": start}]}, "filter": {"chain": {"filters": limits}}}
    types = _value_types(described)
    rows: dict[bytes, dict[tuple[str, bytes], Shown]] = {}
    for cell in _read(visit, described, MAX_SHOWN_CHARACTERS, rows_limit=PAGE_ROWS + 1, **request):
        row = rows.setdefault(cell.row_key, {})
        if cell.qualifier or cell.family != _VIEW_FAMILY or described.relation.kind == "table":
            row[cell.family, cell.qualifier] = _shown(cell, types)

    keys = list(rows)
    columns = sorted({column for key in keys[:PAGE_ROWS] for column in rows[key]})
    headings = [Heading("row key", is_key=True)]
    headings += [Heading(escape_bytes(qualifier), family) for family, qualifier in columns[:MAX_COLUMNS]]
    lines = [
        [
            Shown(escape_bytes(key), href=link(visit.target, path, row=escape_bytes(key))),
            *(rows[key].get(column, Shown("")) for column in columns[:MAX_COLUMNS]),
        ]
        for key in keys[:PAGE_ROWS]
    ]
    has_more = len(keys) > PAGE_ROWS
    return {
        "grid": Grid(headings, lines, has_more),
        "next_link": link(visit.target, path, key=escape_bytes(keys[-1])) if has_more else "",
        "hides_columns": len(columns) > MAX_COLUMNS,
    }


def versions(visit: Visit, described: Description) -> dict[str, Any]:
    key = visit.request.query_params["row"]
    request = {"rows": {"row_keys": [unescape_bytes(key.encode())]}}
    found = list(
        _read(visit, described, _MAX_OPENED_BYTES, filter={"cells_per_row_limit_filter": MAX_VERSIONS + 1}, **request)
    )
    types = _value_types(described)
    columns: dict[tuple[str, str], list[tuple[str | None, Shown]]] = {}
    for cell in found[:MAX_VERSIONS]:
        version = _time(cell.timestamp_micros), _shown(cell, types)
        columns.setdefault((cell.family, escape_bytes(cell.qualifier)), []).append(version)
    return {"key": key, "columns": columns, "cut_at": MAX_VERSIONS if len(found) > MAX_VERSIONS else None}


def _read(visit: Visit, described: Description, kept_bytes: int, **request: Any) -> Iterator[_Cell]:
    """Keep only the start of each value, as one may be 100 MB."""
    if described.relation.kind == "table":
        request["table_name"] = f"{visit.target.name}/tables/{described.relation.name}"
    else:
        request["materialized_view_name"] = f"{visit.target.name}/materializedViews/{described.relation.name}"
    cell, is_unfinished = _Cell(b"", "", b"", 0, b"", 0), False
    for response in visit.caller.stream(BIGTABLE, "ReadRows", **request):
        for chunk in response.chunks:
            if not is_unfinished:  # A chunk names only what differs from the cell before.
                family = chunk.family_name.value if chunk.HasField("family_name") else cell.family
                qualifier = chunk.qualifier.value if chunk.HasField("qualifier") else cell.qualifier
                cell = _Cell(chunk.row_key or cell.row_key, family, qualifier, chunk.timestamp_micros, b"", 0)
            value = chunk.value
            cell.start += value[: kept_bytes - len(cell.start)]
            cell.size_bytes += len(value)
            if not (is_unfinished := chunk.value_size > 0):
                yield cell


def _value_types(described: Description) -> dict[tuple[str, bytes | None], Type]:
    """The type of each column of a view, and of each family's values."""
    return {
        (each.name, None) if each.type.kind is Kind.MAP else (_VIEW_FAMILY, each.name.encode()): (
            each.type.value if each.type.kind is Kind.MAP else each.type
        )
        for each in described.columns
    }


def _shown(cell: _Cell, types: dict[tuple[str, bytes | None], Type]) -> Shown:
    if len(cell.start) < cell.size_bytes:
        return Shown(escape_bytes(cell.start) + "…", f"{cell.size_bytes:,} bytes")
    value_type = types.get((cell.family, None)) or types.get((cell.family, cell.qualifier))
    as_number = int.from_bytes(cell.start, signed=True) if cell.size_bytes == 8 else None
    if value_type == TIMESTAMP and as_number is not None:
        return Shown(_time(as_number))
    if value_type and (layout := _PACKED.get(value_type.kind)) and struct.calcsize(layout) == cell.size_bytes:
        return Shown(to_text(struct.unpack(layout, cell.start)[0], value_type, Dialect.BIGTABLE))
    # Counters are kept as eight bytes, and text seldom starts as a small number does.
    is_counter = as_number is not None and cell.start[0] in (0, 255)
    return Shown(escape_bytes(cell.start), f"INT64 {as_number}" if is_counter else "")


def _time(micros: int) -> str | None:
    """A cell's timestamp may be any number, even one past the calendar's end."""
    return to_text(micros * 1000, TIMESTAMP, Dialect.BIGTABLE) if abs(micros) < 6 * 10**16 else str(micros)
