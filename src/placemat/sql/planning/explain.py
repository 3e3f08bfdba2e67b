"""Plans for people."""

from collections import Counter
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from placemat.sql.analysis import typed
from placemat.sql.analysis.typed import Relation, Term
from placemat.sql.catalog import AccessPath
from placemat.sql.functions.literals import readable
from placemat.sql.planning import physical
from placemat.sql.planning.screens import Screen
from placemat.sql.types import Kind, Type

_INFIX = ("LIKE", "IS DISTINCT FROM")
_SHOWN_ELEMENTS = 20


class Tally(Struct):
    rows: int = 0
    executions: int = 0


Tallies = dict[int, Tally]
"""By the `id` of each relation of a plan."""


class PlanNode(Struct, frozen=True):
    """An operator of a plan. Its children are its inputs, and then its subqueries. `str()` draws the tree."""

    name: str
    detail: str
    children: tuple["PlanNode", ...] = ()
    rows: int | None = None
    """In a profile, how many it has yielded in all its executions."""
    executions: int | None = None
    path: AccessPath | None = None
    """Of a scan."""
    seek: str = ""
    """What a scan seeks."""
    expected_runs: float = 1
    """Of a scan, as in `PathScan`."""
    follows_rows: bool = False
    """Whether what a scan seeks comes from the rows of another."""

    def __str__(self) -> str:
        lines = [
            f"{self.name} {self.detail}".rstrip()
            + ("" if self.rows is None else f" [{self.rows} rows, {self.executions} runs]")
        ]
        lines += (f"  {line}" for child in self.children for line in str(child).splitlines())
        return "\n".join(lines)


def explain(relation: Relation, tallies: Tallies) -> PlanNode:
    return _Explainer(tallies, _qualified_names(relation)).node(relation)


def _qualified_names(root: Relation) -> dict[typed.Slot, str]:
    """Name the columns whose own names several scans have. A table's second scan, from the top, is `table#2`."""
    scans = {each.slots: each.table.name for each in _parts(root, set()) if isinstance(each, physical.PathScan)}
    uses = Counter(name for slots in scans for name in {slot.name.lower() for slot in slots})
    met: Counter[str] = Counter()
    names: dict[typed.Slot, str] = {}
    for slots, table in scans.items():
        met[table] += 1
        label = table if met[table] == 1 else f"{table}#{met[table]}"
        names |= {slot: f"{label}.{slot.name}" for slot in slots if slot.name and uses[slot.name.lower()] > 1}
    return names


def _parts(relation: Relation, shown: set[object]) -> Iterator[Relation]:
    yield relation
    for part in _inputs(relation, shown):
        yield from _parts(part, shown)
    for subquery in _subqueries(relation, shown):
        yield from _parts(subquery.relation, shown)


def _inputs(relation: Relation, shown: set[object]) -> tuple[Relation, ...]:
    """A common table is shown where it is first read."""
    if isinstance(relation, typed.CommonScan) and relation.table not in shown:
        shown.add(relation.table)
        return (relation.table.relation,)
    return relation.inputs


def _subqueries(term: Term, shown: set[object]) -> Iterator[typed.Subquery]:
    """One that a seek, a screen or a filter share is also shown once, as its rows are counted together."""
    for child in typed.children(term):
        if not isinstance(child, typed.Subquery | Relation):
            yield from _subqueries(child, shown)
        elif isinstance(child, typed.Subquery) and id(child.relation) not in shown:
            shown.add(id(child.relation))
            yield child


