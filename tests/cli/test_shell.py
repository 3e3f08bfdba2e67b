"""`placemat sql`, `import` and `export`, as commands and at a terminal."""

import json
import os
import pty
import select
import signal
import stat
import subprocess
import sys

import pytest
from prompt_toolkit.application import create_app_session
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput
from rich.text import Text
from typer.testing import CliRunner

from placemat.cli import app
from placemat.cli.shell.completion import SqlCompleter
from placemat.cli.shell.display import Display
from placemat.cli.shell.interpreter import Interpreter
from placemat.cli.shell.prompt import converse
from placemat.client.transfer import exporting
from placemat.client.transfer.spanner_loader import SpannerLoader
from placemat.runtime.errors import Cancelled, NotFound
from tests.client.targets import new_session, rows

BIRDS = r"""
    CREATE TABLE Birds (Id INT64 NOT NULL, Name STRING(MAX), `Order` STRING(MAX)) PRIMARY KEY (Id);
    CREATE TABLE Nests (NestId INT64 NOT NULL) PRIMARY KEY (NestId);
    CREATE SCHEMA vet; CREATE TABLE vet.Visits (Fee INT64) PRIMARY KEY (Fee);
    INSERT INTO Birds (Id, Name) VALUES (1, '雀'), (20, '\x1b[2J\u009b[red]\n'), (3, NULL)"""


@pytest.fixture
def birds(server):
    with new_session(server, script=BIRDS) as session:
        yield session


def run(*arguments, script=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=script, catch_exceptions=False)


def test_a_table_shows_stored_text_harmlessly(birds):
    result = run("sql", birds.target.name, "--region", "asia-east1", "-c", "SELECT Id, Name FROM Birds ORDER BY Id")
    *table, cost = result.stdout.splitlines()
    assert table == [
        "┌───────┬────────────────────┐",
        "│    Id │ Name               │",
        "│ INT64 │ STRING             │",
        "├───────┼────────────────────┤",
        "│     1 │ 雀                 │",
        "│     3 │ NULL               │",
        r"│    20 │ \x1b[2J\x9b[red]\n │",
        "└───────┴────────────────────┘",
    ]
    assert cost.startswith("3 rows")
    assert cost.endswith(" ms from asia-east1 · partitions: default")
    failed = run("sql", birds.target.name, "-c", "SELECT ERROR(Name) FROM Birds WHERE Id = 20")
    assert r"\x1b[2J\x9b[red]" in failed.stderr


def test_a_wide_table_is_fitted_to_the_terminal(birds, monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "40"}.items():
        monkeypatch.setenv(name, value)
    shown = run("sql", birds.target.name, "-c", "SELECT REPEAT('a', 99), 1, REPEAT('b', 99)").stdout
    lines = Text.from_ansi(shown).plain.splitlines()
    assert (lines[4], lines[6][:24]) == (f"│ {'a' * 27}… │     1 │", "Only 2 of the 3 columns.")


def test_data_formats_keep_the_cost_apart(birds):
    query = "SELECT Id, Name, Id, 1 FROM Birds WHERE Id < 9 ORDER BY 1"
    as_json = run("sql", birds.target.name, "--format", "json", "-c", query)
    assert json.loads(as_json.stdout)[1] == {"Id": 3, "Name": None, "Id_3": 3, "_4": 1}
    assert "modelled network" in as_json.stderr
    assert run("sql", birds.target.name, "--format", "csv", "-c", query).stdout == "Id,Name,Id_3,_4\n1,雀,1,1\n3,,3,1\n"
    plan = json.loads(run("sql", birds.target.name, "--format", "json", "-c", f"EXPLAIN ANALYZE {query}").stdout)
    assert (plan["name"], plan["rows"], len(plan["children"])) == ("Serialize Result", 2, 1)
    assert json.loads(run("sql", birds.target.name, "--format", "json", "-c", f"{query} LIMIT 0").stdout) == []


def test_a_script_stops_at_its_first_error(birds):
    script = "-- ;\n\\format csv\nDELETE FROM Birds WHERE Id = 1; BEGIN;\n"
    script += "DELETE FROM Birds WHERE TRUE; SELECT\n  Wing;\nCOMMIT;"
    result = run("sql", birds.target.name, script=script)
    assert result.exit_code == 1
    assert result.stderr.endswith("Line 5: INVALID_ARGUMENT: Unrecognized name: Wing\n  Wing\n  ^\n")
    unfinished = run("sql", birds.target.name, script="BEGIN; DELETE FROM Birds WHERE TRUE")
    assert (unfinished.exit_code, "rolled back" in unfinished.stderr) == (1, True)
    assert rows(birds, "SELECT COUNT(*) FROM Birds") == [(2,)]


