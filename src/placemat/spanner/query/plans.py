"""A plan in the service's vocabulary. Operators mostly change only their names, but a scan unfolds into its trips:

    Distributed Cross Apply                 only if the index lacks columns
      Create Batch
        Distributed Union                   which placements are asked
          Local Split Union                 only if the keyspace is placed
            Filter Scan                     only with a seek
              Scan                          of the index
      Scan                                  of the table, under the link type Map

A local-first lookup is a Union All of two such trees: the probe nearby, and the global index for what that missed.
"""

from collections.abc import Iterator
from typing import Final

from msgspec import Struct

from placemat.spanner.data.reader import Probes
from placemat.spanner.query.paths import Path, Visit
from placemat.sql.engine import Change, PlanNode, Query

_NAMES: Final = {
    "Distinct": "Aggregate",
    "Except": "Hash Join",
    "Hash join": "Hash Join",
    "Intersect": "Hash Join",
    "Loop join": "Cross Apply",
    "Lookup join": "Distributed Cross Apply",
    "Probe": "Filter",
    "Union": "Union All",
    "Unnest": "Array Unnest",
    "Values": "Unit Relation",
    "With": "SpoolScan",
}
_APPLIES: Final = {"LEFT": "Outer", "SEMI": "Semi", "ANTI": "Anti Semi"}


class Count(Struct, frozen=True):
    rows: int
    executions: int


class Operator(Struct):
    name: str
    metadata: dict[str, str] = {}
    children: list["Operator"] = []
    count: Count | None = None
    link_type: str = ""
    """What it is to its parent."""
    expression: str | None = None
    """The text of a scalar. A relational operator has none."""

    def walk(self) -> Iterator["Operator"]:
        waiting = [self]
        while waiting:
            operator = waiting.pop()
            yield operator
            waiting += reversed(operator.children)


def describe(statement: Query | Change, probes: Probes) -> Operator:
    """If the statement is a profiled one that has run, each operator has its count."""
    body = _operator(statement.explain(), probes)
    if isinstance(statement, Query):
        return Operator("Serialize Result", {}, [body], body.count)
    metadata = {"operation_type": statement.kind.name, "table": statement.table.name}
    return Operator("Apply Mutations", metadata, [body], body.count)


def rows_scanned(root: Operator) -> int:
    return sum(each.count.rows for each in root.walk() if each.name == "Scan" and each.count)


def _operator(node: PlanNode, probes: Probes) -> Operator:
    count = None if node.rows is None else Count(node.rows, node.executions or 0)
    children = [_operator(child, probes) for child in node.children]
    if isinstance(node.path, Path):
        if node.path.fallback is None:
            scan = _visit(node.path.visit, node.seek, count)
        else:
            scan = _local_first(node.path, node.path.fallback, node.seek, count, probes)
        scan.children += children  # The subqueries that give it values to seek.
        return scan
    if node.name == "Subquery":
        name = "Array Subquery" if node.detail.upper() == "ARRAY" else "Scalar Subquery"
        return Operator(name, {}, children, link_type="Scalar", expression=node.detail)
    name, metadata = _NAMES.get(node.name, node.name), {"description": node.detail} if node.detail else {}
    if node.name.endswith(" join"):
        kind = metadata["join_type"] = node.detail.partition(" ")[0]
        if name.endswith("Apply"):
            name, children[1].link_type = name.replace("Cross", _APPLIES.get(kind, "Cross")), "Map"
    elif name == "Hash Join":
        metadata["join_type"] = node.name.upper()
    return Operator(name, metadata, children, count)


def _local_first(path: Path, fallback: Visit, seek: str, count: Count | None, probes: Probes) -> Operator:
    metadata, near, far = {"local_first": "true"}, None, None
    if count is not None:
        hits, fallbacks = probes.get(path.scan, (0, 0))
        near, far = Count(hits, count.executions), Count(count.rows - hits, fallbacks)
        metadata["local_hit"] = "true" if hits and not fallbacks else "false"
    sides = [(path.visit, near, "local probe"), (fallback, far, "global fallback")]
    inputs = [Operator("Union Input", {"role": role}, [_visit(visit, seek, n)], n) for visit, n, role in sides]
    return Operator("Union All", metadata, inputs, count)


def _visit(visit: Visit, seek: str, count: Count | None) -> Operator:
    keyspace = visit.keyspace
    metadata = {"scan_type": "TableScan" if keyspace.index is None else "IndexScan", "scan_target": keyspace.name}
    if keyspace.index is not None:
        metadata["index_kind"] = keyspace.index.kind.value
    top = Operator("Scan", metadata, [], count)
    if seek:
        condition = Operator("Function", link_type="Seek Condition", expression=seek)
        top = Operator("Filter Scan", {"seekable_key_size": str(visit.seekable_parts)}, [top, condition], count)
    else:
        metadata["Full scan"] = "true"
    if keyspace.placed:
        top = Operator("Local Split Union", {}, [top], count)
    top = Operator(
        "Distributed Union", {"distribution_table": keyspace.name, "placements": visit.reach.value}, [top], count
    )
    if not visit.joins_table:
        return top
    # Every entry has its row, so the join neither adds nor drops any.
    rows = Operator("Scan", {"scan_type": "TableScan", "scan_target": keyspace.table.name}, [], count, "Map")
    return Operator("Distributed Cross Apply", {}, [Operator("Create Batch", {}, [top], count), rows], count)