class _Explainer:
    def __init__(self, tallies: Tallies, names: dict[typed.Slot, str]) -> None:
        self._tallies = tallies
        self._names = names
        self._shown: set[object] = set()

    def node(self, relation: Relation) -> PlanNode:
        children = [self.node(child) for child in _inputs(relation, self._shown)]
        for each in _subqueries(relation, self._shown):
            children.append(PlanNode("Subquery", each.kind, (self.node(each.relation),)))
        node = PlanNode(*self._headline(relation), tuple(children))
        if tally := self._tallies.get(id(relation)):
            node = replace(node, rows=tally.rows, executions=tally.executions)
        if isinstance(relation, physical.PathScan):
            seek = self._seek(relation, relation.seek) if relation.seek else ""
            follows_rows = bool(children or typed.free_slots(relation))
            node = replace(node, path=relation.path, seek=seek, expected_runs=relation.runs, follows_rows=follows_rows)
        return node

    def _headline(self, relation: Relation) -> tuple[str, str]:
        text = self._text
        match relation:
            case physical.PathScan():
                return "Scan", self._scan(relation)
            case physical.HashJoin():
                is_lookup = relation.wanted_keys or relation.is_applied
                method = "Lookup" if is_lookup else "Hash" if relation.left_keys else "Loop"
                equal = [] if relation.by_arm else self._pairs(relation.left_keys, "=", relation.right_keys)
                tests = [*equal, *map(text, relation.conditions)]
                return f"{method} join", f"{relation.kind} {' AND '.join(tests)}"
            case physical.Probe():
                return "Probe", " AND ".join(self._pairs(relation.keys, "=", relation.values))
            case typed.Filter():
                return "Filter", " AND ".join(map(text, relation.conditions))
            case typed.Compute():
                return "Compute", ", ".join(self._pairs(relation.slots, ":=", relation.values))
            case typed.Unnest(array=array, condition=condition):
                return "Unnest", text(array) + (f" LEFT ON {text(condition)}" if relation.outer else "")
            case typed.Group() if relation.is_distinct:
                return "Distinct", self._list(relation.keys)
            case typed.Group():
                return "Aggregate", self._calls(relation.aggregations, relation.keys)
            case typed.Window():
                return "Window", self._calls(relation.calls, relation.partition)
            case typed.Sort():
                keys = ", ".join(text(key.slot) + (" DESC" if key.descending else "") for key in relation.keys)
                return "Sort", keys + (f" keeping {text(relation.keep)}" if relation.keep else "")
            case typed.Limit():
                return "Limit", text(relation.stop) + (f" skipping {text(relation.offset)}" if relation.offset else "")
            case typed.SetOperation():
                return relation.operator.capitalize(), ""
            case typed.CommonScan():
                return "With", relation.table.name
        return "Values", ""

    def _scan(self, scan: physical.PathScan) -> str:
        words = [f"{scan.table.name} via {scan.path.name} ({', '.join(map(_own_name, scan.slots))})"]
        if scan.seek:
            words.append(f"seek {self._seek(scan, scan.seek)}")
        if scan.reverse:
            words.append("reversed")
        if scan.rows_hint:
            words.append(f"expecting {self._text(scan.rows_hint)}")
        return " ".join(words)

    def _seek(self, scan: physical.PathScan, seek: physical.Seek) -> str:
        if isinstance(seek, physical.Tests):
            return f"({f' {seek.operator} '.join(self._seek(scan, part) for part in seek.parts)})"
        test = f"{', '.join(scan.table.columns[column].name for column in seek.columns)} {seek.operator}"
        return test if seek.operator == "IS NULL" else f"{test} {self._text(seek.value)}"

    def _calls(self, calls: Iterable[typed.Aggregation | typed.WindowCall], keys: tuple[typed.Slot, ...]) -> str:
        made = [f"{self._text(each.result)} := {each.name}({self._list(each.arguments)})" for each in calls]
        return ", ".join(made) + (f" by {self._list(keys)}" if keys else "")

    def _pairs(self, firsts: Iterable[typed.Expr], sign: str, seconds: Iterable[typed.Expr]) -> list[str]:
        return [f"{self._text(one)} {sign} {self._text(other)}" for one, other in zip(firsts, seconds, strict=True)]

    def _list(self, values: Iterable[typed.Expr]) -> str:
        return ", ".join(map(self._text, values))

    def _text(self, value: typed.Expr) -> str:
        text = self._text
        match value:
            case typed.Slot():
                return self._names.get(value) or _own_name(value)
            case typed.Constant():
                return _constant(value.value, value.type)
            case typed.Parameter():
                return f"@{value.name}"
            case typed.Subquery():
                return f"{value.kind}(...)"
            case typed.Logical():
                return f"({f' {value.operator} '.join(map(text, value.arguments))})"
            case typed.In(arguments=(operand, array)):
                return f"({text(operand)} IN {text(array)})"
            case typed.Call(arguments=(operand,), function=typed.Function(name="CAST" | "SAFE_CAST" as name)):
                return f"{name}({text(operand)} AS {value.type})"
            case typed.Call(arguments=(left, right), function=typed.Function(name=name)) if (
                name in _INFIX or not name[0].isalpha()
            ):
                return f"({text(left)} {name} {text(right)})"
            case Screen():
                return f"SCREEN({text(value.arguments[0])})"
        assert isinstance(value, typed.Operation)
        name = value.function.name if isinstance(value, typed.Call) else type(value).__name__.upper()
        return f"{name}({self._list(value.arguments)})"


def _own_name(slot: typed.Slot) -> str:
    return slot.name or f"#{slot.number}"


def _constant(value: Any, type_: Type) -> str:
    """Spell it as both dialects would, where they agree."""
    if isinstance(value, Enum):
        return str(value.value)
    match type_.kind:
        case _ if value is None:
            return "NULL"
        case Kind.BOOL | Kind.NUMERIC | Kind.PG_NUMERIC:
            return readable(value, type_).upper()
        case Kind.DATE | Kind.TIMESTAMP | Kind.INTERVAL | Kind.UUID:
            return f"{type_} '{readable(value, type_)}'"
        case Kind.ARRAY:
            shown = [_constant(element, type_.element) for element in value[:_SHOWN_ELEMENTS]]
            rest = f", and {len(value) - len(shown):,} more" if len(value) > len(shown) else ""
            return f"[{', '.join(shown)}{rest}]"
        case Kind.STRUCT:
            return f"({', '.join(map(_constant, value, type_.parts))})"
    return repr(value)
