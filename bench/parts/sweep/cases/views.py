"""Bigtable's indexes and roll-ups."""

from bench.parts.sweep.case import CONSTANT, LINEAR, case
from bench.parts.sweep.site import Site, expect, scattered
from bench.parts.sweep.tables import Table, cell, key, random_key

_CREATE = "CREATE MATERIALIZED VIEW v AS "
_INDEX = _CREATE + "SELECT f['q'] AS q, _key FROM t ORDER BY q, _key"
_ROLL_UP = (
    _CREATE + "SELECT SUBSTR(f['q'], 1, 1) AS q, COUNT(*) AS n, MIN(_key) AS low, MAX(f['q']) AS high FROM t GROUP BY q"
)
_KINDS = {"index": _INDEX, "roll_up": _ROLL_UP}


@case(3000, "rows", LINEAR, CONSTANT, each=_KINDS, postgres_too=True)
def backfill(site: Site, n: int, view: str) -> None:
    table = Table(site).fill(n, key_of=random_key)
    with site.measured(writes=True):
        table.sql(view)


@case(2000, "rows written twice", LINEAR, CONSTANT, each=_KINDS)
def upkeep(site: Site, n: int, view: str) -> None:
    table = Table(site)
    table.sql(view)
    with site.measured(writes=True):
        for value_bytes in (10, 12):
            table.fill(n, value_bytes, random_key)
            site.settle()


@case(3000, "rows in the table", CONSTANT, each=_KINDS)
def change_then_look_up(site: Site, n: int, view: str) -> None:
    """Deleting the first row takes away the least key of its group."""
    table = Table(site).fill(n)
    table.sql(view)
    with site.measured():
        for number in range(30):
            table.write([(key(number), [{"delete_from_row": {}}]), (key(n + scattered(number)), [cell(value=b"x")])])
            site.settle()
            expect(len(table.sql("SELECT * FROM v WHERE q = 'x' LIMIT 1")), 1)


@case(3000, "cells in the row", CONSTANT)
def upkeep_in_large_row(site: Site, n: int) -> None:
    table = Table(site).fill_row(cell(random_key(number)) for number in range(n))
    table.sql(_INDEX)
    with site.measured():
        for number in range(30):
            table.mutate(key(0), cell(value=key(number)))
            site.settle()


@case(2000, "entries deleted", CONSTANT)
def read_after_deletes(site: Site, n: int) -> None:
    table = Table(site).write((key(number), [cell(value=key(number))]) for number in range(n + 1))
    table.sql(_INDEX)
    table.write((key(number), [{"delete_from_row": {}}]) for number in range(n))
    site.settle()
    with site.measured():
        for _ in range(30):
            expect(table.sql("SELECT _key FROM v LIMIT 1"), [(key(n),)])
