"""A session with a database role can do only what the role has been granted."""

import pytest
from google.api_core import exceptions
from google.cloud import spanner_v1

from tests.spanner.world import Caller, deletion, failure, mutation, write

SCHEMA = [
    "CREATE TABLE Staff (id INT64 NOT NULL, name STRING(MAX), pay INT64) PRIMARY KEY (id)",
    "CREATE INDEX ByName ON Staff (name) STORING (pay)",
    "CREATE NULL_FILTERED INDEX Paid ON Staff (pay)",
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
    assert failure(clerk.read, "Staff", "id", index="Paid").startswith(DENIED)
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


@pytest.fixture(scope="module")
def vault(world):
    database = world.database(
        "CREATE TABLE Safe (id INT64, word STRING(MAX), code STRING(MAX), dial INT64 AS (CAST(code || word AS INT64)) "
        "STORED) PRIMARY KEY (id)",
        "CREATE UNIQUE INDEX ByWord ON Safe (word, code)",
        "CREATE TABLE Opener (code STRING(MAX), safe INT64, CHECK (safe > 0), FOREIGN KEY (safe) REFERENCES Safe (id)) "
        "PRIMARY KEY (code)",
        "CREATE VIEW Codes SQL SECURITY INVOKER AS SELECT Safe.code FROM Safe",
        "CREATE SCHEMA bank",
        "CREATE FUNCTION bank.Master() RETURNS INT64 AS (777)",
        "CREATE ROLE guard",
        "GRANT SELECT(id, word), UPDATE(word), DELETE ON TABLE Safe TO ROLE guard",
        "GRANT SELECT(safe), UPDATE(safe) ON TABLE Opener TO ROLE guard",
        "GRANT SELECT ON VIEW Codes TO ROLE guard",
    )
    write(database, "insert", "Safe", "id word code", (1, "1", "777"), (2, "2", "777"))
    write(database, "insert", "Opener", "code safe", ("777", 1))
    return database


@pytest.fixture
def guard(server, vault):
    return Caller(server.address, vault.name, role="guard")


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE Safe SET word = '1' WHERE id = 2",
        "UPDATE Safe SET word = 'x' WHERE id = 2",
        "UPDATE Opener SET safe = 0 WHERE true",
        "DELETE Safe WHERE id = 1",
    ],
)
def test_errors_quote_only_what_the_role_can_read(server, vault, guard, sql):
    def messages(caller):
        transaction, batch = caller.begin(), {"session": caller.session, "statements": [{"sql": sql}], "seqno": 9}
        yield failure(caller.sql, sql, transaction)
        yield caller.api.execute_batch_dml({"transaction": {"id": transaction}, **batch}).status.message
        caller.rollback(transaction)
        yield failure(caller.sql, sql, caller.begin({"partitioned_dml": {}}))

    for told, whole in zip(list(messages(guard)), messages(Caller(server.address, vault.name)), strict=True):
        assert ("777" in told, "777" in whole, "privileges" in told) == (False, True, False)


def test_errors_of_mutations_quote_only_what_the_role_can_read(guard):
    clash, hidden = mutation("update", "Safe", "id word", (2, "1")), "on ByWord at index key [hidden]."
    assert failure(guard.commit, clash).endswith(hidden)
    [response] = guard.api.batch_write(session=guard.session, mutation_groups=[{"mutations": [clash]}])
    assert response.status.message.endswith(hidden)


def test_a_key_set_cannot_test_a_hidden_column(guard):
    def within(*bounds):
        key_set = spanner_v1.KeySet(ranges=[spanner_v1.KeyRange(start_closed=bounds[0], end_closed=bounds[-1])])
        return {"index": "ByWord", "key_set": key_set._to_pb()}

    assert guard.read("Opener", "safe").rows == guard.read("Safe", "id", **within(["1"])).rows == [(1,)]
    assert failure(guard.read, "Opener", "safe", ["777"]).startswith("PERMISSION_DENIED")
    assert failure(guard.read, "Safe", "id", **within(["1", "7"], ["1", "8"])).startswith("PERMISSION_DENIED")


def test_a_view_lends_its_rights_only_if_it_did_then_and_does_now(vault, guard):
    for security, value in (("DEFINER", "SUBSTR(Safe.code, 1, 1)"), ("INVOKER", "'none'")):
        earlier = guard.begin({"read_only": {}})
        view = f"CREATE OR REPLACE VIEW Codes SQL SECURITY {security} AS SELECT {value} AS code FROM Safe"
        vault.update_ddl([view]).result()
        assert len(guard.sql("SELECT code FROM Codes").rows) == 2
        assert failure(guard.sql, "SELECT code FROM Codes", earlier).startswith("PERMISSION_DENIED")


