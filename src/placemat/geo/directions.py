"""Directed reads: the caller's say in which replica serves a read-only transaction."""

from msgspec import Struct

from placemat.geo.regions import check_region, round_trip_ms
from placemat.geo.replicas import ReplicaSet
from placemat.runtime.errors import FailedPrecondition


def check_location(location: str) -> str:
    return location if location in ("leader", "non-leader") else check_region(location)


class Selection(Struct, frozen=True):
    location: str = ""
    """A region, `leader` or `non-leader`. Empty for any."""
    type: str = ""
    """READ_WRITE or READ_ONLY. Empty for either."""

    def selects(self, replicas: ReplicaSet, region: str) -> bool:
        role = "leader" if region == replicas.leader else "non-leader"
        kind = "READ_WRITE" if region in replicas.read_write else "READ_ONLY"
        return self.location in ("", region, role) and self.type in ("", kind)


class Directions(Struct, frozen=True):
    """Calling it chooses the replica."""

    caller: str
    includes: bool
    """Whether the selections are the replicas to use, in order of preference, or else those to avoid."""
    selections: tuple[Selection, ...]

    def __call__(self, replicas: ReplicaSet) -> str:
        readable = replicas.readable
        selected = [[region for region in readable if each.selects(replicas, region)] for each in self.selections]
        if self.includes:
            allowed = next(filter(None, selected), list(readable))
        else:
            allowed = [region for region in readable if not any(region in each for each in selected)]
        if not allowed:
            raise FailedPrecondition(f"directed_read_options allows none of: {', '.join(readable)}.")
        return min(allowed, key=lambda region: round_trip_ms(self.caller, region))
