"""A workload that the user has written down, in TOML."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from placemat.geo.ledger import ReadMode
from placemat.geo.regions import check_region
from placemat.runtime.errors import InvalidArgument, NotFound
from placemat.spanner.advice.record import MAX_ENTRIES
from placemat.spanner.advice.workload import (
    Calls,
    CommitShape,
    MutationShape,
    Shape,
    SqlShape,
    UniqueColumns,
    Workload,
)
from placemat.spanner.schema import rules
from placemat.spanner.schema.model import Schema


class _Entry(Struct, kw_only=True, forbid_unknown_fields=True):
    calls: Annotated[dict[str, Annotated[int, Meta(ge=1, le=10**15)]], Meta(min_length=1)]
    placement: str | None = None
    budget_ms: Annotated[float, Meta(gt=0)] | None = None


class _Statement(_Entry):
    sql: str
    mode: Literal["strong", "stale", "locking"] = "strong"


class _Mutation(_Entry):
    kind: Literal["insert", "update", "delete"]
    table: str
    columns: tuple[str, ...] = ()


class _Unique(Struct, forbid_unknown_fields=True):
    table: str
    columns: Annotated[tuple[str, ...], Meta(min_length=1)]


class _File(Struct, forbid_unknown_fields=True):
    statement: list[_Statement] = []
    mutation: list[_Mutation] = []
    unique: Annotated[list[_Unique], Meta(max_length=MAX_ENTRIES)] = []


def parse_workload(text: str, schema: Schema) -> Workload:
    try:
        file = msgspec.toml.decode(text, type=_File)
    except msgspec.DecodeError as error:
        raise InvalidArgument(f"Invalid workload file: {error}") from None
    except ValueError:
        raise InvalidArgument("Invalid workload file: a number has too many digits.") from None
    except RecursionError:
        raise InvalidArgument("Invalid workload file: it is too deeply nested.") from None
    calls: list[Calls] = []
    for statement in file.statement:
        shape = SqlShape(" ".join(statement.sql.split()), statement.sql)
        calls += _calls(statement, shape, ReadMode[statement.mode.upper()], schema)
    for mutation in file.mutation:
        calls += _calls(mutation, _commit(mutation, schema), ReadMode.LOCKING, schema)
    if len(calls) > MAX_ENTRIES:
        raise InvalidArgument(f"A workload can have at most {MAX_ENTRIES} pairs of a statement and a region.")
    return Workload(calls, [_unique(each, schema) for each in file.unique])


def _calls(entry: _Entry, shape: Shape, mode: ReadMode, schema: Schema) -> list[Calls]:
    names = [placement.name for placement in schema.placements]
    if entry.placement not in (None, *names):
        raise NotFound(f"The workload names the placement {entry.placement!r}. The placements are {', '.join(names)}.")
    return [
        Calls(shape, check_region(region), mode, count, entry.placement, entry.budget_ms)
        for region, count in entry.calls.items()
    ]


def _commit(mutation: _Mutation, schema: Schema) -> CommitShape:
    table = rules.user_table_named(schema, mutation.table)
    if mutation.kind != "insert" and bool(mutation.columns) != (mutation.kind == "update"):
        raise InvalidArgument("Invalid workload file: an update must list its columns, and a delete has none.")
    every = table.columns if mutation.kind == "insert" else ()
    columns = rules.distinct_columns(table, mutation.columns, f"A mutation of {table.name}") or every
    return CommitShape((MutationShape(mutation.kind, table.name, tuple(column.name for column in columns)),))


def _unique(unique: _Unique, schema: Schema) -> UniqueColumns:
    table = rules.user_table_named(schema, unique.table)
    columns = rules.distinct_columns(table, unique.columns, f"A unique key of {table.name}")
    if unfit := [column.name for column in columns if not column.type.is_orderable]:
        raise InvalidArgument(f"{table.name}.{unfit[0]} cannot be unique, as its type cannot be part of a key.")
    return UniqueColumns(table.id, tuple(column.id for column in columns))
