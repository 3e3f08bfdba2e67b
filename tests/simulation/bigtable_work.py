"""Bigtable workloads. `workloads.py` says what each must offer."""

from collections import Counter
from contextlib import suppress

from placemat.rpc.services import BIGTABLE, BIGTABLE_INSTANCE_ADMIN, TABLE_ADMIN
from placemat.runtime.errors import AlreadyExists, NotFound
from tests.simulation.workloads import Possible

PROJECT = "projects/p"
INSTANCE = f"{PROJECT}/instances/stockroom"
TABLE = f"{INSTANCE}/tables/items"
REGIONS = {"stock-west": "us-west1", "stock-east": "us-east4", "stock-north": "europe-north1"}
VIEWS = {
    "by_tag": "SELECT plain['tag'] AS tag, _key, plain['left'] AS amount FROM items ORDER BY tag, _key",
    "per_tag": "SELECT plain['tag'] AS tag, COUNT(*) AS n, MAX(plain['left']) AS most FROM items GROUP BY tag",
}
SUM_FAMILY = {"value_type": {"aggregate_type": {"input_type": {"int64_type": {}}, "sum": {}}}}


def set_up(caller, clusters):
    """Each cluster has an app profile of its own name."""
    caller.complete(
        BIGTABLE_INSTANCE_ADMIN,
        "CreateInstance",
        parent=PROJECT,
        instance_id="stockroom",
        instance={"display_name": "Stock"},
        clusters={name: describe_cluster(name) for name in clusters},
    )
    for name in clusters:
        profile = {"single_cluster_routing": {"cluster_id": name, "allow_transactional_writes": True}}
        fields = {"app_profile_id": name, "app_profile": profile, "ignore_warnings": True}
        caller.call(BIGTABLE_INSTANCE_ADMIN, "CreateAppProfile", parent=INSTANCE, **fields)
    families = {"plain": {"gc_rule": {"max_num_versions": 1}}, "sum": SUM_FAMILY}
    caller.call(TABLE_ADMIN, "CreateTable", parent=INSTANCE, table_id="items", table={"column_families": families})
    for name in VIEWS:
        create_view(caller, f"{INSTANCE}/materializedViews/{name}", VIEWS[name])


def rows_of(caller, cluster, prefix=b"", table=TABLE):
    """`{row key: {qualifier: value}}`, for the rows that start with `prefix`."""
    rows, span = {}, {"start_key_closed": prefix, "end_key_open": prefix + b"\xff"}
    for response in caller.stream(
        BIGTABLE, "ReadRows", table_name=table, app_profile_id=cluster, rows={"row_ranges": [span]}
    ):
        for chunk in response.chunks:
            if chunk.row_key:
                row = rows.setdefault(chunk.row_key, {})
            if chunk.HasField("qualifier"):
                qualifier = chunk.qualifier.value
            row.setdefault(qualifier, chunk.value)
    return rows


def set_cells(**values):
    cell = {"family_name": "plain", "timestamp_micros": 1000}
    return [{"set_cell": {**cell, "column_qualifier": name.encode(), "value": value}} for name, value in values.items()]


def add_one():
    cell = {"family_name": "sum", "column_qualifier": {"raw_value": b"q"}, "input": {"int_value": 1}}
    return {"add_to_cell": {**cell, "timestamp": {"raw_timestamp_micros": 0}}}


def on_row(caller, method, cluster, key, table=TABLE, **fields):
    return caller.call(BIGTABLE, method, table_name=table, app_profile_id=cluster, row_key=key, **fields)


class _Workload:
    callers = 1

    def __init__(self, clusters, now_seconds):
        self.expire_time = {"seconds": now_seconds + 30 * 24 * 3600}
        self.clusters = clusters
        self.home = clusters[0]


