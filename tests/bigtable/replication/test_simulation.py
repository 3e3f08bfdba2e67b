"""Three clusters under random writes, isolation, crashes and reordering, below gRPC and with no job running by itself.

The model is the list of all writes in the order in which they were made. PLACEMAT_SEEDS sets the number of runs.
"""

import os
from contextlib import suppress
from itertools import chain, islice
from random import Random

import pytest
from msgspec.structs import replace

from placemat.bigtable.api.write_requests import WriteRequest
from placemat.bigtable.change_stream import NEVER, Partition, Reader
from placemat.bigtable.edits import SET, UNREPLICATED, commit_of
from placemat.bigtable.instances import Instance
from placemat.bigtable.replication import link as link_module
from placemat.bigtable.replication.replicas import Replicas
from placemat.bigtable.rows.layout import WHOLE_TABLE, span_of_prefix
from placemat.bigtable.schema import Cluster, Family, GcTerm, InstanceRecord, TableSchema
from placemat.bigtable.tables import Table
from placemat.bigtable.writes import marks, row_marks, writer
from placemat.rpc.messages import Package
from placemat.runtime.clock import Clock
from placemat.runtime.errors import FailedPrecondition, Unavailable
from placemat.sql.values.sketches import Sketch
from placemat.storage.sqlite.folder import DataFolder
from tests.bigtable.clients import add_to_cell
from tests.harness import on_fiber

bigtable = Package("google.bigtable.v2")

SCHEMA = TableSchema(
    1,
    {
        "plain": Family(),
        "pair": Family(),  # Its two columns are only ever changed together.
        "capped": Family(gc_terms=(GcTerm(newer_versions=2),)),
        "sum": Family(aggregate="sum"),
        "max": Family(aggregate="max"),
        "hll": Family(aggregate="hll"),
    },
)
ROW_KEYS = [b"a", b"ab", b"b"]
TIMESTAMPS = [0, 1000, 2000, 3000]
STEPS = 150


class Disk:
    """The stores, whose commits all fail from a chosen one on, as they do in a crash."""

    def __init__(self):
        self.stores = DataFolder(None)
        self.commits_left = None
        self.opened = {}

    def open(self, name):
        if name not in self.opened:
            self.opened[name] = DiskStore(self, self.stores.create(name))
        return self.opened[name]


class DiskStore:
    is_shared = False

    def __init__(self, disk, store):
        self.disk, self.store, self.name = disk, store, store.name
        self.get, self.get_many, self.scan = store.get, store.get_many, store.scan

    def commit(self, batch):
        if self.disk.commits_left is not None:
            self.disk.commits_left -= 1
            if self.disk.commits_left < 0:
                raise Unavailable("crashed")
        self.store.commit(batch)


class Model:
    """Each cell's surviving inputs, by identity. An attempt that a cluster takes again moves its adds to that time."""

    def __init__(self):
        self.cells = {}

    def remove(self, matches):
        self.cells = {cell: inputs for cell, inputs in self.cells.items() if not matches(*cell)}

    def apply(self, key, mutations, identity):
        for index, mutation in enumerate(mutations):
            kind = mutation.WhichOneof("mutation")
            given = getattr(mutation, kind)
            if kind == "set_cell":
                self.cells[key, given.family_name, given.column_qualifier, given.timestamp_micros] = {0: given.value}
            elif kind == "add_to_cell":
                cell = key, given.family_name, b"q", given.timestamp.raw_timestamp_micros
                self.cells.setdefault(cell, {})[identity, index] = given.input.int_value
            else:
                self.remove(lambda k, *cell, kind=kind, given=given: k == key and deletes(kind, given, *cell))

    def contents(self):
        return {cell: combined(cell[1], list(inputs.values())) for cell, inputs in self.cells.items()}


def deletes(kind, given, family, qualifier, timestamp):
    if kind == "delete_from_column":
        start, end = given.time_range.start_timestamp_micros, given.time_range.end_timestamp_micros or 10**9
        return (family, qualifier) == (given.family_name, given.column_qualifier) and start <= timestamp < end
    return kind == "delete_from_row" or family == given.family_name


def combined(family, inputs):
    if family == "hll":
        sketch = Sketch.new(int)
        for number in inputs:
            sketch.add(number)
        return sketch.to_bytes()
    return {"sum": sum, "max": max}[family](inputs).to_bytes(8, signed=True) if family in ("sum", "max") else inputs[0]


