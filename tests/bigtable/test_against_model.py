"""Random writes, schema changes and restarts, on the server and on a dictionary. Rows grow wide and narrow again."""

from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
from google.cloud.bigtable.data import (
    DeleteAllFromFamily,
    DeleteAllFromRow,
    DeleteRangeFromColumn,
    RowMutationEntry,
    SetCell,
)
from google.cloud.bigtable.data.read_modify_write_rules import AppendValueRule

import placemat
from tests.bigtable.clients import Clients, contents
from tests.harness import GatedDisk

ROW_KEYS = [b"r", b"r\x00", b"s"]
FAMILIES = ["a", "ab"]
DAY_SECONDS = 86_400
# Cells are stamped either in 1970 or far ahead, so an age rule condemns exactly the first kind.
OLD = [ms * 1000 for ms in range(6)]
YOUNG = [10**16 + timestamp for timestamp in OLD]


def condemns(rule, newer_versions, timestamp):
    if "max_num_versions" in rule:
        return newer_versions >= rule["max_num_versions"]
    if "max_age" in rule:
        return timestamp in OLD
    for kind, combine in (("union", any), ("intersection", all)):
        if kind in rule:
            return combine(condemns(member, newer_versions, timestamp) for member in rule[kind]["rules"])
    return False


def random_rule(random, depth=0):
    kind = random.choice(["none", "versions", "age", *(["union", "intersection"] if depth < 2 else [])])
    if kind in ("union", "intersection"):
        return {kind: {"rules": [random_rule(random, depth + 1) for _ in range(2)]}}
    simple = {"versions": {"max_num_versions": random.randint(1, 4)}, "age": {"max_age": {"seconds": DAY_SECONDS}}}
    return simple.get(kind, {})


class Model:
    def __init__(self, random):
        self.random = random
        self.cells = {}  # (row key, family, qualifier, timestamp): value
        self.rules = {family: {} for family in FAMILIES}

    def remove(self, matches):
        self.cells = {cell: value for cell, value in self.cells.items() if not matches(*cell)}

    def column(self):
        return self.random.choice(FAMILIES), self.random.choice([b"", b"\x00", b"q", b"q\x00", b"z"])

    def mutation(self, key):
        random, (family, qualifier), roll = self.random, self.column(), self.random.random()
        if roll < 0.75:
            timestamp, value = random.choice(OLD + YOUNG), random.randbytes(random.choice([0, 10, 1500, 1500, 9000]))
            self.cells[key, family, qualifier, timestamp] = value
            return SetCell(family, qualifier, value, timestamp)
        if roll < 0.96:
            start, end = sorted(random.sample(OLD + YOUNG, 2))
            end = random.choice([end, None])
            self.remove(lambda *cell: cell[:3] == (key, family, qualifier) and start <= cell[3] < (end or 2**63))
            return DeleteRangeFromColumn(family, qualifier, start, end)
        if roll < 0.99:
            self.remove(lambda *cell: cell[:2] == (key, family))
            return DeleteAllFromFamily(family)
        self.remove(lambda *cell: cell[0] == key)
        return DeleteAllFromRow()

    def entry(self):
        key = self.random.choice(ROW_KEYS)
        mutations = [self.mutation(key) for _ in range(self.random.choice([1, 1, 8]))]
        self.collect_garbage()
        return RowMutationEntry(key, mutations)

    def versions(self, *column):
        return sorted((cell[3] for cell in self.cells if cell[:3] == column), reverse=True)

    def collect_garbage(self):
        self.remove(lambda *cell: condemns(self.rules[cell[1]], self.versions(*cell[:3]).index(cell[3]), cell[3]))

    def contents(self):
        rows = {}
        for (key, *position), value in sorted(self.cells.items(), key=lambda item: (*item[0][:3], -item[0][3])):
            rows.setdefault(key, []).append((*position, value))
        return rows


def take_step(bigtable, table, model):
    random, roll = model.random, model.random.random()
    key, (family, qualifier) = random.choice(ROW_KEYS), model.column()
    if roll < 0.7:
        table.bulk_mutate_rows([model.entry() for _ in range(random.randint(1, 5))])
    elif roll < 0.9:
        newest = next(iter(model.versions(key, family, qualifier)), None)
        if newest in YOUNG:  # Otherwise the result would be stamped with the server's time.
            table.read_modify_write_row(key, AppendValueRule(family, qualifier, b"+"))
            model.cells[key, family, qualifier, newest] += b"+"
    elif roll < 0.98:
        model.rules[family] = random_rule(random)
        update = {"id": family, "update": {"gc_rule": model.rules[family]}}
        bigtable.tables.modify_column_families(name=table.table_name, modifications=[update])
        model.collect_garbage()
    else:
        bigtable.tables.drop_row_range({"name": table.table_name, "row_key_prefix": key})
        model.remove(lambda *cell: cell[0].startswith(key))


@pytest.mark.parametrize("seed", range(6))
def test_a_table_behaves_like_a_dictionary(tmp_path, seed):
    model = Model(Random(seed))
    for restart in range(3):
        with placemat.Server(tmp_path), Clients() as bigtable:
            table = bigtable.table("t") if restart else bigtable.create_table(*FAMILIES, table_id="t")
            for _ in range(60):
                take_step(bigtable, table, model)
                assert contents(table) == model.contents()


def test_a_slow_sync_holds_up_only_the_writes_that_need_it(tmp_path):
    disk = GatedDisk("bigtable")
    with placemat.Server(tmp_path, sqlite_vfs=disk.name), Clients() as bigtable, ThreadPoolExecutor() as pool:
        table = bigtable.create_table("a")
        table.mutate_row("before", SetCell("a", "q", "v"))
        disk.gate.clear()
        try:
            write = pool.submit(table.mutate_row, "during", SetCell("a", "q", "v"))
            disk.sync_is_waiting.wait()
            assert list(contents(table)) == [b"before"]
            assert contents(bigtable.create_table("a")) == {}
            assert not write.done()
        finally:
            disk.gate.set()
        write.result()
        assert list(contents(table)) == [b"before", b"during"]