class Counters(_Workload):
    """Two cells that one call increments together, and a sum that every cluster adds to."""

    callers = 2

    def __init__(self, *setting):
        super().__init__(*setting)
        self.tried, self.acknowledged, self.given = Counter(), Counter(), set()

    def step(self, caller, random):
        kind = random.choice([b"left", b"q"])
        self.tried[kind] += 1
        if kind == b"left":
            rule = {"family_name": "plain", "increment_amount": 1}
            rules = [{**rule, "column_qualifier": name} for name in (b"left", b"right")]
            row = on_row(caller, "ReadModifyWriteRow", self.home, b"count", rules=rules).row
            [value] = {column.cells[0].value for column in row.families[0].columns}
            assert value not in self.given, "An increment was lost."
            self.given.add(value)
        else:
            on_row(caller, "MutateRow", random.choice(self.clusters), b"count", mutations=[add_one()])
        self.acknowledged[kind] += 1

    def verify(self, caller):
        row = rows_of(caller, self.home, b"count").get(b"count", {})
        assert row.get(b"left") == row.get(b"right"), "Half of an increment was applied."
        for kind in self.tried:
            count = int.from_bytes(row.get(kind, b""))
            assert self.acknowledged[kind] <= count <= self.tried[kind], "An increment was lost, or counted twice."
            self.acknowledged[kind] = self.tried[kind] = count


class Claims(_Workload):
    """Callers race to fill empty rows, of which each goes to one of them."""

    callers = 2

    def __init__(self, *setting):
        super().__init__(*setting)
        self.winners, self.next = {}, 0

    def step(self, caller, random):
        number, mark = self.next, random.randbytes(4)
        key = b"claim%d" % number
        claim = set_cells(tag=b"%d" % (number % 3), left=mark)
        if not on_row(caller, "CheckAndMutateRow", self.home, key, false_mutations=claim).predicate_matched:
            assert self.winners.setdefault(key, mark) == mark, "Two callers won one row."
        self.next = max(self.next, number + 1)

    def verify(self, caller):
        found = {key: row[b"left"] for key, row in rows_of(caller, self.home, b"claim").items()}
        assert self.winners.items() <= found.items(), "A conditional write was lost."
        self.winners = found


class WideRows(_Workload):
    """A row that is stored in several pieces, or at times in one, and is replaced whole."""

    def __init__(self, *setting):
        super().__init__(*setting)
        self.home = self.clusters[-1]
        self.row = Possible("The wide row", frozenset())

    def step(self, caller, random):
        if random.random() < 0.3:
            return self.row.allows(self._read(caller))
        value = random.randbytes(2) * 600
        cells = {f"c{number}": value for number in random.sample(range(30), random.choice([2, 12, 20]))}
        written = {name.encode(): value for name in cells}
        if random.random() < 0.5:
            mutations, change = set_cells(**cells), lambda row: frozenset((dict(row) | written).items())
        else:
            mutations, change = [{"delete_from_row": {}}, *set_cells(**cells)], lambda _: frozenset(written.items())
        with self.row.changing(change):
            return on_row(caller, "MutateRow", self.home, b"wide", mutations=mutations)

    def verify(self, caller):
        self.row.is_now(self._read(caller))

    def _read(self, caller):
        return frozenset(rows_of(caller, self.home, b"wide").get(b"wide", {}).items())


class Drops(_Workload):
    """Rows are added under a prefix, and dropped all together."""

    def __init__(self, *setting):
        super().__init__(*setting)
        self.keys = Possible("The rows that get dropped", frozenset())

    def step(self, caller, random):
        if random.random() < 0.2:
            with self.keys.changing(lambda _: frozenset()):
                caller.call(TABLE_ADMIN, "DropRowRange", name=TABLE, row_key_prefix=b"drop")
        else:
            key = b"drop%d" % random.randrange(20)
            cells = set_cells(tag=b"%d" % random.randrange(3), left=random.randbytes(4))
            with self.keys.changing(lambda keys: keys | {key}):
                on_row(caller, "MutateRow", self.home, key, mutations=cells)

    def verify(self, caller):
        self.keys.is_now(frozenset(rows_of(caller, self.home, b"drop")))


