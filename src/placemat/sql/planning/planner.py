"""The planner is a list of passes, each of which takes a tree and returns one that yields the same rows."""

from collections.abc import Callable, Sequence

from placemat.sql.analysis.typed import CommonScan, CommonTable, Slots, walk
from placemat.sql.planning.access import choose_paths
from placemat.sql.planning.disjunctions import factor_disjunctions
from placemat.sql.planning.rewrites import (
    Output,
    fold_constants,
    group_distinct_values,
    hash_correlated_filters,
    inline_common_tables,
    limit_sorts,
    prune_columns,
    push_filters,
    read_map_entries,
)
from placemat.sql.planning.subqueries import join_subqueries

Pass = Callable[[Output, Slots], Output]

SIMPLIFYING_PASSES: tuple[Pass, ...] = (
    inline_common_tables,
    fold_constants,
    push_filters,
    read_map_entries,
    prune_columns,
)
"""For a view, whose rows the product hands in."""
PASSES: tuple[Pass, ...] = (
    inline_common_tables,
    fold_constants,
    factor_disjunctions,
    join_subqueries,
    group_distinct_values,
    push_filters,
    read_map_entries,
    prune_columns,
    choose_paths,
    limit_sorts,
    hash_correlated_filters,
)
"""Only `choose_paths` is needed for a plan that runs."""


def plan(root: Output, slots: Slots, passes: Sequence[Pass], planned: set[CommonTable] | None = None) -> Output:
    """Run the passes on a tree, and on the relation of each common table that is still in it."""
    for apply in passes:
        root = apply(root, slots)
    planned = planned or set()
    for term in walk(root):
        if isinstance(term, CommonScan) and term.table not in planned:
            planned.add(term.table)
            term.table.relation = plan(Output(term.table.relation, term.table.slots), slots, passes, planned).relation
    return root
