"""Whatever happens to a table, each settled view equals a naive evaluation of its query.

A case is one random view, taken through one random history. PLACEMAT_VIEW_CASES sets how many there are.
"""

import os
import time
from random import Random

import pytest
from google.cloud.bigtable.data import (
    DeleteAllFromFamily,
    DeleteAllFromRow,
    DeleteRangeFromColumn,
    RowMutationEntry,
    SetCell,
)

import placemat
from placemat.bigtable.views import copy, registry
from tests.bigtable.clients import INSTANCE_ID, Clients, Replicated, contents
from tests.bigtable.query.helpers import select_quickly, start_index, view_name
from tests.bigtable.views.model import FAMILIES, TABLE_ID, random_cell
from tests.bigtable.views.random_views import RandomView

CASES = int(os.environ.get("PLACEMAT_VIEW_CASES", "300"))
VIEWS_PER_HISTORY = 50
HOUR = 3600
GC_RULES = [
    {},
    {"max_num_versions": 1},
    {"max_age": {"seconds": 2 * HOUR}},
    {"max_age": {"seconds": 5 * HOUR}},
    {"union": {"rules": [{"max_num_versions": 2}, {"max_age": {"seconds": 3 * HOUR}}]}},
    {"intersection": {"rules": [{"max_num_versions": 1}, {"max_age": {"seconds": HOUR}}]}},
]


class History:
    def __init__(self, seed, server, is_strict):
        self.random = Random(seed)
        self.server = server
        self.is_strict = is_strict
        # Cells are stamped on the half hour and the clock moves by hours, so none ages out in the course of a check.
        self.now_seconds = int(time.time())
        self.families = list(FAMILIES)
        self.views = {}
        self.profiles = [None]

    def step(self, clients):
        steps = {self.write: 12, self.age: 2, self.drop_rows: 1, self.change_family: 2}
        steps |= {self.replace_view: 2, self.pause_view: 1}
        [step] = self.random.choices(list(steps), list(steps.values()))
        step(clients, clients.table(TABLE_ID))

    def key(self, length):
        return bytes(self.random.choices(b"\x00a\xff", k=length))

    def mutation(self):
        family, qualifier, value = random_cell(self.random, self.families)
        timestamp = (self.now_seconds + HOUR // 2 - self.random.randrange(4) * HOUR) * 1_000_000
        mutations = {
            0: DeleteAllFromRow(),
            1: DeleteAllFromFamily(family),
            2: DeleteRangeFromColumn(family, qualifier, timestamp),
        }
        return mutations.get(self.random.randrange(16), SetCell(family, qualifier, value, timestamp))

    def write(self, clients, table):
        table = clients.data.get_table(INSTANCE_ID, TABLE_ID, app_profile_id=self.random.choice(self.profiles))
        table.bulk_mutate_rows(
            [
                RowMutationEntry(self.key(self.random.randint(1, 3)), [self.mutation() for _ in range(3)])
                for _ in range(5)
            ]
        )

    def age(self, clients, table):
        self.now_seconds += HOUR
        self.server.advance_clock(HOUR)

    def drop_rows(self, clients, table):
        prefix = self.key(self.random.randint(0, 2))
        target = {"row_key_prefix": prefix} if prefix else {"delete_all_data_from_table": True}
        clients.tables.drop_row_range({"name": table.table_name, **target})

    def change_family(self, clients, table):
        family, rule = self.random.choice(FAMILIES), {"gc_rule": self.random.choice(GC_RULES)}
        if family not in self.families:
            self.families.append(family)
            change = {"create": rule}
        elif len(self.families) > 2 and self.random.random() < 0.25:
            self.families.remove(family)
            change = {"drop": True}
        else:
            change = {"update": rule}
        clients.tables.modify_column_families(name=table.table_name, modifications=[{"id": family, **change}])

    def replace_view(self, clients, table):
        if len(self.families) == len(FAMILIES):
            view_id = self.random.choice(list(self.views))
            del self.views[view_id]
            clients.instances.delete_materialized_view(name=view_name(view_id))
            self.create_view(clients)

    def pause_view(self, clients, table):
        self.server.pause(self.random.choice(list(self.views)))

    def add_cluster(self, clients):
        """From now on, half the writes reach the cluster that is read only by replication."""
        instance = Replicated(clients, INSTANCE_ID)
        instance.add_cluster("far", "europe-west1").result()
        instance.pin_profile("far")
        self.profiles.append("far")

    def create_view(self, clients):
        view = RandomView(self.random)
        self.views[start_index(clients, view.sql)[0]] = view

    def check(self, clients):
        self.server.clear_faults()
        self.server.settle()
        rows = contents(clients.table(TABLE_ID))
        statuses = {status.view: status for status in self.server.views()}
        in_order = (lambda found: sorted(map(repr, found))) if self.is_strict else list  # A strict server shuffles.
        for view_id, view in self.views.items():
            expected, skipped = view.evaluate(rows)
            assert in_order(select_quickly(clients, f"SELECT * FROM {view_id}")) == in_order(expected), view.sql
            status = statuses[view_name(view_id)]
            assert (status.rows, status.skipped_rows) == (len(expected), skipped), view.sql


@pytest.mark.parametrize("seed", range(-(-CASES // VIEWS_PER_HISTORY)))
def test_settled_views_equal_their_queries(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(registry, "MAX_VIEWS_PER_TABLE", VIEWS_PER_HISTORY)
    if seed % 4 == 0:
        monkeypatch.setattr(copy, "MAX_BUFFERED_BYTES", 50_000)
        monkeypatch.setattr(copy, "MAX_BACKLOG_BYTES", 0)
    if seed % 3 == 2:  # Some commits are handed over, and the larger ones are read from the log.
        monkeypatch.setattr(copy, "MAX_HANDED_OVER_BYTES", 2000)
    is_strict = seed % 5 == 3
    server = placemat.Server(tmp_path, strict=is_strict)
    history = History(seed, server, is_strict)
    for start in range(2):
        with server, Clients() as clients:
            if start == 0:
                clients.create_table(table_id=TABLE_ID, **{name: history.random.choice(GC_RULES) for name in FAMILIES})
                if seed % 6 == 4:
                    history.add_cluster(clients)
                for number in range(VIEWS_PER_HISTORY):
                    history.create_view(clients)
                    if number % 10 == 0:
                        history.write(clients, clients.table(TABLE_ID))
            for step in range(1, 21):
                history.step(clients)
                if step in (12, 20 * start):
                    history.check(clients)
            if start == 1 and seed % 4 == 1:
                assert [checked.differences for checked in server.check()] == [[]] * VIEWS_PER_HISTORY
        if history.random.random() < 0.5:
            history.age(None, None)
