"""Bigtable's data API."""

from collections.abc import Callable
from typing import Any

from bench.parts.sweep.case import CONSTANT, LINEAR, case
from bench.parts.sweep.site import Site, at_once, expect, scattered
from bench.parts.sweep.tables import Mutation, Table, cell, key, random_key

CALLS = 40
NEWEST = {"cells_per_column_limit_filter": 1}
ROW_SHAPES = {
    "columns": lambda number: cell(random_key(number)),
    "versions": lambda number: cell(millis=number + 1),
}
_ADDITION = {
    "family_name": "sum",
    "column_qualifier": {"raw_value": b"q"},
    "timestamp": {"raw_timestamp_micros": 0},
    "input": {"int_value": 1},
}
ROW_WRITES: dict[str, tuple[str, dict[str, Any]]] = {
    "MutateRow": ("MutateRow", {"mutations": [cell(family="newest")]}),
    "AddToCell": ("MutateRow", {"mutations": [{"add_to_cell": _ADDITION}]}),
    "CheckAndMutateRow": (
        "CheckAndMutateRow",
        {
            "predicate_filter": {"chain": {"filters": [{"column_range_filter": {"family_name": "newest"}}, NEWEST]}},
            "true_mutations": [cell(family="newest")],
            "false_mutations": [cell(family="newest")],
        },
    ),
    "ReadModifyWriteRow": (
        "ReadModifyWriteRow",
        {"rules": [{"family_name": "newest", "column_qualifier": b"n", "increment_amount": 1}]},
    ),
}

Shape = Callable[[int], Mutation]


@case(5000, "rows", LINEAR, CONSTANT, each={"random": random_key, "sequential": key}, postgres_too=True)
def load(site: Site, n: int, key_of: Callable[[int], bytes]) -> None:
    table = Table(site)
    with site.measured(writes=True):
        table.fill(n, key_of=key_of)


@case(3000, "rows", LINEAR, CONSTANT)
def overwrite(site: Site, n: int) -> None:
    table = Table(site).fill(n, key_of=random_key)
    with site.measured(writes=True):
        table.fill(n, 12, random_key)


@case(5000, "entries in a request", LINEAR)
def one_request(site: Site, n: int) -> None:
    table = Table(site)
    with site.measured(writes=True):
        table.write(((random_key(number), [cell()]) for number in range(n)), batch_rows=n)


@case(1000, "entries for one row", LINEAR)
def one_request_one_row(site: Site, n: int) -> None:
    table = Table(site)
    with site.measured(writes=True):
        table.write(((key(0), [cell(random_key(number))]) for number in range(n)), batch_rows=n)


@case(5000, "mutations in a request", LINEAR, each=ROW_SHAPES)
def one_row(site: Site, n: int, shape: Shape) -> None:
    table = Table(site)
    with site.measured(writes=True):
        table.mutate(key(0), *map(shape, range(n)))
        table.read_row(key(0))


@case(1000, "deletions in a request", LINEAR)
def delete_columns(site: Site, n: int) -> None:
    table = Table(site).fill_row(map(ROW_SHAPES["columns"], range(n)))
    deletions = [{"delete_from_column": {"family_name": "f", "column_qualifier": random_key(at)}} for at in range(n)]
    with site.measured(writes=True):
        table.mutate(key(0), *deletions)
    expect(table.read(), 0)


@case(500, "rules in a request", LINEAR)
def many_rules(site: Site, n: int) -> None:
    table = Table(site)
    rules = [{"family_name": "f", "column_qualifier": random_key(at), "increment_amount": 1} for at in range(n)]
    with site.measured(writes=True):
        for _ in range(2):
            table.call("ReadModifyWriteRow", row_key=key(0), rules=rules)


@case(1_000_000, "bytes in a value", LINEAR, postgres_too=True)
def large_value(site: Site, n: int) -> None:
    table = Table(site)
    with site.measured(writes=True):
        expect(table.fill(3, n).read(), 3)


@case(5000, "rows in the table", CONSTANT, postgres_too=True)
def row_calls(site: Site, n: int) -> None:
    table = Table(site).fill(n)
    with site.measured():
        for number in range(CALLS):
            table.read_row(row_key := key(scattered(number) % n))
            expect(table.read(rows={"row_ranges": [{"end_key_closed": row_key}]}, rows_limit=1, reversed=True), 1)
            for method, fields in ROW_WRITES.values():
                table.call(method, row_key=row_key, **fields)


