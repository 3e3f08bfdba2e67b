"""The passes that restate a relation without knowing how tables are read."""

from collections.abc import Mapping, Sequence, Sized
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from placemat.runtime.errors import OutOfRange
from placemat.sql.analysis import forms
from placemat.sql.analysis.typed import (
    Call,
    CommonScan,
    Compute,
    Constant,
    Expr,
    Fence,
    Filter,
    Group,
    Join,
    Limit,
    Operation,
    Relation,
    Scan,
    SetOperation,
    Slot,
    Slots,
    Sort,
    Subquery,
    Term,
    Unnest,
    filtered,
    free_slots,
    is_volatile,
    local_slots,
    map_children,
    own_slots,
    rewrite,
    walk,
)
from placemat.sql.catalog import Read
from placemat.sql.planning.constraints import never_null
from placemat.sql.planning.equalities import carried, equated
from placemat.sql.planning.physical import Probe
from placemat.sql.planning.screens import cannot_fail, may_fail, screen, without_repeats

_MAP_SUBSCRIPTS = ("[]", "[KEY]", "[SAFE_KEY]")
# Plans are cached, so a short statement must not leave a large value in one.
_MAX_FOLDED_GROWTH = 1024
_MAX_COPIED_TERMS = 256


class Output(Term, frozen=True):
    """The root of a tree: a relation, and the slots that are wanted from it."""

    relation: Relation
    slots: tuple[Slot, ...]


def inline_common_tables(root: Output, _: Slots) -> Any:
    """A WITH entry that is named once is just a subquery, so filters can reach its tables."""

    def inline(term: Term) -> Term:
        if isinstance(term, CommonScan) and term.table.references == 1:
            return inline(term.table.relation)
        return map_children(term, inline)

    return inline(root)


def fold_constants(root: Output, _: Slots) -> Any:
    """A call that fails is left in place, as no row may ever reach it."""

    def fold(term: Term) -> Term:
        if isinstance(term, Call) and not (term.function.volatile or term.function.takes_time):
            values = [argument.value for argument in term.arguments if isinstance(argument, Constant)]
            if len(values) == len(term.arguments):
                with suppress(OutOfRange):
                    result = forms.evaluate(term, values)
                    if _size(result) <= sum(map(_size, values)) + _MAX_FOLDED_GROWTH:
                        return Constant(term.type, result)
        return term

    return rewrite(root, fold)


def _size(value: Any) -> int:
    return 1 + len(value) if isinstance(value, Sized) else 1


def group_distinct_values(root: Output, _: Slots) -> Any:
    """`COUNT(DISTINCT n) GROUP BY k` is `COUNT(n)` over the distinct pairs, which need not fit in memory."""

    def split(term: Term) -> Term:
        if isinstance(term, Group) and all(call.modifiers == ("DISTINCT",) for call in term.aggregations):
            arguments = {slot for call in term.aggregations for slot in call.arguments}
            if len(arguments) == 1:
                pairs = Group(term.input, tuple(dict.fromkeys([*term.keys, *arguments])))
                return Group(pairs, term.keys, tuple(replace(call, distinct=False) for call in term.aggregations))
        return term

    return rewrite(root, split)


def push_filters(root: Output, _: Slots) -> Any:
    """Move each condition as near to its tables as it can go. One on both sides of an inner join becomes its ON."""

    def push(term: Term) -> Term:
        if isinstance(term, Filter):
            return _sink(term.input, term.conditions)
        if isinstance(term, Fence) and as_scan(term.input) and not has_subquery(term.input):
            return term.input  # One table's conditions are checked in order, so the view's own come first.
        return _sink(term, ()) if isinstance(term, Join) else term

    return rewrite(root, push)


