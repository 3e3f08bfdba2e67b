"""A server is killed amid concurrent writes. No acknowledged write is lost, and every index comes right."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random

import pytest
from google.api_core import exceptions

import placemat
from tests.bigtable.clients import Clients, contents
from tests.bigtable.query.helpers import create_index, select, start_index, write
from tests.bigtable.views.model import FAMILIES, INDEXES, TABLE_ID, check_indexes, random_cell
from tests.harness import ServerProcess

WRITERS = 3
OLD_ROWS = 4000
ROLL_UP = (
    "SELECT tag['colour'] AS colour, COUNT(*) AS n, MAX(_key) AS top FROM birds WHERE tag['colour'] != '' GROUP BY 1"
)


class Writer:
    """Changes rows under its own prefix, one call at a time, so only its last call can be in doubt."""

    def __init__(self, seed, prefix):
        self.random = Random(f"{seed} {prefix}")
        self.prefix = prefix
        self.acknowledged = self.attempted = {}
        self.is_busy = threading.Event()

    def run(self, clients, table_name):
        with suppress(exceptions.ServiceUnavailable):
            for calls in range(1_000_000):
                self.call(clients, table_name)
                self.acknowledged = self.attempted
                if calls == 20:
                    self.is_busy.set()

    def call(self, clients, table_name):
        key, choice = self.prefix + b"%02d" % self.random.randrange(30), self.random.random()
        if choice < 0.15:
            doomed = key[:-1] if choice < 0.05 else key
            self.attempted = {place: v for place, v in self.acknowledged.items() if not place[0].startswith(doomed)}
            if doomed != key:
                clients.tables.drop_row_range({"name": table_name, "row_key_prefix": doomed}, retry=None)
                return
            mutations = [{"delete_from_row": {}}]
        else:
            cells = [random_cell(self.random) for _ in range(3)]
            self.attempted = self.acknowledged | {(key, family, qualifier): v for family, qualifier, v in cells}
            mutations = [{"set_cell": {"family_name": f, "column_qualifier": q, "value": v}} for f, q, v in cells]
        clients.raw.mutate_row({"table_name": table_name, "row_key": key, "mutations": mutations}, retry=None)

    def check(self, rows):
        found = {(key, f, q): v for key, cells in rows.items() if key.startswith(self.prefix) for f, q, _, v in cells}
        assert found in (self.acknowledged, self.attempted)
        self.acknowledged = self.attempted = found
        self.is_busy.clear()


def has_begun(clients, view_id):
    with suppress(exceptions.InvalidArgument):
        return bool(select(clients, f"SELECT 1 FROM {view_id}@{{allow_incomplete_view=true}} LIMIT 1"))


@pytest.mark.parametrize("seed", range(2))
def test_killed_amid_writes_and_backfills(tmp_path, monkeypatch, seed):
    random = Random(seed)
    # The old rows lie between the writers' prefixes, so writes land both behind a backfill and ahead of it.
    writers = [Writer(seed, prefix) for prefix in (b"a", b"p", b"z")]
    first, *later = random.sample(["by_colour", "by_weight", "by_site"], 3)
    old_rows = {f"old{n}": {"tag:colour": "red", "tag:grams": str(n), "seen:moor": "1"} for n in range(OLD_ROWS)}
    for view_id in later:
        with ThreadPoolExecutor(WRITERS + 1) as threads, ServerProcess(tmp_path) as process:
            monkeypatch.setenv("BIGTABLE_EMULATOR_HOST", process.address)
            with Clients() as clients:
                if view_id == later[0]:
                    write(clients, clients.create_table(*FAMILIES, table_id=TABLE_ID), old_rows)
                    create_index(clients, INDEXES[first][0], first)
                    create_index(clients, ROLL_UP, "colours")
                table = clients.table(TABLE_ID)
                rows = contents(table)
                for writer in writers:
                    writer.check(rows)
                running = [threads.submit(writer.run, clients, table.table_name) for writer in writers]
                assert all(writer.is_busy.wait(30) for writer in writers)
                creating = threads.submit(start_index, clients, INDEXES[view_id][0], view_id)
                while not has_begun(clients, view_id):
                    assert not creating.done() or creating.result()
                process.kill()
                for future in running:
                    future.result()

    with placemat.Server(tmp_path / "data") as server, Clients() as clients:
        server.settle()
        rows = contents(clients.table(TABLE_ID))
        assert sum(key.startswith(b"old") for key in rows) == OLD_ROWS
        for writer in writers:
            writer.check(rows)
        check_indexes(clients, [first, *later])
        assert select(clients, "SELECT * FROM colours") == sorted(select(clients, ROLL_UP))
