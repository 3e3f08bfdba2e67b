"""Init files, through `placemat.Server`."""

import logging
import re
import signal
import subprocess
import sys

import pytest
from google.cloud import bigtable, spanner
from google.cloud.bigtable.data import BigtableDataClient, SetCell

from placemat import Server
from placemat.runtime.errors import StatusError
from placemat.server.init.journal import Journal

SCHEMA = """\
-- Riders; one row each.
CREATE TABLE Rider (
  id INT64 NOT NULL,
  name STRING(MAX)
) PRIMARY KEY (id);
INSERT INTO Rider (id, name) VALUES (1, 'Ada; the first');
CREATE INDEX ByName ON Rider (name);
"""
WHOLE = """\
project = "shop"

[spanner.main]
config = "nam3"
partitions.europe = "regional-europe-west1"

[spanner.main.databases.rides]
sql = "schema.sql"
statements = "CREATE PLACEMENT eu OPTIONS (instance_partition = 'europe')"
load.Rider = "riders.csv"

[spanner.main.databases.ledger]
dialect = "postgresql"
statements = ["create table entry (id bigint primary key)", "begin; insert into entry (id) values (7); commit"]

[bigtable.events]
clusters = { events-us = "us-east4", events-eu = "europe-west1-c" }
app_profiles.europe = { cluster = "events-eu" }

[bigtable.events.tables.orders]
families.info = { max_versions = 3, max_age = "7d" }
families.totals = { aggregate = "sum" }
load = { file = "orders.csv", key = "id", family = "info" }

[bigtable.events.materialized_views]
by_status = "SELECT info['status'] AS status, _key AS id FROM orders ORDER BY status, id"

[bigtable.events.logical_views]
ids = "SELECT _key AS id FROM orders"
"""
FILES = {
    "init.toml": WHOLE,
    "schema.sql": SCHEMA,
    "riders.csv": "id,name\n2,Bo\n",
    "orders.csv": "id,status\no1,paid\no2,open\n",
}


@pytest.fixture(autouse=True)
def _in_a_folder_without_variables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("PROJECT_ID", "INSTANCE_ID", "DATABASE_ID", "DATABASE_DIALECT"):
        monkeypatch.delenv(f"SPANNER_{name}", raising=False)
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT", raising=False)


@pytest.fixture
def write(tmp_path):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())

    return write


def database(project="test-project", instance="test-instance", database_id="test-database"):
    return spanner.Client(project).instance(instance).database(database_id)


def rows(source, sql="SELECT id, name FROM Rider ORDER BY id"):
    with source.snapshot() as snapshot:
        return [tuple(row) for row in snapshot.execute_sql(sql)]


def orders():
    with BigtableDataClient(project="shop") as client:
        table = client.get_table("events", "orders", app_profile_id="europe")
        return {row.row_key: [cell.value for cell in row] for row in table.read_rows({})}


def families():
    return bigtable.Client(project="shop", admin=True).instance("events").table("orders").list_column_families()


def assert_whole():
    assert rows(database("shop", "main", "rides")) == [(1, "Ada; the first"), (2, "Bo")]
    assert rows(database("shop", "main", "ledger"), "select id from entry") == [(7,)]
    assert orders() == {b"o1": [b"paid"], b"o2": [b"open"]}


def refusal(init, data=None):
    with pytest.raises(StatusError) as caught, Server(data, init=init):
        pass
    return caught.value.message


def test_a_folder_makes_all_that_it_describes(write):
    write({f"setup/{name}": text for name, text in FILES.items()})
    with Server(init="setup") as server:
        assert_whole()
        assert [(view.rows, view.state) for view in server.views()] == [(2, "current")] * 2
        versions, age = families()["info"].gc_rule.rules
        assert (versions.max_num_versions, age.max_age.days) == (3, 7)
        assert len(server.targets()) == 3  # The SQL file that the TOML names made no database of its own.


def test_a_second_run_writes_nothing_and_keeps_later_changes(write, caplog):
    write(FILES)
    with Server("data", init="init.toml") as server, BigtableDataClient(project="shop") as client:
        with database("shop", "main", "rides").batch() as batch:
            batch.delete("Rider", spanner.KeySet([[1]]))
            batch.update("Rider", ["id", "name"], [(2, "Bea")])
        client.get_table("events", "orders").mutate_row("o2", SetCell("info", "status", "sent"))
        server.settle()
    write(
        {"schema.sql": "\ufeff/* Reformatted. */" + SCHEMA.replace("\n", "\r\n\r\n").replace("CREATE", "create") + ";"}
    )
    caplog.set_level(logging.INFO, "placemat")
    with Server("data", init="init.toml", verbose=True):
        assert set(re.findall(r"Admin/([A-Z][a-z]+)|Spanner/", caplog.text)) == {"Get"}
        assert rows(database("shop", "main", "rides")) == [(2, "Bea")]
        assert orders()[b"o2"] == [b"sent", b"open"]


