"""Resource names and etags."""

import re

from placemat.runtime.errors import Aborted, InvalidArgument

_INSTANCE = re.compile(r"projects/[^/]{1,128}/instances/[^/]{1,128}")
_ID = re.compile(r"[_a-zA-Z0-9][-_.a-zA-Z0-9]{0,49}")


def check_instance_name(name: str) -> str:
    if not _INSTANCE.fullmatch(name):
        raise InvalidArgument(f"Invalid instance name {name!r}: expected projects/PROJECT/instances/INSTANCE.")
    return name


def split_name(name: str, collection: str) -> tuple[str, str]:
    """Split the name of something in an instance's `collection`, such as "tables", into the instance's and its id."""
    instance_name, _, resource_id = name.rpartition(f"/{collection}/")
    if not _INSTANCE.fullmatch(instance_name) or not resource_id or "/" in resource_id:
        raise InvalidArgument(f"Invalid name {name!r}: expected projects/PROJECT/instances/INSTANCE/{collection}/ID.")
    return instance_name, resource_id


def new_table_name(instance_name: str, table_id: str) -> str:
    check_id("table", table_id)
    return f"{check_instance_name(instance_name)}/tables/{table_id}"


def check_id(kind: str, resource_id: str) -> str:
    if not _ID.fullmatch(resource_id):
        raise InvalidArgument(f"Invalid {kind} id {resource_id[:200]!r}: it must match {_ID.pattern}.")
    return resource_id


def check_etag(name: str, given: str, present: str) -> None:
    """A request that gives no etag accepts any."""
    if given and given != present:
        raise Aborted(f"The etag {given[:64]!r} is stale: {name} has changed since.")
