"""The SQL engine's front door: text in, a prepared statement out."""

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from typing import Any

from msgspec import Struct

from placemat.runtime.clock import Clock
from placemat.sql.catalog import Catalog, Read, Row, Table
from placemat.sql.dialect import Dialect
from placemat.sql.types import Type


class OutputColumn(Struct, frozen=True):
    name: str
    """Empty if the statement gives it none."""
    type: Type


class Parameter(Struct, frozen=True):
    name: str
    """Spelled as in `parameter_types`, if it is there."""
    type: Type
    inferred: bool
    """The caller gave no type, so it comes from how the statement uses it."""


class TableUse(Struct, frozen=True):
    table: Table
    filtered: frozenset[int]
    """The columns that a WHERE clause names."""


class Placeholder(Enum):
    """Stands in a row of a `Change` for a value that only the product can supply."""

    DEFAULT = "DEFAULT"
    COMMIT_TIMESTAMP = "PENDING_COMMIT_TIMESTAMP()"


class Statement:
    """A prepared statement. It holds no state of any execution, so many may run at once."""

    parameters: tuple[Parameter, ...]
    """Those that the statement uses. `run` takes their values in this order."""
    tables: tuple[TableUse, ...]

    def run(self, values: Sequence[Any] = (), context: Any = None) -> Iterator[list[Row]]:
        """Yield the rows in batches, none empty. `context` goes to every scan. Evaluation errors are OutOfRange."""
        raise NotImplementedError

    def explain(self) -> "PlanNode":
        raise NotImplementedError


class PlanNode(Struct, frozen=True):
    """A plan for people. `str()` draws the tree."""

    name: str
    detail: str
    children: tuple["PlanNode", ...]


class Query(Statement):
    columns: tuple[OutputColumn, ...]
    for_update: bool


class ChangeKind(Enum):
    INSERT = "INSERT"
    INSERT_OR_IGNORE = "INSERT OR IGNORE"
    INSERT_OR_UPDATE = "INSERT OR UPDATE"
    UPDATE = "UPDATE"
    DELETE = "DELETE"


class Returning:
    """THEN RETURN."""

    columns: tuple[OutputColumn, ...]
    reads: frozenset[int]
    """The table's columns that it looks at."""

    def run(self, rows: list[Row], values: Sequence[Any] = (), context: Any = None, action: str = "") -> list[Row]:
        """Project written (or deleted) rows, which hold all the table's columns in order. `action` is WITH ACTION's."""
        raise NotImplementedError


class Change(Statement):
    """INSERT, UPDATE or DELETE, as a query for what to write. Drain `run` before writing anything.

    An INSERT yields the values of `assigned`; an UPDATE the primary key and then the values of `assigned`; a DELETE the
    primary key. Assigned values have their column's type, or are a `Placeholder`. Constraints are the product's.
    """

    kind: ChangeKind
    table: Table
    assigned: tuple[int, ...]
    returning: Returning | None


class SortColumn(Struct, frozen=True):
    output: int | None
    """The position in the select list, or None if it is not selected."""
    descending: bool
    at: str
    """`[at 1:8]`, ready for the end of a message."""


class View:
    """A SELECT over one table, taken apart so that a product can keep its result up to date row by row."""

    table: Table
    columns: tuple[OutputColumn, ...]
    sources: tuple[int | None, ...]
    """For each output, the table's column that it is an unchanged copy of, if any."""
    order: tuple[SortColumn, ...]
    features: Mapping[str, str]
    """Where (`[at 1:8]`) each of these first appears, if it does: 'SELECT *', 'DISTINCT', 'GROUP BY', 'aggregate',
    'HAVING', 'LIMIT', 'JOIN' (UNNEST is not one), 'subquery', 'WITH', 'set operation', 'non-deterministic function'."""
    reads: tuple[Read, ...]
    """What a source row given to `apply` must hold."""

    def apply(self, row: Row) -> list[Row]:
        """Return the outputs of one source row, by WHERE, UNNEST and the select list, or raise OutOfRange.

        It is for a view without `features`, other than 'SELECT *'.
        """
        raise NotImplementedError


class Scalar:
    """An expression over one table's columns, such as a default or a check."""

    type: Type
    reads: frozenset[int]

    def evaluate(self, row: Row) -> Any:
        """`row` holds all the table's columns in order."""
        raise NotImplementedError


class Engine:
    """Prepares the statements of one dialect, and keeps the plans that were used last.

    Mistakes in a statement are InvalidArgument, ending in `[at line:column]`. What is not built is Unimplemented.
    """

    def __init__(self, dialect: Dialect, clock: Clock, *, cached_plans: int = 1024) -> None:
        raise NotImplementedError

    def prepare(
        self,
        sql: str,
        catalog: Catalog,
        parameter_types: Mapping[str, Type | None] | None = None,
        *,
        infer_missing: bool = False,
    ) -> Query | Change:
        """Plan a statement, or find its plan in the cache: cheap enough to call for every execution.

        Parameter names match without regard to case. A type of None is inferred. A parameter that is not listed is an
        error, unless `infer_missing` (PLAN mode) has it inferred too.
        """
        raise NotImplementedError

    def prepare_view(self, sql: str, catalog: Catalog) -> View:
        """Analyse a view's query, which has no parameters and must read a table. Not cached."""
        raise NotImplementedError

    def prepare_scalar(self, sql: str, columns: Sequence[Any], result: Type | None = None) -> Scalar:
        """Compile an expression over `columns` (each a `catalog.Column`), coerced to `result` if that is given."""
        raise NotImplementedError
