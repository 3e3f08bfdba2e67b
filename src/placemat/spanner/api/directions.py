"""Directed reads: the caller's say in which replica serves a read-only transaction.

A partition is up or down as a whole, so there is never a failover for `auto_failover_disabled` to forbid.
"""

from typing import Final

from placemat.geo.regions import round_trip_ms
from placemat.geo.replicas import ReplicaSet
from placemat.rpc.messages import Message
from placemat.runtime.errors import FailedPrecondition, InvalidArgument
from placemat.spanner.data.journey import ChooseReplica

_MAX_SELECTIONS: Final = 10
_READ_WRITE: Final = 1
_READ_ONLY: Final = 2


def replica_chooser(options: Message, caller: str) -> ChooseReplica:
    includes = options.HasField("include_replicas")
    selections = (options.include_replicas if includes else options.exclude_replicas).replica_selections
    if len(selections) > _MAX_SELECTIONS:
        raise InvalidArgument(f"directed_read_options can have at most {_MAX_SELECTIONS} replica selections.")
    if not all(0 <= each.type <= _READ_ONLY and (each.type or each.location) for each in selections):
        raise InvalidArgument("Each replica selection must have a location, a type (READ_WRITE or READ_ONLY) or both.")

    def choose(replicas: ReplicaSet) -> str:
        selected = [[region for region in replicas.readable if _selects(s, replicas, region)] for s in selections]
        if includes:
            allowed = next(filter(None, selected), list(replicas.readable))
        else:
            allowed = [region for region in replicas.readable if not any(region in each for each in selected)]
        if not allowed:
            raise FailedPrecondition(f"directed_read_options allows none of: {', '.join(replicas.readable)}.")
        return min(allowed, key=lambda region: round_trip_ms(caller, region))

    return choose


def _selects(selection: Message, replicas: ReplicaSet, region: str) -> bool:
    role = "leader" if region == replicas.leader else "non-leader"
    kind = _READ_WRITE if region in replicas.read_write else _READ_ONLY
    return selection.location in ("", region, role) and selection.type in (0, kind)
