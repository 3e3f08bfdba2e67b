from datetime import UTC, datetime, timedelta

import pytest
from google.api_core import exceptions
from google.cloud.bigtable import data
from google.cloud.bigtable.data import SetCell
from google.cloud.bigtable.data.read_modify_write_rules import AppendValueRule

import placemat
from tests.bigtable.clients import INSTANCE, Clients, add_to_cell, aggregate_family, contents

DAY = timedelta(days=1)
STREAM = {"retention_period": DAY}
FAMILIES = {"a": {}, "b": {}, "one": {"gc_rule": {"max_num_versions": 1}}, "sum": aggregate_family("sum")}


def now():
    return datetime.now(UTC)


def create(clients, table_id, families=FAMILIES, splits=()):
    table = {"column_families": families, "change_stream_config": STREAM}
    splits = [{"key": key} for key in splits]
    clients.tables.create_table({"parent": INSTANCE, "table_id": table_id, "table": table, "initial_splits": splits})
    return clients.table(table_id)


def configure(clients, name, config):
    table = {"name": name, "change_stream_config": config}
    return clients.tables.update_table(table=table, update_mask={"paths": ["change_stream_config"]}).result()


def open_stream(clients, table, **fields):
    request = {"table_name": table.table_name, "app_profile_id": table.app_profile_id, **fields}
    return clients.raw.read_change_stream(request, timeout=20)


def read(clients, table, **fields):
    """The DataChange messages up to now."""
    *messages, last = open_stream(clients, table, **{"end_time": now(), **fields})
    assert "close_stream" in last
    assert last.close_stream.status.code == 0
    return [message.data_change for message in messages if "data_change" in message]


def tokens(*given):
    return {"tokens": [{"token": token} if isinstance(token, str) else token for token in given]}


def keys(changes):
    return [change.row_key for change in changes]


def summary(change):
    mutations = []
    for chunk in change.chunks:
        kind = type(chunk.mutation).pb(chunk.mutation).WhichOneof("mutation")
        mutations.append(f"{kind} {getattr(chunk.mutation, kind).family_name}")
    return change.type_.name, change.row_key, mutations


def test_every_kind_of_write_is_recorded_and_replays_into_an_equal_table(bigtable):
    table, mirror = create(bigtable, "kinds"), create(bigtable, "mirror")
    start = now()
    table.mutate_row("r", [SetCell("a", "q", "1", 1000), SetCell("one", "q", "1", 1000), SetCell("one", "p", "", 0)])
    table.read_modify_write_row("r", [AppendValueRule("one", "p", "2"), AppendValueRule("one", "q", "2")])
    table.check_and_mutate_row("r", None, true_case_mutations=data.DeleteRangeFromColumn("a", "q", 1000, 3000))
    for _ in range(2):
        add = {"mutations": [add_to_cell("sum", int_value=-5)], "idempotency": {"token": b"12345678"}}
        bigtable.raw.mutate_row({"table_name": table.table_name, "row_key": b"r", **add})
    for key in ("d1", "d2", "x"):
        table.bulk_mutate_rows([data.RowMutationEntry(key, [SetCell("a", "q", "v"), SetCell("b", "q", "v")])])
    table.mutate_row("d2", data.DeleteAllFromFamily("a"))
    table.mutate_row("x", data.DeleteAllFromRow())
    table.mutate_row("absent", data.DeleteAllFromRow())
    bigtable.tables.drop_row_range({"name": table.table_name, "row_key_prefix": b"d"})

    changes = read(bigtable, table, start_time=start)
    both = ["delete_from_family a", "delete_from_family b"]
    assert list(map(summary, changes)) == [
        ("USER", b"r", ["set_cell a", "set_cell one", "set_cell one"]),
        ("USER", b"r", ["set_cell one", "set_cell one"]),
        ("GARBAGE_COLLECTION", b"r", ["delete_from_column one", "delete_from_column one"]),
        ("USER", b"r", ["delete_from_column a"]),
        ("USER", b"r", ["add_to_cell sum"]),
        *[("USER", key, ["set_cell a", "set_cell b"]) for key in (b"d1", b"d2", b"x")],
        ("USER", b"d2", both[:1]),
        ("USER", b"x", both),
        ("USER", b"d1", both),
        ("USER", b"d2", both[1:]),
    ]
    for index, change in enumerate(changes):
        assert change.done
        assert change.source_cluster_id == ("instance-c1" if change.type_.name == "USER" else "")
        assert all(start <= change.estimated_low_watermark <= later.commit_timestamp for later in changes[index:])
        assert read(bigtable, table, continuation_tokens=tokens(change.token)) == changes[index + 1 :]
        mutations = [chunk.mutation for chunk in change.chunks]
        bigtable.raw.mutate_row(table_name=mirror.table_name, row_key=change.row_key, mutations=mutations)
    assert contents(mirror) == contents(table)
    moment = changes[3].commit_timestamp
    assert list(map(summary, read(bigtable, table, start_time=moment, end_time=moment))) == [summary(changes[3])]


