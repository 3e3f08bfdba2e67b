"""Checking the SQL inside DDL against a schema alone, and noting what it names."""

from functools import cache
from typing import TYPE_CHECKING, Any

from placemat.runtime.clock import Clock
from placemat.runtime.errors import InvalidArgument, StatusError, Unimplemented
from placemat.spanner.schema.bundles import proto_bundle
from placemat.spanner.schema.model import Column, Expression, Schema, Table
from placemat.sql import catalog
from placemat.sql.dialect import Dialect
from placemat.sql.protos.bundle import Bundle
from placemat.sql.types import Type
from placemat.sql.user_functions import UserFunction

if TYPE_CHECKING:
    from placemat.sql.engine import Engine


def new_engine(clock: Clock, dialect: Dialect) -> "Engine":
    from placemat.sql.engine import Engine  # Too slow to load while the server starts.

    return Engine(dialect, clock)


@cache
def analysing_engine(dialect: Dialect) -> "Engine":
    return new_engine(Clock(), dialect)


def sql_column(column: Column) -> catalog.Column:
    return catalog.Column(column.name, column.type, not column.not_null, column.hidden)


class _UnusedCounter:
    """Lets an expression be analysed. Nothing runs it, as sequence functions are never folded."""

    def next_value(self, context: Any) -> int:
        raise AssertionError

    state = next_value


class SequenceNames:
    """A `catalog.SequenceCatalog` and a `ProtoCatalog`, which collects the ids of what is found in it."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.found_ids: set[int] = set()

    @property
    def proto_bundle(self) -> Bundle:
        return proto_bundle(self.schema)

    def find_sequence(self, path: tuple[str, ...]) -> catalog.Counter | None:
        sequence = self.schema.find_sequence(path)
        if sequence is None or not sequence.name:
            return None
        self.found_ids.add(sequence.id)
        return _UnusedCounter()


class FunctionNames(SequenceNames):
    """A `catalog.Catalog` with functions, and no tables."""

    def find_function(self, name: str) -> UserFunction | None:
        function = self.schema.find_function(name)
        if function is None:
            return None
        self.found_ids.add(function.id)
        return function.sql

    def find_table(self, reference: catalog.TableReference) -> catalog.Table | catalog.QueryTable | None:
        raise Unimplemented("A function that reads a table is not implemented")


def analyse(schema: Schema, table: Table, text: str, result: Type, what: str, *, is_default: bool) -> Expression:
    """A default may give a new value each time, and names no column. Anything else depends on its row alone."""
    names = SequenceNames(schema)
    try:
        engine = analysing_engine(schema.dialect)
        scalar = engine.prepare_scalar(text, list(map(sql_column, table.columns)), result, names)
    except StatusError as error:
        raise type(error)(f"In {what}: {error.message}") from None
    columns = [table.columns[position] for position in sorted(scalar.reads)]
    if is_default and columns:
        raise InvalidArgument(f"In {what}: a default cannot name a column, as it does {columns[0].name}.")
    if not (is_default or scalar.deterministic):
        raise InvalidArgument(f"In {what}: the expression must be deterministic.")
    if stamped := [column.name for column in columns if column.allow_commit_timestamp]:
        raise InvalidArgument(f"In {what}: column {stamped[0]} cannot be used, as it has allow_commit_timestamp.")
    return Expression(text, tuple(column.id for column in columns), tuple(sorted(names.found_ids)))
