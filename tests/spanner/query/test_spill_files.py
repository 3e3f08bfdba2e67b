"""A query's temporary file goes with its call, and does not wait for the garbage collector."""

import gc
from io import BytesIO

from placemat.sql.execution import memory, spill
from tests.spanner.world import Caller, failure


def test_a_failed_query_keeps_no_file(server, world, monkeypatch, request):
    files, make = [], spill._File

    def new_file():
        files.append(BytesIO())
        return files[-1]

    monkeypatch.setattr(spill, "_File", lambda _: make(memory.Memory(new_file=new_file)))
    monkeypatch.setattr(spill, "batch_bytes", lambda _: memory.MAX_HELD_BYTES)
    caller = Caller(server.address, world.database().name)
    request.addfinalizer(gc.enable)
    gc.disable()
    sql = "WITH w AS (SELECT n FROM UNNEST([1, 0]) AS n) SELECT 1 / n FROM w JOIN w AS other USING (n)"
    assert failure(caller.sql, sql) == "OUT_OF_RANGE: division by zero"
    caller.sql("SELECT 1")  # The server answers a call just before it lets go of it.
    assert files
    assert all(file.closed for file in files)
