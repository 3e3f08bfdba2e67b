"""A real process on a real file system that fills up. PLACEMAT_SMALL_DISK names a folder on one of about 64 MiB."""

import os
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from placemat.client.channel import Caller
from placemat.client.grpc_channel import GrpcChannel
from placemat.runtime.errors import ResourceExhausted
from tests.harness import ServerProcess
from tests.simulation.bigtable_work import on_row, rows_of, set_cells
from tests.simulation.spanner_work import commit, read, write
from tests.simulation.world import set_up, verify

_MAX_DISK_BYTES = 1 << 30


@pytest.fixture
def small_disk():
    if "PLACEMAT_SMALL_DISK" not in os.environ:
        pytest.skip("PLACEMAT_SMALL_DISK is not set")
    with TemporaryDirectory(dir=os.environ["PLACEMAT_SMALL_DISK"]) as folder:
        sizes = os.statvfs(folder)
        assert sizes.f_blocks * sizes.f_frsize <= _MAX_DISK_BYTES, "This test would fill a large disk."
        yield Path(folder)


def fill(ballast):
    with suppress(OSError), ballast.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 16))


@pytest.mark.parametrize("ending", ["none", "kill", "terminate"])
def test_a_full_disk_refuses_writes_serves_reads_and_heals(small_disk, tmp_path, ending):
    @contextmanager
    def serving():
        with ServerProcess(tmp_path) as server, GrpcChannel(server.address) as channel:
            yield server.process, Caller(channel)

    def write_row(caller, number):
        on_row(caller, "MutateRow", cluster, b"row", mutations=set_cells(q=b"%d" % number))
        written["row"] = number

    def write_accounts(caller, cents):
        commit(caller, session, write("update", "Account", "id cents", (0, cents), (1, -cents)))
        written["cents"] = cents

    def check_reads(caller):
        assert rows_of(caller, cluster) == {b"row": {b"q": b"%d" % written["row"]}}
        assert read(caller, session, "Account", "cents", 0, 1) == [(written["cents"],), (-written["cents"],)]

    def write_until_refused(caller, change):
        with pytest.raises(ResourceExhausted, match="the disk is full"):
            any(change(caller, number) for number in range(10_000))

    def check_full_then_healed(caller):
        check_reads(caller)
        write_until_refused(caller, write_row)
        check_reads(caller)
        (small_disk / "ballast").unlink()
        write_row(caller, 0)
        write_accounts(caller, 0)
        check_reads(caller)
        verify(caller, workloads)

    (small_disk / "data").mkdir(mode=0o700)
    (tmp_path / "data").symlink_to(small_disk / "data")
    written = {}
    with serving() as (process, caller):
        workloads = set_up(caller, 2, int(time.time()))()
        session, cluster = workloads[-1].session, workloads[0].home
        write_row(caller, 1)
        write_accounts(caller, 1)
        fill(small_disk / "ballast")
        write_until_refused(caller, write_row)
        write_until_refused(caller, write_accounts)
        if ending == "none":
            return check_full_then_healed(caller)
        getattr(process, ending)()
        process.communicate()
    fill(small_disk / "ballast")
    with serving() as (_, caller):
        return check_full_then_healed(caller)
