"""What a product tells the SQL engine: which tables exist, and how their rows can be read.

A table is read in three steps.

1. Names. The analyser asks the `Catalog` for a `Table`, and binds the statement to its columns.
2. Plans. The planner describes what it wants in a `ScanRequest`: columns, constraints, order. The table answers with
   the `AccessPath` that it thinks cheapest. This happens once for each cached plan, and knows no parameter values.
3. Rows. Each execution turns the predicates on the path's key into `KeyRange`s and calls the path's `scan`.

With a key (city, day), `WHERE city IN ('Oslo', @c) AND day > 5` and @c = 'Bern' make the ranges

    KeyRange(prefix=('Bern',), low=Bound(5, inclusive=False))
    KeyRange(prefix=('Oslo',), low=Bound(5, inclusive=False))

Everything is expressed in SQL values; turning them into key bytes is the product's work. Columns are identified by
their position in `Table.columns`.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from msgspec import Struct

from placemat.sql.types import Type

Row = tuple[Any, ...]


class Column(Struct, frozen=True):
    name: str
    type: Type
    nullable: bool = True
    hidden: bool = False
    """Left out of `SELECT *`."""
    by_entry: bool = False
    """A MAP whose scan can deliver single entries, so that `column['constant']` needs no map: see `Read`."""


class Read(Struct, frozen=True):
    """One value of a scanned row: a column, or with `entry` the value under that key of a `by_entry` column.

    An absent entry is None. A scan may be asked for a map and for some of its entries at once.
    """

    column: int
    entry: Any = None


class KeyPart(Struct, frozen=True):
    """A column of a key or an ordering. Ascending, NULL comes first, then NaN; descending is the exact reverse."""

    column: int
    descending: bool = False
    null_is_greatest: bool = False
    """Only in an ordering, and of a column that may yield NULL: it sorts after all values, as in PostgreSQL."""


class Bound(Struct, frozen=True):
    value: Any
    inclusive: bool


class KeyRange(Struct, frozen=True):
    """The keys that start with `prefix` and whose next column lies between `low` and `high`.

    A missing bound is open, so `KeyRange()` is the whole table, and a prefix as long as the key is one key. `low` is
    the smaller value even if the column descends. NULL is the least value and appears as None: in a prefix for
    `IS NULL`, and as `low=Bound(None, inclusive=False)` to skip NULLs. A column that is not nullable never gets either.
    """

    prefix: Row = ()
    low: Bound | None = None
    high: Bound | None = None


class Constraint(Struct, frozen=True):
    """What the predicates say about one column."""

    points: int | None
    """How many separate values it may have (1 for `=`, a guess for `IN UNNEST`), or None if it lies in ranges."""
    not_null: bool
    """No row with NULL here can match. `IS NULL` is a point for which this is false."""
    known: tuple[KeyRange, ...] | None = None
    """Its values, as ranges of a one-column key, if they are constants. Without statistics, only a few strings."""


class KeyMatch(Struct, frozen=True):
    """How much of a key the constraints can seek on."""

    equal: int
    """The number of leading columns that are pinned to points."""
    ranged: bool
    """Whether the column after those is confined to ranges."""
    seeks: int
    """About how many ranges the scan will be given."""


class ScanRequest(Struct, frozen=True):
    """What a plan wants from one table."""

    reads: tuple[Read, ...]
    """The values needed, by the filter too. Empty for a bare `COUNT(*)`."""
    constraints: Mapping[int, Constraint] = {}
    """By column, whatever can become ranges if the column is part of the chosen key."""
    not_null: frozenset[int] = frozenset()
    """Every column whose NULLs the predicates rule out, seekable or not: what a NULL_FILTERED index needs to know."""
    order: tuple[KeyPart, ...] = ()
    """The order that would save a sort."""
    limited: bool = False
    """Whether a LIMIT will stop the scan early, given that the path yields `order`."""
    for_update: bool = False
    """The statement has FOR UPDATE, or is about to change the rows of this very scan."""

    def match(self, key: Sequence[KeyPart]) -> KeyMatch:
        seeks = 1
        for position, part in enumerate(key):
            constraint = self.constraints.get(part.column)
            if constraint is None or constraint.points is None:
                return KeyMatch(position, constraint is not None, seeks)
            seeks *= constraint.points
        return KeyMatch(len(key), False, seeks)

    def direction(self, yielded: Sequence[KeyPart]) -> int:
        """Return 1 if rows sorted by `yielded` are in the wanted order, -1 if their reverse is, and 0 if neither."""
        fixed = {column for column, constraint in self.constraints.items() if constraint.points == 1}
        wanted = [part for part in self.order if part.column not in fixed]
        offered = [part for part in yielded if part.column not in fixed][: len(wanted)]
        if [(p.column, p.null_is_greatest) for p in wanted] != [(p.column, p.null_is_greatest) for p in offered]:
            return 0
        flips = {want.descending != offer.descending for want, offer in zip(wanted, offered, strict=True)}
        return 0 if len(flips) == 2 else -1 if True in flips else 1


Scan = Callable[..., Iterable[list[Row]]]
"""`scan(context, ranges, reverse, rows_hint)` yields the rows in the ranges, in batches of any size.

