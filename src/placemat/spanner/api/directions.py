"""The options of a directed read, from their message.

A partition is up or down as a whole, so there is never a failover for `auto_failover_disabled` to forbid.
"""

from typing import Final

from placemat.geo.directions import Directions, Selection, check_location
from placemat.rpc.messages import Message
from placemat.runtime.errors import InvalidArgument

_MAX_SELECTIONS: Final = 10
_TYPES: Final = ("", "READ_WRITE", "READ_ONLY")


def directions_from(options: Message, caller: str) -> Directions:
    includes = options.HasField("include_replicas")
    selections = (options.include_replicas if includes else options.exclude_replicas).replica_selections
    if len(selections) > _MAX_SELECTIONS:
        raise InvalidArgument(f"directed_read_options can have at most {_MAX_SELECTIONS} replica selections.")
    if not all(0 <= each.type < len(_TYPES) and (each.type or each.location) for each in selections):
        raise InvalidArgument("Each replica selection must have a location, a type (READ_WRITE or READ_ONLY) or both.")
    for each in selections:
        if each.location:
            check_location(each.location)
    return Directions(caller, includes, tuple(Selection(each.location, _TYPES[each.type]) for each in selections))