def test_commands(birds):
    script = f"""SHOW TABLES;
        \\d birds
        .region europe-west1
        \\staleness 0
        EXPLAIN ANALYZE SELECT Name FROM Birds WHERE Id = 1;
        \\format records
        \\limit 1
        SELECT Id FROM Birds ORDER BY Id;
        show databases;
        \\use {birds.target.name}
        help
        \\d `vet`.`Visits`
        exit
        not SQL;"""
    result = run("sql", birds.target.name, script=script)
    assert result.exit_code == 0
    for expected in (
        "│ Nests      │ table │",
        "│ Id     │ INT64       │ key 1, not null │",
        "└─ Scan  TableScan Birds  [1 row]",
        "from europe-west1",
        "Id  1\n\nOnly the first 1 row. \\limit shows more.\n3 rows",
        f"name     {birds.target.name}",
        "\\describe NAME",
    ):
        assert expected in result.stdout
    for mistake in ("\\nothing", "\\region mars", "\\format xml", "\\limit -1", "\\d Cats", "\\use nowhere", "COMMIT"):
        assert run("sql", birds.target.name, "-c", mistake).exit_code == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sel|", ["select"]),
        ("SELECT * FROM |", ["Birds", "Nests", "vet.Visits"]),
        ("SELECT * FROM vet.|", ["Visits"]),
        ("SELECT v.| FROM vet.Visits v", ["Fee"]),
        ("SELECT Ne| FROM Birds", ["Nests", "NEW"]),
        ("SELECT b.| FROM Nests, Birds AS b", ["Id", "Name", "`Order`"]),
        ("\\re|", ["region"]),
        ("\\d b|", ["Birds"]),
        ("\\region europe-west1|", ["europe-west1", "europe-west10", "europe-west12"]),
    ],
)
def test_completion(birds, text, expected):
    completer = SqlCompleter(Interpreter(birds, Display("table")))
    document = Document(text.replace("|", ""), text.index("|"))
    assert [each.text for each in completer.get_completions(document, CompleteEvent())] == expected


def test_typing(birds, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PLACEMAT_HISTORY", str(tmp_path / "history"))
    with create_pipe_input() as keys, create_app_session(keys, DummyOutput()):
        keys.send_text("SELECT\r';'\r AS\rexit;\rthrown away\x03oops;\rBEGIN;\rDELETE FROM Birds WHERE TRUE;\r\x04")
        converse(Interpreter(birds, Display("csv")))
    shown = capsys.readouterr()
    assert (shown.out, shown.err.count("INVALID_ARGUMENT")) == ('exit\n";"\n', 1)
    assert rows(birds, "SELECT COUNT(*) FROM Birds") == [(3,)]
    assert "+SELECT\n+';'\n" in (tmp_path / "history").read_text()
    assert stat.S_IMODE((tmp_path / "history").stat().st_mode) == 0o600


def test_an_interrupt_cancels_only_the_statement(birds, tmp_path):
    ours, theirs = pty.openpty()
    environment = os.environ | {"PLACEMAT_HISTORY": str(tmp_path / "history"), "TERM": "dumb"}
    command = [sys.executable, "-m", "placemat", "sql", birds.target.name, "--format", "csv"]
    shell = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment)

    def expect(text):
        seen = b""
        while text not in seen:
            assert select.select([ours], [], [], 20)[0], seen
            seen = seen[-1000:] + os.read(ours, 65536)

    try:
        expect(b"> ")
        numbers = "UNNEST(GENERATE_ARRAY(1, 10000))"
        os.write(ours, f"SELECT REPEAT('z', 99) FROM {numbers}, {numbers};\r".encode())
        expect(b"zzz")
        shell.send_signal(2)
        expect(b"Cancelled.\r\n" + birds.target.id.encode())
        os.write(ours, b"SELECT 6 * 7000;\r")
        expect(b"42000")
    finally:
        shell.kill()
        shell.wait()
        os.close(ours)
        os.close(theirs)


def test_a_newcomer_imports_queries_and_exports(server, tmp_path):
    (tmp_path / "in.csv").write_text("shop,sku,price\nA,1,2.5\nB,1,3\n")
    target = "projects/newcomer/instances/first/databases/stock"
    imported = run("import", target, "Prices", tmp_path / "in.csv", "--key", "shop,sku")
    assert ") PRIMARY KEY (shop, sku)\nImported 2 rows into Prices" in imported.stdout
    assert run("import", target, "PRICES", tmp_path / "in.csv").stdout.startswith("Imported 2 rows into Prices")
    assert run("sql", "stock", "--format", "csv", "-c", "SELECT SUM(price) s FROM Prices").stdout == "s\n5.5\n"
    assert run("export", "stock", "Prices", tmp_path / "out.csv").stdout.startswith("Exported 2 rows")
    assert (tmp_path / "out.csv").read_text() == "shop,sku,price\nA,1,2.5\nB,1,3.0\n"


def test_a_missing_file_makes_no_database(server, tmp_path):
    with pytest.raises(NotFound, match="no file"):
        run("import", "projects/newcomer/instances/first/databases/typo", "T", tmp_path / "in.csv")
    assert not [target for target in server.targets() if target.name.endswith("/typo")]


def test_being_killed_is_as_tidy_as_an_interrupt(birds, tmp_path, monkeypatch):
    for owner, name in ((exporting, "_lines"), (SpannerLoader, "encode")):
        monkeypatch.setattr(owner, name, lambda *_: signal.raise_signal(signal.SIGTERM))
    assert run("export", birds.target.name, "Birds", tmp_path / "out.csv").exit_code == 130
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "in.csv").write_text("id\n1\n")
    with pytest.raises(Cancelled, match=r"created\. No rows were written"):
        run("import", birds.target.name, "Eggs", tmp_path / "in.csv")
