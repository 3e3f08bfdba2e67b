"""Spanner's result streams and plans, from their messages."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain

from placemat.client.results import Result, Row
from placemat.client.wording import counted
from placemat.rpc.control_requests import PlanStep
from placemat.rpc.messages import Message
from placemat.spanner.api.values import decoder, type_from
from placemat.sql.types import STRING, Field

# These are in the statistics, or say again what another entry says.
_UNSHOWN_METADATA = ("network_ms", "partitions", "distribution_table", "seekable_key_size", "join_type")
_BARE_METADATA = ("scan_type", "scan_target", "description", "role", "operation_type", "table")


def read_into(result: Result, responses: Generator[Message, None, None]) -> None:
    """Wait for the first response, so that a bad statement fails at once."""
    first = next(responses)
    fields = first.metadata.row_type.fields
    result.columns = tuple(Field(each.name, type_from(each.type) or STRING) for each in fields)
    decoders = [decoder(column.type) for column in result.columns]

    def rows() -> Generator[Row, None, None]:
        with closing(responses):
            yield ()
            pending: list[Message] = []
            for values in _whole_values(_noting_statistics(chain([first], responses), result)):
                pending += values
                width = len(decoders) or 1
                whole = len(pending) - len(pending) % width
                columns = [map(decode, pending[at:whole:width]) for at, decode in enumerate(decoders)]
                yield from zip(*columns, strict=True)
                del pending[:whole]

    result.rows = rows()
    next(result.rows)  # Only a generator that has started runs its clean-up when it is closed.


def _whole_values(responses: Iterable[Message]) -> Iterator[list[Message]]:
    """Join the values that were cut between two responses."""
    cut: Message = None
    for response in responses:
        if not (values := response.values[:]):
            continue
        if cut is not None:
            _extend(cut, values[0])
            values[0] = cut
        cut = values.pop() if response.chunked_value else None
        yield values


def _extend(head: Message, tail: Message) -> None:
    if head.HasField("string_value"):
        head.string_value += tail.string_value
        return
    elements, more = head.list_value.values, tail.list_value.values[:]
    if elements and more and elements[-1].WhichOneof("kind") in ("string_value", "list_value"):
        _extend(elements[-1], more.pop(0))
    elements.extend(more)


def _noting_statistics(responses: Iterable[Message], result: Result) -> Iterator[Message]:
    for response in responses:
        if response.HasField("stats"):
            stats = response.stats
            result.statistics = {name: str(value) for name, value in sorted(stats.query_stats.items())}
            result.statistics.pop("query_text", None)
            if kind := stats.WhichOneof("row_count"):
                result.outcome = f"{counted(getattr(stats, kind), 'row')} changed"
            if nodes := stats.query_plan.plan_nodes:
                result.plan = _step(nodes, nodes[0])
            result.advice = [ddl for each in stats.query_plan.query_advice.index_advice for ddl in each.ddl]
        yield response


def _step(nodes: Message, node: Message) -> PlanStep:
    """A scalar child that has no children of its own, such as a seek condition, becomes part of the detail."""
    metadata = dict(node.metadata.items())
    heading = " ".join(filter(None, [str(metadata.pop(name, "")) for name in _BARE_METADATA]))
    details = [heading, node.short_representation.description]
    details += [
        name.replace("_", " ").lower() + ("" if value == "true" else f": {value}")
        for name, value in sorted(metadata.items())
        if name not in _UNSHOWN_METADATA
    ]
    children = []
    for link in node.child_links:
        child = nodes[link.child_index]
        if child.kind == child.SCALAR and not child.child_links:
            details.append(f"{link.type.lower()}: {child.short_representation.description}")
        else:
            children.append(_step(nodes, child))
    step = PlanStep(node.display_name, ", ".join(filter(None, details)), children)
    if "rows" in node.execution_stats:
        step.rows = int(node.execution_stats["rows"]["total"])
        step.executions = int(node.execution_stats["execution_summary"]["num_executions"])
    return step
