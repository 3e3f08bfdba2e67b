"""What a case works with: a project of its own on a running server, and the meter."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TypeVar

from bench.harness.programs import BenchmarkError
from bench.harness.servers import Server
from bench.parts.sweep.meter import Meter
from placemat.client.channel import Caller, Channel
from placemat.rpc.control_requests import Settle

T = TypeVar("T")

CALLERS = 64


class Site:
    """`caller` is the project's own thin client on grpcio. Google's spend far more on a row than the server does."""

    def __init__(self, channel: Channel, server: Server, folder: Path, engines: Sequence[Server] = ()) -> None:
        self.caller = Caller(channel)
        self.server = server
        self.folder = folder
        self.project = f"projects/{folder.name}"
        self.meter = Meter(server.process, [engine.process for engine in engines])
        self.is_warming_up = False
        self._numbers = itertools.count()

    def new_id(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def settle(self) -> None:
        self.caller.ask(Settle(), object)

    def measured(self, *, writes: bool = False, here: bool = False) -> AbstractContextManager[None]:
        """The block that is the job. `Meter.running` explains the arguments."""
        return nullcontext() if self.is_warming_up else self.meter.running(writes=writes, here=here)


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise BenchmarkError(f"the answer was {found!r:.200}, not {wanted!r:.200}")


def at_once(call: Callable[[int], object], count: int) -> None:
    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(call, range(count)))


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch


def scattered(number: int) -> int:
    """Distinct numbers stay distinct, in an order that looks random."""
    return number * 0x9E3779B97F4A7C15 % (1 << 61)


def listed(pattern: str, count: int, separator: str = ", ") -> str:
    return separator.join(pattern.format(number) for number in range(count))
