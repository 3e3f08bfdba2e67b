"""What a case is, and when its growth is more than its job needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bench.parts.sweep.site import Site

FACTOR = 10
# Room for noise, for a sort's logarithm, and for data that outgrows a processor cache. A hidden factor of n gives 10.
CPU_SLACK = 2
MEMORY_SLACK = 1.5
# What caches and buffers may fill whatever the job: SQLite's pages, commits that have yet to be merged, and responses.
BOUNDED_BYTES = 64 << 20

Steps = Callable[..., None]


class Growth(Enum):
    CONSTANT = 1
    LINEAR = FACTOR


CONSTANT, LINEAR = Growth.CONSTANT, Growth.LINEAR


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    added_bytes: int
    """The peak of resident memory, less what was resident at the start."""


@dataclass(frozen=True)
class Case:
    name: str
    steps: Callable[["Site", int], None]
    """Sets up for a size, and does the job inside `Site.measured`."""
    size: int
    unit: str
    cpu: Growth
    memory: Growth
    on_postgres: bool

    @property
    def most_growth(self) -> float:
        return self.cpu.value * CPU_SLACK

    def most_bytes(self, small: Cost) -> float:
        return small.added_bytes * self.memory.value * MEMORY_SLACK + BOUNDED_BYTES

    def is_exceeded(self, small: Cost, large: Cost) -> bool:
        return large.cpu_seconds > small.cpu_seconds * self.most_growth or large.added_bytes > self.most_bytes(small)


CASES: dict[str, Case] = {}


def case(
    size: int,
    unit: str,
    cpu: Growth,
    memory: Growth | None = None,
    *,
    each: Mapping[str, Any] | None = None,
    postgres_too: bool = False,
) -> Callable[[Steps], Steps]:
    """Add a case that is named for its module and function. Memory may grow as CPU does, unless it is given.

    `each` makes one for every item, and passes the value on as a third argument. `postgres_too` repeats the first of
    them on the PostgreSQL store.
    """

    def add(steps: Steps) -> Steps:
        stem = f"{steps.__module__.rpartition('.')[2]}.{steps.__name__}"
        variants = {f"{stem}.{name}": (value,) for name, value in each.items()} if each else {stem: ()}
        for number, (name, extra) in enumerate(variants.items()):

            def bound(site: "Site", n: int, extra: tuple[Any, ...] = extra) -> None:
                steps(site, n, *extra)

            CASES[name] = Case(name, bound, size, unit, cpu, memory or cpu, on_postgres=False)
            if postgres_too and number == 0:
                name = f"postgres_store.{name}"
                CASES[name] = Case(name, bound, size, unit, cpu, memory or cpu, on_postgres=True)
        return steps

    return add