def contents(replica):
    return {
        (key, cell.family.decode(), cell.qualifier, cell.timestamp): cell.value
        for batch in replica.read([WHOLE_TABLE])
        for key, cells in batch
        for cell in cells
    }


def of_family(cells, is_wanted):
    return {cell: value for cell, value in cells.items() if is_wanted(cell[1])}


class Simulation:
    schema = SCHEMA
    clock_steps_seconds = (0, 0, -5)

    def __init__(self, seed):
        self.random = Random(seed)
        self.disk, self.clock, self.model = Disk(), Clock(), Model()
        self.clusters = [Cluster(f"c{number}", "us-east1", f"c{number}", number) for number in (1, 2, 3)]
        self.record = InstanceRecord(tuple(self.clusters[: self.random.choice([1, 2, 3, 3])]))
        self.count = 0
        self.attempts, self.receipts, self.tokens = [], [], []
        self.restart()

    def restart(self):
        self.disk.commits_left = None
        self.clock.advance(self.random.choice(self.clock_steps_seconds))
        self.instance = Instance("instance", self.record, real_latency=False)
        self.replicas = Replicas(self.instance, self.schema, self.disk, self.clock)

    def serving(self):
        return [self.replicas.on(cluster) for cluster in self.record.clusters if not cluster.creation]

    def mutations(self):
        random = self.random
        self.count += 1
        value = b"%d" % self.count + bytes(random.choice([0, 0, 0, 5000]))  # Rows turn wide, and narrow again.
        timestamp, roll = random.choice(TIMESTAMPS), random.random()
        if roll < 0.4:
            family = random.choice(["plain", "capped", "pair"])
            cell = {"family_name": family, "timestamp_micros": timestamp, "value": value}
            return [{"set_cell": {**cell, "column_qualifier": q}} for q in [b"q", b"r"][: 1 + (family == "pair")]]
        if roll < 0.8:
            family = random.choice(["sum", "sum", "max", "hll"])
            return [add_to_cell(family, timestamp % 2000, int_value=random.randint(-999, 999))]
        family = random.choice(list(SCHEMA.families))
        if roll < 0.93:
            end = random.choice([0, timestamp, timestamp + 1000, timestamp + 2000])
            deleted = {"family_name": family, "time_range": {"start_timestamp_micros": timestamp}}
            deleted["time_range"]["end_timestamp_micros"] = end
            return [{"delete_from_column": {**deleted, "column_qualifier": q}} for q in (b"q", b"r")]
        return [{"delete_from_family": {"family_name": family}} if roll < 0.98 else {"delete_from_row": {}}]

    def write(self):
        random, entries = self.random, []
        for _ in range(random.choice([1, 1, 3])):
            mutations = [mutation for _ in range(random.randint(1, 3)) for mutation in self.mutations()]
            entry = bigtable.MutateRowsRequest.Entry(row_key=random.choice(ROW_KEYS), mutations=mutations)
            if random.random() < 0.4 and any("add_to_cell" in mutation for mutation in mutations):
                entry.idempotency.token = b"%08d" % self.count
                self.attempts.append(entry)
            entries.append(entry)
        self.send(random.choice(self.serving()), entries)

    def retry(self):
        if self.attempts:
            self.send(self.random.choice(self.serving()), [self.random.choice(self.attempts[-4:])])

    def send(self, replica, entries):
        for entry in entries:
            token = entry.idempotency.token
            if not token or replica.store.get(replica.rows.token_key(entry.row_key, token)) is None:
                self.model.apply(entry.row_key, entry.mutations, token or object())
        request = WriteRequest(bigtable.MutateRowsRequest(entries=entries).SerializeToString())
        request.read_mutate_rows()
        replica.writer.write(request.writes)
        assert not any(write.error for write in request.writes)

    def write_receipt(self):
        """A row that nothing deletes, so that its presence shows that a write has arrived."""
        self.receipts.append(b"receipt %d" % len(self.receipts))
        mutations = [{"set_cell": {"family_name": "plain"}}]
        entry = bigtable.MutateRowsRequest.Entry(row_key=self.receipts[-1], mutations=mutations)
        self.send(self.random.choice(self.serving()), [entry])
        self.tokens.append((self.replicas.point(), set(self.receipts)))

    def drop(self):
        prefix = self.random.choice(ROW_KEYS)
        self.random.choice(self.serving()).writer.drop(span_of_prefix(prefix))
        self.model.remove(lambda key, *_: key.startswith(prefix))

    def ship(self):
        if self.replicas.links:
            self.random.choice(self.replicas.links).step()

    def ship_out_of_order(self):
        if links := [link for link in self.replicas.links if not link.is_cut]:
            link = self.random.choice(links)
            changes = link.source.log.read_after(0)
            for change in self.random.sample(changes, min(len(changes), 3)):
                # What a lone cluster wrote reaches a new one in its copy of the table, and never over a link.
                effects = [effect for effect in change.effects() if commit_of(effect.stamp)[1] != UNREPLICATED]
                if effects and link.target in self.serving():
                    link.target.receive(effects)

    def fold(self):
        self.replicas.fold_step()

    def catch_up(self):
        for link in self.replicas.links:
            link.catch_up()
        self.fold()

    def isolate(self):
        self.instance.isolated = {cluster.number for cluster in self.clusters if self.random.random() < 0.3}

    def crash(self):
        self.disk.commits_left = self.random.randrange(12)
        with suppress(Unavailable):
            self.grow()
            for _ in range(3):
                self.catch_up()
        self.restart()

    def grow(self):
        """Take the next step of adding a cluster."""
        *others, newest = clusters = self.record.clusters
        if not newest.creation and len(clusters) < len(self.clusters):
            clusters = (*clusters, replace(self.clusters[len(clusters)], creation="operation"))
        elif self.replicas.on(newest) is None:
            self.replicas.add(self.schema, newest)
        elif self.replicas.has_caught_up(newest):
            clusters = (*others, replace(newest, creation=""))
        self.record = self.instance.record = InstanceRecord(clusters)

    def check(self):
        seen = [contents(replica) for replica in self.serving()]
        for cells in seen:
            for (key, family, qualifier, timestamp), value in of_family(cells, "pair".__eq__).items():
                assert cells.get((key, family, b"r" if qualifier == b"q" else b"q", timestamp)) == value
        for point, receipts in self.tokens[-5:]:
            if self.replicas.has_passed(point):
                assert all(receipts <= {cell[0] for cell in cells} for cells in seen)

    def run(self):
        weights = {
            self.write: 30,
            self.retry: 8,
            self.write_receipt: 4,
            self.drop: 2,
            self.ship: self.random.choice([5, 30]),
            self.ship_out_of_order: 6,
            self.fold: 6,
            self.catch_up: 4,
            self.isolate: 4,
            self.crash: 3,
            self.grow: 4,
        }
        for action in self.random.choices(list(weights), list(weights.values()), k=STEPS):
            action()
            self.check()
        self.instance.isolated.clear()
        for _ in range(6):
            self.grow()
            self.catch_up()
        self.replicas.settle()


