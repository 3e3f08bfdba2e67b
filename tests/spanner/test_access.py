"""A session with a database role can do only what the role has been granted."""

import pytest
from google.api_core import exceptions

from tests.spanner.world import Caller, deletion, failure, mutation, write

SCHEMA = [
    "CREATE TABLE Staff (id INT64 NOT NULL, name STRING(MAX), pay INT64) PRIMARY KEY (id)",
    "CREATE INDEX ByName ON Staff (name) STORING (pay)",
    "CREATE VIEW Payroll SQL SECURITY DEFINER AS SELECT SUM(Staff.pay) AS total FROM Staff",
    "CREATE VIEW Wages SQL SECURITY INVOKER AS SELECT Staff.pay FROM Staff",
    "CREATE VIEW Answer SQL SECURITY DEFINER AS SELECT 42 AS n",
    "CREATE SEQUENCE Ids OPTIONS (sequence_kind = 'bit_reversed_positive')",
    "CREATE CHANGE STREAM Feed FOR Staff",
    "CREATE ROLE clerk",
    "CREATE ROLE visitor",
    "GRANT SELECT(id, name), INSERT(id, name), UPDATE(name) ON TABLE Staff TO ROLE clerk",
    "GRANT SELECT ON VIEW Payroll, Wages TO ROLE clerk",
    "GRANT SELECT ON CHANGE STREAM Feed TO ROLE clerk",
    "GRANT SELECT ON SEQUENCE Ids TO ROLE clerk",
]
DENIED = "PERMISSION_DENIED: Role clerk does not have required privileges on "


@pytest.fixture(scope="module")
def firm(world):
    database = world.database(*SCHEMA)
    write(database, "insert", "Staff", "id name pay", (1, "Ada", 10))
    return database


@pytest.fixture
def clerk(server, firm):
    return Caller(server.address, firm.name, role="clerk")


@pytest.mark.parametrize(
    ("sql", "refused_on"),
    [
        ("SELECT id, name FROM Staff", None),
        ("SELECT COUNT(*) FROM Staff", None),
        ("SELECT total FROM Payroll", None),
        ("SELECT GET_INTERNAL_SEQUENCE_STATE(SEQUENCE Ids)", None),
        ("INSERT Staff (id, name) VALUES (2, 'Bo') THEN RETURN name", None),
        ("INSERT OR UPDATE Staff (id, name) VALUES (1, 'Bo')", None),
        ("UPDATE Staff SET name = 'Cy' WHERE id = 1", None),
        ("SELECT * FROM Staff", "table Staff"),
        ("SELECT id FROM Staff ORDER BY pay", "table Staff"),
        ("SELECT (SELECT MAX(pay) FROM Staff) FROM Payroll", "table Staff"),
        ("SELECT pay FROM Wages", "table Staff"),
        ("SELECT n FROM Answer", "view Answer"),
        ("SELECT GET_NEXT_SEQUENCE_VALUE(SEQUENCE Ids)", "sequence Ids"),
        ("SELECT * FROM READ_Feed(CURRENT_TIMESTAMP(), NULL, NULL, 1000)", "table function READ_Feed"),
        ("INSERT Staff (id, pay) VALUES (2, 1)", "table Staff"),
        ("UPDATE Staff SET pay = 0 WHERE true", "table Staff"),
        ("UPDATE Staff SET name = 'Cy' WHERE pay > 5", "table Staff"),
        ("UPDATE Staff SET name = CAST(pay AS STRING) WHERE true", "table Staff"),
        ("UPDATE Staff SET name = 'Cy' WHERE true THEN RETURN pay", "table Staff"),
        ("DELETE Staff WHERE true", "table Staff"),
    ],
)
def test_statements(server, firm, clerk, sql, refused_on):
    transaction = clerk.begin()
    if refused_on is None:
        answer = clerk.sql(sql, transaction)
        assert answer.rows or answer.response.stats.row_count_exact
    else:
        Caller(server.address, firm.name).sql(sql, query_mode=1)  # Its plan is not the clerk's.
        assert failure(clerk.sql, sql, transaction).startswith(DENIED + refused_on)
    clerk.rollback(transaction)


def test_reads_plans_and_mutations(clerk):
    assert clerk.read("Staff", "name", [1]).rows == [("Ada",)]
    assert failure(clerk.sql, "SELECT pay FROM Staff", query_mode=1).startswith(DENIED)
    for index in ("", "ByName"):
        assert failure(clerk.read, "Staff", "pay", index=index).startswith(DENIED)
    allowed = [mutation(kind, "Staff", "id name", (5, kind)) for kind in ("insert", "update", "insert_or_update")]
    for refused in (
        mutation("update", "Staff", "id pay", (1, 0)),
        mutation("replace", "Staff", "id name", (1, "Bo")),
        deletion("Staff", [1]),
    ):
        assert failure(clerk.commit, *allowed, refused).startswith(DENIED)
    clerk.commit(*allowed)
    assert clerk.read("Staff", "name", [5]).rows == [("insert_or_update",)]


def test_a_transaction_belongs_to_its_session(server, firm, clerk):
    owner = Caller(server.address, firm.name)
    transaction = owner.begin()
    assert failure(clerk.read, "Staff", "id", transaction=transaction).startswith("NOT_FOUND")
    assert failure(clerk.commit, transaction=transaction).startswith("NOT_FOUND")
    clerk.rollback(transaction)
    assert owner.commit(transaction=transaction).response.commit_timestamp


def test_grants_and_revocations_reach_open_sessions_and_old_snapshots(server, firm):
    visitor, count = Caller(server.address, firm.name, role="visitor"), "SELECT COUNT(*) FROM Staff WHERE id = 1"
    listing = "SELECT table_name FROM information_schema.tables WHERE table_schema = ''"
    assert visitor.sql(listing).rows == []
    firm.update_ddl(["GRANT SELECT ON TABLE Staff TO ROLE visitor"]).result()
    snapshot = visitor.begin({"read_only": {}})
    assert (visitor.sql(count, snapshot).rows, visitor.sql(listing).rows) == ([(1,)], [("Staff",)])
    firm.update_ddl(["REVOKE SELECT ON TABLE Staff FROM ROLE visitor"]).result()
    assert failure(visitor.sql, count, snapshot).startswith("PERMISSION_DENIED")
    assert visitor.api.get_session(name=visitor.session).creator_role == "visitor"
    with pytest.raises(exceptions.PermissionDenied, match="Role not found: ghost"):
        Caller(server.address, firm.name, role="ghost")
