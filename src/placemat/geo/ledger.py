"""What one call would have spent on the network, had its data been where the configuration says.

The data layer notes each step that it really takes. Steps noted one after another add up; the sites given to one step
are visited side by side, so only the slowest counts. Take a caller in europe-west1 who looks a row up through a global
index led from us-east4, and then fetches it from a partition in its own region:

    ledger.read(ReadMode.STRONG, default)     80 ms to the nearest replica, which is the leader
    ledger.read(ReadMode.STRONG, europe)      0.3 ms

The figures are network estimates for comparing designs. They leave out all the time that servers spend working.
"""

from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache
from typing import Final

from mypy_extensions import mypyc_attr

from placemat.geo.regions import cost_cache, round_trip_ms
from placemat.geo.trips import Route, Site, Trip

NETWORK_MS_TRAILER = "placemat-network-ms"
PARTITIONS_TRAILER = "placemat-partitions"

_BETWEEN_ZONES_MS = 1.0
_REMEMBERED_COSTS = 4096
_REMEMBERED_ROUTES: Final = 32


class ReadMode(IntEnum):
    STALE = 0
    STRONG = 1
    LOCKING = 2


@mypyc_attr(allow_interpreted_subclasses=True)
class Ledger:
    def __init__(self, region: str) -> None:
        self.region = region
        """Where the caller is."""
        self._total_ms = 0.0
        self._partitions: tuple[str, ...] = ()
        self.routes: list[tuple[float, Route]] = []
        """The first few that were taken, each with when it started."""

    def read(self, mode: ReadMode, *sites: Site) -> None:
        """Note a read of these sites, side by side."""
        slowest_ms = 0.0
        for site in sites:
            self._reach(site)
            slowest_ms = max(slowest_ms, self._take(read_route(mode, self.region, site)))
        self._total_ms += slowest_ms

    def commit(self, sites: Iterable[Site]) -> None:
        """Note one atomic commit, in which all these sites take part. With none, it costs nothing."""
        if participants := frozenset(sites):
            for site in participants:
                self._reach(site)
            self._total_ms += self._take(commit_route(self.region, participants))

    def trip(self, region: str) -> None:
        """Note a plain round trip, as to a Bigtable cluster."""
        self._total_ms += round_trip_ms(self.region, region)

    def _reach(self, site: Site) -> None:
        partition = site.partition
        if partition not in self._partitions:
            self._partitions += (partition,)

    def _take(self, route: Route) -> float:
        if len(self.routes) < _REMEMBERED_ROUTES:
            self.routes.append((self._total_ms, route))
        return route.total_ms

    @property
    def network_ms(self) -> float:
        return round(self._total_ms, 1)

    @property
    def partitions(self) -> list[str]:
        return sorted(self._partitions)

    def trailers(self) -> tuple[tuple[bytes, bytes], ...]:
        """Return the two trailers of a Spanner call. A Bigtable call sends only the first."""
        return _trailers(self._total_ms, self._partitions)


def read_ms(mode: ReadMode, caller: str, site: Site) -> float:
    return read_route(mode, caller, site).total_ms


@cost_cache(_REMEMBERED_COSTS)
def read_route(mode: ReadMode, caller: str, site: Site, chosen_replica: str | None = None) -> Route:
    replicas = site.replicas
    if mode is ReadMode.LOCKING:
        replica = replicas.leader
    else:
        replica = chosen_replica or min(replicas.readable, key=lambda region: round_trip_ms(caller, region))
    trips = [_trip(0.0, caller, replica, f"{mode.name.lower()} read", site)]
    if not (mode is ReadMode.STALE or replica == replicas.leader or replica in replicas.leases):
        trips.append(_trip(trips[0].end_ms, replica, replicas.leader, "leader check", site))
    return Route(trips[-1].end_ms, tuple(trips))


@cost_cache(_REMEMBERED_COSTS)
def commit_route(caller: str, participants: frozenset[Site]) -> Route:
    """The participant nearest the caller coordinates: the others prepare side by side, and then it commits."""

    def nearness(site: Site) -> tuple[float, float, str, str]:
        # The last three only break ties, so that the order of a set decides nothing.
        leader = site.replicas.leader
        return round_trip_ms(caller, leader), _quorum(0.0, site)[-1].end_ms, leader, site.partition

    coordinator, *others = sorted(participants, key=nearness)
    trips = [_trip(0.0, caller, coordinator.replicas.leader, "commit", coordinator)]
    for other in others:
        prepare = _trip(trips[0].end_ms, coordinator.replicas.leader, other.replicas.leader, "prepare", other)
        trips += [prepare, *_quorum(prepare.end_ms, other)]
    trips += _quorum(max(trip.end_ms for trip in trips), coordinator)
    return Route(trips[-1].end_ms, tuple(trips))


def _quorum(start_ms: float, site: Site) -> list[Trip]:
    """The leader's trip to the nearest other voter, and then to the farthest region that holds a read lease."""
    leader = site.replicas.leader

    def trips(start_ms: float, regions: tuple[str, ...], purpose: str) -> list[Trip]:
        made = [_trip(start_ms, leader, region, purpose, site) for region in regions if region != leader]
        return sorted(made, key=lambda trip: trip.milliseconds)

    voters = trips(start_ms, site.replicas.read_write + site.replicas.witnesses, "quorum")
    vote = voters[0] if voters else Trip(start_ms, leader, leader, _BETWEEN_ZONES_MS, "quorum", site.partition)
    return [vote, *trips(vote.end_ms, site.replicas.leases, "lease")[-1:]]


def _trip(start_ms: float, origin: str, destination: str, purpose: str, site: Site) -> Trip:
    return Trip(start_ms, origin, destination, round_trip_ms(origin, destination), purpose, site.partition)


@lru_cache(_REMEMBERED_COSTS)
def _trailers(milliseconds: float, partitions: tuple[str, ...]) -> tuple[tuple[bytes, bytes], ...]:
    values = {NETWORK_MS_TRAILER: f"{milliseconds:.1f}", PARTITIONS_TRAILER: ",".join(sorted(partitions))}
    return tuple([(name.encode(), value.encode()) for name, value in values.items()])
