"""The places that a call goes to, and its trips between them."""

from msgspec import Struct

from placemat.geo.replicas import ReplicaSet


class Site(Struct, frozen=True, cache_hash=True):
    """Where a placement's data is. Two placements may share a partition and yet have different leaders."""

    partition: str
    """The short id of the instance partition."""
    replicas: ReplicaSet


class Trip(Struct, frozen=True):
    """One round trip, made for the sake of one partition."""

    start_ms: float
    origin: str
    destination: str
    milliseconds: float
    purpose: str
    partition: str

    @property
    def end_ms(self) -> float:
        return self.start_ms + self.milliseconds


class Route(Struct, frozen=True):
    """The trips of one read or commit, timed from its start."""

    total_ms: float
    trips: tuple[Trip, ...]
