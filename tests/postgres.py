"""PostgreSQL for the tests: clusters that they start themselves, and empty databases in those or in a given one."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

# PostgreSQL refuses to run as root.
_USER = "postgres" if os.geteuid() == 0 else None
_numbers = itertools.count()


def _program(name):
    # Debian keeps the server's programs off the PATH.
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda folder: float(folder.parent.name))
    found = shutil.which(name, path=os.pathsep.join([*map(str, installed[-1:]), os.environ["PATH"]]))
    if found is None:
        pytest.skip("PostgreSQL's server is not installed")
    return found


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as bound:
        return bound.getsockname()[1]


class Cluster:
    """A server in a temporary folder: a new primary, or a standby of `primary` that is known to it as `name`."""

    def __init__(self, primary=None, name=None):
        self.folder = Path(tempfile.mkdtemp(prefix="placemat-postgres-"))
        if _USER:
            shutil.chown(self.folder, _USER)
        self.port = _free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        if primary is None:
            self._run("initdb", "--no-sync", "--auth=trust", "--username=postgres", "--no-locale", "-E", "UTF8")
        else:
            source = f"{primary.url}?application_name={name}"
            self._run("pg_basebackup", "--no-sync", "--checkpoint=fast", "--write-recovery-conf", "-d", source)
        self.start()

    def start(self):
        # The tests crash PostgreSQL and never its machine, so syncs would add only time.
        options = f"-p {self.port} -k '' -h 127.0.0.1 -c fsync=off -c max_connections=300"
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log", "--options", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def execute(self, statement):
        return execute(self.url, statement)

    def _run(self, program, *arguments):
        # Not through subprocess's `user`, which makes it fork, and gRPC's threads can crash a forked child.
        as_user = ["runuser", "-u", _USER, "--"] if _USER else []
        command = [*as_user, _program(program), "-D", self.folder / "data", *arguments]
        subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if (self.folder / "data/postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self.folder, ignore_errors=True)


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def new_database(cluster):
    name = f"test_{next(_numbers)}"
    cluster.execute(f"CREATE DATABASE {name}")
    return cluster.url.removesuffix("postgres") + name


def emptied_citus():
    """The database named by PLACEMAT_TEST_CITUS, with all of Placemat's data dropped."""
    url = os.environ.get("PLACEMAT_TEST_CITUS")
    if not url:
        pytest.skip("PLACEMAT_TEST_CITUS is not set")
    execute(url, "DROP SCHEMA IF EXISTS placemat CASCADE")
    return url
