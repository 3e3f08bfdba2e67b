"""What a scan's conditions say about its columns, and which of them a seek makes needless."""

from collections.abc import Mapping, Sequence

from placemat.sql.analysis import forms
from placemat.sql.analysis.typed import (
    TRUE,
    Call,
    Case,
    Constant,
    Expr,
    In,
    Logical,
    Parameter,
    Scan,
    Slot,
    Subquery,
    free_slots,
    is_volatile,
    walk,
)
from placemat.sql.catalog import AccessPath, Constraint, KeyPart, KeyRange
from placemat.sql.functions import like
from placemat.sql.planning.physical import Seek, Test, Tests, tests_in
from placemat.sql.planning.ranges import range_builder
from placemat.sql.planning.screens import Screen, cannot_fail
from placemat.sql.types import BOOL, STRING

_MIRRORED = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_PREFIXES = ("STARTS_WITH", "LIKE")
_GUESSED_POINTS = 10
_MAX_NAMED_PLACES = 20
_MAX_GUARD_TERMS = 64
"""They are copied into each value that they guard."""


class Conditions:
    """The conditions on one scan. `lookup` is a join's test for the keys of its other side."""

    def __init__(self, scan: Scan, conditions: Sequence[Expr], lookup: Test | None, is_sampled: bool) -> None:
        self._table = scan.table
        self._slots = set(scan.slots)
        self._columns = {
            slot: read.column for slot, read in zip(scan.slots, scan.reads, strict=True) if read.entry is None
        }
        self._seeks = list(zip(conditions, self._seeks_of_all(conditions), strict=True))
        self._lookup = lookup
        found = [_constraints(seek) for _, seek in self._seeks if seek]
        present = frozenset().union(*map(never_null, conditions))
        self.not_null = frozenset(column for slot, column in self._columns.items() if slot in present)
        if lookup:
            found.append(dict.fromkeys(lookup.columns, 1))
            self.not_null |= set(lookup.columns)
        self.constraints = {
            column: Constraint(points, column in self.not_null, self._known(column, points, is_sampled))
            for column, points in _all_of(found).items()
        }
        self.has_others = any(not seek or not _constraints(seek) for _, seek in self._seeks)
        """Whether some condition is not among the constraints."""

    def split(self, path: AccessPath) -> tuple[Seek | None, list[Expr]]:
        """Return what to seek on the path's key, and the conditions that must still be checked on each row."""
        usable = []
        for part in path.key:
            if part.column not in self.constraints:
                break
            usable.append(part.column)
            if self.constraints[part.column].points is None:
                break
        # Past the first column with several values, ranges multiply, and an execution may settle for wider ones.
        single = next((n for n, column in enumerate(usable) if self.constraints[column].points != 1), len(usable))
        exact = usable[: single + 1] if path.exact and not self._lookup else []
        seeks: list[Seek] = [self._lookup] if self._lookup else []
        remaining = []
        for condition, seek in self._seeks:
            seeks += [seek] if seek else []
            if not (seek and any(self._says_exactly(condition, seek, column) for column in exact)):
                remaining.append(condition)
        key = [part.column for part in path.key]
        # One arm of an OR may reach further into the key than all do, as in `a > 1 OR (a = 1 AND b > 2)`.
        useful = [_restrict(seek, key) for seek in seeks if _restrict(seek, usable)]
        return _combine("AND", useful), remaining

    def sieve(self, column: int) -> Seek | None:
        """Return tests of one column that every matching row passes, if their values are literals or parameters.

        An outer row's value would tie the scan to that row, where it could have been read once and hashed.
        """
        seek = self._tests_of(column)
        is_plain = seek and all(isinstance(test.value, Constant | Parameter) for test in tests_in(seek))
        return seek if is_plain else None

    def _tests_of(self, column: int) -> Seek | None:
        return _combine("AND", [_restrict(each, [column]) for _, each in self._seeks if each])

    def _known(self, column: int, points: int | None, is_sampled: bool) -> tuple[KeyRange, ...] | None:
        """With no sample to look them up in, values matter only if they may be the names of places."""
        may_be_places = points and points <= _MAX_NAMED_PLACES and self._table.columns[column].type == STRING
        if not (is_sampled or may_be_places):
            return None
        seek = self._tests_of(column)
        if seek is None or (self._lookup and column in self._lookup.columns):
            return None
        values = [test.value.value for test in tests_in(seek) if isinstance(test.value, Constant)]
        if len(values) < len(tests_in(seek)):
            return None
        return tuple(range_builder(seek, [KeyPart(column)], self._table.columns)(*values))

    def _says_exactly(self, condition: Expr, seek: Seek, column: int) -> bool:
        tests = tests_in(seek)
        is_whole = len(tests) == _count_predicates(condition)
        return is_whole and all(test.columns == (column,) and test.operator != "LIKE" for test in tests)

    def _seeks_of_all(self, conditions: Sequence[Expr]) -> list[Seek | None]:
        """A seek's values are worked out before any row is tested, but in `@n != 0 AND k > 10 / @n` must not fail."""
        seeks: list[Seek | None] = []
        guards: list[Expr] = []
        room = _MAX_GUARD_TERMS
        for condition in conditions:
            seek = self._seek(condition)
            seeks.append(_guarded(seek, tuple(guards)) if seek and guards else seek)
            if seek is None and self._slots.isdisjoint(free_slots(condition)) and not is_volatile(condition):
                terms = list(walk(condition))
                if len(terms) <= room and not any(isinstance(term, Subquery) for term in terms):
                    guards.append(condition)
                    room -= len(terms)
        return seeks

    def _seek(self, condition: Expr) -> Seek | None:
        """Return tests that every matching row passes."""
        match condition:
            case Logical(operator="AND"):
                return _combine("AND", self._seeks_of_all(condition.arguments))
            case Logical():
                return _combine("OR", [self._seek(argument) for argument in condition.arguments])
            case Screen():
                return self._seek(condition.arguments[0])
            case Slot():
                return self._test((condition,), "=", TRUE)
            case In(arguments=(operand, array)):
                fields = forms.arguments_of(operand, "STRUCT") or ()
                return self._test(fields if len(fields) > 1 else (operand,), "IN", array)
            case Call(arguments=(operand,)) if condition.function.name == "IS NULL":
                return self._test((operand,), "IS NULL", TRUE)
            case Call(arguments=(left, right)) if (name := condition.function.name) in _MIRRORED:
                return self._test((left,), name, right) or self._test((right,), _MIRRORED[name], left)
            case Call(arguments=(left, right)) if (name := condition.function.name) in _PREFIXES:
                pattern = right.value if name == "LIKE" and isinstance(right, Constant) else None
                if pattern is None or (like.is_valid(pattern) and like.fixed_prefix(pattern)):
                    return self._test((left,), name, right)
        return None

    def _test(self, operands: Sequence[Expr], operator: str, value: Expr) -> Test | None:
        columns = [self._columns[each] for each in operands if isinstance(each, Slot) and each in self._columns]
        if len(set(columns)) < len(operands) or not all(operand.type.is_orderable for operand in operands):
            return None
        return None if free_slots(value) & self._slots or is_volatile(value) else Test(tuple(columns), operator, value)


