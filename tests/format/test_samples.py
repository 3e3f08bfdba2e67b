"""A data folder of each format version still opens whole. If this fails, users' data would not: do not remake it."""

import json
import tarfile
from itertools import chain
from pathlib import Path
from random import Random

import pytest

from placemat.client.channel import Caller
from placemat.rpc.control_requests import Check, Checked, Settle
from placemat.rpc.services import BIGTABLE_INSTANCE_ADMIN, DATABASE_ADMIN, SPANNER
from placemat.runtime import fibers
from placemat.storage.catalog import Catalog
from placemat.storage.sqlite.folder import DataFolder
from placemat.storage.store import FORMAT_VERSION
from tests.format import chores
from tests.format.survey import CLUSTERS, LEDGER, reopen, survey
from tests.simulation.bigtable_work import on_row, rows_of, set_cells
from tests.simulation.spanner_work import commit, read, write
from tests.simulation.virtual import VirtualClock, VirtualLoop
from tests.simulation.world import finished_operations, serve, stop

VERSIONS = range(2, FORMAT_VERSION + 1)


def as_far_as(recorded, found):
    """Leave out the fields that responses have gained since."""
    if isinstance(recorded, dict) and isinstance(found, dict):
        return {name: as_far_as(recorded[name], value) for name, value in found.items() if name in recorded}
    if isinstance(recorded, list) and isinstance(found, list) and len(recorded) == len(found):
        return list(map(as_far_as, recorded, found))
    return found


def unpack(name, folder):
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")


@pytest.mark.parametrize("version", VERSIONS)
def test_a_folder_holds_all_that_it_did_and_takes_more(tmp_path, version):
    stem, loop = Path(__file__).with_name(f"version-{version}"), VirtualLoop(Random(0))
    recorded = json.loads(stem.with_suffix(".json").read_text())
    unpack(stem.name, tmp_path)

    def run():
        stores, caller = reopen(tmp_path / "data", VirtualClock(loop))
        found = survey(caller)
        for subject, answer in recorded.items():
            assert as_far_as(answer, found[subject]) == answer, subject

        session = caller.call(SPANNER, "CreateSession", database=LEDGER).name
        commit(caller, session, write("update", "Account", "id home", (1, "default")))
        assert sorted(read(caller, session, "Account", "id cents")) == [(0, 0), (1, 700), (2, -700), (3, 0)]
        on_row(caller, "MutateRow", CLUSTERS[0], b"item2", mutations=set_cells(tag=b"new"))
        caller.ask(Settle(), object)
        rows = rows_of(caller, CLUSTERS[1])
        assert list(rows) == [b"count", b"item2", b"item3", b"last", b"wide"]
        assert (int.from_bytes(rows[b"count"][b"q"]), rows[b"item2"][b"tag"]) == (40, b"new")
        assert not any(report.difference_count for report in chain(*caller.ask(Check(), list[Checked])))
        stop(stores)

    loop.run(run)


@pytest.mark.parametrize("version", VERSIONS)
def test_restores_and_deletions_finish_and_init_files_do_not_run_again(tmp_path, version):
    unpack(f"version-{version}-chores", tmp_path)
    loop = VirtualLoop(Random(0))

    def accounts(caller, database):
        session = caller.call(SPANNER, "CreateSession", database=f"{chores.BANK}/databases/{database}").name
        return sorted(read(caller, session, "Account", "id cents"))

    def run():
        stores, clock = DataFolder(tmp_path / "data"), VirtualClock(loop)
        clock.advance(3600)
        assert len(stores.names()) == 6
        caller = Caller(serve(stores, clock, tmp_path / "init" / "init.toml"))
        for instance in (chores.BANK, chores.STOCK):
            assert not any(operation.error.code for operation in finished_operations(caller, instance))

        assert accounts(caller, "ledger") == [(0, 1), (1, 11), (2, 20)]
        assert accounts(caller, "restored") == [(0, 1), (1, 10), (2, 20)]
        assert list(rows_of(caller, "", table=chores.ITEMS)) == [b"2"]
        assert list(rows_of(caller, "", table=f"{chores.STOCK}/tables/restored")) == [b"1", b"2"]

        databases = caller.listing(DATABASE_ADMIN, "ListDatabases", "databases", parent=chores.BANK)
        assert [each.name for each in databases] == [chores.LEDGER, f"{chores.BANK}/databases/restored"]
        instances = caller.call(BIGTABLE_INSTANCE_ADMIN, "ListInstances", parent=chores.PROJECT).instances
        assert [each.name for each in instances] == [chores.PAIR, chores.STOCK]
        fibers.sleep(10)
        kept = ["bigtable-stock-east", "bigtable-stock-west", "catalog", "spanner-bank-default"]
        assert sorted(name.rstrip("-0123456789") for name in stores.names()) == kept
        assert not Catalog(stores).is_reclaiming()
        stop(stores)

    loop.run(run)