@pytest.mark.parametrize("seed", range(int(os.environ.get("PLACEMAT_SEEDS", "12"))))
@on_fiber
def test_clusters_end_identical_with_every_undeleted_add_counted_once(seed, monkeypatch):
    if seed % 2:  # Cut links soon let the log go, and are rebuilt a row at a time.
        monkeypatch.setattr(link_module, "MAX_BACKLOG_BYTES", 8000)
        monkeypatch.setattr(marks, "PAGE_BYTES", 1)
    if seed % 3:  # A row's marks are then partly packed and partly loose.
        monkeypatch.setattr(row_marks, "MAX_PACK_BYTES", 100 * (seed % 3))
    simulation = Simulation(seed)
    simulation.run()

    replicas = simulation.replicas
    first, second, third = map(contents, simulation.serving())
    assert first == second == third
    expected = simulation.model.contents()
    # Which excess versions are collected depends on what each cluster had seen, so those are only bounded.
    assert of_family(first, "capped".__ne__) == of_family(expected, "capped".__ne__)
    capped = of_family(first, "capped".__eq__)
    assert capped.items() <= expected.items()
    assert all(sum(cell[0] == key for cell in capped) <= 2 for key in ROW_KEYS)
    assert all(replicas.has_passed(point) for point, _ in simulation.tokens)

    simulation.clock.advance(3600)
    replicas.settle()
    for replica in replicas.all:
        kinds = {key[len(replica.rows.prefix) :][:1] for key, _ in replica.store.scan(b"", b"\xff").entries}
        assert not kinds & {b"m", b"i"}
    simulation.disk.stores.close()


