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

from msgspec import Struct

from placemat.geo.regions import round_trip_ms
from placemat.geo.replicas import ReplicaSet

NETWORK_MS_TRAILER = "placemat-network-ms"
PARTITIONS_TRAILER = "placemat-partitions"

_BETWEEN_ZONES_MS = 1.0
_REMEMBERED_COSTS = 4096


class ReadMode(IntEnum):
    STALE = 0
    STRONG = 1
    LOCKING = 2


class Site(Struct, frozen=True, cache_hash=True):
    """Where a placement's data is. Two placements may share a partition and yet have different leaders."""

    partition: str
    """The short id of the instance partition."""
    replicas: ReplicaSet


class Ledger:
    __slots__ = ("_partitions", "_total_ms", "region")

    def __init__(self, region: str) -> None:
        self.region = region
        """Where the caller is."""
        self._total_ms = 0.0
        self._partitions: set[str] = set()

    def read(self, mode: ReadMode, *sites: Site) -> None:
        """Note a read of these sites, side by side."""
        slowest_ms = 0.0
        for site in sites:
            self._partitions.add(site.partition)
            slowest_ms = max(slowest_ms, read_ms(mode, self.region, site))
        self._total_ms += slowest_ms

    def commit(self, sites: Iterable[Site]) -> None:
        """Note one atomic commit, in which all these sites take part. With none, it costs nothing."""
        if participants := frozenset(sites):
            self._partitions.update([site.partition for site in participants])
            self._total_ms += commit_ms(self.region, participants)

    def trip(self, region: str) -> None:
        """Note a plain round trip, as to a Bigtable cluster."""
        self._total_ms += round_trip_ms(self.region, region)

    @property
    def network_ms(self) -> float:
        return round(self._total_ms, 1)

    @property
    def partitions(self) -> list[str]:
        return sorted(self._partitions)

    def trailers(self) -> list[tuple[str, str]]:
        """Return the two trailers of a Spanner call. A Bigtable call sends only the first."""
        return [(NETWORK_MS_TRAILER, _decimal(self._total_ms)), (PARTITIONS_TRAILER, ",".join(self.partitions))]


@lru_cache(_REMEMBERED_COSTS)
def read_ms(mode: ReadMode, caller: str, site: Site) -> float:
    replicas = site.replicas
    if mode is ReadMode.LOCKING:
        return round_trip_ms(caller, replicas.leader)
    nearest = min(replicas.readable, key=lambda region: round_trip_ms(caller, region))
    is_current = mode is ReadMode.STALE or nearest == replicas.leader or nearest in replicas.leases
    return round_trip_ms(caller, nearest) + (0.0 if is_current else round_trip_ms(nearest, replicas.leader))


@lru_cache(_REMEMBERED_COSTS)
def commit_ms(caller: str, participants: frozenset[Site]) -> float:
    """The participant nearest the caller coordinates: the others prepare side by side, and then it commits."""

    def nearness(site: Site) -> tuple[float, float, str]:
        # The last two only break ties, so that the order of a set decides nothing.
        return round_trip_ms(caller, site.replicas.leader), _quorum_ms(site.replicas), site.replicas.leader

    coordinator, *others = (site.replicas for site in sorted(participants, key=nearness))
    prepare_ms = [round_trip_ms(coordinator.leader, other.leader) + _quorum_ms(other) for other in others]
    return round_trip_ms(caller, coordinator.leader) + _quorum_ms(coordinator) + max(prepare_ms, default=0.0)


def _quorum_ms(replicas: ReplicaSet) -> float:
    def trips_ms(regions: tuple[str, ...]) -> list[float]:
        return [round_trip_ms(replicas.leader, region) for region in regions if region != replicas.leader]

    nearest_voter_ms = min(trips_ms(replicas.read_write + replicas.witnesses), default=_BETWEEN_ZONES_MS)
    return nearest_voter_ms + max(trips_ms(replicas.leases), default=0.0)


@lru_cache(_REMEMBERED_COSTS)
def _decimal(milliseconds: float) -> str:
    return f"{milliseconds:.1f}"