def never_null(condition: Expr) -> frozenset[Slot]:
    """Return the slots that cannot be NULL where the condition is true."""
    if isinstance(condition, Screen):
        return never_null(condition.arguments[0])
    if isinstance(condition, Logical):
        first, *rest = map(never_null, condition.arguments)
        return first.union(*rest) if condition.operator == "AND" else first.intersection(*rest)
    if isinstance(condition, In):
        operand = condition.arguments[0]
        return frozenset().union(*map(_nullifying, forms.arguments_of(operand, "STRUCT") or (operand,)))
    negated = forms.arguments_of(condition, "NOT")
    tested = forms.arguments_of(negated[0], "IS NULL") if negated else None
    return _nullifying(tested[0] if tested else condition)


def _nullifying(value: Expr) -> frozenset[Slot]:
    """Return the slots of which any one being NULL makes the value NULL."""
    if isinstance(value, Call) and value.function.strict:
        return frozenset().union(*map(_nullifying, value.arguments))
    return frozenset([value] if isinstance(value, Slot) else [])


def _count_predicates(condition: Expr) -> int:
    if isinstance(condition, Screen):
        return _count_predicates(condition.arguments[0])
    return sum(map(_count_predicates, condition.arguments)) if isinstance(condition, Logical) else 1


def _combine(operator: str, parts: Sequence[Seek | None]) -> Seek | None:
    """None stands for a part that any row may pass."""
    known = tuple(part for part in parts if part)
    if not known or (operator == "OR" and len(known) < len(parts)):
        return None
    return Tests(operator, known) if known[1:] else known[0]


def _guarded(seek: Seek, guards: tuple[Expr, ...]) -> Seek:
    """Unless all the guards hold, a value that may fail is NULL instead, and so finds no row."""
    if isinstance(seek, Tests):
        return Tests(seek.operator, tuple([_guarded(part, guards) for part in seek.parts]))
    if cannot_fail(value := seek.value):
        return seek
    if not free_slots(value):  # A scan that needs no outer row must stay so, to be read only once.
        guards = tuple([guard for guard in guards if not free_slots(guard)])
    chosen = Case(value.type, (Logical(BOOL, guards, "AND"), value, Constant(value.type, None)))
    return Test(seek.columns, seek.operator, chosen) if guards else seek


def _restrict(seek: Seek, columns: Sequence[int]) -> Seek | None:
    if isinstance(seek, Test):
        return seek if any(column in columns for column in seek.columns) else None
    return _combine(seek.operator, [_restrict(part, columns) for part in seek.parts])


def _constraints(seek: Seek) -> Mapping[int, int | None]:
    """Return, for each column that the seek confines, the number of its points."""
    if isinstance(seek, Test):
        points = 1 if seek.operator in ("=", "IS NULL") else _length(seek.value) if seek.operator == "IN" else None
        return dict.fromkeys(seek.columns, points)
    parts = [_constraints(part) for part in seek.parts]
    if seek.operator == "AND":
        return _all_of(parts)
    shared = {column: [part[column] for part in parts] for column in parts[0] if all(column in part for part in parts)}
    return {column: None if None in counts else sum(filter(None, counts)) for column, counts in shared.items()}


def _all_of(parts: Sequence[Mapping[int, int | None]]) -> Mapping[int, int | None]:
    merged: dict[int, int | None] = {}
    for part in parts:
        for column, points in part.items():
            merged[column] = min(filter(None, (points, merged.get(column))), default=None)
    return merged


def _length(array: Expr) -> int:
    elements = (array.value or ()) if isinstance(array, Constant) else forms.arguments_of(array, "ARRAY")
    return _GUESSED_POINTS if elements is None else max(len(elements), 1)
