"""`kill -9` while rows are moving between stores."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from placemat.cli.remote import Remote
from tests.harness import ServerProcess
from tests.spanner.data.farms import HOMES, SCHEMA
from tests.spanner.world import Caller, World, mutation

FARMS, COWS, KILLS = range(6), range(20), 3


def test_every_farm_is_whole_and_in_one_store_after_each_kill(tmp_path, monkeypatch):
    # A farm's acres count its moves, and so say where it should be.
    acknowledged = dict.fromkeys(FARMS, 0)

    def move_until_killed(caller, farm, moved):
        while True:
            moves = acknowledged[farm] + 1
            try:
                caller.commit(mutation("update", "Farm", "id acres home", (farm, moves, HOMES[moves % 3])))
            except grpc.RpcError as error:
                return error.code()
            acknowledged[farm] = moves
            moved.release()

    for life in range(KILLS + 1):
        (tmp_path / "ready.json").unlink(missing_ok=True)
        with ThreadPoolExecutor(len(FARMS)) as pool, ServerProcess(tmp_path) as process:
            if life == 0:
                monkeypatch.setenv("SPANNER_EMULATOR_HOST", process.address)
                name = World().database(*SCHEMA).name
                Caller(process.address, name).commit(
                    mutation("insert", "Farm", "id brand acres home", *[(farm, farm, 0, HOMES[0]) for farm in FARMS]),
                    mutation("insert", "Cow", "id n litres", *itertools.product(FARMS, COWS, [1])),
                )
            reports = Remote(process.address).check()
            assert [report.differences for report in reports if report.difference_count] == []
            assert sorted(report.rows for report in reports) == [3, *[len(FARMS)] * 3, *[len(FARMS) * len(COWS)] * 3]
            caller = Caller(process.address, name)
            for farm, moves, home in caller.read("Farm", "id acres home").rows:
                assert moves - acknowledged[farm] in (0, 1)
                assert home == HOMES[moves % 3]
                acknowledged[farm] = moves
            if life < KILLS:
                moved = threading.Semaphore(0)
                movers = [pool.submit(move_until_killed, caller, farm, moved) for farm in FARMS]
                assert all(moved.acquire(timeout=20) for _ in range(20 + life))
                process.kill()
                assert {mover.result() for mover in movers} == {grpc.StatusCode.UNAVAILABLE}
