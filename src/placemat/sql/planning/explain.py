"""Plans for people."""

from collections.abc import Iterable, Iterator
from enum import Enum

from msgspec import Struct
from msgspec.structs import replace

from placemat.sql.analysis import typed
from placemat.sql.analysis.typed import Relation, Term
from placemat.sql.catalog import AccessPath
from placemat.sql.planning import physical
from placemat.sql.planning.screens import Screen

_INFIX = ("LIKE", "IS DISTINCT FROM")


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

    def __str__(self) -> str:
        lines = [
            f"{self.name} {self.detail}".rstrip()
            + ("" if self.rows is None else f" [{self.rows} rows, {self.executions} runs]")
        ]
        lines += (f"  {line}" for child in self.children for line in str(child).splitlines())
        return "\n".join(lines)


def explain(relation: Relation, tallies: Tallies, shown: set[typed.CommonTable] | None = None) -> PlanNode:
    shown = set() if shown is None else shown
    inputs = relation.inputs
    if isinstance(relation, typed.CommonScan) and relation.table not in shown:
        shown.add(relation.table)
        inputs = (relation.table.relation,)
    children = [explain(child, tallies, shown) for child in inputs]
    children += (
        PlanNode("Subquery", each.kind, (explain(each.relation, tallies, shown),)) for each in _subqueries(relation)
    )
    node = PlanNode(*_headline(relation), tuple(children))
    if tally := tallies.get(id(relation)):
        node = replace(node, rows=tally.rows, executions=tally.executions)
    if isinstance(relation, physical.PathScan):
        seek = _seek(relation, relation.seek) if relation.seek else ""
        node = replace(node, path=relation.path, seek=seek, expected_runs=relation.runs)
    return node


def _subqueries(term: Term) -> Iterator[typed.Subquery]:
    for child in typed.children(term):
        if isinstance(child, typed.Subquery):
            yield child
        elif not isinstance(child, Relation):
            yield from _subqueries(child)


def _headline(relation: Relation) -> tuple[str, str]:
    match relation:
        case physical.PathScan():
            return "Scan", _scan(relation)
        case physical.HashJoin():
            is_lookup = relation.wanted_keys or relation.is_applied
            method = "Lookup" if is_lookup else "Hash" if relation.left_keys else "Loop"
            equal = [] if relation.by_arm else _pairs(relation.left_keys, "=", relation.right_keys)
            tests = [*equal, *map(_text, relation.conditions)]
            return f"{method} join", f"{relation.kind} {' AND '.join(tests)}"
        case physical.Probe():
            return "Probe", " AND ".join(_pairs(relation.keys, "=", relation.values))
        case typed.Filter():
            return "Filter", " AND ".join(map(_text, relation.conditions))
        case typed.Compute():
            return "Compute", ", ".join(_pairs(relation.slots, ":=", relation.values))
        case typed.Unnest():
            return "Unnest", _text(relation.array) + (f" LEFT ON {_text(relation.condition)}" if relation.outer else "")
        case typed.Group() if relation.is_distinct:
            return "Distinct", _list(relation.keys)
        case typed.Group():
            calls = [f"{_text(each.result)} := {each.name}({_list(each.arguments)})" for each in relation.aggregations]
            return "Aggregate", ", ".join(calls) + (f" by {_list(relation.keys)}" if relation.keys else "")
        case typed.Window():
            calls = [f"{_text(each.result)} := {each.name}({_list(each.arguments)})" for each in relation.calls]
            return "Window", ", ".join(calls) + (f" by {_list(relation.partition)}" if relation.partition else "")
        case typed.Sort():
            keys = ", ".join(_text(key.slot) + (" DESC" if key.descending else "") for key in relation.keys)
            return "Sort", keys + (f" keeping {_text(relation.keep)}" if relation.keep else "")
        case typed.Limit():
            return "Limit", _text(relation.stop) + (f" skipping {_text(relation.offset)}" if relation.offset else "")
        case typed.SetOperation():
            return relation.operator.capitalize(), ""
        case typed.CommonScan():
            return "With", relation.table.name
    return "Values", ""


def _scan(scan: physical.PathScan) -> str:
    words = [f"{scan.table.name} via {scan.path.name} ({_list(scan.slots)})"]
    if scan.seek:
        words.append(f"seek {_seek(scan, scan.seek)}")
    if scan.reverse:
        words.append("reversed")
    if scan.rows_hint:
        words.append(f"expecting {_text(scan.rows_hint)}")
    return " ".join(words)


def _seek(scan: physical.PathScan, seek: physical.Seek) -> str:
    if isinstance(seek, physical.Tests):
        return f"({f' {seek.operator} '.join(_seek(scan, part) for part in seek.parts)})"
    test = f"{', '.join(scan.table.columns[column].name for column in seek.columns)} {seek.operator}"
    return test if seek.operator == "IS NULL" else f"{test} {_text(seek.value)}"


def _pairs(firsts: Iterable[typed.Expr], sign: str, seconds: Iterable[typed.Expr]) -> list[str]:
    return [f"{_text(first)} {sign} {_text(second)}" for first, second in zip(firsts, seconds, strict=True)]


def _list(values: Iterable[typed.Expr]) -> str:
    return ", ".join(map(_text, values))


def _text(value: typed.Expr) -> str:
    match value:
        case typed.Slot():
            return value.name or f"#{value.number}"
        case typed.Constant(value=constant):
            return "NULL" if constant is None else constant.value if isinstance(constant, Enum) else repr(constant)
        case typed.Parameter():
            return f"@{value.name}"
        case typed.Subquery():
            return f"{value.kind}(...)"
        case typed.Logical():
            return f"({f' {value.operator} '.join(map(_text, value.arguments))})"
        case typed.In(arguments=(operand, array)):
            return f"({_text(operand)} IN {_text(array)})"
        case typed.Call(arguments=(left, right), function=typed.Function(name=name)) if (
            name in _INFIX or not name[0].isalpha()
        ):
            return f"({_text(left)} {name} {_text(right)})"
        case Screen():
            return f"SCREEN({_text(value.arguments[0])})"
    assert isinstance(value, typed.Operation)
    name = value.function.name if isinstance(value, typed.Call) else type(value).__name__.upper()
    return f"{name}({_list(value.arguments)})"
