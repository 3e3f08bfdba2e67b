"""The relations that only a plan has."""

from placemat.sql.analysis.typed import Expr, Relation, Slot, Source, Step, Term
from placemat.sql.catalog import AccessPath, Read, Table


class Test(Term, frozen=True):
    """A predicate that compares columns with a value that is known before the scan starts."""

    columns: tuple[int, ...]
    """Several only for a struct of columns IN an array of structs."""
    operator: str
    """One of `= < <= > >=`, IN, IS NULL, STARTS_WITH and LIKE."""
    value: Expr


class Tests(Term, frozen=True):
    operator: str
    """AND or OR."""
    parts: tuple["Test | Tests", ...]


Seek = Test | Tests


def tests_in(seek: Seek) -> list[Test]:
    return [seek] if isinstance(seek, Test) else [test for part in seek.parts for test in tests_in(part)]


class PathScan(Source, frozen=True):
    reads: tuple[Read, ...]
    table: Table
    path: AccessPath
    seek: Seek | None
    """On the path's key alone."""
    reverse: bool
    rows_hint: Expr | None
    arguments: Expr | None
    runs: float = 1
    """An estimate of how many times its path's rows are read, as a join looks up its keys."""
    sieve: Seek | None = None
    """On the column of the path's sieve alone."""


class HashJoin(Relation, frozen=True):
    """Hold the right rows by key, and pass the left rows by them in order. With no keys, every pair is tried."""

    kind: str
    left: Relation
    right: Relation
    left_keys: tuple[Slot, ...]
    right_keys: tuple[Slot, ...]
    conditions: tuple[Expr, ...]
    wanted_keys: Slot | None = None
    """Makes it a lookup join. The right side runs for each batch of the left, and seeks the keys that this holds."""
    is_applied: bool = False
    """Whether the right side uses the left's slots, and so runs for each left row. There are then no keys."""
    by_arm: bool = False
    """Whether rows need be equal in just one pair of keys, as each pair is from one arm of an OR."""

    @property
    def defines(self) -> tuple[Slot, ...]:
        return (self.wanted_keys,) if self.wanted_keys else ()

    @property
    def inputs(self) -> tuple[Relation, ...]:
        return self.left, self.right


class Probe(Step, frozen=True):
    """The rows whose keys equal the values. The input is read only once, however often a subquery asks."""

    keys: tuple[Slot, ...]
    values: tuple[Expr, ...]
