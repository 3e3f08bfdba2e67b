import apsw
import pytest
from google.api_core import exceptions
from google.cloud.bigtable.data import SetCell

import placemat
from tests.bigtable.clients import Clients, add_to_cell, aggregate_family, contents

DAY_SECONDS = 86_400
COPIES = "SELECT count(*) FROM (SELECT value FROM entries UNION ALL SELECT writes FROM log) WHERE instr(value, ?)"


def test_the_table_deleted_last_comes_back_if_its_name_is_free(bigtable, table):
    name = table.table_name
    table.mutate_row("first", SetCell("a", "q", "v"))
    bigtable.tables.delete_table(name=name)
    bigtable.create_table("c", table_id=table.table_id)
    with pytest.raises(exceptions.AlreadyExists):
        bigtable.tables.undelete_table(name=name)
    table.mutate_row("second", SetCell("c", "q", "v"))
    bigtable.tables.delete_table(name=name)
    assert list(bigtable.tables.undelete_table(name=name).result().column_families) == ["c"]
    table.mutate_row("third", SetCell("c", "q", "v"))
    assert list(contents(table)) == [b"second", b"third"]
    with pytest.raises(exceptions.NotFound):
        bigtable.tables.undelete_table(name=f"{name}-never")


def test_a_deleted_table_follows_its_instance_to_other_clusters_but_not_past_its_end(server, bigtable):
    instance = bigtable.create_instance(old="us-east4", older="us-east1")
    instance.create_table(sum=aggregate_family("sum"))
    server.isolate(instance.cluster("old"))
    for profile in ("old", "older"):
        add = {"row_key": b"r", "mutations": [add_to_cell("sum", int_value=1)]}
        bigtable.raw.mutate_row({"table_name": instance.table_name, "app_profile_id": profile, **add})
    bigtable.tables.delete_table(name=instance.table_name)
    server.clear_faults()
    instance.add_cluster("new", "europe-west1")
    server.settle()
    for name in ("old", "older"):
        bigtable.instances.delete_app_profile(name=f"{instance.name}/appProfiles/{name}", ignore_warnings=True)
        bigtable.instances.delete_cluster(name=instance.cluster(name))
    bigtable.tables.undelete_table(name=instance.table_name).result()
    assert int(instance.table().read_row("r")[0]) == 2

    bigtable.instances.delete_instance(name=instance.name)
    with pytest.raises(exceptions.NotFound):
        bigtable.tables.undelete_table(name=instance.table_name)


def test_a_deleted_table_is_kept_across_restarts_for_seven_days_and_then_reclaimed(tmp_path):
    with placemat.Server(tmp_path), Clients() as clients:
        kept, lost = clients.create_table("a", table_id="kept"), clients.create_table("a", table_id="lost")
        for table in (kept, lost):
            table.mutate_row("r", SetCell("a", "q", f"value of {table.table_id}"))
            clients.tables.delete_table(name=table.table_name)
    with placemat.Server(tmp_path) as server, Clients() as clients:
        server.advance_clock(6.9 * DAY_SECONDS)
        server.settle()
        clients.tables.undelete_table(name=kept.table_name).result()
        assert list(contents(clients.table("kept"))) == [b"r"]
        server.advance_clock(0.2 * DAY_SECONDS)
        with pytest.raises(exceptions.NotFound, match="7 days"):
            clients.tables.undelete_table(name=lost.table_name)
        server.settle()
        [path] = tmp_path.glob("bigtable-*.sqlite")
        connection = apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READONLY)
        while connection.execute(COPIES, (b"value of lost",)).get:
            server.settle()
        assert connection.execute(COPIES, (b"value of kept",)).get == 1
        connection.close()
