"""The typed tree, which the analyser builds, the planner rewrites and the code generator reads.

Rows have no layout here. Each value that a relation produces is a `Slot`, unique in its statement, and whatever lies
above refers to it by that slot. So a rewrite never renumbers columns, a projection only adds slots, and a correlated
subquery is simply one that uses slots which it does not define.

    SELECT n + 1 FROM t WHERE k = @p        Compute(Filter(Scan(t, k#1 n#2), k#1 = @p), #3 := n#2 + 1)

Few forms are needed, since the analyser reduces the rest: BETWEEN to AND, IF to CASE, DISTINCT to grouping, a lambda to
a subquery, every IN to a search of an array, and any operation that evaluates all its arguments to a `Call`.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import compress
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from placemat.runtime.fibers import checkpoint
from placemat.sql.catalog import Read, Table
from placemat.sql.functions.signatures import Accumulator, WindowFunction
from placemat.sql.types import BOOL, Type


class Term(Struct, frozen=True):
    """Any part of the tree."""


# Expressions


class Expr(Term, frozen=True):
    type: Type


class Slot(Expr, frozen=True, cache_hash=True):
    number: int
    """Negative in a `Let`, where it counts the enclosing ones: so equal expressions are equal trees."""
    name: str


class Constant(Expr, frozen=True):
    value: Any
    literal: bool = False
    """Written without a type, so that it coerces more freely. A literal NULL is INT64 only until it is coerced."""
    digits: Any = None
    """As in `tree.Literal`; for an array, a list of each element's."""


class Parameter(Expr, frozen=True):
    position: int
    name: str
    untyped: bool = False


class Function:
    """What a `Call` runs; `registry.Call` explains the flags. Two with the same name are equal."""

    def __init__(
        self,
        name: str,
        implementation: Callable[..., Any],
        template: str | None = None,
        *,
        strict: bool = True,
        deterministic: bool = True,
        takes_time: bool = False,
        takes_context: bool = False,
    ) -> None:
        self.name = name
        self.implementation = implementation
        self.template = template
        self.strict = strict
        self.takes_time = takes_time
        self.takes_context = takes_context
        """Whether the implementation takes the product's context before its other arguments."""
        self.volatile = not (deterministic or takes_time)
        """Whether two calls in one statement, with the same arguments, may differ."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self.name == other.name


class Operation(Expr, frozen=True):
    arguments: tuple[Expr, ...]


class Call(Operation, frozen=True):
    function: Function


class Logical(Operation, frozen=True):
    operator: str
    """AND or OR."""


class Case(Operation, frozen=True):
    """Conditions and results in turn, and last the result if none holds."""


class Coalesce(Operation, frozen=True):
    pass


class In(Operation, frozen=True):
    """A value, and the array in which to look for it."""


class Try(Operation, frozen=True):
    """An expression, and the one to use if it fails."""


class Let(Operation, frozen=True):
    """A value, and a body in which `slot` stands for it."""

    slot: Slot


class Subquery(Expr, frozen=True):
    kind: str
    """SCALAR, ARRAY or EXISTS."""
    relation: "Relation"
    outputs: tuple[Slot, ...]
    """One, or for EXISTS none."""


TRUE = Constant(BOOL, True)
FALSE = Constant(BOOL, False)


# Relations


class Relation(Term, frozen=True):
    @property
    def defines(self) -> tuple[Slot, ...]:
        """The slots that it adds to those of its inputs."""
        return ()

    @property
    def inputs(self) -> tuple["Relation", ...]:
        return ()


class Source(Relation, frozen=True):
    slots: tuple[Slot, ...]

    @property
    def defines(self) -> tuple[Slot, ...]:
        return self.slots


class Scan(Source, frozen=True):
    reads: tuple[Read, ...]
    table: Table
    for_update: bool
    arguments: Expr | None = None
    """Makes the dict of the table's late arguments."""


class Values(Source, frozen=True):
    rows: tuple[tuple[Expr, ...], ...]


class Given(Source, frozen=True):
    """Rows that the product hands in."""


class CommonTable:
    """A WITH entry. It is not a `Term`: walks stop at its references, however many there are."""

    def __init__(self, name: str, relation: Relation, slots: tuple[Slot, ...]) -> None:
        self.name = name
        self.relation = relation
        self.slots = slots
        self.references = 0


class CommonScan(Source, frozen=True):
    """The first reference to a common table has the table's own slots."""

    table: CommonTable


class SetOperation(Source, frozen=True):
    """UNION, INTERSECT or EXCEPT, each with ALL. DISTINCT is a grouping above, or for EXCEPT below."""

    operator: str
    operands: tuple[Relation, ...]
    columns: tuple[tuple[Slot, ...], ...]
    """Of each operand."""

    @property
    def inputs(self) -> tuple[Relation, ...]:
        return self.operands