def test_a_changed_init_applies_what_is_new(write):
    write(FILES)
    with Server("data", init="init.toml"):
        pass
    changed = WHOLE.replace('3, max_age = "7d" }', "1 }\nfamilies.notes = {}").replace(
        '"riders.csv"', '["riders.csv", "more.csv"]'
    )
    changed = changed.replace('"europe-west1-c"', '"europe-west1-c", events-asia = "asia-east1"')
    changed = changed.replace('{ cluster = "events-eu" }', '{ clusters = ["events-asia"] }').replace(
        'AS id FROM orders"', 'AS k FROM orders"'
    )
    write(
        {
            "init.toml": changed,
            "schema.sql": f"{SCHEMA}ALTER TABLE Rider ADD COLUMN age INT64",
            "more.csv": "id,age\n3,40\n",
        }
    )
    with Server("data", init="init.toml") as server, BigtableDataClient(project="shop") as client:
        assert rows(database("shop", "main", "rides"), "SELECT id, age FROM Rider ORDER BY id") == [
            (1, None),
            (2, None),
            (3, 40),
        ]
        assert set(families()) == {"info", "notes", "totals"}
        assert families()["info"].gc_rule.max_num_versions == 1
        server.down("events-eu")
        assert len(orders()) == 2
        assert sorted(row["k"] for row in client.execute_query("SELECT k FROM ids", "events")) == [b"o1", b"o2"]


def test_a_change_that_cannot_be_applied_says_why(write):
    write(FILES)
    with Server("data", init="init.toml"):
        pass
    for name, old, new, expected in [
        ("schema.sql", "MAX", "20", r"schema.sql:2: .*Rider.*\n.*edited or removed: CREATE TABLE Rider"),
        ("riders.csv", "Bo", "Bea", r"init.toml:10: .*riders.csv or its options have changed"),
        ("init.toml", "nam3", "eur3", r"init.toml:3: spanner.main: .*'nam3', which cannot become 'eur3'"),
        ("init.toml", '"postgresql"', '"googlesql"', r"init.toml:12: .*dialect"),
        ("init.toml", '"sum"', '"max"', r"init.toml:22: .*aggregate 'sum'"),
        ("init.toml", "west1-c", "west4-c", r"init.toml:17: bigtable.events.clusters.events-eu: .*location"),
        ("init.toml", "['status']", "['state']", r"init.toml:26: .*by_status: It exists with the query"),
    ]:
        write(FILES | {name: FILES[name].replace(old, new)})
        assert re.match(expected, refusal("init.toml", "data"))
    write(FILES)
    with Server("data", init="init.toml"):
        assert_whole()


def test_an_edit_that_has_no_effect_gets_a_warning(write, caplog):
    for column in ("old", "newer"):
        assert not caplog.messages
        write({"schema.sql": f"CREATE TABLE IF NOT EXISTS T (id INT64, {column} INT64) PRIMARY KEY (id)"})
        with Server("data", init="schema.sql"):
            pass
    assert "edited or removed: CREATE TABLE IF NOT EXISTS T (id INT64, old" in caplog.text


def test_a_dropped_database_is_made_again(write):
    write({"schema.sql": SCHEMA})
    with Server("data", init="schema.sql"):
        database().drop()
    with Server("data", init="schema.sql"):
        assert rows(database()) == [(1, "Ada; the first")]


def test_a_run_cut_short_at_any_step_is_finished_by_the_next(write, monkeypatch):
    """Each run dies with one step done but not yet noted, until none is left."""

    class Crash(Exception):
        pass

    def write_or_crash(journal, resource, entries):
        finished = {(resource, step) for step, entry in entries.items() if entry and entry.is_done}
        if finished - crashed_at:
            crashed_at.update(finished)
            raise Crash
        true_write(journal, resource, entries)

    write(FILES)
    true_write, crashed_at = Journal.write, set()
    monkeypatch.setattr(Journal, "write", write_or_crash)
    while True:
        try:
            with Server("data", init="init.toml"):
                assert_whole()
                break
        except Crash:
            pass
    assert len(crashed_at) > 15


