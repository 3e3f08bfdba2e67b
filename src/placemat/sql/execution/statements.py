"""Prepared statements, as the products see them. None holds the state of an execution, so many may run at once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from placemat.runtime.clock import Clock
from placemat.runtime.errors import OutOfRange
from placemat.sql.analysis.changes import ChangeKind
from placemat.sql.catalog import Row, Table
from placemat.sql.execution.conflicts import Conflict
from placemat.sql.execution.memory import Memory
from placemat.sql.execution.operators import Execution, collect
from placemat.sql.execution.relations import PlanWriter
from placemat.sql.execution.shuffle import Shuffle
from placemat.sql.planning.explain import PlanNode, Tallies, explain
from placemat.sql.planning.rewrites import Output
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
    of_view: bool = False
    """It is no `@name`, but the key of a `VIEW_PARAMETERS('name')`."""


class TableUse(Struct, frozen=True):
    table: Table
    filtered: frozenset[int]
    """The columns that a WHERE clause names."""
    named: frozenset[int] = frozenset()
    """The columns that any expression or star names. Being assigned does not count."""
    views: tuple[str, ...] = ()
    """The views through which it is reached, outermost first."""


class Program(Struct, frozen=True):
    """A plan, and the code that was generated for it."""

    plan: Output
    start: Callable[[Execution], Iterator[list[Row]]]
    clock: Clock
    memory: Memory
    tallies: Tallies | None

    @staticmethod
    def of(plan: Output, clock: Clock, memory: Memory, tallies: Tallies | None = None) -> "Program":
        writer = PlanWriter(memory, tallies)
        return Program(plan, writer.load(writer.rows(plan.relation, plan.slots)), clock, memory, tallies)

    def over(self, rows: list[Row], values: Sequence[Any] = (), context: Any = None) -> list[Row]:
        """Run a plan whose source is rows that the product hands in."""
        return collect(self.start(Execution(values, context, self.clock, (rows,))))


class Statement(Struct, frozen=True, eq=False):
    program: Program
    parameters: tuple[Parameter, ...]
    """Those that the statement uses. `run` takes their values in this order."""
    tables: tuple[TableUse, ...]
    advances_sequence: bool

    def run(self, values: Sequence[Any] = (), context: Any = None) -> Iterator[list[Row]]:
        """Yield the rows in batches, none empty. `context` goes to every scan. Evaluation errors are OutOfRange."""
        program = self.program
        return program.start(Execution(values, context, program.clock))

    def explain(self) -> PlanNode:
        return explain(self.program.plan.relation, self.program.tallies or {})

    def profiled(self) -> Self:
        """Return a slower copy that counts as it runs. Its `explain` has the counts so far."""
        program = self.program
        return replace(self, program=Program.of(program.plan, program.clock, program.memory, {}))


class Query(Statement, frozen=True, eq=False):
    columns: tuple[OutputColumn, ...]
    for_update: bool


class ShuffledQuery(Query, frozen=True, eq=False):
    shuffle: Shuffle

    def run(self, values: Sequence[Any] = (), context: Any = None) -> Iterator[list[Row]]:
        return self.shuffle.apply(super().run(values, context), len(self.columns))


class Returning(Struct, frozen=True):
    """THEN RETURN."""

    program: Program
    columns: tuple[OutputColumn, ...]
    reads: frozenset[int]
    """The table's columns that it looks at."""

    def run(self, rows: list[Row], values: Sequence[Any] = (), context: Any = None, action: str = "") -> list[Row]:
        """Project written (or deleted) rows, which hold all the table's columns in order. `action` is WITH ACTION's."""
        return self.program.over([(*row, action) for row in rows], values, context)


class Change(Statement, frozen=True, eq=False):
    """INSERT, UPDATE or DELETE, as a query for what to write. Drain `run` before writing anything.

    An INSERT yields the values of `assigned`; an UPDATE the primary key and then the values of `assigned`; a DELETE the
    primary key. Assigned values have their column's type, or are a `Placeholder`. Constraints are the product's.
    """

    kind: ChangeKind
    table: Table
    assigned: tuple[int, ...]
    returning: Returning | None
    conflict: Conflict | None
    """With ON CONFLICT, the rows hold more, and mean nothing until `conflict.split` has sorted them out."""
    expected_rows: Program | None = None
    """Yields the count of ASSERT_ROWS_MODIFIED."""

    def check_count(self, modified_rows: int, values: Sequence[Any]) -> None:
        """Call it with the number of rows written, while the writes can still be undone."""
        if self.expected_rows and (expected := self.expected_rows.over([], values)[0][0]) != modified_rows:
            raise OutOfRange(f"ASSERT_ROWS_MODIFIED expected {expected} rows modified, but found {modified_rows}")


class Scalar(Struct, frozen=True):
    """An expression over one table's columns, such as a default or a check."""

    program: Program
    type: Type
    reads: frozenset[int]
    features: Mapping[str, str]
    """As in `View`."""
    sequences: tuple[tuple[str, ...], ...]
    """The paths of those that it names, as written."""

    @property
    def deterministic(self) -> bool:
        """Whether it calls nothing that depends on time, chance or a sequence."""
        return "non-deterministic function" not in self.features

    def evaluate(self, row: Row, context: Any = None) -> Any:
        """`row` holds all the table's columns in order. `context` goes to any sequence."""
        return self.program.over([row], (), context)[0][0]
