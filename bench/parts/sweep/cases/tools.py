"""The ways in other than plain gRPC: Google's Python clients, REST, the commands, the fixture and start-up."""

import json
import os
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import placemat
from bench.parts.sweep.case import CONSTANT, LINEAR, case
from bench.parts.sweep.databases import COLUMNS, Database, many_tables
from bench.parts.sweep.site import Site, batches, expect, listed
from bench.parts.sweep.tables import Table, key
from placemat.cli import app
from placemat.client.grpc_channel import GrpcChannel

_PRODUCTS = {"bigtable": lambda site: Table(site).instance, "spanner": lambda site: Database(site).name}
_FORMATS = ("csv", "jsonl", "parquet")


def _command(site: Site, *arguments: str | Path) -> None:
    """In this process, where the cost of starting Python does not hide the rest."""
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        expect(app([*map(str, arguments), "--endpoint", site.server.address], standalone_mode=False) or 0, 0)


@case(1000, "rows", LINEAR)
def official_bigtable(site: Site, n: int) -> None:
    from google.cloud.bigtable import data

    _, project, _, instance = Table(site).instance.split("/")
    with data.BigtableDataClient(project=project) as client, client.get_table(instance, "t") as table, site.measured():
        for batch in batches(range(n), 500):
            table.bulk_mutate_rows([data.RowMutationEntry(key(each), data.SetCell("f", "q", "a")) for each in batch])
            table.read_row(key(batch[0]))
        expect(len(table.read_rows(data.ReadRowsQuery())), n)


@case(1000, "rows", LINEAR)
def official_spanner(site: Site, n: int) -> None:
    from google.cloud import spanner

    _, project, _, instance, _, database_id = Database(site).name.split("/")
    client: Any = spanner.Client(project)
    database = client.instance(instance).database(database_id)
    with site.measured():
        for batch in batches(range(n), 500):
            with database.batch() as commit:
                commit.insert("t", COLUMNS, [(each, each, "a") for each in batch])
        with database.snapshot() as snapshot:
            expect(len(list(snapshot.execute_sql("SELECT * FROM t"))), n)


def _post(site: Site, path: str, body: object) -> Any:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with closing(opener.open(f"{site.server.http}/{path}", json.dumps(body).encode())) as response:
        return json.load(response)


@case(500, "rows", LINEAR)
def rest(site: Site, n: int) -> None:
    table, database = Table(site), Database(site)
    mutations = [{"setCell": {"familyName": "f", "value": "AAAA"}}]
    entries = [{"rowKey": f"{number:08}", "mutations": mutations} for number in range(n)]
    insert = {"table": "t", "columns": COLUMNS, "values": [[str(number), "0", "a"] for number in range(n)]}
    commit = {"singleUseTransaction": {"readWrite": {}}, "mutations": [{"insert": insert}]}
    with site.measured():
        _post(site, f"v2/{table.name}:mutateRows", {"entries": entries})
        expect(sum(len(each["chunks"]) for each in _post(site, f"v2/{table.name}:readRows", {})), n)
        _post(site, f"v1/{database.session}:commit", commit)
        expect(len(_post(site, f"v1/{database.session}:executeSql", {"sql": "SELECT * FROM t"})["rows"]), n)


def _csv_file(site: Site, n: int) -> Path:
    path = site.folder / "in.csv"
    path.write_text("id,grp,v\n" + listed("{0},{0},text {0}\n", n, ""))
    return path


@case(5000, "rows", LINEAR, CONSTANT, each=_PRODUCTS)
def import_file(site: Site, n: int, new_target: Any) -> None:
    target, path = new_target(site), _csv_file(site, n)
    with site.measured(writes=True, here=True):
        _command(site, "import", target, "imported", path)


@case(3000, "rows", LINEAR, CONSTANT, each=_PRODUCTS)
def export_files(site: Site, n: int, new_target: Any) -> None:
    _command(site, "import", target := new_target(site), "imported", _csv_file(site, n))
    with site.measured(here=True):
        for ending in _FORMATS:
            _command(site, "export", target, "imported", site.folder / f"out.{ending}")


@case(50, "statements", LINEAR)
def shell_script(site: Site, n: int) -> None:
    database = Database(site)
    script = listed("INSERT INTO t (id, v) VALUES ({}, 'a;b');\n", n, "")
    with site.measured(here=True):
        _command(site, "sql", database.name, "-c", f"BEGIN;\n{script}COMMIT;")


@case(1000, "rows", LINEAR)
def shell_output(site: Site, n: int) -> None:
    database = Database(site).fill(n)
    with site.measured(here=True):
        for output in ("table", "csv", "json"):
            _command(site, "sql", database.name, "--format", output, "-c", "SELECT * FROM t")


def _init_file(site: Site, n: int) -> Path:
    path = site.folder / "schema.sql"
    path.write_text(";\n".join(many_tables(n)))
    return path


@case(100, "tables in the init file", LINEAR)
def fixture_reset(site: Site, n: int) -> None:
    path = _init_file(site, n)
    with placemat.Server(init=path) as server, site.measured(here=True):
        for _ in range(3):
            server.reset(init=path)


@contextmanager
def _embedded(site: Site) -> Iterator[None]:
    """Lead the site's calls to a server in this process, on the site's folder."""
    with placemat.Server(site.folder / "data") as server, GrpcChannel(server.address) as channel:
        site.caller.channel = channel
        yield


def _restart(site: Site, table_count: int, row_count: int) -> None:
    with _embedded(site):
        database, table = Database(site, *many_tables(table_count)).fill(row_count), Table(site).fill(row_count)
        for number in range(table_count):
            Table(site, table.instance, f"t{number}")
    with ExitStack() as stack, site.measured(here=True):
        stack.enter_context(_embedded(site))
        database.read_row(0)
        table.read_row(key(0))


@case(3000, "rows of each product", CONSTANT)
def start_on_rows(site: Site, n: int) -> None:
    _restart(site, 0, n)


@case(95, "tables of each product", LINEAR)
def start_on_tables(site: Site, n: int) -> None:
    _restart(site, n, 1)
