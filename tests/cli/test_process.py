import subprocess
import sys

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