def test_a_large_value_comes_in_chunks(bigtable):
    table, start, value = create(bigtable, "large"), now(), bytes(range(256)) * 20_000
    table.mutate_row("r", [SetCell("a", "q", value), SetCell("b", "q", "small")])
    first, *rest = messages = read(bigtable, table, start_time=start)
    *pieces, small = [chunk for message in messages for chunk in message.chunks]
    assert (first.row_key, {message.type_.name for message in rest}) == (b"r", {"CONTINUATION"})
    assert [(message.done, bool(message.token)) for message in messages] == [(False, False)] * 4 + [(True, True)]
    assert b"".join(piece.mutation.set_cell.value for piece in pieces) == value
    assert [piece.chunk_info.last_chunk for piece in pieces] == [False] * 4 + [True]
    assert [piece.chunk_info.chunked_value_offset for piece in pieces] == [index << 20 for index in range(5)]
    assert "chunk_info" not in small


def test_partitions_follow_the_splits_and_their_tokens_merge(bigtable):
    table = create(bigtable, "parts", splits=[b"m"])
    found = bigtable.raw.generate_initial_change_stream_partitions(table_name=table.table_name)
    low, high = [response.partition for response in found]
    start = now()
    for key in "azbycx":
        table.mutate_row(key, SetCell("a", "q", "v"))
    lows, highs = (read(bigtable, table, partition=partition, start_time=start) for partition in (low, high))
    assert (keys(lows), keys(highs)) == ([b"a", b"b", b"c"], [b"z", b"y", b"x"])
    both = [{"partition": high, "token": highs[1].token}, {"partition": low, "token": lows[0].token}]
    merged = read(bigtable, table, continuation_tokens=tokens(*both))
    assert keys(merged) == [b"b", b"c", b"x"]
    assert keys(read(bigtable, table, continuation_tokens=tokens(merged[0].token))) == [b"c", b"x"]
    for given in (both[:1], both + both[:1], [], [lows[0].token], ["garbled"]):
        with pytest.raises(exceptions.InvalidArgument, match="token"):
            read(bigtable, table, continuation_tokens=tokens(*given))


def test_an_open_stream_sends_heartbeats_then_new_writes_and_ends_with_its_table(bigtable):
    table = create(bigtable, "live")
    table.mutate_row("before", SetCell("a", "q", "v"))
    start = now()
    stream = open_stream(bigtable, table, heartbeat_duration=timedelta(milliseconds=10))
    heartbeat = next(stream).heartbeat
    table.mutate_row("after", SetCell("a", "q", "v"))
    change = next(message.data_change for message in stream if "data_change" in message)
    assert change.row_key == b"after"
    assert start < heartbeat.estimated_low_watermark <= change.commit_timestamp
    assert keys(read(bigtable, table, continuation_tokens=tokens(heartbeat.continuation_token))) == [b"after"]
    bigtable.tables.delete_table(name=table.table_name)
    with pytest.raises(exceptions.NotFound):
        list(stream)


def test_a_stream_is_switched_on_and_off_and_checks_its_requests(bigtable, table):
    name, before = table.table_name, now()
    with pytest.raises(exceptions.FailedPrecondition, match="change_stream_config"):
        read(bigtable, table)
    for period in (timedelta(0), DAY / 2, 8 * DAY):
        with pytest.raises(exceptions.InvalidArgument, match="retention_period"):
            configure(bigtable, name, {"retention_period": period})
    configure(bigtable, name, STREAM)
    assert bigtable.tables.get_table(name=name).change_stream_config.retention_period == DAY
    for start, cause in [(before, "enabled"), (before - 2 * DAY, "retention"), (before + DAY, "future")]:
        with pytest.raises(exceptions.InvalidArgument, match=cause):
            read(bigtable, table, start_time=start)
    start = now()
    table.mutate_row("r", SetCell("b", "q", "v"))
    bigtable.tables.modify_column_families(name=name, modifications=[{"id": "b", "drop": True}])
    [change] = read(bigtable, table, start_time=start)
    assert "change_stream_config" not in configure(bigtable, name, None)
    table.mutate_row("unrecorded", SetCell("a", "q", "v"))
    configure(bigtable, name, STREAM)
    with pytest.raises(exceptions.InvalidArgument, match="earlier change stream"):
        read(bigtable, table, continuation_tokens=tokens(change.token))


