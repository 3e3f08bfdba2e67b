"""Spanner's two dialects of SQL. They share a planner and an executor, so only cases with long text are run in both."""

from bench.parts.sweep.case import CONSTANT, LINEAR, case
from bench.parts.sweep.databases import DIALECTS, Database, wide_table
from bench.parts.sweep.site import Site, expect, listed

_INDEX = "CREATE INDEX by_grp ON t (grp)"
_QUERIES = {
    "sorts": [
        "SELECT id FROM t ORDER BY v",
        "SELECT v, COUNT(DISTINCT grp) FROM t GROUP BY v",
        "SELECT id FROM t UNION DISTINCT SELECT grp FROM t",
    ],
    "joins": [
        "SELECT a.id FROM t a JOIN t b ON a.v = b.v",
        "SELECT a.id FROM t a LEFT JOIN t b ON b.id = a.grp",
        "SELECT a.id FROM t a FULL JOIN t b ON a.v = b.v AND a.grp = b.grp",
        "SELECT a.id FROM t a FULL JOIN t b ON a.v = b.v OR a.id = b.id",
    ],
    "subqueries": [
        "SELECT id FROM t WHERE v IN (SELECT v FROM t)",
        "SELECT id FROM t WHERE v NOT IN (SELECT v || 'x' FROM t)",
        "SELECT id FROM t a WHERE EXISTS (SELECT 1 FROM t b WHERE b.v = a.v)",
        "SELECT id FROM t a WHERE EXISTS (SELECT 1 FROM t b WHERE b.v = a.v OR b.grp = a.id)",
        "SELECT (SELECT COUNT(*) FROM t b WHERE b.grp = a.grp) FROM t a",
    ],
}


@case(1000, "rows", LINEAR, each=_QUERIES)
def whole_table(site: Site, n: int, queries: list[str]) -> None:
    database = Database(site).fill(n)
    with site.measured():
        for query in queries:
            expect(database.sql(query), n)


@case(3000, "rows in the table", CONSTANT, each=DIALECTS)
def seeks(site: Site, n: int, is_postgres: bool) -> None:
    database = Database(site, _INDEX, is_postgres=is_postgres).fill(n)
    with site.measured():
        for number in range(10):
            expect(database.sql(f"SELECT v FROM t WHERE id = {number} OR grp = {number + 1}"), 11)
            expect(database.sql(f"SELECT v FROM t WHERE id = {n - 1} OR grp = {-1 - number} LIMIT 1"), 1)
            expect(database.sql(f"SELECT v FROM t WHERE id > {number} ORDER BY id DESC LIMIT 3"), 3)
            expect(database.sql(f"SELECT b.v FROM t a JOIN t b ON b.grp = a.grp WHERE a.id = {number}"), 10)
            either = "b.id = a.id OR b.grp = a.grp"
            expect(database.sql(f"SELECT b.v FROM t a JOIN t b ON {either} WHERE a.id = {number}"), 10)
            expect(database.change(f"UPDATE t SET v = 'b' WHERE grp = {number}"), 10)


@case(3000, "rows in the table", CONSTANT)
def extremes(site: Site, n: int) -> None:
    database = Database(site, _INDEX).fill(n)
    with site.measured():
        for _ in range(20):
            for query in ("SELECT MAX(id) FROM t", "SELECT MIN(grp) FROM t", "SELECT EXISTS (SELECT 1 FROM t)"):
                expect(database.sql(query), 1)


@case(500, "values in a list", LINEAR, each=DIALECTS)
def in_list(site: Site, n: int, is_postgres: bool) -> None:
    database, numbers = Database(site, is_postgres=is_postgres).fill(n), listed("{}", n)
    array = f"= ANY(ARRAY[{numbers}])" if is_postgres else f"IN UNNEST([{numbers}])"
    with site.measured():
        for condition in (f"id IN ({numbers})", f"grp IN ({numbers})", f"grp {array}"):
            expect(database.sql(f"SELECT id FROM t WHERE {condition}"), n)


