"""Bigtable's admin API, replication, change streams and backups."""

import time

from bench.parts.sweep.case import CONSTANT, LINEAR, case
from bench.parts.sweep.site import Site, expect
from bench.parts.sweep.tables import STREAMED, Table, cell, cluster, key, new_instance, random_key
from placemat.rpc.services import BIGTABLE_INSTANCE_ADMIN, TABLE_ADMIN

_REGIONS = ("us-east4", "europe-west1")


@case(95, "tables", LINEAR)
def many_tables(site: Site, n: int) -> None:
    instance = new_instance(site)
    with site.measured():
        for number in range(n):
            Table(site, instance, f"t{number}")
        expect(len(list(site.caller.listing(TABLE_ADMIN, "ListTables", "tables", parent=instance, page_size=10))), n)


@case(95, "tables in the instance", CONSTANT, each={"alone": _REGIONS[:1], "replicated": _REGIONS})
def among_tables(site: Site, n: int, regions: tuple[str, ...]) -> None:
    instance = new_instance(site, regions)
    for number in range(n):
        Table(site, instance, f"t{number}")
    with site.measured(writes=True):
        for _ in range(20):
            table = Table(site, instance).fill(1)
            table.admin("ModifyColumnFamilies", name=table.name, modifications=[{"id": "g", "create": {}}])
            table.admin("GetTable", name=table.name, view="FULL")
            table.sql("SELECT _key FROM t")
            table.admin("DeleteTable", name=table.name)


@case(15, "instances", LINEAR)
def many_instances(site: Site, n: int) -> None:
    with site.measured():
        for _ in range(n):
            Table(site, f"{site.project}/instances/{site.new_id('instance')}").fill(1)


@case(5000, "rows", LINEAR, CONSTANT)
def drop_rows(site: Site, n: int) -> None:
    table = Table(site).fill(n)
    with site.measured(writes=True):
        table.admin("DropRowRange", name=table.name, row_key_prefix=b"0")
        expect(table.read(), 0)


@case(3000, "rows", LINEAR, CONSTANT)
def collect_garbage(site: Site, n: int) -> None:
    table = Table(site).write((key(number), [cell(), cell(millis=2)]) for number in range(n))
    modification = {"id": "f", "update": {"gc_rule": {"max_num_versions": 1}}}
    with site.measured(writes=True):
        table.admin("ModifyColumnFamilies", name=table.name, modifications=[modification])
        site.settle()


@case(2000, "rows", LINEAR, CONSTANT)
def replicate(site: Site, n: int) -> None:
    table = Table(site, new_instance(site, _REGIONS))
    with site.measured(writes=True):
        table.fill(n, key_of=random_key)
        site.settle()


@case(3000, "cells in the row", CONSTANT)
def replicate_in_large_row(site: Site, n: int) -> None:
    table = Table(site, new_instance(site, _REGIONS)).fill_row(cell(random_key(number)) for number in range(n))
    site.settle()
    with site.measured():
        for number in range(20):
            table.mutate(key(0), cell(random_key(number), millis=2))
            site.settle()


@case(5000, "rows", LINEAR, CONSTANT)
def add_cluster(site: Site, n: int) -> None:
    table = Table(site).fill(n)
    request = {"parent": table.instance, "cluster_id": "second", "cluster": cluster(site, _REGIONS[1])}
    with site.measured(writes=True):
        site.caller.complete(BIGTABLE_INSTANCE_ADMIN, "CreateCluster", **request)
        site.settle()


def _now() -> dict[str, int]:
    seconds, nanos = divmod(time.time_ns(), 10**9)
    return {"seconds": seconds, "nanos": nanos}


def _changes_since(table: Table, start: dict[str, int]) -> int:
    responses = table.call("ReadChangeStream", start_time=start, end_time=_now())
    return sum(response.data_change.done for response in responses)


@case(500, "changes", LINEAR, CONSTANT)
def change_stream(site: Site, n: int) -> None:
    table, start = Table(site, **STREAMED), _now()
    with site.measured():
        table.fill(n).call("GenerateInitialChangeStreamPartitions")
        expect(_changes_since(table, start), n)


@case(50, "earlier commits", CONSTANT)
def change_stream_tail(site: Site, n: int) -> None:
    table = Table(site, **STREAMED).write(((key(number), [cell()]) for number in range(n * 10)), batch_rows=10)
    start = _now()
    table.fill(1)
    with site.measured():
        for _ in range(20):
            expect(_changes_since(table, start), 1)


@case(5000, "rows", LINEAR, CONSTANT)
def backup_and_restore(site: Site, n: int) -> None:
    table = Table(site).fill(n)
    parent = f"{table.instance}/clusters/{_REGIONS[0]}"
    backup = {"source_table": table.name, "expire_time": {"seconds": _now()["seconds"] + 86_400}}
    with site.measured(writes=True):
        site.caller.complete(TABLE_ADMIN, "CreateBackup", parent=parent, backup_id="b", backup=backup)
        site.caller.complete(
            TABLE_ADMIN, "RestoreTable", parent=table.instance, table_id="copy", backup=f"{parent}/backups/b"
        )
    expect(table.sql("SELECT COUNT(*) FROM copy"), [(n,)])
