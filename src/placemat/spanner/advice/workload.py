"""A workload: the shapes of the calls that a database gets, how often, and from where. It holds no keys or rows."""

from typing import TYPE_CHECKING

from msgspec import Struct

from placemat.geo.directions import Directions
from placemat.geo.ledger import ReadMode
from placemat.sql.types import Type

if TYPE_CHECKING:
    from placemat.sql.engine import Statement


class SqlShape(Struct, frozen=True, cache_hash=True):
    text: str
    """What reports show. In a recorded statement, each literal is a `?`."""
    sql: str
    """One statement of this shape, for the planner."""
    types: tuple[tuple[str, Type], ...] = ()

    @property
    def hides_literals(self) -> bool:
        """If so, other calls of this shape may have other values than `sql` has."""
        return self.text.split() != self.sql.split()

    @staticmethod
    def of(text: str, sql: str, statement: "Statement") -> "SqlShape":
        return SqlShape(text, sql, tuple((parameter.name, parameter.type) for parameter in statement.parameters))


class ReadShape(Struct, frozen=True, cache_hash=True):
    table: str
    index: str | None
    key_parts: int
    """How many leading parts of the key the read gives."""

    @property
    def text(self) -> str:
        return f"read {self.table}" + (f" through {self.index}" if self.index else "")


class MutationShape(Struct, frozen=True, cache_hash=True):
    kind: str
    """`delete`, `move`, or the value of a `WriteKind`."""
    table: str
    columns: tuple[str, ...] = ()
    origin: str | None = None
    destination: str | None = None
    """The placements of a move."""

    @property
    def text(self) -> str:
        details = f"({', '.join(self.columns)})" * bool(self.columns), self.origin and f"from {self.origin}"
        return " ".join(filter(None, (self.kind, self.table, *details, self.destination and f"to {self.destination}")))


class CommitShape(Struct, frozen=True, cache_hash=True):
    mutations: tuple[MutationShape, ...]

    @property
    def text(self) -> str:
        return "; ".join(each.text for each in self.mutations)


Shape = SqlShape | ReadShape | CommitShape


class Calls(Struct, frozen=True, eq=False):
    """The calls of one shape, from one region, in one mode."""

    shape: Shape
    region: str
    mode: ReadMode
    count: int
    placement: str | None = None
    """Where the rows that they use are, if not in the placement led nearest the caller."""
    budget_ms: float | None = None
    directions: Directions | None = None


class UniqueColumns(Struct, frozen=True):
    table_id: int
    column_ids: tuple[int, ...]


class Workload(Struct, frozen=True):
    calls: list[Calls]
    unique: list[UniqueColumns] = []
    """What the user declares must be unique."""
    unrecorded_calls: int = 0
