"""Whether the predicate of a conditional write refers to columns outside an authorized view.

Naming one is refused. A pattern names nothing, and matches only what is inside. The verdict rests on the request and
the view alone, so it tells nothing of the data.
"""

from collections.abc import Iterator

from placemat.bigtable.access.subset import Subset, outside
from placemat.bigtable.api.filters import half_open, literal_of
from placemat.rpc.messages import Message


def check_predicate(row_filter: Message, subset: Subset, family: bytes | None = None) -> None:
    """`family` is the one that an enclosing chain selects. The filter has been compiled, so its depth is bounded."""
    steps = list(_steps(row_filter))
    for step in steps:
        if step.HasField("family_name_regex_filter") and (named := literal_of(step.family_name_regex_filter.encode())):
            family = named
            subset.columns(family)
        elif step.HasField("column_range_filter"):
            family = step.column_range_filter.family_name.encode()
            subset.check_range(family, *half_open(step.column_range_filter, "qualifier"))
    for step in steps:
        if step.HasField("column_qualifier_regex_filter"):
            _check_qualifier(literal_of(step.column_qualifier_regex_filter), subset, family)
        branches = [branch for _, branch in step.condition.ListFields()]
        for member in [*step.interleave.filters, *branches]:
            check_predicate(member, subset, family)


def _steps(row_filter: Message) -> Iterator[Message]:
    if row_filter.HasField("chain"):
        for member in row_filter.chain.filters:
            yield from _steps(member)
    else:
        yield row_filter


def _check_qualifier(qualifier: bytes | None, subset: Subset, family: bytes | None) -> None:
    if qualifier is None:
        return
    if family is not None:
        subset.check_column(family, qualifier)
    elif not any(columns.has(qualifier) for columns in subset.families.values()):
        raise outside(f"Column {qualifier[:64]!r}")
