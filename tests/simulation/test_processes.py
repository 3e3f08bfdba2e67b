"""The same workloads over gRPC, against a real process. PLACEMAT_KILLS sets how often it is killed."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

from placemat.client.channel import Caller
from placemat.client.grpc_channel import GrpcChannel
from tests.harness import ServerProcess
from tests.simulation.world import set_up, take_step, verify

KILLS = int(os.environ.get("PLACEMAT_KILLS", "1"))


def test_kill_9_loses_no_acknowledged_write_and_halves_none(tmp_path):
    def keep_calling(workload, random):
        while not killed.is_set():
            take_step(workload, caller, random)
            steps.release()

    for life in range(KILLS + 1):
        with ServerProcess(tmp_path) as process, GrpcChannel(process.address) as channel:
            caller, killed, steps = Caller(channel), threading.Event(), threading.Semaphore(0)
            if life == 0:
                workloads = set_up(caller, 2, int(time.time()))()
            verify(caller, workloads)
            if life == KILLS:
                return
            with ThreadPoolExecutor(len(workloads)) as pool:
                callers = [pool.submit(keep_calling, each, Random(life)) for each in workloads if each.callers]
                has_worked = all(steps.acquire(timeout=20) for _ in range(Random(life).randrange(10, 80)))
                process.kill()
                killed.set()
            for each in callers:
                each.result()
            assert has_worked
