"""Tries an installed `placemat` as its users would: `python -m tests.smoke EXECUTABLE SCRATCH_FOLDER`.

The server runs outside the checkout, from a wheel installed alone, so a file or a dependency that the package leaves
out fails here.
"""

import os
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

from google.cloud import spanner

from placemat.demo.clients import keep_clients_on_loopback
from placemat.testing.server import EMULATOR_VARIABLES
from tests.bigtable.clients import Clients
from tests.bigtable.query.helpers import create_index, select, write
from tests.harness import ServerProcess
from tests.spanner import world
from tests.spanner.admin.clients import Admin

PROJECT = "smoke"
STOP_LIMIT_SECONDS = 30


@contextmanager
def serving(executable, scratch):
    with ServerProcess(scratch, executable=executable, cwd=scratch) as server:
        os.environ.update(dict.fromkeys(EMULATOR_VARIABLES, server.address))
        yield
        server.process.terminate()
        server.process.communicate(timeout=STOP_LIMIT_SECONDS)
        assert server.process.returncode == 0, f"SIGTERM gave exit status {server.process.returncode}"


def orchard():
    return closing(spanner.Client(PROJECT).instance("main").database("orchard"))


def write_both():
    with Clients() as bigtable:
        table = bigtable.create_table("tree", table_id="trees")
        write(bigtable, table, {"1": {"tree:fruit": "plum"}, "2": {"tree:fruit": "pear"}})
        create_index(bigtable, "SELECT tree['fruit'] AS fruit, _key AS id FROM trees ORDER BY fruit, id", "by_fruit")

    admin = Admin(PROJECT)
    schema = [
        "CREATE TABLE Tree (id INT64 NOT NULL, fruit STRING(MAX)) PRIMARY KEY (id)",
        "CREATE INDEX ByFruit ON Tree (fruit)",
    ]
    admin.database(admin.instance("main"), "orchard", *schema)
    with orchard() as database:
        world.write(database, "insert", "Tree", "id fruit", (1, "plum"), (2, "pear"))


def read_both():
    with Clients() as bigtable:
        assert select(bigtable, "SELECT _key, tree['fruit'] FROM trees") == [(b"1", b"plum"), (b"2", b"pear")]
        assert select(bigtable, "SELECT id FROM by_fruit WHERE fruit = 'pear'") == [(b"2",)]
    with orchard() as database:
        assert world.read(database, "Tree", "id fruit") == [(1, "plum"), (2, "pear")]
        assert world.query(database, "SELECT id FROM Tree@{force_index=ByFruit} WHERE fruit = 'pear'") == [(2,)]


def main(executable, scratch):
    keep_clients_on_loopback()
    version = subprocess.check_output([executable, "--version"], cwd=scratch, text=True).strip()
    assert "hot modules compiled" in version, version
    with serving(executable, scratch):
        write_both()
        read_both()
    with serving(executable, scratch):
        read_both()
    print(f"{version} served both APIs, and kept their data across a restart.")


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