class Step(Relation, frozen=True):
    """A relation with one input."""

    input: Relation

    @property
    def inputs(self) -> tuple[Relation, ...]:
        return (self.input,)


class Filter(Step, frozen=True):
    conditions: tuple[Expr, ...]
    """All must be true."""


class Fence(Step, frozen=True):
    """The edge of a view that runs with its definer's rights. No error may show the caller a row that it drops."""


class Compute(Step, frozen=True):
    slots: tuple[Slot, ...]
    values: tuple[Expr, ...]

    @property
    def defines(self) -> tuple[Slot, ...]:
        return self.slots


class Unnest(Step, frozen=True):
    """Join each row with the elements of an array."""

    array: Expr
    element: Slot
    offset: Slot | None = None
    outer: bool = False
    condition: Expr = TRUE
    """The ON of an outer join. That of an inner join is a `Filter` above."""

    @property
    def defines(self) -> tuple[Slot, ...]:
        return (self.element, self.offset) if self.offset else (self.element,)


class SortKey(Term, frozen=True):
    slot: Slot
    descending: bool
    nulls_first: bool
    nan_is_greatest: bool = False


class Aggregation(Term, frozen=True):
    name: str
    accumulator: Accumulator
    result: Slot
    arguments: tuple[Slot, ...]
    distinct: bool = False
    ignore_nulls: bool = False
    having: SortKey | None = None
    """Only the rows that come first in this order count, NULLs aside. A NaN leaves none."""
    order: tuple[SortKey, ...] = ()
    limit: Slot | None = None

    @property
    def modifiers(self) -> tuple[str, ...]:
        given = (self.distinct, self.ignore_nulls, self.having, self.order, self.limit)
        return tuple(compress(("DISTINCT", "IGNORE NULLS", "HAVING", "ORDER BY", "LIMIT"), given))


class Group(Step, frozen=True):
    """One row for each value of the keys, which keep their slots. With no keys there is always exactly one row."""

    keys: tuple[Slot, ...]
    aggregations: tuple[Aggregation, ...] = ()

    @property
    def defines(self) -> tuple[Slot, ...]:
        return tuple(aggregation.result for aggregation in self.aggregations)

    @property
    def is_distinct(self) -> bool:
        """Whether it only drops repeats, which it can do as rows pass."""
        return bool(self.keys) and not self.aggregations


class Edge(Term, frozen=True):
    """One end of a frame."""

    direction: int
    """-1 for PRECEDING, 0 for CURRENT ROW and 1 for FOLLOWING."""
    distance: Slot | None = None
    """The same in every row. None is UNBOUNDED."""


class Frame(Term, frozen=True):
    unit: str
    """ROWS or RANGE."""
    start: Edge
    end: Edge


class WindowCall(Term, frozen=True):
    name: str
    function: Accumulator | WindowFunction
    result: Slot
    arguments: tuple[Slot, ...]
    frame: Frame | None
    ignore_nulls: bool


class Window(Step, frozen=True):
    """Add the results of the calls that share a partitioning and an order."""

    partition: tuple[Slot, ...]
    order: tuple[SortKey, ...]
    calls: tuple[WindowCall, ...]

    @property
    def defines(self) -> tuple[Slot, ...]:
        return tuple(call.result for call in self.calls)


class Sort(Step, frozen=True):
    keys: tuple[SortKey, ...]
    keep: Expr | None = None
    """How many of the first rows are wanted."""


class Limit(Step, frozen=True):
    stop: Expr
    """The count plus the offset."""
    offset: Expr | None = None


class Join(Relation, frozen=True):
    kind: str
    """INNER, LEFT or FULL; the planner adds SEMI and ANTI."""
    left: Relation
    right: Relation
    conditions: tuple[Expr, ...]
    method: str | None = None
    """As hinted, such as HASH_JOIN."""
    nested_for_good: bool = False
    """Whether it must join these very relations, by a hint or because the planner has chosen them."""

    @property
    def inputs(self) -> tuple[Relation, ...]:
        return self.left, self.right


ONE_ROW = Values((), ((),))


# Walking

T = TypeVar("T", bound=Term)
_LEAVES = (Slot, Constant, Parameter)
TERMS_PER_CHECKPOINT = 512
"""Work on a long statement lets other calls run. Work on a short one never waits."""


def children(term: Term) -> Iterable[Term]:
    if isinstance(term, _LEAVES):
        return ()
    return term.arguments if isinstance(term, Operation) else _terms_in(astuple(term), [])


