"""Whatever happens to a table, each settled index equals a naive evaluation of its query."""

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
from tests.bigtable.clients import Clients
from tests.bigtable.query.helpers import start_index, view_name
from tests.bigtable.views.model import FAMILIES, INDEXES, TABLE_ID, check_indexes, random_cell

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
    def __init__(self, seed, server):
        self.random = Random(seed)
        self.server = server
        # Cells are stamped on the half hour and the clock moves by hours, so none ages out in the course of a check.
        self.now_seconds = int(time.time())
        self.families = list(FAMILIES)
        self.views = []

    def step(self, clients):
        steps = {self.write: 12, self.age: 2, self.drop_rows: 1, self.change_family: 2, self.toggle_view: 2}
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

    def toggle_view(self, clients, table):
        view_id = self.random.choice(list(INDEXES))
        if view_id in self.views:
            self.views.remove(view_id)
            clients.instances.delete_materialized_view(name=view_name(view_id))
        elif len(self.families) == len(FAMILIES):
            self.create_view(clients, view_id)

    def create_view(self, clients, view_id):
        self.views.append(view_id)
        start_index(clients, INDEXES[view_id][0], view_id)


@pytest.mark.parametrize("seed", range(8))
def test_settled_indexes_equal_their_queries(tmp_path, seed):
    server = placemat.Server(tmp_path)
    history = History(seed, server)
    for start in range(3):
        with server, Clients() as clients:
            if start == 0:
                clients.create_table(table_id=TABLE_ID, **{name: history.random.choice(GC_RULES) for name in FAMILIES})
                for view_id in history.random.sample(list(INDEXES), 4):
                    history.create_view(clients, view_id)
            for step in range(25):
                if step % 8 == 0:
                    server.settle()
                    check_indexes(clients, history.views)
                history.step(clients)
        if history.random.random() < 0.5:
            history.age(None, None)
