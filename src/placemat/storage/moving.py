"""Copies all of a deployment's stores to another home, such as from a data folder to an engine, and checks the copy.

Until the copy has been read back, the target holds a marker store. No server starts on a target that has one, and a
second attempt empties it first.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from hashlib import sha256

from msgspec import Struct

from placemat.runtime import fibers
from placemat.runtime.errors import DataLoss, FailedPrecondition
from placemat.storage.catalog import UNFINISHED_COPY, places_of_stores
from placemat.storage.store import AFTER_EVERY_KEY, Batch, Entry, Store, pages
from placemat.storage.stores import Stores

Progress = Callable[[str, str, int], None]
"""Told what is being done, to which store, and how many of its bytes are done."""

_PAGES_IN_FLIGHT = 8


class Source(Struct, frozen=True):
    """A store to be copied. `place` is the full name of its cluster or partition, if it has one."""

    name: str
    place: str
    pages: Iterator[list[Entry]]


class Copied(Struct, frozen=True):
    store: str
    entries: int
    size_bytes: int
    digest: bytes


def copy_stores(source: Stores, target: Stores, progress: Progress) -> list[Copied]:
    names = source.names()
    if not names:
        raise FailedPrecondition("The source holds no Placemat data.")
    places = places_of_stores(source)
    sources = (Source(name, places.get(name, ""), pages(source.open(name), b"", AFTER_EVERY_KEY)) for name in names)
    return copy_into(target, sources, progress)


def copy_into(target: Stores, sources: Iterable[Source], progress: Progress) -> list[Copied]:
    left = target.names()
    if left and UNFINISHED_COPY not in left:
        raise FailedPrecondition("The target already holds Placemat data. Give an empty folder or database.")
    if not left:
        target.create(UNFINISHED_COPY)
    for name in set(left) - {UNFINISHED_COPY}:
        target.remove(name)

    copies = []
    for source in sources:
        name = source.name
        copy = target.create(name, source.place)
        sent = _summarise(name, _sending(source.pages, copy), "Copying", progress)
        if _summarise(name, pages(copy, b"", AFTER_EVERY_KEY), "Checking", progress) != sent:
            raise DataLoss(f"The copy of store {name} differs from the source. Nothing in the source was changed.")
        copies.append(sent)
    return copies


def finish_copy(target: Stores) -> None:
    target.remove(UNFINISHED_COPY)


def _sending(entries_by_page: Iterator[list[Entry]], target: Store) -> Iterator[list[Entry]]:
    """Commits overlap with the reading of later pages, and so share their syncs."""
    commits: list[fibers.Future[None]] = []
    for entries in entries_by_page:
        batch = Batch()
        batch.writes = dict(entries)
        commits.append(fibers.start(partial(target.commit, batch)))
        if len(commits) > _PAGES_IN_FLIGHT:
            commits.pop(0).wait()
        yield entries
    for commit in commits:
        commit.wait()


def _summarise(name: str, entries_by_page: Iterator[list[Entry]], action: str, progress: Progress) -> Copied:
    digest, count, size_bytes = sha256(), 0, 0
    for entries in entries_by_page:
        for key, value in entries:
            digest.update(b"%d %d %b%b" % (len(key), len(value), key, value))
            size_bytes += len(key) + len(value)
        count += len(entries)
        progress(action, name, size_bytes)
    return Copied(name, count, size_bytes, digest.digest())
