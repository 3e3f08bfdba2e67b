import itertools
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

import placemat
from placemat.cli import app
from placemat.client.channel import Caller
from placemat.client.grpc_channel import GrpcChannel
from placemat.runtime.errors import AlreadyExists, DataLoss, FailedPrecondition, Unavailable, Unimplemented
from placemat.server.backup import BACKUP_PATH
from placemat.server.backup_files import restore, save
from placemat.storage import archive
from placemat.storage.moving import Source
from tests.simulation import bigtable_work, spanner_work
from tests.simulation.bigtable_work import on_row, rows_of, set_cells

CLUSTER = "stock-west"


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def small_backup(path, name="catalog"):
    save(archive.to_frames([Source(name, "", iter([[(b"key", b"value")], [], [(b"later", b"")]]))]), path)
    return path


@pytest.mark.parametrize("durable", [True, False])
def test_a_restored_backup_has_both_products_as_they_were(tmp_path, durable):
    file = tmp_path / "monday"
    with placemat.Server(tmp_path / "live" if durable else None) as server, GrpcChannel(server.address) as channel:
        caller = Caller(channel)
        bigtable_work.set_up(caller, [CLUSTER])
        session = spanner_work.set_up(caller)
        on_row(caller, "MutateRow", CLUSTER, b"row", mutations=set_cells(tag=b"before"))
        assert f"Backed up 5 stores to {file}" in run("backup", file, "--endpoint", server.address)
        on_row(caller, "MutateRow", CLUSTER, b"row", mutations=set_cells(tag=b"after"))
        with pytest.raises(AlreadyExists, match="monday already exists"):
            run("backup", file, "--endpoint", server.address)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    assert "Restored and verified 5 stores" in run("restore", file, tmp_path / "restored")
    with placemat.Server(tmp_path / "restored") as server, GrpcChannel(server.address) as channel:
        assert rows_of(Caller(channel), CLUSTER) == {b"row": {b"tag": b"before"}}
        assert len(spanner_work.read(Caller(channel), session, "Account", "id")) == len(spanner_work.ACCOUNTS)
        assert not any(report.difference_count for report in server.check())
        with pytest.raises(FailedPrecondition, match="in use"):
            run("restore", file, tmp_path / "restored")
    with pytest.raises(FailedPrecondition, match="already holds"):
        run("restore", file, tmp_path / "restored")


def test_a_backup_that_nobody_reads_holds_up_no_writer_and_sees_none_of_their_writes(tmp_path):
    def write_everything(byte):
        for number in range(24):  # More than a checkpoint's worth, and than the connection holds.
            on_row(caller, "MutateRow", CLUSTER, b"%d" % number, mutations=set_cells(q=byte * 1_000_000))

    with placemat.Server(tmp_path / "live") as server, GrpcChannel(server.address) as channel:
        caller = Caller(channel)
        bigtable_work.set_up(caller, [CLUSTER])
        write_everything(b"a")
        with GrpcChannel(server.address) as reader, ThreadPoolExecutor() as pool:
            frames = reader.call(BACKUP_PATH, b"", {})
            heading = next(frames)
            pool.submit(write_everything, b"b").result(timeout=9)  # A checkpoint would wait for ten seconds.
            sources = archive.from_frames(itertools.chain([heading], frames), "The backup")
            values = b"".join(value for source in sources for page in source.pages for _, value in page)
    assert b"a" * 1000 in values
    assert b"b" * 1000 not in values


def test_a_backup_does_not_leave_a_missing_store_out(tmp_path):
    with placemat.Server(tmp_path / "live") as server, GrpcChannel(server.address) as channel:
        spanner_work.set_up(Caller(channel))
    for path in tmp_path.glob("live/*europe*"):
        path.unlink()
    with placemat.Server(tmp_path / "live") as server, pytest.raises(DataLoss, match=r"europe-\d+ is missing"):
        run("backup", tmp_path / "backup", "--endpoint", server.address)
    assert not (tmp_path / "backup").exists()


def test_a_damaged_backup_is_refused_and_leaves_no_folder(tmp_path):
    whole, damaged = small_backup(tmp_path / "whole").read_bytes(), tmp_path / "damaged"
    flipped = [whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :] for at in range(len(whole))]
    for data in [*flipped, *(whole[:length] for length in range(len(whole))), whole + b"more"]:
        damaged.write_bytes(data)
        with pytest.raises((DataLoss, FailedPrecondition), match=r"damaged (is|has format)"):
            restore(damaged, tmp_path / "data")
    with pytest.raises(FailedPrecondition, match=r"Cannot read .*missing: No such file"):
        restore(tmp_path / "missing", tmp_path / "data")
    assert not (tmp_path / "data").exists()


def test_a_backup_is_not_restored_among_other_files(tmp_path):
    backup = small_backup(tmp_path / "backup")
    (tmp_path / "lost+found").mkdir()
    (tmp_path / "notes.txt").touch()
    with pytest.raises(FailedPrecondition, match=r"holds other files, such as notes\.txt"):
        restore(backup, tmp_path)
    (tmp_path / "notes.txt").unlink()
    assert len(restore(backup, tmp_path)) == 1


def test_a_backup_cannot_name_a_file_outside_the_folder(tmp_path):
    with pytest.raises(DataLoss, match="a name that Placemat never gives"):
        restore(small_backup(tmp_path / "backup", "../outside"), tmp_path / "data")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["backup", "data"]


def test_a_backup_that_breaks_off_leaves_no_file(tmp_path):
    def frames():
        yield next(archive.to_frames([]))
        raise Unavailable("The server is stopping.")

    with pytest.raises(Unavailable):
        save(frames(), tmp_path / "backup")
    assert not list(tmp_path.iterdir())


def test_a_server_on_postgresql_points_to_its_backups(tmp_path, engine_url):
    with placemat.Server(store=engine_url) as server, pytest.raises(Unimplemented, match="pg_dump"):
        run("backup", tmp_path / "backup", "--endpoint", server.address)
