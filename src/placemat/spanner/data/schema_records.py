"""How a version of a schema is kept: as its difference from the one before."""

from itertools import filterfalse
from typing import Any

from msgspec import Struct, msgpack
from msgspec.structs import asdict, replace

from placemat.spanner.data.versions import time_bytes
from placemat.spanner.schema.model import Schema, differing_keys
from placemat.storage.store import Entry

VERSIONS = b"v"


class Difference(Struct):
    micros: int
    schema: Schema
    """Its dicts hold only what is new or changed."""
    removed: dict[str, list[Any]]
    stream_micros: dict[int, int]
    """When each of its change streams was created."""


def sole_version(prefix: bytes, schema: Schema, now_micros: int) -> Entry:
    """Return what gives a schema to a database that has never been opened. It holds whatever the clock does next."""
    stream_micros = dict.fromkeys(schema.change_streams, now_micros)
    return entry_of(prefix + VERSIONS, difference_of(1, Schema(), schema, stream_micros))


def entry_of(space: bytes, version: Difference) -> Entry:
    return space + time_bytes(version.micros), msgpack.encode(version)


def difference_of(micros: int, old: Schema, new: Schema, stream_micros: dict[int, int]) -> Difference:
    changed: dict[str, Any] = {}
    removed = {}
    for field, before in _dicts(old).items():
        after = getattr(new, field)
        changed[field] = {key: after[key] for key in differing_keys(after, before)}
        has_lost = len(before) + sum(key not in before for key in changed[field]) > len(after)
        removed[field] = list(filterfalse(after.__contains__, before)) if has_lost else []
    return Difference(micros, replace(new, **changed), removed, stream_micros)


def _dicts(schema: Schema) -> dict[str, dict[Any, Any]]:
    return {field: value for field, value in asdict(schema).items() if isinstance(value, dict)}


def whole(versions: list[Difference], base: Schema | None = None) -> Schema:
    """The last of some consecutive versions, which follow `base`, or else the empty schema."""
    merged = {field: objects.copy() for field, objects in _dicts(base or Schema()).items()}
    for version in versions:
        for field, objects in merged.items():
            objects |= getattr(version.schema, field)
            for key in version.removed.get(field, ()):
                del objects[key]
    return replace(versions[-1].schema, **merged)