def _sink(relation: Relation, conditions: Sequence[Expr]) -> Relation:
    if isinstance(relation, Join):
        return _sink_into_join(relation, conditions)
    if not conditions:
        return relation
    if isinstance(relation, Filter):
        return _sink(relation.input, without_repeats([*relation.conditions, *conditions]))
    if isinstance(relation, Fence):
        # Any failure would tell that a hidden row has come that far, even a failure that depends on no row.
        sure = [condition for condition in conditions if cannot_fail(condition)]
        rest = [condition for condition in conditions if not cannot_fail(condition)]
        return filtered(replace(relation, input=_sink(relation.input, sure)), rest)
    if isinstance(relation, Compute | Unnest | Sort) or (isinstance(relation, Group) and relation.keys):
        is_unnest = isinstance(relation, Unnest)
        below, above = _split(conditions, set(relation.defines), relation.input, meets_more_rows=is_unnest)
        return filtered(replace(relation, input=_sink(relation.input, below)), above)
    if isinstance(relation, SetOperation) and relation.operator == "UNION":
        return _sink_into_union(relation, conditions)
    return filtered(relation, conditions)


def _sink_into_union(union: SetOperation, conditions: Sequence[Expr]) -> Relation:
    """Each operand gets a copy, in its own slots."""

    def restated(value: Expr, own: Mapping[Slot, Slot]) -> Expr:
        if isinstance(value, Operation):
            return replace(value, arguments=tuple([restated(argument, own) for argument in value.arguments]))
        return own.get(value, value) if isinstance(value, Slot) else value

    moving: list[Expr] = []
    staying: list[Expr] = []
    for condition in conditions:
        is_small = sum(1 for _ in walk(condition)) * len(union.operands) <= _MAX_COPIED_TERMS
        is_stuck = has_subquery(condition) or is_volatile(condition) or (staying and may_fail(condition, union.slots))
        (moving if is_small and not is_stuck else staying).append(condition)
    operands = []
    for operand, columns in zip(union.operands, union.columns, strict=True):
        own = dict(zip(union.slots, columns, strict=True))
        operands.append(_sink(operand, [restated(condition, own) for condition in moving]) if moving else operand)
    return filtered(replace(union, operands=tuple(operands)), staying)


def _sink_into_join(join: Join, conditions: Sequence[Expr]) -> Relation:
    if join.kind == "FULL":
        return filtered(join, conditions)
    left_slots, right_slots = local_slots(join.left), local_slots(join.right)
    if join.kind == "LEFT" and any(never_null(condition) & right_slots for condition in conditions):
        join = replace(join, kind="INNER")  # Its rows of NULLs would all be dropped.
    if join.kind == "INNER":
        joining, above = _split(conditions, set(), join)
        left, on = _split(without_repeats([*join.conditions, *joining]), right_slots, join.left)
    else:
        left, above = _split(conditions, right_slots, join.left)
        on = join.conditions
    right, on = _split(on, left_slots, join.right)
    first = _sink(join.left, left) if left else join.left
    right += carried(on, first, join.right)
    second = _sink(join.right, right) if right else join.right
    if join.kind in ("INNER", "SEMI") and (left := carried(on, second, first)):
        first = _sink(first, left)
    return filtered(replace(join, left=first, right=second, conditions=on), above)


def _split(
    conditions: Sequence[Expr], barred: set[Slot], target: Relation, *, meets_more_rows: bool = True
) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
    """Return the conditions that can move to a target that lacks the barred slots, and those that must stay.

    One that may fail is screened if it would meet more rows there, unless a join needs it for a key.
    """
    moving: list[Expr] = []
    staying: list[Expr] = []
    slots = local_slots(target) if conditions else set()
    for condition in conditions:
        if barred & free_slots(condition) or is_volatile(condition):
            staying.append(condition)
        elif (meets_more_rows or staying) and may_fail(condition, slots) and not _ties_tables(condition, target):
            staying.append(condition)
            moving += [] if has_subquery(condition) else [screen(condition)]
        else:
            moving.append(condition)
    return tuple(moving), tuple(staying)


def _ties_tables(condition: Expr, relation: Relation) -> bool:
    """Whether it equates values from the two sides of some join."""
    pending, sides = [relation], [(free_slots(first), free_slots(second)) for first, second in equated(condition)]
    while sides and pending:
        if isinstance(below := pending.pop(), Join):
            left, right = map(local_slots, below.inputs)
            if any(first & left and second & right for first, second in sides):
                return True
        pending += below.inputs
    return False