@on_fiber
def test_an_add_counts_once_though_a_retry_or_a_second_delivery_races_its_folding():
    simulation = with_clusters(3)
    first, second, third = simulation.serving()
    attempt = bigtable.MutateRowsRequest.Entry(
        row_key=b"a", mutations=[add_to_cell("sum", int_value=1)], idempotency={"token": b"12345678"}
    )
    simulation.send(first, [attempt])
    [change] = first.log.read_after(0)
    simulation.fold()
    simulation.send(second, [attempt])
    for link in simulation.replicas.links:
        if link.source is first:
            link.catch_up()
    simulation.fold()
    simulation.replicas.settle()
    assert not third.has_marks()
    third.receive(change.effects())
    assert [list(contents(replica).values()) for replica in simulation.serving()] == [[(1).to_bytes(8)]] * 3
    simulation.disk.stores.close()


class Streamed(Simulation):
    """After each step, a new reader takes a few changes from the first cluster, up to some end time or none."""

    schema = replace(SCHEMA, stream_retention_micros=10**12)
    clock_steps_seconds = (0,)

    def __init__(self, seed):
        super().__init__(seed)
        self.start_micros = self.replicas.all[0].log.window.opened_micros
        self.bookmark, self.delivered = None, []

    def reader(self, end_micros=NEVER):
        table = Table("table", self.schema, self.instance, self.replicas)
        reader = Reader(table, self.replicas.all[0], Partition(b"", b""), end_micros)
        if self.bookmark is None:
            reader.start_at(self.start_micros)
        else:
            reader.resume([self.bookmark])
        return reader

    def take(self, reader, count):
        for change in islice(filter(None, reader.read()), count):
            assert self.bookmark is None or commit_of(change.stamp)[0] >= self.bookmark.watermark_micros
            self.delivered.append(change)
            self.bookmark = reader.bookmark()
        self.bookmark = reader.bookmark()

    def check(self):
        # Not `randint`, whose use of the generator depends on the range, and so on how fast the test runs.
        elapsed_micros = round(self.random.random() * (self.clock.now_micros() - self.start_micros))
        end_micros = self.random.choice([NEVER, self.start_micros + elapsed_micros])
        self.take(self.reader(end_micros), self.random.choice([1, 3, 50]))


@pytest.mark.parametrize("seed", range(int(os.environ.get("PLACEMAT_SEEDS", "4"))))
@on_fiber
def test_a_change_stream_gives_each_change_once_and_never_before_its_watermark(seed):
    simulation = Streamed(seed)
    simulation.run()
    simulation.take(simulation.reader(), None)
    delivered, simulation.bookmark = simulation.delivered, None

    assert sorted(map(repr, delivered)) == sorted(map(repr, filter(None, simulation.reader().read())))
    written = {edit.value for change in delivered for edit in change.edits if edit.kind == SET}
    assert set(of_family(contents(simulation.serving()[0]), "plain".__eq__).values()) <= written
    simulation.disk.stores.close()


def with_clusters(count):
    simulation = Simulation(0)
    simulation.record = InstanceRecord(tuple(simulation.clusters[:count]))
    simulation.restart()
    simulation.catch_up()
    return simulation


def set_rows(simulation, replica, row_keys):
    mutations = [{"set_cell": {"family_name": "plain"}}]
    simulation.send(replica, [bigtable.MutateRowsRequest.Entry(row_key=key, mutations=mutations) for key in row_keys])


@pytest.mark.parametrize("restarts", [False, True])
@on_fiber
def test_a_drop_that_fails_between_its_steps_is_finished_before_the_next_write(restarts, monkeypatch):
    monkeypatch.setattr(writer, "ROWS_PER_DROP_STEP", 3)
    simulation = with_clusters(1)
    set_rows(simulation, simulation.serving()[0], [b"a", *(b"b%d" % number for number in range(10)), b"c"])
    simulation.disk.commits_left = 2
    with pytest.raises(Unavailable):
        simulation.replicas.drop(span_of_prefix(b"b"))
    assert len(contents(simulation.serving()[0])) == 6
    simulation.disk.commits_left = None
    if restarts:
        simulation.restart()
        assert len(contents(simulation.serving()[0])) == 2
    set_rows(simulation, simulation.serving()[0], [b"b9"])
    simulation.restart()
    assert [cell[0] for cell in contents(simulation.serving()[0])] == [b"a", b"b9", b"c"]
    simulation.disk.stores.close()


