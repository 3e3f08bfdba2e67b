"""A workload that the user has written down, in TOML."""

import re
from typing import Annotated, Final, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from placemat.geo.directions import Directions, Selection, check_location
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
from placemat.spanner.data.layout import is_entity_table
from placemat.spanner.schema.ddl import rules
from placemat.spanner.schema.model import Schema, Table

# By the place in the file that an error names.
_EXAMPLES: Final = {
    r"\.calls|`calls`": "calls = { us-east4 = 5000, europe-west1 = 300 }",
    r"\.kind|`kind`": 'kind = "insert", "update", "delete" or "move"',
    r"\.mode": 'mode = "strong", "stale" or "locking"',
    r"\.columns": 'columns = ["email"]',
    r"\.budget_ms": "budget_ms = 20",
    r"`\$\.\w+`$|unknown field `\w+`$": "[[statement]], [[mutation]] or [[unique]], in double brackets",
}


class _Entry(Struct, kw_only=True, forbid_unknown_fields=True):
    calls: Annotated[dict[str, Annotated[int, Meta(ge=1, le=10**15)]], Meta(min_length=1)]
    placement: str | None = None
    budget_ms: Annotated[float, Meta(gt=0)] | None = None


class _Statement(_Entry):
    sql: str
    mode: Literal["strong", "stale", "locking"] = "strong"
    include_replicas: tuple[str, ...] = ()
    exclude_replicas: tuple[str, ...] = ()


class _Mutation(_Entry):
    kind: Literal["insert", "update", "delete", "move"]
    table: str
    columns: tuple[str, ...] = ()
    to: str | None = None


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
        example = next((f". For example: {text}" for key, text in _EXAMPLES.items() if re.search(key, str(error))), "")
        raise InvalidArgument(f"Invalid workload file: {error}{example}") from None
    except ValueError:
        raise InvalidArgument("Invalid workload file: a number has too many digits.") from None
    except RecursionError:
        raise InvalidArgument("Invalid workload file: it is too deeply nested.") from None
    if not (file.statement or file.mutation or file.unique):
        raise InvalidArgument("The workload file is empty. It needs a [[statement]], a [[mutation]] or a [[unique]].")
    calls: list[Calls] = []
    for statement in file.statement:
        shape = SqlShape(" ".join(statement.sql.split()), statement.sql)
        found = _calls(statement, shape, ReadMode[statement.mode.upper()], schema)
        calls += [replace(each, directions=_directions(statement, each.region)) for each in found]
    for mutation in file.mutation:
        calls += _calls(mutation, _commit(mutation, schema), ReadMode.LOCKING, schema)
    if len(calls) > MAX_ENTRIES:
        raise InvalidArgument(f"A workload can have at most {MAX_ENTRIES} pairs of a statement and a region.")
    return Workload(calls, [_unique(each, schema) for each in file.unique])


def _calls(entry: _Entry, shape: Shape, mode: ReadMode, schema: Schema) -> list[Calls]:
    _check_placement(entry.placement, schema)
    return [
        Calls(shape, check_region(region), mode, count, entry.placement, entry.budget_ms)
        for region, count in entry.calls.items()
    ]


def _check_placement(name: str | None, schema: Schema) -> None:
    names = [placement.name for placement in schema.placements]
    if name not in (None, *names):
        raise NotFound(f"The workload names the placement {name!r}. The placements are {', '.join(names)}.")


def _directions(statement: _Statement, caller: str) -> Directions | None:
    included, excluded = statement.include_replicas, statement.exclude_replicas
    if not included and not excluded:
        return None
    if (included and excluded) or statement.mode == "locking":
        raise InvalidArgument(
            "Invalid workload file: only a strong or stale read can include or exclude replicas, and it cannot do both."
        )
    selections = [
        Selection(type=word) if word in ("READ_WRITE", "READ_ONLY") else Selection(check_location(word))
        for word in included or excluded
    ]
    return Directions(caller, bool(included), tuple(selections))


def _user_table(schema: Schema, name: str) -> Table:
    return rules.user_table_named(schema, rules.table_called(schema, name).name)


def _commit(mutation: _Mutation, schema: Schema) -> CommitShape:
    table = _user_table(schema, mutation.table)
    if mutation.kind != "insert" and bool(mutation.columns) != (mutation.kind == "update"):
        raise InvalidArgument(
            "Invalid workload file: an update must list its columns, and a delete or a move has none."
        )
    if (mutation.kind == "move") != (mutation.to is not None):
        raise InvalidArgument(
            "Invalid workload file: a move, and nothing else, must name the placement that it is `to`."
        )
    if mutation.to is not None:
        _check_placement(mutation.to, schema)
        if not is_entity_table(table):
            raise InvalidArgument(f"Rows of {table.name} cannot move: it has no placement key outside its primary key.")
        return CommitShape((MutationShape("move", table.name, destination=mutation.to),))
    every = table.columns if mutation.kind == "insert" else ()
    columns = rules.distinct_columns(table, mutation.columns, f"A mutation of {table.name}") or every
    return CommitShape((MutationShape(mutation.kind, table.name, tuple(column.name for column in columns)),))


def _unique(unique: _Unique, schema: Schema) -> UniqueColumns:
    table = _user_table(schema, unique.table)
    columns = rules.distinct_columns(table, unique.columns, f"A unique key of {table.name}")
    if unfit := [column.name for column in columns if not column.type.is_orderable]:
        raise InvalidArgument(f"{table.name}.{unfit[0]} cannot be unique, as its type cannot be part of a key.")
    return UniqueColumns(table.id, tuple(column.id for column in columns))
