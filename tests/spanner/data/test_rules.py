"""Defaults, generated columns, checks, foreign keys and views, through Google's client.

Each line of a case is DDL, a query, DML, or a mutation: `insert Table a,b (1, 2)`, `delete Table (1,)`. The DML and
mutations of a case make one transaction. Its output is the rows that come back, or the error.
"""

import re
from ast import literal_eval

import pytest
from google.api_core.exceptions import GoogleAPICallError
from google.cloud.spanner import KeySet

from tests.scripts import find_scripts, run_script
from tests.spanner.world import EUROPE, PLACEMENTS, Caller, failure, mutation, query


def write(transaction, lines):
    rows = []
    for line in lines:
        kind, table, rest = line.split(None, 2)
        if kind == "delete":
            transaction.delete(table, KeySet(keys=[literal_eval(rest)]))
        elif kind.islower():
            columns, values = rest.split(None, 1)
            getattr(transaction, kind)(table, columns.split(","), [literal_eval(values)])
        else:
            rows += map(tuple, transaction.execute_sql(line))
    return rows


@pytest.mark.parametrize("path", find_scripts(__file__), ids=lambda path: path.stem)
def test_script(world, path):
    database = world.database(*PLACEMENTS)

    def run(text):
        lines = text.splitlines()
        ddl = [line for line in lines if line.startswith(("CREATE", "ALTER", "DROP"))]
        queries = [line for line in lines if line.startswith("SELECT")]
        writes = [line for line in lines if line not in ddl + queries]
        try:
            if ddl:
                database.update_ddl(ddl).result()
            rows = database.run_in_transaction(write, writes) if writes else []
            return "\n".join(map(str, rows + [row for sql in queries for row in query(database, sql)]))
        except GoogleAPICallError as error:
            return f"{type(error).__name__}: {re.split(', request_id', error.message)[0]}"

    run_script(path, run)


LEASES = [
    "CREATE TABLE Flat (id INT64 PRIMARY KEY)",
    "CREATE TABLE Lease (id INT64 PRIMARY KEY, flat INT64, FOREIGN KEY (flat) REFERENCES Flat (id))",
    "CREATE TABLE Other (id INT64 PRIMARY KEY)",
]


@pytest.mark.parametrize("isolation", ["SERIALIZABLE", "REPEATABLE_READ"])
def test_a_reference_and_the_deletion_of_its_target_cannot_both_commit(server, world, isolation):
    caller = Caller(server.address, world.database(*LEASES).name)
    caller.commit(mutation("insert", "Flat", "id", (1,)))
    first, second = (caller.begin({"read_write": {}, "isolation_level": isolation}) for _ in range(2))
    caller.sql("INSERT Lease (id, flat) VALUES (1, 1)", first)
    caller.sql("DELETE Flat WHERE id = 1", second)
    caller.commit(transaction=first)
    assert failure(caller.commit, transaction=second).startswith("ABORTED")


def test_a_schema_change_aborts_only_the_transactions_that_used_what_it_changed(server, world):
    database = world.database(*LEASES)
    caller = Caller(server.address, database.name)
    concerned, unconcerned = caller.begin(), caller.begin()
    caller.sql("INSERT Other (id) VALUES (1)", concerned)
    caller.sql("INSERT Lease (id) VALUES (1)", unconcerned)
    database.update_ddl(["ALTER TABLE Other ADD COLUMN n INT64 DEFAULT (7)"]).result()
    assert failure(caller.commit, transaction=concerned).startswith("ABORTED")
    assert caller.sql("INSERT Other (id) SELECT id FROM Lease THEN RETURN n", unconcerned).rows == [(7,)]
    caller.commit(transaction=unconcerned)
    assert query(database, "SELECT * FROM Other JOIN Lease USING (id)") == [(1, 7, None)]


def test_a_foreign_key_costs_the_default_placement_only_if_it_needs_an_index(server, world):
    placed = "(home STRING(MAX) NOT NULL PLACEMENT KEY, id INT64, other INT64, {}) PRIMARY KEY (home, id)"
    database = world.database(
        *PLACEMENTS,
        "CREATE TABLE Target " + placed.format(""),
        "CREATE TABLE ByKey " + placed.format("FOREIGN KEY (home, id) REFERENCES Target (home, id)"),
        "CREATE TABLE ByIndex " + placed.format("FOREIGN KEY (home, other) REFERENCES Target (home, id)"),
    )
    caller = Caller(server.regions[EUROPE], database.name)
    tables = ["Target", "ByKey", "ByIndex"]
    costs = [caller.commit(mutation("insert", name, "home id other", ("eu", 1, 1))).partitions for name in tables]
    assert costs == ["europe", "europe", "default,europe"]