@on_fiber
def test_a_drop_has_reached_every_connected_cluster_when_it_returns():
    simulation = with_clusters(3)
    set_rows(simulation, simulation.serving()[0], [b"a"])
    simulation.catch_up()
    simulation.instance.isolated = {1}
    simulation.replicas.drop(WHOLE_TABLE)
    assert [len(contents(replica)) for replica in simulation.serving()] == [1, 0, 0]
    simulation.disk.stores.close()


@on_fiber
def test_a_change_that_its_target_refuses_is_sent_again(monkeypatch):
    def refuse(*_):
        raise FailedPrecondition("refused")

    simulation = with_clusters(2)
    set_rows(simulation, simulation.serving()[0], [b"a"])
    target = simulation.serving()[1]
    set_rows(simulation, target, [b"later"])  # So that applying the earlier change has to look at the store.
    with monkeypatch.context() as patch:
        patch.setattr(target.store, "scan", refuse)
        with pytest.raises(FailedPrecondition):
            next(link for link in simulation.replicas.links if link.target is target).catch_up()
    simulation.catch_up()
    assert len(contents(target)) == 2
    simulation.disk.stores.close()


@on_fiber
def test_late_edits_to_a_row_without_marks_cost_one_look_at_the_store():
    simulation = with_clusters(2)
    first, second = simulation.serving()
    mutations = [{"set_cell": {"family_name": "plain", "column_qualifier": b"%d" % n}} for n in range(100)]
    simulation.send(first, [bigtable.MutateRowsRequest.Entry(row_key=b"a", mutations=mutations)])
    set_rows(simulation, second, [b"later"])
    scan, scans = second.store.scan, []
    second.store.scan = lambda *arguments: scans.append(arguments) or scan(*arguments)
    second.receive(first.log.read_after(0)[0].effects())
    assert len(scans) == 1
    assert len(contents(second)) == 101
    simulation.disk.stores.close()


def added_and_deleted(millis):
    time_range = {"start_timestamp_micros": millis * 1000, "end_timestamp_micros": millis * 1000 + 1000}
    deleted = {"family_name": "sum", "column_qualifier": b"q", "time_range": time_range}
    return [add_to_cell("sum", millis * 1000, int_value=1000), {"delete_from_column": deleted}]


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ([add_to_cell("sum", 0, int_value=1000), {"delete_from_row": {}}] * 50, []),
        ([*chain(*map(added_and_deleted, range(1, 100, 2)))], [*chain(*map(added_and_deleted, range(2, 100, 2)))]),
    ],
    ids=["one scope", "a version each"],
)
@on_fiber
def test_many_late_deletes_read_the_marks_of_later_edits_once(earlier, later, monkeypatch):
    def send(replica, mutations):
        simulation.send(replica, [bigtable.MutateRowsRequest.Entry(row_key=b"a", mutations=[m]) for m in mutations])

    monkeypatch.setattr(row_marks, "MAX_PACK_BYTES", 0)
    simulation = with_clusters(2)
    first, second = simulation.serving()
    send(first, earlier)
    send(second, later + [add_to_cell("sum", 0, int_value=1)] * 100)
    scan, pages = second.store.scan, []
    second.store.scan = lambda *arguments: pages.append(scan(*arguments)) or pages[-1]
    second.receive(first.log.read_after(0)[0].effects())
    assert sum(len(page.entries) for page in pages) < 200
    assert list(map(int.from_bytes, contents(second).values())) == [100]
    simulation.disk.stores.close()


@on_fiber
def test_a_new_cluster_is_not_copied_from_one_that_is_cut_off():
    simulation = with_clusters(2)
    simulation.instance.down = {1}
    set_rows(simulation, simulation.serving()[1], [b"a"])
    simulation.grow()
    simulation.grow()
    assert len(contents(simulation.replicas.all[2])) == 1
    simulation.disk.stores.close()
