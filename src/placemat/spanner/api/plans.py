"""The plans and statistics that a query mode asks for."""

from typing import Final

from placemat.geo.ledger import Ledger
from placemat.rpc.messages import Message
from placemat.spanner.api.values import spanner
from placemat.spanner.query.plans import Operator, rows_scanned

_MAX_QUERY_TEXT_CHARS: Final = 65536


def add_plan(stats: Message, root: Operator, with_counts: bool) -> None:
    operators = list(root.walk())
    indexes = {id(operator): index for index, operator in enumerate(operators)}
    for index, operator in enumerate(operators):
        node = stats.query_plan.plan_nodes.add(
            index=index, kind=spanner.PlanNode.RELATIONAL, display_name=operator.name
        )
        node.metadata.update(operator.metadata)
        for child in operator.children:
            node.child_links.add(child_index=indexes[id(child)], type=child.link_type)
        if operator.expression is not None:
            node.kind = spanner.PlanNode.SCALAR
            node.short_representation.description = operator.expression
        if with_counts and operator.count is not None:
            rows = {"total": str(operator.count.rows), "unit": "rows"}
            summary = {"num_executions": str(operator.count.executions)}
            node.execution_stats.update({"rows": rows, "execution_summary": summary})
            if operator.name == "Scan":
                node.execution_stats["scanned_rows"] = rows


def add_totals(
    stats: Message, sql: str, root: Operator, row_count: int, elapsed_seconds: float, ledger: Ledger
) -> None:
    """The root of the plan gets the ledger's two figures too, for tools that show only plans."""
    costs = {"network_ms": f"{ledger.network_ms:.1f}", "partitions": ",".join(ledger.partitions)}
    root.metadata.update(costs)
    stats.query_stats.update(
        {
            "query_text": sql[:_MAX_QUERY_TEXT_CHARS],
            "rows_returned": str(row_count),
            "rows_scanned": str(rows_scanned(root)),
            "elapsed_time": f"{elapsed_seconds * 1000:.2f} msecs",
            **costs,
        }
    )
