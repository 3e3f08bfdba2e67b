"""What the admin calls share in reading a resource and its update mask."""

from collections.abc import Iterable

from placemat.rpc.messages import Message, protobuf
from placemat.runtime.errors import InvalidArgument

_UPDATABLE_OF_VIEW = {"query", "deletion_protection"}


def merge(given: Message, into: Message, paths: Iterable[str], updatable: tuple[str, ...]) -> None:
    """Replace the fields that an update mask names, each of which must be or lie inside an `updatable` one."""
    if not paths:
        raise InvalidArgument("update_mask must name the fields to update.")
    for path in paths:
        mask = protobuf.FieldMask(paths=[path])
        if path.partition(".")[0] not in updatable or not mask.IsValidForDescriptor(given.DESCRIPTOR):
            raise InvalidArgument(f"update_mask names {path[:200]!r}, which cannot be updated.")
    for path in paths:
        *parents, field = path.split(".")
        source, target = given, into
        for parent in parents:
            source, target = getattr(source, parent), getattr(target, parent)
        if target.ListFields():  # Clearing a field of an absent message would make that message present.
            target.ClearField(field)
        for present, value in source.ListFields():
            if present.name == field:
                target.MergeFrom(type(source)(**{field: value}))


def check_enums(message: Message) -> None:
    for field, value in message.ListFields():
        if field.enum_type is not None and value not in field.enum_type.values_by_number:
            raise InvalidArgument(f"{field.name} {value} is not a {field.enum_type.name}.")


def paths_to_update(request: Message, given: Message) -> set[str]:
    """Without a mask, the fields of a view to update are those that are set."""
    paths = set(request.update_mask.paths) or {field.name for field, _ in given.ListFields()} - {"name", "etag"}
    if "*" in paths:
        return _UPDATABLE_OF_VIEW
    if unknown := paths - _UPDATABLE_OF_VIEW:
        raise InvalidArgument(f"update_mask names {min(unknown)!r}, which cannot be updated.")
    return paths