def read_map_entries(root: Output, slots: Slots) -> Any:
    """Have the scan deliver `family['qualifier']`, where it can, so that it need not build the map."""
    entries: dict[Slot, dict[Any, Slot]] = {
        slot: {}
        for scan in walk(root)
        if isinstance(scan, Scan)
        for slot, read in zip(scan.slots, scan.reads, strict=True)
        if read.entry is None and scan.table.columns[read.column].by_entry
    }

    def use_entry(term: Term) -> Term:
        match term:
            case Call(arguments=(Slot() as whole, Constant(value=key))) if whole in entries and key is not None:
                if term.function.name in _MAP_SUBSCRIPTS:
                    return entries[whole].setdefault(key, slots.new(term.type, f"{whole.name}[{key!r}]"))
        return term

    def add_reads(term: Term) -> Term:
        if not isinstance(term, Scan):
            return term
        added = {
            Read(read.column, key): slot
            for whole, read in zip(term.slots, term.reads, strict=True)
            for key, slot in entries.get(whole, {}).items()
        }
        return replace(term, slots=(*term.slots, *added.values()), reads=(*term.reads, *added))

    return rewrite(rewrite(root, use_entry), add_reads) if entries else root


def prune_columns(root: Output, _: Slots) -> Any:
    """Neither read nor compute what nothing uses. Users are visited before the inputs that they use."""
    used: set[Slot] = set()

    def prune(term: Term) -> Term:
        if isinstance(term, Scan | Compute):
            kept = [position for position, slot in enumerate(term.slots) if slot in used]
            slots = tuple([term.slots[position] for position in kept])
            if isinstance(term, Scan):
                return replace(term, slots=slots, reads=tuple([term.reads[position] for position in kept]))
            if not kept:
                return prune(term.input)
            term = Compute(term.input, slots, tuple([term.values[position] for position in kept]))
        if not isinstance(term, Operation):
            used.update(own_slots(term))
        return map_children(term, prune)

    return prune(root)


def limit_sorts(root: Output, _: Slots) -> Any:
    """A sort under LIMIT needs to hold only the best rows so far."""

    def limit(term: Term) -> Term:
        if isinstance(term, Limit) and isinstance(term.input, Sort):
            return replace(term, input=replace(term.input, keep=term.stop))
        return term

    return rewrite(root, limit)


def hash_correlated_filters(root: Output, slots: Slots) -> Any:
    """Where a subquery would filter the same rows again for each outer row, hash them once by the compared columns."""

    def probe(term: Term) -> Term:
        if not isinstance(term, Filter):
            return term
        local = local_slots(term.input)
        keys: list[Expr] = []
        values: list[Expr] = []
        rest = []
        is_guarded = False  # Whether an earlier condition drops rows for which a key will be worked out.
        for condition in term.conditions:
            for key, value in equated(condition):
                inner, outer = free_slots(key), free_slots(value)
                is_key = inner and inner <= local and key not in keys and not (is_guarded and may_fail(key, local))
                if is_key and outer and not outer & local:
                    keys.append(key)
                    values.append(value)
                    break
            else:
                rest.append(condition)
            is_guarded = is_guarded or not free_slots(condition) <= local or may_fail(condition, local)
        if not keys or free_slots(term.input) or is_volatile(term):
            return term
        below, above = _split(rest, free_slots(*rest) - local, term.input)
        return filtered(Probe(*slots.compute(filtered(term.input, below), keys), tuple(values)), above)

    return rewrite(root, probe)


def as_scan(relation: Relation) -> tuple[Scan, Sequence[Expr]] | None:
    if isinstance(relation, Filter) and isinstance(relation.input, Scan):
        return relation.input, relation.conditions
    return (relation, ()) if isinstance(relation, Scan) else None


def has_subquery(term: Term) -> bool:
    return any(isinstance(part, Subquery) for part in walk(term))