`context` is whatever the product passed to `run`, such as the transaction. There is at least one range. They never
overlap, and come in key order (minding descending columns) even when `reverse` asks for the rows back to front.
`rows_hint` is how many rows a LIMIT needs at least: a good size for the first batch, never a reason to stop. The engine
stops by closing the iterator, and does not modify a batch.

If the table has `Late` arguments, a fifth argument follows: a dict of their values, by name. If the path has a `sieve`,
there may be a keyword `passing`, with ranges of that column. The scan may leave out any row that is in none of them.
"""


class AccessPath(Struct, frozen=True):
    """One way to read a table: its own key, an index, or something cleverer."""

    name: str
    """Shown in plans."""
    scan: Scan
    key: tuple[KeyPart, ...] = ()
    """The columns over which ranges are built. With none, the scan always gets `[KeyRange()]`."""
    order: tuple[KeyPart, ...] = ()
    """The order in which rows come, if any."""
    reversible: bool = False
    """Whether the scan may be asked for the reverse of `order`."""
    exact: bool = True
    """Whether the scan yields nothing outside its ranges. If not, the engine checks every predicate again."""
    rows: float = 1000.0
    """An estimate of the rows yielded, which decides between hash and lookup joins."""
    layout: tuple[Read | None, ...] | None = None
    """What each row begins with, if not just the request's `reads`: any superset in any order, as in stored rows."""
    row_cost: float = 1.0
    """How many times dearer a row is than in a plain scan, as when an index must fetch it from the table."""
    trip_cost: float = 0.0
    """In rows scanned, how much farther it goes than the caller's nearest data. Only a plan's longest trip counts."""
    sieve: int | None = None
    """A column by which the scan can drop rows more cheaply than a filter, if it is told which values pass."""


class Table(Protocol):
    """Something with rows. Column names match without regard to case, though an exact match wins."""

    @property
    def name(self) -> str: ...

    @property
    def columns(self) -> Sequence[Column]: ...

    @property
    def primary_key(self) -> Sequence[int]:
        """The columns that identify a row. UPDATE and DELETE yield them, and UPDATE may not assign them."""

    def choose_path(self, request: ScanRequest) -> AccessPath:
        """Pick the cheapest path. It may be asked several times for one plan, so it must have no side effects.

        It may refuse, with InvalidArgument, a request that a forced index cannot serve.
        """


class UniqueKey(Struct, frozen=True):
    columns: tuple[int, ...]
    null_filtered: bool = False
    """Whether it leaves out the rows with a NULL in the key. Otherwise NULL equals NULL."""


@runtime_checkable
class UpsertTable(Protocol):
    """What a table also is, if it can be the target of ON CONFLICT."""

    @property
    def unique_indexes(self) -> Mapping[str, UniqueKey]: ...

    @property
    def supplied_columns(self) -> Collection[int]:
        """Those that get a value other than NULL if an INSERT gives none."""


class QueryTable(Struct, frozen=True):
    """A table that a query defines: a view that is not stored. The query takes its place in each statement."""

    name: str
    sql: str
    catalog: "Catalog | None" = None
    """Where the query's own tables are found, if not in the statement's catalog, as with a definer's rights."""


class Late(Struct, frozen=True):
    """Stands for a table argument whose value is known only when the statement runs."""

    type: Type


class TableReference(Struct, frozen=True):
    """A table as a statement names it."""

    path: tuple[str, ...]
    """As written: `('INFORMATION_SCHEMA', 'TABLES')`. A name in backticks is one part, whatever dots it holds."""
    arguments: Mapping[str, Any] = {}
    """The values in `t(with_history => TRUE)`, by lower-case name. One that is not constant is `Late`."""
    hints: Mapping[str, Any] = {}
    """The values in `t@{force_index=i}`, by lower-case name; a bare word is a str. Performance-only hints that the
    engine knows, such as `scan_method`, are already gone."""
    written: bool = False
    """Whether it is the target of INSERT, UPDATE or DELETE."""
    argument_types: Mapping[str, Type] = {}


class Catalog(Protocol):
    """An unchanging view of a schema.

    Plans are cached under the catalog that made them, by its hash and equality (identity will do). So use a new one
    when the schema changes, and a separate one for anything else that sways `choose_path`, such as the caller's region.
    """

    def find_table(self, reference: TableReference) -> Table | QueryTable | None:
        """Return the table with its arguments and hints applied, or None if there is none of that name.

        Raise InvalidArgument for an unknown argument, hint or index, or a table that cannot be written; the engine
        adds the position.
        """


class Counter(Protocol):
    """One of Spanner's sequences. `context` is whatever the product passed to `run` or `evaluate`."""

    def next_value(self, context: Any) -> int: ...

    def state(self, context: Any) -> int | None: ...


@runtime_checkable
class SequenceCatalog(Protocol):
    """What a catalog also is, if its schema can have sequences."""

    def find_sequence(self, path: tuple[str, ...]) -> Counter | None:
        """An identity column's sequence is asked for by the path of the column."""
