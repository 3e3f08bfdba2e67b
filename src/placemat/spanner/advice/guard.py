"""Catching the calls that leave a region, for `Server.expect_local`."""

from collections.abc import Iterable
from typing import Final

from placemat.geo.ledger import Ledger, ReadMode
from placemat.geo.regions import round_trip_ms
from placemat.geo.trips import Site
from placemat.rpc.control_requests import Departure
from placemat.spanner.data.journey import Journey

_MAX_DEPARTURES: Final = 20
_ROUNDING_MS: Final = 1e-6


class WatchedJourney(Journey):
    """Takes the place of a ledger that has no steps yet, and notices any step that needs another region."""

    def __init__(self, unused: Ledger) -> None:
        if isinstance(unused, Journey):
            super().__init__(unused.region, unused.down, unused._takes_time, unused.choose_replica)
        else:
            super().__init__(unused.region, frozenset())
        self.has_left = False

    def read(self, mode: ReadMode, *sites: Site) -> None:
        local_ms = self._total_ms + round_trip_ms(self.region, self.region)
        super().read(mode, *sites)
        self.has_left |= self._total_ms > local_ms + _ROUNDING_MS

    def commit(self, sites: Iterable[Site]) -> None:
        participants = list(sites)
        super().commit(participants)
        for replicas in (site.replicas for site in participants):
            self.has_left |= {*replicas.read_write, *replicas.witnesses, *replicas.leases} != {self.region}


class Guard:
    def __init__(self, region: str) -> None:
        self.region = region
        self.departures: list[Departure] = []
        """The first few."""

    def check(self, ledger: Ledger, statement: str, plan: str) -> None:
        has_left = ledger.region != self.region or (isinstance(ledger, WatchedJourney) and ledger.has_left)
        if has_left and ledger.partitions and len(self.departures) < _MAX_DEPARTURES:
            self.departures.append(Departure(statement, plan, ledger.region, ledger.network_ms, ledger.partitions))