class Upheavals(_Workload):
    """A view, a family, a change stream, a table and a cluster come and go."""

    def __init__(self, *setting):
        super().__init__(*setting)
        self.tables = Possible("The spare table", False)

    def step(self, caller, random):
        with suppress(AlreadyExists, NotFound):
            random.choice([self._view, self._family, self._stream, self._table, self._cluster])(
                caller, random.random() < 0.6
            )

    def verify(self, caller):
        tables = caller.listing(TABLE_ADMIN, "ListTables", "tables", parent=INSTANCE)
        self.tables.is_now(f"{INSTANCE}/tables/spare" in [table.name for table in tables])

    def _view(self, caller, creates):
        if creates:
            create_view(caller, f"{INSTANCE}/materializedViews/late", VIEWS["by_tag"])
        else:
            caller.call(BIGTABLE_INSTANCE_ADMIN, "DeleteMaterializedView", name=f"{INSTANCE}/materializedViews/late")

    def _family(self, caller, creates):
        change = {"id": "spare", **({"create": {}} if creates else {"drop": True})}
        caller.call(TABLE_ADMIN, "ModifyColumnFamilies", name=TABLE, modifications=[change])

    def _stream(self, caller, creates):
        table = {"name": TABLE, "change_stream_config": {"retention_period": {"seconds": 86400}} if creates else None}
        caller.call(TABLE_ADMIN, "UpdateTable", table=table, update_mask={"paths": ["change_stream_config"]})

    def _table(self, caller, creates):
        with self.tables.changing(lambda _: creates):
            if creates:
                caller.call(TABLE_ADMIN, "CreateTable", parent=INSTANCE, table_id="spare", table={})
            else:
                caller.call(TABLE_ADMIN, "DeleteTable", name=f"{INSTANCE}/tables/spare")

    def _cluster(self, caller, creates):
        name = "stock-north"
        if creates:
            caller.call(
                BIGTABLE_INSTANCE_ADMIN,
                "CreateCluster",
                parent=INSTANCE,
                cluster_id=name,
                cluster=describe_cluster(name),
            )
        else:
            caller.call(BIGTABLE_INSTANCE_ADMIN, "DeleteCluster", name=f"{INSTANCE}/clusters/{name}")


class Copies(_Workload):
    """The table is backed up and restored beside itself. Both are deleted again."""

    def step(self, caller, random):
        cluster = f"{INSTANCE}/clusters/{self.home}"
        with suppress(AlreadyExists, NotFound):
            if random.random() < 0.2:
                caller.call(TABLE_ADMIN, "DeleteBackup", name=f"{cluster}/backups/nightly")
                caller.call(TABLE_ADMIN, "DeleteTable", name=f"{INSTANCE}/tables/copy")
            elif random.random() < 0.5:
                backup = {"source_table": TABLE, "expire_time": self.expire_time}
                caller.call(TABLE_ADMIN, "CreateBackup", parent=cluster, backup_id="nightly", backup=backup)
            else:
                caller.call(
                    TABLE_ADMIN, "RestoreTable", parent=INSTANCE, table_id="copy", backup=f"{cluster}/backups/nightly"
                )

    def verify(self, caller):
        with suppress(NotFound):
            first, *others = (rows_of(caller, each, table=f"{INSTANCE}/tables/copy") for each in self.clusters)
            assert all(rows == first for rows in others), "The clusters differ in a restored table."
            assert first.get(b"count", {}).get(b"left") == first.get(b"count", {}).get(b"right"), (
                "Half of a row was restored."
            )


class Replicas(_Workload):
    """Only checks that the clusters agree."""

    callers = 0

    def verify(self, caller):
        first, *others = (rows_of(caller, cluster) for cluster in self.clusters)
        assert all(rows == first for rows in others), "The clusters differ."


WORKLOADS = [Counters, Claims, WideRows, Drops, Upheavals, Copies, Replicas]


def describe_cluster(name):
    return {"location": f"{PROJECT}/locations/{REGIONS[name]}-b", "serve_nodes": 1}


def create_view(caller, name, query):
    instance, view_id = name.split("/materializedViews/")
    fields = {"materialized_view_id": view_id, "materialized_view": {"query": query}}
    caller.call(BIGTABLE_INSTANCE_ADMIN, "CreateMaterializedView", parent=instance, **fields)