def _terms_in(values: tuple[Any, ...], found: list[Term]) -> list[Term]:
    for value in values:
        if isinstance(value, Term):
            found.append(value)
        elif type(value) is tuple:
            _terms_in(value, found)
    return found


class Pacer:
    def __init__(self) -> None:
        self._terms = 0

    def count(self, terms: int = 1) -> None:
        self._terms += terms
        if self._terms > TERMS_PER_CHECKPOINT:
            self._terms = 0
            checkpoint()


def _drain(pending: list[Term]) -> Iterator[Term]:
    count = 0
    while pending:
        if not (count := count + 1) % TERMS_PER_CHECKPOINT:
            checkpoint()
        yield pending.pop()


def walk(term: Term) -> Iterator[Term]:
    """Yield the term and all that is under it, subqueries included, parents first."""
    pending = [term]
    for term in _drain(pending):
        yield term
        pending += children(term)


def map_children(term: T, change: Callable[[Any], Term]) -> T:
    """Return the term with `change` applied to each child, other than slots, constants and parameters."""
    return term if isinstance(term, _LEAVES) else type(term)(*_map_terms(astuple(term), change))


def _map_terms(values: tuple[Any, ...], change: Callable[[Any], Term]) -> tuple[Any, ...]:
    changed = list(values)
    for position, value in enumerate(values):
        if position and not position % TERMS_PER_CHECKPOINT:
            checkpoint()
        if type(value) is tuple:
            changed[position] = _map_terms(value, change)
        elif isinstance(value, Term) and not isinstance(value, _LEAVES):
            changed[position] = change(value)
    return tuple(changed)


def rewrite(term: Any, rule: Callable[[Any], Term]) -> Any:
    """Apply `rule` from the leaves up, subqueries included."""
    # A loop, so that depth costs no stack. A term is met twice: first to put its children above it, then to be rebuilt.
    pending: list[tuple[Term, bool]] = [(term, False)]
    done: list[Term] = []
    pace = Pacer().count
    while pending:
        pace()
        current, is_ready = pending.pop()
        below = [child for child in children(current) if not isinstance(child, _LEAVES)]
        if below and not is_ready:
            pending.append((current, True))
            pending += [(child, False) for child in reversed(below)]
            continue
        if below:
            rewritten = iter(done[-len(below) :])
            del done[-len(below) :]
            current = map_children(current, partial(next, rewritten))
        done.append(rule(current))
    return done[0]


def free_slots(*terms: Term) -> set[Slot]:
    """Return the slots that the terms use and do not define."""
    used: set[Slot] = set()
    defined: set[Slot] = set()
    pending = list(terms)
    for term in _drain(pending):
        if isinstance(term, Slot):
            used.add(term)
        elif isinstance(term, Let):
            pending.append(term.arguments[0])
            used |= free_slots(term.arguments[1]) - {term.slot}
        else:
            pending += children(term)
            if isinstance(term, Relation):
                defined.update(term.defines)
    return used - defined


def own_slots(term: Term) -> set[Slot]:
    """Return the slots that the term itself mentions, as opposed to the relations that feed it."""
    return free_slots(*[child for child in children(term) if not isinstance(child, Relation)])


def local_slots(relation: Relation) -> set[Slot]:
    """Return the slots that the relation, or any input below it, defines."""
    slots: set[Slot] = set()
    pending = [relation]
    while pending:
        slots.update((below := pending.pop()).defines)
        pending += below.inputs
    return slots


def is_volatile(term: Term) -> bool:
    return any(isinstance(part, Call) and part.function.volatile for part in walk(term))


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    if isinstance(condition, Logical) and condition.operator == "AND":
        return tuple(part for argument in condition.arguments for part in conjuncts(argument))
    return () if isinstance(condition, Constant) and condition.value is True else (condition,)


def filtered(relation: Relation, conditions: Iterable[Expr]) -> Relation:
    conditions = tuple(conditions)
    return Filter(relation, conditions) if conditions else relation


class Slots:
    """Hands out the slots of one statement."""

    def __init__(self) -> None:
        self._count = 0

    def new(self, type_: Type, name: str = "") -> Slot:
        self._count += 1
        return Slot(type_, self._count, name)

    def compute(self, relation: Relation, values: Iterable[Expr]) -> tuple[Relation, tuple[Slot, ...]]:
        """Give each value a slot of the relation's own, adding a `Compute` for those that are not one already."""
        local = local_slots(relation)
        slots = []
        added: dict[Slot, Expr] = {}
        for value in values:
            if isinstance(value, Slot) and value in local:
                slots.append(value)
            else:
                slots.append(self.new(value.type))
                added[slots[-1]] = value
        return Compute(relation, tuple(added), tuple(added.values())) if added else relation, tuple(slots)