def test_the_watermark_waits_for_an_isolated_cluster_and_an_end_time_loses_nothing(server, bigtable):
    instance = bigtable.create_instance(near="us-east4", far="europe-west1")
    instance.create_table(a={})
    configure(bigtable, instance.table_name, STREAM)
    near, far, start = instance.table("near"), instance.table("far"), now()
    with pytest.raises(exceptions.FailedPrecondition, match="single-cluster"):
        read(bigtable, instance.table())
    server.settle()
    server.isolate(instance.cluster("far"))
    far.mutate_row("early", SetCell("a", "q", "v"))
    end = now()
    near.mutate_row("late", SetCell("a", "q", "v"))
    stream = open_stream(bigtable, near, start_time=start, end_time=end, heartbeat_duration=timedelta(milliseconds=10))
    watermarks = [next(stream).heartbeat.estimated_low_watermark for _ in range(3)]
    server.clear_faults()
    [early] = [message.data_change for message in stream if "data_change" in message]
    assert (early.row_key, early.source_cluster_id) == (b"early", f"{instance.id}-far")
    assert start < max(watermarks) <= early.commit_timestamp < end
    assert keys(read(bigtable, near, continuation_tokens=tokens(early.token))) == [b"late"]
    assert keys(read(bigtable, near, start_time=end)) == [b"late"]

    start = now()
    bigtable.tables.drop_row_range({"name": instance.table_name, "delete_all_data_from_table": True})
    for table in (near, far):
        assert keys(read(bigtable, table, start_time=start)) == [b"early", b"late"]
    with pytest.raises(exceptions.InvalidArgument, match="cluster"):
        read(bigtable, far, continuation_tokens=tokens(early.token))


def test_a_token_survives_a_restart_but_not_the_retention(tmp_path):
    with placemat.Server(tmp_path), Clients() as clients:
        table, start = create(clients, "t", {"a": {"gc_rule": {"max_age": DAY}}}), now()
        for key in "xy":
            table.mutate_row(key, SetCell("a", "q", "v"))
        first, second = read(clients, table, start_time=start)
    with placemat.Server(tmp_path) as server, Clients() as clients:
        table = clients.table("t")
        assert read(clients, table, continuation_tokens=tokens(first.token)) == [second]
        server.advance_clock(2 * DAY.total_seconds())
        server.settle()
        with pytest.raises(exceptions.InvalidArgument, match="retention"):
            read(clients, table, continuation_tokens=tokens(first.token))
        aged = read(clients, table, start_time=start + 1.5 * DAY, end_time=now() + 2 * DAY)
        assert list(map(summary, aged)) == [("GARBAGE_COLLECTION", k, ["delete_from_column a"]) for k in (b"x", b"y")]
        configure(clients, table.table_name, {"retention_period": 7 * DAY})
        with pytest.raises(exceptions.InvalidArgument, match="trimmed"):
            read(clients, table, start_time=start)


def test_a_token_remembers_the_start_time_when_an_earlier_write_arrives_late(server, bigtable):
    instance = bigtable.create_instance(near="us-east4", far="europe-west1")
    instance.create_table(a={})
    configure(bigtable, instance.table_name, STREAM)
    near = instance.table("near")
    server.isolate(instance.cluster("far"))
    instance.table("far").mutate_row("before", SetCell("a", "q", "v"))
    start = now()
    near.mutate_row("first", SetCell("a", "q", "v"))
    stream = open_stream(bigtable, near, start_time=start)
    token = next(stream).data_change.token
    stream.cancel()
    server.clear_faults()
    server.settle()
    near.mutate_row("second", SetCell("a", "q", "v"))
    assert keys(read(bigtable, near, continuation_tokens=tokens(token))) == [b"second"]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_waiting_stream_ends_as_soon_as_its_cluster_is_down_or_deleted(server, bigtable, is_deleted):
    instance = bigtable.create_instance(near="us-east4", far="europe-west1")
    instance.create_table(a={})
    configure(bigtable, instance.table_name, STREAM)
    far, start = instance.table("far"), now()
    far.mutate_row("r", SetCell("a", "q", "v"))
    server.settle()
    stream = open_stream(bigtable, far, start_time=start, heartbeat_duration=DAY)
    next(stream)
    if is_deleted:
        bigtable.instances.delete_app_profile(name=f"{instance.name}/appProfiles/far", ignore_warnings=True)
        bigtable.instances.delete_cluster(name=instance.cluster("far"))
    else:
        server.down(instance.cluster("far"))
    with pytest.raises(exceptions.ServiceUnavailable):
        next(stream)
    server.clear_faults()