def test_a_function_needs_usage_on_its_schema(vault, guard):
    listing = "SELECT routine_definition FROM information_schema.routines"
    assert guard.sql(listing).rows == []
    assert failure(guard.sql, "SELECT bank.Master()").startswith("PERMISSION_DENIED")
    vault.update_ddl(["GRANT USAGE ON SCHEMA bank TO ROLE guard"]).result()
    assert (guard.sql(listing).rows, guard.sql("SELECT bank.Master()").rows) == ([("777",)], [(777,)])


NARROW = "CREATE OR REPLACE VIEW Front SQL SECURITY DEFINER AS SELECT Note.id FROM Note WHERE false"
NARROW_BENEATH = "CREATE OR REPLACE VIEW Back SQL SECURITY INVOKER AS SELECT Note.id FROM Note WHERE false"
NARROW_FUNCTION = "CREATE OR REPLACE FUNCTION f.shown(n INT64) AS (false)"
SWAP = "RENAME TABLE Note TO Spare, Draft TO Note, Spare TO Draft"


@pytest.mark.parametrize(
    ("change", "source", "is_hidden"),
    [
        (NARROW, "Front", True),
        (NARROW_BENEATH, "Front", True),
        (NARROW_FUNCTION, "Front", True),
        (SWAP, "Front", True),
        ("ALTER TABLE Note DROP COLUMN body", "Note", True),
        ("ALTER TABLE Note ALTER COLUMN hint STRING(MAX) AS (SUBSTR(body, 1, 1))", "Note", True),
        ("ALTER TABLE Note ADD COLUMN more INT64", "Front", False),
        ("ALTER TABLE Note ADD COLUMN more INT64", "Note", False),
    ],
)
def test_a_grant_does_not_reach_back_to_what_was_gone_before_it(server, world, change, source, is_hidden):
    def grant(role):
        kind = "TABLE" if source == "Note" else "VIEW"
        return f"CREATE ROLE {role}", f"GRANT SELECT ON {kind} {source} TO ROLE {role}"

    hint = "hint STRING(MAX) AS (SUBSTR(body, 1, 9))" if "hint" in change else "hint STRING(MAX)"
    database = world.database(
        f"CREATE TABLE Note (id INT64 PRIMARY KEY, body STRING(MAX), {hint})",
        "CREATE TABLE Draft (id INT64 PRIMARY KEY)",
        "CREATE SCHEMA f",
        "CREATE FUNCTION f.shown(n INT64) AS (true)",
        "CREATE VIEW Back SQL SECURITY INVOKER AS SELECT Note.id FROM Note LEFT JOIN Draft USING (id)",
        "CREATE VIEW Front SQL SECURITY DEFINER AS SELECT Back.id FROM Back WHERE f.shown(Back.id)",
        *grant("early"),
    )
    then = {"single_use": {"read_only": {"read_timestamp": write(database, "insert", "Note", "id body", (1, "x"))}}}
    database.update_ddl([change, *grant("late")]).result()
    early, late = (Caller(server.address, database.name, role=role) for role in ("early", "late"))
    sql = f"SELECT * FROM {source}"
    assert len(early.sql(sql, then).rows) == 1
    if not is_hidden:
        assert len(late.sql(sql, then).rows) == 1
        return
    assert failure(late.sql, sql, then).startswith("PERMISSION_DENIED")
    if source == "Note":
        assert failure(late.read, "Note", "body hint", transaction=then).startswith("PERMISSION_DENIED")
        assert late.read("Note", "id", transaction=then).rows == [(1,)]


@pytest.mark.parametrize("is_batch", [True, False])
def test_a_revocation_stops_the_transactions_that_a_running_call_has_yet_to_commit(server, world, is_batch):
    privileges = "SELECT, UPDATE ON TABLE Tally"
    database = world.database(
        "CREATE TABLE Tally (id INT64 PRIMARY KEY, n INT64)", "CREATE ROLE r", f"GRANT {privileges} TO ROLE r"
    )
    write(database, "insert", "Tally", "id n", (1, 0), (2, 0))
    owner, limited = (Caller(server.address, database.name, role=role) for role in ("", "r"))
    blocker = owner.begin()
    owner.sql("SELECT n FROM Tally WHERE id = 2 FOR UPDATE", blocker)
    if is_batch:
        groups = [{"mutations": [mutation("update", "Tally", "id n", (id_, 1))]} for id_ in (1, 2)]
        running = limited.stubs.batch_write(
            spanner_v1.BatchWriteRequest(session=limited.session, mutation_groups=groups)
        )
        assert next(running).status.code == 0
    else:
        request = limited.sql_request("UPDATE Tally SET n = 1 WHERE id = 2", limited.begin({"partitioned_dml": {}}))
        running = limited.stubs.execute_sql.future(request)
        limited.sql("SELECT 1")  # Calls on one channel start in order.
    database.update_ddl([f"REVOKE {privileges} FROM ROLE r"]).result()
    owner.rollback(blocker)
    refusal = next(running).status.message if is_batch else failure(running.result)
    assert "Role r does not have required privileges" in refusal
    assert owner.read("Tally", "n", [2]).rows == [(0,)]
