"""The overview, a target's schema, and a table's rows.

A page of rows starts at a key, never at an offset, so the last page of a large table costs what the first does.
"""

from collections.abc import Sequence
from itertools import dropwhile
from math import isfinite
from typing import Any

import msgspec
from starlette.responses import Response

from placemat.client.results import Description, Result
from placemat.client.spanner import SpannerSession
from placemat.client.spanner_streams import read_into
from placemat.client.statements import quote_if_needed
from placemat.client.values import to_text
from placemat.rpc.services import DATABASE_ADMIN, SPANNER
from placemat.runtime.errors import InvalidArgument, StatusError
from placemat.sql.types import Kind, Type
from placemat.web.console import cells
from placemat.web.console.formats import link
from placemat.web.console.grids import PAGE_ROWS, first_rows, grid_of
from placemat.web.console.visit import Visit


def overview(visit: Visit) -> Response:
    return visit.render("overview")


def schema(visit: Visit) -> Response:
    with visit.session() as session:
        relations, columns = session.relations(), session.column_names()
    ddl = []
    if visit.target.dialect.is_spanner:
        ddl = visit.caller.call(DATABASE_ADMIN, "GetDatabaseDdl", database=visit.target.name).statements
    return visit.render("schema", relations=relations, columns=columns, ddl=ddl)


def rows(visit: Visit) -> Response:
    with visit.session() as session:
        described = session.describe(visit.request.path_params["name"])
        has_cells = not session.dialect.is_spanner and described.relation.kind != "view"
        if has_cells and "row" in visit.request.query_params:
            return visit.render("versions", described=described, **cells.versions(visit, described))
        select = f"SELECT * FROM {quote_if_needed(described.relation.name, session.dialect)}"
        values: dict[str, Any] = {
            "described": described,
            "query": f"{select} LIMIT {PAGE_ROWS}",
            "key_names": ["row key"] if has_cells else described.key,
            "retention": cells.retention(visit, described) if has_cells else {},
            "grid": None,
            "next_link": "",
        }
        try:
            if has_cells:
                values |= cells.page(visit, described)
            elif isinstance(session, SpannerSession) and described.relation.kind != "view":
                values |= _spanner_page(visit, session, described)
            else:  # A view has no key to page by.
                result = session.execute(select)
                values["grid"] = grid_of(result.columns, first_rows(result, PAGE_ROWS), PAGE_ROWS, session.dialect)
        except StatusError as error:  # The table's definition is still worth showing.
            return visit.render("rows", error, **values)
    return visit.render("rows", **values)


def _spanner_page(visit: Visit, session: SpannerSession, described: Description) -> dict[str, Any]:
    names = [column.name for column in described.columns]
    key = [(names.index(name), described.columns[names.index(name)].type) for name in described.key]
    start = [_wire_value(text, key_type) for text, (_, key_type) in zip(_start_key(visit), key, strict=False)]
    read = {
        "table": described.relation.name,
        "columns": names,
        "key_set": {"ranges": [{"start_closed": start, "end_closed": []}]},
        "limit": PAGE_ROWS + 1,
    }
    result = Result()
    session.with_name(
        lambda name: read_into(result, session.caller.stream(SPANNER, "StreamingRead", session=name, **read))
    )
    found = list(result.rows)
    values: dict[str, Any] = {"grid": grid_of(result.columns, found, PAGE_ROWS, session.dialect, described.key)}
    if len(found) > PAGE_ROWS:
        texts = [to_text(found[-1][position], key_type, session.dialect) for position, key_type in key]
        values["next_link"] = link(visit.target, f"tables/{read['table']}", start=msgspec.json.encode(texts))
    return values


def _start_key(visit: Visit) -> Sequence[str | None]:
    """A link gives the whole key, in which a part may be NULL or empty. The form gives as much as was typed."""
    parameters = visit.request.query_params
    if "start" not in parameters:
        return list(dropwhile(lambda text: not text, reversed(parameters.getlist("key"))))[::-1]
    try:
        return msgspec.json.decode(parameters["start"], type=list[str | None])
    except msgspec.DecodeError:
        raise InvalidArgument("This address is damaged. Start again from the first page.") from None


def _wire_value(text: str | None, value_type: Type) -> Any:
    """Spanner's API takes any other value as its text, and says what is wrong with text that it cannot read."""
    if text is not None and value_type.kind is Kind.BOOL:
        return {"true": True, "false": False}.get(text.lower(), text)
    if text is not None and value_type.kind in (Kind.FLOAT32, Kind.FLOAT64):
        try:
            return float(text) if isfinite(float(text)) else text
        except ValueError:
            return text
    return text
