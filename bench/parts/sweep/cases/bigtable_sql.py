"""Bigtable's dialect of SQL."""

from bench.parts.sweep.case import CONSTANT, LINEAR, case
from bench.parts.sweep.site import Site, expect, listed
from bench.parts.sweep.tables import Table, cell, key, random_key


@case(3000, "rows", LINEAR)
def whole_table(site: Site, n: int) -> None:
    table = Table(site).fill(n)
    with site.measured():
        expect(len(table.sql("SELECT _key, f['q'] FROM t")), n)
        expect(len(table.sql("SELECT f['q'] AS q, COUNT(*) FROM t GROUP BY q")), n)
        expect(len(table.sql("SELECT _key FROM t ORDER BY _key DESC")), n)


@case(3000, "rows in the table", CONSTANT)
def seeks(site: Site, n: int) -> None:
    table = Table(site).fill(n)
    with site.measured():
        for number in range(20):
            for condition in ("_key = '{}'", "STARTS_WITH(_key, '{}')", "_key >= '{}' LIMIT 1"):
                expect(len(table.sql(f"SELECT * FROM t WHERE {condition.format(key(number).decode())}")), 1)


@case(500, "values in a list", LINEAR)
def in_list(site: Site, n: int) -> None:
    table = Table(site).fill(n)
    keys, values = listed("'{:016x}'", n), listed("'{:<10}'", n)
    with site.measured():
        expect(len(table.sql(f"SELECT _key FROM t WHERE _key IN ({keys})")), n)
        expect(len(table.sql(f"SELECT _key FROM t WHERE f['q'] IN ({values})")), n)


@case(100, "columns", LINEAR)
def many_columns(site: Site, n: int) -> None:
    table = Table(site).fill_row(cell(b"%d" % number) for number in range(n))
    columns = listed("f['{0}'] AS c{0}", n)
    with site.measured():
        expect(len(table.sql(f"SELECT {columns} FROM t")[0]), n)


@case(2000, "cells in the row", LINEAR)
def history(site: Site, n: int) -> None:
    table = Table(site).fill_row(cell(random_key(number % 2), millis=number + 1) for number in range(n))
    with site.measured():
        table.sql("SELECT * FROM t(with_history => TRUE)")
        expect(len(table.sql("SELECT * FROM UNPACK((SELECT _key, f FROM t(with_history => TRUE)))")), n)