@case(90, "terms", LINEAR, each=DIALECTS)
def long_statement(site: Site, n: int, is_postgres: bool) -> None:
    database = Database(site, is_postgres=is_postgres).fill(1)
    with site.measured():
        database.sql(f"SELECT id FROM t WHERE {listed('(id = {0} AND grp = {0})', n, ' OR ')}")
        database.sql(f"SELECT id FROM t WHERE {listed('id != {}', n, ' AND ')}")
        database.sql(f"SELECT CASE {listed('WHEN grp = {0} THEN {0}', n, ' ')} END FROM t")
        database.sql(listed("SELECT {}", n // 5, " UNION ALL "))


@case(100, "columns", LINEAR, each=DIALECTS)
def many_columns(site: Site, n: int, is_postgres: bool) -> None:
    database, columns = Database(site, wide_table(n), is_postgres=is_postgres), listed("c{}", n)
    with site.measured():
        database.change(f"INSERT INTO w (id, {columns}) VALUES (1, {listed('{}', n)})")
        database.change(f"UPDATE w SET {listed('c{0} = c{0} + 1', n)} WHERE id = 1")
        for query in ("SELECT * FROM w", f"SELECT {columns} FROM w", f"SELECT {listed('SUM(c{})', n)} FROM w"):
            expect(database.sql(query), 1)


@case(2, "joins", LINEAR, each=DIALECTS)
def many_joins(site: Site, n: int, is_postgres: bool) -> None:
    database = Database(site, is_postgres=is_postgres).fill(100)
    joins = " ".join(f"JOIN t a{number + 1} ON a{number + 1}.id = a{number}.grp" for number in range(n))
    with site.measured():
        for number in range(5):
            expect(database.sql(f"SELECT a{n}.v FROM t a0 {joins} WHERE a0.id >= {number}"), 100 - number)


@case(300, "rows in a VALUES", LINEAR, each=DIALECTS)
def insert_values(site: Site, n: int, is_postgres: bool) -> None:
    database = Database(site, _INDEX, is_postgres=is_postgres)
    with site.measured():
        expect(database.change(f"INSERT INTO t (id, grp) VALUES {listed('({0}, {0})', n)}"), n)


@case(60, "statements in a transaction", LINEAR)
def long_transaction(site: Site, n: int) -> None:
    """Each range that is read has the transaction's own writes on either side."""
    database = Database(site, _INDEX)
    with site.measured(), database.transaction() as transaction:
        for number in range(n):
            values = ", ".join(f"({number * 10 + row}, {number})" for row in range(10))
            database.sql(f"INSERT INTO t (id, grp) VALUES {values}", transaction=transaction, seqno=number + 1)
            expect(database.sql(f"SELECT id FROM t WHERE grp = {number}", transaction=transaction), 10)


@case(300, "statements in a batch", LINEAR)
def batch_dml(site: Site, n: int) -> None:
    database = Database(site, _INDEX).fill(n)
    sql = "UPDATE t SET grp = grp + 1 WHERE id >= @id AND id < @id + 1"
    types = {"id": {"code": "INT64"}}
    statements = [{"sql": sql, "params": {"id": str(number)}, "param_types": types} for number in range(n)]
    with site.measured(), database.transaction() as transaction:
        response = database.call("ExecuteBatchDml", transaction=transaction, statements=statements, seqno=1)
        expect(len(response.result_sets), n)


@case(800, "rows", LINEAR)
def whole_table_dml(site: Site, n: int) -> None:
    database = Database(site, _INDEX).fill(n)
    with site.measured(writes=True):
        expect(database.change("UPDATE t SET grp = grp + 1 WHERE TRUE"), n)
        expect(database.change("INSERT INTO t (id, grp) SELECT -1 - id, grp FROM t"), n)
        expect(database.change("DELETE FROM t WHERE TRUE"), 2 * n)


@case(2000, "rows", LINEAR, CONSTANT)
def partitioned_dml(site: Site, n: int) -> None:
    database = Database(site, _INDEX).fill(n)
    with site.measured(writes=True):
        for sql in ("UPDATE t SET v = 'b' WHERE TRUE", "DELETE FROM t WHERE grp >= 0"):
            expect(database.sql(sql, transaction=database.begin({"partitioned_dml": {}}), seqno=1), n)
