"""A ledger for the calls in which distance is more than a figure."""

from collections.abc import Callable, Iterable, Set

from placemat.geo.ledger import Ledger, ReadMode, read_route
from placemat.geo.replicas import ReplicaSet
from placemat.geo.trips import Site
from placemat.runtime import fibers
from placemat.runtime.errors import Unavailable

ChooseReplica = Callable[[ReplicaSet], str]


class Journey(Ledger):
    """Its steps can fail, take their modelled time, or go to a replica of the caller's choice.

    Each step is noted before the stores are touched. So exactly the calls that need a partition fail while it is
    `down`, and whatever locks a transaction has are held while it travels.
    """

    def __init__(
        self, region: str, down: Set[str], takes_time: bool = False, choose_replica: ChooseReplica | None = None
    ) -> None:
        super().__init__(region)
        self.down = down
        self.choose_replica = choose_replica
        self._takes_time = takes_time

    def read(self, mode: ReadMode, *sites: Site) -> None:
        start_ms = self._set_out(sites)
        if self.choose_replica is None:
            super().read(mode, *sites)
        else:
            for site in sites:
                self._reach(site)
            routes = [read_route(mode, self.region, site, self.choose_replica(site.replicas)) for site in sites]
            self._total_ms += max(map(self._take, routes), default=0.0)
        self._arrive(start_ms)

    def commit(self, sites: Iterable[Site]) -> None:
        participants = frozenset(sites)
        start_ms = self._set_out(participants)
        super().commit(participants)
        self._arrive(start_ms)

    def _set_out(self, sites: Iterable[Site]) -> float:
        if needed := sorted(self.down & {site.partition for site in sites}):
            raise Unavailable(f"The instance partition {needed[0]} is down, by an injected fault.")
        return self._total_ms

    def _arrive(self, start_ms: float) -> None:
        if self._takes_time and self._total_ms > start_ms:
            fibers.sleep((self._total_ms - start_ms) / 1000)


def partitions_down(ledger: Ledger) -> Set[str]:
    return ledger.down if isinstance(ledger, Journey) else frozenset()
