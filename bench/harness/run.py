"""What a part of the benchmark is told: which server to measure, how much, and how often."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from bench.harness.servers import AlreadyRunning, Contender, Placemat

T = TypeVar("T")

_QUICK_DIVISOR = 10


@dataclass(frozen=True)
class Run:
    placemat: Placemat
    rounds: int
    is_quick: bool
    workloads: frozenset[str] = frozenset()
    """The part's workloads that were asked for by name. Empty means all."""
    running: AlreadyRunning | None = None
    """A server that someone else started. It takes the place of all the contenders."""
    versions: dict[str, str] = field(default_factory=dict)
    """Of the programs that took part, by name."""

    def contenders(self, peers: Iterable[Contender] = ()) -> list[Contender]:
        """Placemat first, and then its peers."""
        contenders: list[Contender] = [self.running] if self.running else [self.placemat, *peers]
        self.versions.update((contender.name, contender.version()) for contender in contenders)
        return contenders

    def wants(self, workload: str, when_quick: bool = True) -> bool:
        """One that is asked for by name is always wanted."""
        return workload in self.workloads if self.workloads else when_quick or not self.is_quick

    def sized(self, full: T, *, quick: T) -> T:
        return quick if self.is_quick else full

    @property
    def divisor(self) -> int:
        """What to divide a workload's rows and calls by."""
        return self.sized(1, quick=_QUICK_DIVISOR)

    def say(self, progress: str) -> None:
        print(f"  {progress}", file=sys.stderr, flush=True)