def test_a_signal_stops_a_long_init_before_any_port_opens(write, tmp_path):
    write({"long.sql": SCHEMA + "SELECT COUNT(*) FROM UNNEST(GENERATE_ARRAY(1, 9999));" * 5000})
    options = ["serve", "--port=0", "--init=long.sql", "--verbose", "--ready-file=ready.json"]
    with subprocess.Popen(
        [sys.executable, "-m", "placemat", *options], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as server:
        next(line for line in server.stderr if b"UpdateDatabaseDdl" in line)
        server.send_signal(signal.SIGTERM)
        output, errors = server.communicate()
    assert (server.returncode, output, b"Traceback" in errors) == (0, b"", False)
    assert not (tmp_path / "ready.json").exists()


def test_bare_files_go_to_the_database_that_the_variables_name(write, monkeypatch):
    for name, value in {
        "PROJECT_ID": "pp",
        "INSTANCE_ID": "ii",
        "DATABASE_ID": "dd",
        "DATABASE_DIALECT": "POSTGRESQL",
    }.items():
        monkeypatch.setenv(f"SPANNER_{name}", value)
    write(
        {
            "steps/9_rider.up.sql": "create table rider (id bigint primary key, name text);",
            "steps/9_rider.down.sql": "drop table rider;",
            "steps/10_ada.up.sql": "insert into rider (id, name) values (1, 'Ada')",
            "steps/README.md": "Not SQL.",
        }
    )
    with Server(init="steps"):
        assert rows(database("pp", "ii", "dd")) == [(1, "Ada")]


def test_a_file_may_name_its_database_and_an_empty_one_makes_the_default(write):
    write({"empty.sql": "", "named.sql": f"CREATE DATABASE `our-rides`;\n{SCHEMA}"})
    with Server(init=["empty.sql", "named.sql"]):
        assert database().exists()
        assert rows(database(database_id="our-rides")) == [(1, "Ada; the first")]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.sql", f"{SCHEMA}\nINSERT INTO Rider (id)\n  VALUES (nobody)", r"a.sql:9: .*nobody \[at 10:11\]"),
        ("a.sql", SCHEMA.replace("INSERT", "CREATE INDEX I ON Nothing (x);\nINSERT"), "a.sql:6: .*Nothing"),
        ("a.sql", SCHEMA.replace("NOT NULL,", "NOT NULL,,"), r"(?s)a.sql:2: .*(line |at )3"),
        ("a.sql", f"{SCHEMA}BEGIN;\nDELETE FROM Rider WHERE TRUE;", "a.sql:8: This transaction has no COMMIT"),
        ("a.sql", b"\n-- caf\xe9", "a.sql:2: This is not UTF-8"),
        ("a.toml", "[spanner.main\n", "a.toml is not valid TOML: .*line 1"),
        ("a.toml", "\n[bigtable.b.tables.t]\nfamilys = {}", "a.toml:3: bigtable.b.tables.t.familys: .*mean families"),
        ("a.toml", "[bigtable.b.tables.t]\nfamilies.f.max_versions = '2'", "a.toml:2: .*Expected `int`, got `str`"),
        ("a.toml", "[bigtable.b.tables.t]\nfamilies.f.max_age = 'week'", "a.toml:2: .*such as 90s"),
        ("a.toml", "[bigtable.b.tables.t]\nload = { key = 'id' }", "a.toml:2: .*needs a file"),
        ("a.toml", "[bigtable.b.tables.t]\nload = { file = 'no.csv' }", "a.toml:2: .*Cannot read no.csv"),
        ("a.toml", "[bigtable.b.logical_views]\nv = 'SELECT * FROM gone'", "a.toml:2: .*gone"),
        ("a.toml", "[spanner.main.databases.db]\ndialect = 'mysql'", "a.toml:2: .*one of googlesql, postgresql"),
        ("a.toml", "[spanner.main.databases.db]\nsql = 'no.sql'", "a.toml:2: .*no file or folder no.sql"),
        ("a.toml", "[spanner.main]\nconfig = 'moon1'", "a.toml:1: .*moon1"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_cause(write, name, text, expected):
    write({name: text})
    assert re.match(expected, refusal(name))


@pytest.mark.parametrize(
    ("name", "typo", "warning"),
    [
        ("load.Rider", "load.Riders", "init.toml:10: .*There was no table Riders, so riders.csv has made one"),
        ('family = "info"', 'family = "inof"', "init.toml:.*Added to orders the family 'inof'"),
    ],
)
def test_a_load_says_what_it_adds_to_the_schema(write, caplog, name, typo, warning):
    write(FILES | {"init.toml": WHOLE.replace(name, typo)})
    with Server(init="init.toml"):
        (message,) = caplog.messages
    assert re.match(warning, message)


def test_a_missing_path_is_an_error():
    assert refusal("nowhere") == "Cannot read nowhere: No such file or directory."
