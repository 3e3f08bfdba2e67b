"""A backup of a whole server: every entry of every store, as a sequence of msgpack frames.

    Heading   the format version, and the stores in order, each with its cluster or partition
    Entries   any number for each store, in the order of their keys, and then an empty one
    Seal      the SHA-256 of all the frames before it

The server sends each frame as a message. In a file, they follow a line that says what it is, each after its length.
"""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec

from placemat.runtime.errors import DataLoss
from placemat.storage.moving import Source
from placemat.storage.store import FORMAT_VERSION, Entry, check_format

_FIRST_LINE = b"Placemat backup\n"
_LENGTH_BYTES = 8


class _Heading(msgspec.Struct, tag="heading"):
    format_version: int
    places: dict[str, str]


class _Entries(msgspec.Struct, tag="entries"):
    entries: list[Entry]


class _Seal(msgspec.Struct, tag="seal"):
    sha256: bytes


F = TypeVar("F", _Heading, _Entries)


def to_frames(sources: list[Source]) -> Iterator[bytes]:
    heading = _Heading(FORMAT_VERSION, {source.name: source.place for source in sources})
    lists = (entries for source in sources for entries in chain(filter(None, source.pages), [[]]))
    digest = sha256()
    for frame in map(msgspec.msgpack.encode, chain([heading], map(_Entries, lists))):
        digest.update(frame)
        yield frame
    yield msgspec.msgpack.encode(_Seal(digest.digest()))


def from_frames(frames: Iterator[bytes], subject: str) -> Iterator[Source]:
    """Read each source's pages before asking for the next. The backup is known to be whole only once this ends."""
    digest = sha256()

    def take(kind: type[F]) -> F:
        frame = next(frames, b"")
        digest.update(frame)
        try:
            return msgspec.msgpack.decode(frame, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise DataLoss(f"{subject} is {'damaged' if frame else 'cut short'}.") from None

    heading = take(_Heading)
    check_format(subject, heading.format_version)
    for name, place in heading.places.items():
        yield Source(name, place, iter(lambda: take(_Entries).entries, []))
    if next(frames, None) != msgspec.msgpack.encode(_Seal(digest.digest())) or next(frames, None) is not None:
        raise DataLoss(f"{subject} is damaged or cut short: its checksum does not match.")


def written(frames: Iterable[bytes], file: BinaryIO) -> Iterator[bytes]:
    """Pass frames on, writing each to `file`."""
    file.write(_FIRST_LINE)
    for frame in frames:
        file.write(len(frame).to_bytes(_LENGTH_BYTES) + frame)
        yield frame


def read_frames(path: Path) -> Iterator[bytes]:
    size_bytes = path.stat().st_size
    with path.open("rb") as file:
        if file.read(len(_FIRST_LINE)) != _FIRST_LINE:
            raise DataLoss(f"{path} is not a Placemat backup.")
        while length := file.read(_LENGTH_BYTES):
            frame_bytes = int.from_bytes(length)
            yield file.read(frame_bytes) if file.tell() + frame_bytes <= size_bytes else b""
