"""The file that `placemat backup` writes, and the data folder that `placemat restore` makes of it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import BinaryIO, cast

import uvloop

from placemat.runtime import fibers
from placemat.runtime.errors import AlreadyExists, FailedPrecondition
from placemat.storage import archive
from placemat.storage.moving import Copied, Source, copy_into, finish_copy
from placemat.storage.sqlite.folder import DataFolder, sync_folder


def save(frames: Iterable[bytes], path: Path) -> int:
    """Return the number of stores. The file appears only once it is whole and durable."""
    with _reporting(f"Cannot write {path}"):
        if path.exists():
            raise AlreadyExists(f"{path} already exists.")
        with NamedTemporaryFile(dir=path.parent, prefix=f"{path.name}.", suffix=".partial", delete=False) as draft:
            try:
                passed_on = archive.written(frames, cast(BinaryIO, draft))
                store_count = _read_through(archive.from_frames(passed_on, "The backup"))
                draft.flush()
                os.fsync(draft.fileno())
                Path(draft.name).rename(path)
            finally:
                Path(draft.name).unlink(missing_ok=True)
        sync_folder(path.parent)
    return store_count


def restore(path: Path, folder: Path) -> list[Copied]:
    def sources() -> Iterator[Source]:
        return archive.from_frames(archive.read_frames(path), str(path))

    def fill_folder() -> list[Copied]:
        with closing(DataFolder(folder)) as stores:
            copies = copy_into(stores, sources(), lambda *_: None)
            finish_copy(stores)
            return copies

    _refuse_other_files(folder, path)
    with _reporting(f"Cannot read {path}"), closing(uvloop.new_event_loop()) as loop:
        _read_through(sources())  # So that a damaged backup leaves the folder alone.
        return fibers.run(loop, fill_folder)


def _refuse_other_files(folder: Path, backup: Path) -> None:
    """Stores are for the copy to judge, as it replaces those of one that was cut short."""
    for entry in sorted(folder.glob("[!.]*")):
        if not (entry.match("*.sqlite*") or entry.name == "lost+found" or entry.resolve() == backup.resolve()):
            raise FailedPrecondition(f"The folder {folder} holds other files, such as {entry.name}. Give a new one.")


def _read_through(sources: Iterator[Source]) -> int:
    count = 0
    for source in sources:
        count += 1
        for _ in source.pages:
            pass
    return count


@contextmanager
def _reporting(what_failed: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FailedPrecondition(f"{what_failed}: {error.strerror}.") from error
