"""Bigtable's share of the load, on the simulation's instance: two clusters, an index and a GROUP BY view."""

from collections import Counter
from itertools import count

from placemat.rpc.control_requests import ClearFaults, Fault
from placemat.rpc.services import BIGTABLE, BIGTABLE_INSTANCE_ADMIN, TABLE_ADMIN
from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, Unavailable
from tests.simulation import bigtable_work
from tests.simulation.bigtable_work import INSTANCE, PROJECT, SUM_FAMILY, TABLE, add_one, on_row, rows_of, set_cells
from tests.soak.callers import role

CLUSTERS = ["stock-west", "stock-east"]
EVENTS = f"{INSTANCE}/tables/events"
"""It has a change stream, and cells that age out."""
BLOBS = f"{PROJECT}/instances/attic/tables/blobs"
"""It has one cluster, and enough bytes to fill a slow reader's buffers."""

_ITEMS = 2000
_BLOBS = 400
_DAY_SECONDS = 24 * 3600


def item_key(random):
    return b"item%04d" % random.randrange(_ITEMS)


def item_cells(random):
    """The two amounts of an item are always alike."""
    amount = b"%d" % random.randrange(10**6)
    return set_cells(tag=b"%d" % random.randrange(200), left=amount, right=amount)


class Bigtable:
    def __init__(self, caller, server):
        self._server = server
        self._numbers = count()
        self._increments, self._adds, self._doubtful_adds = Counter(), Counter(), Counter()
        self._stream_token = None
        self._upheaval = fibers.Lock()
        bigtable_work.set_up(caller, CLUSTERS)
        _route_to_clusters(caller)
        self._wide, self._drops = bigtable_work.WideRows(CLUSTERS, 0), bigtable_work.Drops(CLUSTERS, 0)
        rule = {"union": {"rules": [{"max_num_versions": 3}, {"max_age": {"seconds": _DAY_SECONDS}}]}}
        stream = {"retention_period": {"seconds": _DAY_SECONDS}}
        families = {"plain": {"gc_rule": rule}, "sum": SUM_FAMILY}
        _create_table(caller, EVENTS, column_families=families, change_stream_config=stream)
        _create_table(caller, BLOBS, column_families={"plain": {}})
        entries = [{"row_key": b"%03d" % n, "mutations": set_cells(q=bytes(12_000))} for n in range(_BLOBS)]
        _mutate_rows(caller, BLOBS, "", entries)

    def verify(self, caller):
        for workload in (self._wide, self._drops, bigtable_work.Replicas(CLUSTERS, 0)):
            workload.verify(caller)
        _check_items(rows_of(caller, CLUSTERS[0], b"item"))
        counted = {key: int.from_bytes(row[b"n"]) for key, row in rows_of(caller, CLUSTERS[0], b"count").items()}
        assert counted == self._increments, "An increment was lost, or counted twice."
        for cluster in CLUSTERS:
            sums = rows_of(caller, cluster, b"sum", EVENTS)
            for key, added in self._adds.items():
                excess = int.from_bytes(sums[key][b"q"]) - added
                assert 0 <= excess <= self._doubtful_adds[key], "An add was lost, or counted twice despite its token."

    @role(2, 1, Unavailable)
    def use_the_nearest_cluster(self, caller, random):
        """It may be one that is being added or deleted."""
        on_row(caller, "MutateRow", "nearest", item_key(random), mutations=item_cells(random))
        _check_items(rows_of(caller, "nearest", item_key(random)))

    @role(26, 1)
    def write_item(self, caller, random):
        column = {"family_name": "plain", "column_qualifier": b"tag"}
        deletes = [{"delete_from_row": {}}, {"delete_from_family": {"family_name": "plain"}}]
        deletes.append({"delete_from_column": column})
        mutations = item_cells(random) if random.random() < 0.8 else [random.choice(deletes)]
        on_row(caller, "MutateRow", random.choice([*CLUSTERS, ""]), item_key(random), mutations=mutations)

    @role(4, 2)
    def write_items(self, caller, random):
        entries = [{"row_key": item_key(random), "mutations": item_cells(random)} for _ in range(20)]
        _mutate_rows(caller, TABLE, random.choice(CLUSTERS), entries)

    @role(8, 1)
    def write_item_if_absent(self, caller, random):
        on_row(caller, "CheckAndMutateRow", CLUSTERS[0], item_key(random), false_mutations=item_cells(random))

    @role(8, 1)
    def increment(self, caller, random):
        key = b"count%d" % random.randrange(8)
        rule = {"family_name": "plain", "column_qualifier": b"n", "increment_amount": 1}
        on_row(caller, "ReadModifyWriteRow", CLUSTERS[0], key, rules=[rule])
        self._increments[key] += 1

    @role(8, 2)
    def add_twice_with_one_token(self, caller, random):
        key, token, began_seconds = b"sum%d" % random.randrange(8), random.randbytes(16), self._server.now_seconds()
        for cluster in random.choices(CLUSTERS, k=2):
            on_row(caller, "MutateRow", cluster, key, EVENTS, mutations=[add_one()], idempotency={"token": token})
        self._adds[key] += 1
        self._doubtful_adds[key] += self._server.now_seconds() - began_seconds > 600  # The token may have expired.

    @role(12, 1)
    def write_event(self, caller, random):
        cell = {"family_name": "plain", "timestamp_micros": -1, "value": random.randbytes(100)}
        key = b"event%d" % random.randrange(1000)
        on_row(caller, "MutateRow", random.choice(CLUSTERS), key, EVENTS, mutations=[{"set_cell": cell}])

    @role(2, 1)
    def write_blob(self, caller, random):
        key = b"%03d" % random.randrange(_BLOBS)
        on_row(caller, "MutateRow", "", key, BLOBS, mutations=set_cells(q=random.randbytes(12_000)))

    @role(1, 1)
    def write_wide_row(self, caller, random):
        self._wide.step(caller, random)

    @role(1, 1)
    def drop_rows(self, caller, random):
        self._drops.step(caller, random)

    @role(26, 1)
    def read_items(self, caller, random):
        _check_items(rows_of(caller, random.choice(CLUSTERS), item_key(random)[: random.choice([8, 8, 7])]))

    @role(4, 2)
    def scan_with_a_new_filter(self, caller, random):
        chain = [{"row_key_regex_filter": b"item.*|%d" % next(self._numbers)}, {"cells_per_row_limit_filter": 1}]
        fields = {"filter": {"chain": {"filters": chain}}, "rows_limit": 100, "reversed": random.random() < 0.5}
        list(caller.stream(BIGTABLE, "ReadRows", table_name=TABLE, **fields))

    @role(8, 2, FailedPrecondition)  # A step of the clock may expire the prepared query.
    def query(self, caller, random):
        tag = random.randrange(200)
        sql = random.choice(
            [
                f"SELECT _key, amount FROM by_tag WHERE tag = b'{tag}'",
                f"SELECT n, most FROM per_tag WHERE tag = b'{tag}'",
                f"SELECT plain['left'], {next(self._numbers)} FROM items WHERE _key >= {item_key(random)!r} LIMIT 20",
            ]
        )
        prepared = caller.call(BIGTABLE, "PrepareQuery", instance_name=INSTANCE, query=sql, proto_format={})
        list(caller.stream(BIGTABLE, "ExecuteQuery", instance_name=INSTANCE, prepared_query=prepared.prepared_query))

    @role(1, 1, InvalidArgument)  # After a step of the clock, the stream may have been trimmed past the token.
    def follow_changes(self, caller, random):
        token, self._stream_token = self._stream_token, None
        start = {"continuation_tokens": {"tokens": [token]}} if token else {}
        fields = {"table_name": EVENTS, "app_profile_id": CLUSTERS[0], "heartbeat_duration": {"nanos": 300_000_000}}
        for response in caller.stream(BIGTABLE, "ReadChangeStream", **fields, **start):
            if response.HasField("heartbeat"):
                self._stream_token = response.heartbeat.continuation_token
                return

    @role(1, 6)
    def use_a_table_briefly(self, caller, random):
        number = next(self._numbers)
        instance = random.choice([INSTANCE, f"{PROJECT}/instances/brief-{number}"])
        table, view = f"{instance}/tables/brief{number}", f"{instance}/materializedViews/of_brief{number}"
        _create_table(caller, table, column_families={"plain": {}})
        bigtable_work.create_view(caller, view, bigtable_work.VIEWS["per_tag"].replace("items", f"brief{number}"))
        _mutate_rows(caller, table, "", [{"row_key": b"%d" % n, "mutations": item_cells(random)} for n in range(50)])
        caller.call(BIGTABLE_INSTANCE_ADMIN, "DeleteMaterializedView", name=view)
        if instance == INSTANCE:
            caller.call(TABLE_ADMIN, "DeleteTable", name=table)
        else:
            caller.call(BIGTABLE_INSTANCE_ADMIN, "DeleteInstance", name=instance)

    @role(1, 30)
    def back_up_and_restore(self, caller, random):
        """The backup is left to expire, and the table to be reclaimed."""
        name, cluster = f"copy{next(self._numbers)}", f"{INSTANCE}/clusters/{CLUSTERS[0]}"
        backup = {"source_table": TABLE, "expire_time": {"seconds": self._server.now_seconds() + 5 * _DAY_SECONDS}}
        caller.complete(TABLE_ADMIN, "CreateBackup", parent=cluster, backup_id=name, backup=backup)
        with self._upheaval:
            caller.complete(
                TABLE_ADMIN, "RestoreTable", parent=INSTANCE, table_id=name, backup=f"{cluster}/backups/{name}"
            )
        _check_items(rows_of(caller, CLUSTERS[1], b"item0", f"{INSTANCE}/tables/{name}"))
        caller.call(TABLE_ADMIN, "DeleteTable", name=f"{INSTANCE}/tables/{name}")

    @role(1, 45)
    def upset_replication(self, caller, random):
        with self._upheaval:
            if random.random() < 0.5:
                caller.ask(Fault("isolate", f"{INSTANCE}/clusters/{CLUSTERS[1]}"), object)
                fibers.sleep(random.random() * 2)
                caller.ask(ClearFaults(), object)
            else:
                fields = {"cluster_id": "stock-north", "cluster": bigtable_work.describe_cluster("stock-north")}
                caller.complete(BIGTABLE_INSTANCE_ADMIN, "CreateCluster", parent=INSTANCE, **fields)
                caller.call(BIGTABLE_INSTANCE_ADMIN, "DeleteCluster", name=f"{INSTANCE}/clusters/stock-north")


def _route_to_clusters(caller):
    """The default profile keeps to the two that stay."""
    anywhere = {"multi_cluster_routing_use_any": {}}
    caller.call(
        BIGTABLE_INSTANCE_ADMIN, "CreateAppProfile", parent=INSTANCE, app_profile_id="nearest", app_profile=anywhere
    )
    default = {"name": f"{INSTANCE}/appProfiles/default", "multi_cluster_routing_use_any": {"cluster_ids": CLUSTERS}}
    caller.complete(BIGTABLE_INSTANCE_ADMIN, "UpdateAppProfile", app_profile=default)


def _create_table(caller, name, **table):
    instance, table_id = name.split("/tables/")
    caller.call(TABLE_ADMIN, "CreateTable", parent=instance, table_id=table_id, table=table)


def _mutate_rows(caller, table, cluster, entries):
    responses = caller.stream(BIGTABLE, "MutateRows", table_name=table, app_profile_id=cluster, entries=entries)
    statuses = [entry.status for response in responses for entry in response.entries]
    assert [status.code for status in statuses] == [0] * len(entries), max(statuses, key=lambda status: status.code)


def _check_items(rows):
    assert all(row.get(b"left") == row.get(b"right") for row in rows.values()), "Half of a row write was applied."