@case(5000, "cells in the row", CONSTANT, each=ROW_SHAPES)
def write_in_large_row(site: Site, n: int, shape: Shape) -> None:
    table = Table(site).fill_row(map(shape, range(n)))
    with site.measured():
        for number in range(CALLS):
            table.mutate(key(0), shape(n + number))
            for method, fields in ROW_WRITES.values():
                table.call(method, row_key=key(0), **fields)


@case(5000, "versions of the counter", CONSTANT)
def increment_beside_versions(site: Site, n: int) -> None:
    table = Table(site).fill_row(cell(value=bytes(8), millis=number + 1) for number in range(n))
    rules = [{"family_name": "f", "column_qualifier": b"q", "increment_amount": 1}]
    with site.measured():
        for _ in range(CALLS):
            table.call("ReadModifyWriteRow", row_key=key(0), rules=rules)


_ONE_COLUMN = {"family_name": "f", "start_qualifier_closed": random_key(7), "end_qualifier_closed": random_key(7)}
_NARROW_READS = {
    "column": (ROW_SHAPES["columns"], {"column_range_filter": _ONE_COLUMN}),
    "first_cells": (ROW_SHAPES["columns"], {"cells_per_row_limit_filter": 10}),
    "newest": (ROW_SHAPES["versions"], NEWEST),
}


@case(5000, "cells in the row", CONSTANT, each=_NARROW_READS)
def read_in_large_row(site: Site, n: int, shape_and_filter: tuple[Shape, dict[str, Any]]) -> None:
    table = Table(site).fill_row(map(shape_and_filter[0], range(n)))
    with site.measured():
        for _ in range(CALLS):
            table.read_row(key(0), filter=shape_and_filter[1])


@case(3000, "cells in the row", LINEAR)
def filters(site: Site, n: int) -> None:
    table = Table(site).fill_row(cell(random_key(number // 3), millis=number + 1) for number in range(n))
    branches = [
        {"column_qualifier_regex_filter": b".*7"},
        {"chain": {"filters": [{"value_regex_filter": b"0.*"}, NEWEST, {"apply_label_transformer": "a"}]}},
        {"condition": {"predicate_filter": NEWEST, "true_filter": {"cells_per_row_offset_filter": 5}}},
    ]
    with site.measured():
        table.read_row(key(0), filter={"interleave": {"filters": branches}})


@case(250, "calls, 64 at once", LINEAR, CONSTANT, postgres_too=True)
def hot_row(site: Site, n: int) -> None:
    table, writes = Table(site), list(ROW_WRITES.values())

    def write(number: int) -> None:
        method, fields = writes[number % len(writes)]
        table.call(method, row_key=key(0), **fields)

    with site.measured():
        at_once(write, n)


@case(5000, "rows", LINEAR, CONSTANT, postgres_too=True)
def scan(site: Site, n: int) -> None:
    table = Table(site).fill(n, key_of=random_key)
    with site.measured():
        expect((table.read(), table.read(reversed=True), table.read(filter=NEWEST)), (n, n, n))
        expect(table.read(filter={"row_key_regex_filter": b"none.*"}), 0)
        table.call("SampleRowKeys")


@case(1500, "rows of 10 kB", LINEAR, CONSTANT)
def beyond_the_cache(site: Site, n: int) -> None:
    table = Table(site)
    with site.measured(writes=True):
        expect(table.fill(n, 10_000, random_key).read(), n)


@case(1000, "keys and ranges in a request", LINEAR)
def row_sets(site: Site, n: int) -> None:
    table = Table(site).fill(n, key_of=random_key)
    ranges = [{"start_key_closed": random_key(at), "end_key_open": random_key(at) + b"z"} for at in range(n)]
    with site.measured():
        expect(table.read(rows={"row_keys": list(map(random_key, range(n)))}), n)
        expect(table.read(rows={"row_ranges": ranges}), n)


@case(3000, "rows deleted", CONSTANT, postgres_too=True)
def read_after_deletes(site: Site, n: int) -> None:
    table = Table(site).fill(n + 1).write((key(number), [{"delete_from_row": {}}]) for number in range(n))
    with site.measured():
        for _ in range(CALLS):
            expect(table.read(rows_limit=1), 1)


@case(50, "calls", LINEAR, CONSTANT)
def queue(site: Site, n: int) -> None:
    """Each read of the head comes straight after a deletion, so the store never gets to tidy up."""
    table = Table(site).fill(n * 20 + 1)
    with site.measured():
        for start in range(0, n * 20, 20):
            table.write((key(number), [{"delete_from_row": {}}]) for number in range(start, start + 20))
            expect(table.read(rows_limit=1), 1)
