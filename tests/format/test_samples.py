"""A data folder of each format version still opens whole. If this fails, users' data would not: do not remake it."""

import json
import tarfile
from itertools import chain
from pathlib import Path
from random import Random

import pytest

from placemat.rpc.control_requests import Check, Checked, Settle
from placemat.rpc.services import SPANNER
from placemat.storage.store import FORMAT_VERSION
from tests.format.survey import CLUSTERS, LEDGER, reopen, survey
from tests.simulation.bigtable_work import on_row, rows_of, set_cells
from tests.simulation.spanner_work import commit, read, write
from tests.simulation.virtual import VirtualClock, VirtualLoop
from tests.simulation.world import stop

FIRST_VERSION = 2


def as_far_as(recorded, found):
    """Leave out the fields that responses have gained since."""
    if isinstance(recorded, dict) and isinstance(found, dict):
        return {name: as_far_as(recorded[name], value) for name, value in found.items() if name in recorded}
    if isinstance(recorded, list) and isinstance(found, list) and len(recorded) == len(found):
        return list(map(as_far_as, recorded, found))
    return found


@pytest.mark.parametrize("version", range(FIRST_VERSION, FORMAT_VERSION + 1))
def test_a_folder_holds_all_that_it_did_and_takes_more(tmp_path, version):
    stem, loop = Path(__file__).with_name(f"version-{version}"), VirtualLoop(Random(0))
    recorded = json.loads(stem.with_suffix(".json").read_text())
    with tarfile.open(stem.with_suffix(".tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")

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
