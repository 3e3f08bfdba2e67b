import resource
import subprocess
import sys

import pytest

from placemat.cli.process import _allow_many_files
from placemat.rpc.limits import Limits

_GARBAGE_THAT_HAS_GROWN_OLD = """
import asyncio, gc, weakref
from placemat.cli import process

class Plan:
    def __init__(self):
        self.itself = self

process._LOOK_FOR_GARBAGE_SECONDS = 0.001
loop = asyncio.new_event_loop()
process.tune_interpreter(loop)
plans = [Plan() for _ in range(40_000)]
gc.collect()
weakref.finalize(plans[0], loop.stop)
del plans
loop.run_forever()
"""


def test_old_cycles_are_collected_though_no_threshold_is_reached():
    subprocess.run([sys.executable, "-c", _GARBAGE_THAT_HAS_GROWN_OLD], check=True, timeout=30)


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS allows fewer")
def test_the_process_asks_for_as_many_files_as_its_default_limits_need(monkeypatch):
    asked, limits, files_per_store = [], Limits(), 5
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1024, 524_288))
    monkeypatch.setattr(resource, "setrlimit", lambda _, soft_and_hard: asked.append(soft_and_hard))
    _allow_many_files()
    [(soft, hard)] = asked
    assert limits.connections + 2 * limits.instances * files_per_store < soft <= hard == 524_288
