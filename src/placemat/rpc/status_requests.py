"""The control requests behind the console and the metrics. Each says what its answers are."""

from typing import Literal

from msgspec import Struct

from placemat.rpc.call import Call

TAG_HEADER = "placemat-tag"

FaultKind = Literal["isolate", "down", "pause", "abort", "inject", "entries"]


class ListFaults(Struct):
    """Each answer is a list of `ActiveFault`."""


class ActiveFault(Struct):
    kind: FaultKind
    target: str
    """The full name of a resource or a method. Empty for `entries`."""
    rate: float = 1.0
    code: str | None = None
    delay_seconds: float = 0.0


class EndFault(Struct):
    """End one fault, named as `ActiveFault` names it. One that is not active is no error."""

    kind: FaultKind
    target: str


class ListLinks(Struct):
    """The answer is a list of `LinkStatus`, one for each Bigtable table and each ordered pair of its clusters."""


class LinkStatus(Struct):
    table: str
    source: str
    target: str
    is_cut: bool
    lag_seconds: float | None
    """The age of the oldest write that has not arrived. None while the target is being copied afresh."""


class ListStores(Struct):
    """The answer is a list of `StoreStatus`."""


class StoreStatus(Struct):
    name: str
    size_bytes: int


class LastCall(Struct):
    """The answer is a `CallTrace`, if the database or Bigtable instance of this full name has had a data call."""

    target: str
    tag: str = ""
    """If given, there is no answer unless that call had this in its header `placemat-tag`."""

    def means(self, call: Call) -> bool:
        return not self.tag or call.header(TAG_HEADER.encode()) == self.tag.encode()


class Hop(Struct):
    """One round trip. Some are made side by side."""

    start_ms: float
    origin: str
    destination: str
    milliseconds: float
    purpose: str
    """Such as "stale read", "leader check", "commit", "prepare" or "quorum"."""
    place: str
    """The short id of the instance partition or the cluster."""


class CallTrace(Struct):
    summary: str
    """The statement, or what else the call did."""
    region: str
    network_ms: float
    hops: list[Hop]


class Topology(Struct):
    """The answer is a `DatabaseTopology`, for the Spanner database of this full name."""

    database: str


class PlacementSite(Struct):
    placement: str
    partition: str
    read_write: list[str]
    """The first one leads."""
    witnesses: list[str]
    read_only: list[str]


class Whereabouts(Struct):
    name: str
    kind: str
    """table, placed table, global index, local index, remote index or foreign-key index."""
    table: str
    partitions: list[str]


class DatabaseTopology(Struct):
    sites: list[PlacementSite]
    """The default placement's is the first."""
    objects: list[Whereabouts]
    """Each table, followed by its indexes."""
