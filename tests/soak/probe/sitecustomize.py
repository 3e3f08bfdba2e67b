"""Python runs this inside the server under load, whose PYTHONPATH leads here.

A server has no call that moves its clock, since that would expire data for good. So the load moves the clock beneath
it, by commands on an inherited socket. Each command and each answer is a line of JSON.
"""

import gc
import json
import os
import socket
import sys
import threading
import time
from collections import Counter

_real_time_ns = time.time_ns
_ahead_ns = 0


def advance_clock(seconds):
    global _ahead_ns
    _ahead_ns += seconds * 10**9


def count_blocks():
    return sys.getallocatedblocks()


def count_objects():
    """Of the live ones that the collector follows. Containers also count their elements."""
    gc.collect()
    counts = Counter({"blocks": count_blocks()})
    for each in gc.get_objects():
        kind = type(each)
        counts[f"{kind.__module__}.{kind.__qualname__}"] += 1
        if kind in (dict, list, set):
            counts[f"elements of {kind.__name__}s"] += len(each)
    return counts


def _obey(descriptor):
    with socket.socket(fileno=descriptor).makefile("rw") as lines:
        for line in lines:
            name, *arguments = json.loads(line)
            print(json.dumps(globals()[name](*arguments)), file=lines, flush=True)


if "PLACEMAT_SOAK_SOCKET" in os.environ:
    time.time_ns = lambda: _real_time_ns() + _ahead_ns
    threading.Thread(target=_obey, args=[int(os.environ.pop("PLACEMAT_SOAK_SOCKET"))], daemon=True).start()
