"""The stores of a server that runs alone: the files of a data folder, or their like in memory."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from placemat.runtime import fibers
from placemat.runtime.errors import DataLoss, FailedPrecondition, ResourceExhausted, Unavailable
from placemat.storage.sqlite.doubts import Doubts
from placemat.storage.sqlite.frozen import FrozenStore
from placemat.storage.sqlite.store import SqliteStore
from placemat.storage.store import Store

_SUFFIX = ".sqlite"
_DRAFT_SUFFIX = ".sqlite-draft"


class DataFolder:
    """Owns `folder` until closed, or keeps everything in memory if that is None. A store opens on first use."""

    def __init__(self, folder: Path | None, vfs: str | None = None) -> None:
        self._folder = folder
        self._vfs = vfs
        self._open: dict[str, SqliteStore] = {}
        self._doubts = Doubts()
        self._changing = fibers.Lock()
        self._ownership = None
        if folder is not None:
            self._ownership = _take_ownership(folder)
            for draft in folder.glob(f"*{_DRAFT_SUFFIX}"):  # Left by a crash during `create`.
                _remove_files(draft)

    def names(self) -> list[str]:
        if self._folder is None:
            return sorted(self._open)
        return sorted(path.stem for path in self._folder.glob(f"*{_SUFFIX}"))

    def sizes_bytes(self) -> dict[str, int]:
        if self._folder is None:
            return {}
        return {name: sum(map(_size_bytes, _files_of(self._path(name)))) for name in self.names()}

    def create(self, name: str, place: str = "") -> Store:
        with self._changing:
            if self._folder is None:
                self._open[name] = SqliteStore(name, None, create=True)
            else:
                try:
                    self._create_file(name)
                except OSError as error:
                    raise ResourceExhausted(f"Store {name} cannot be created: {error.strerror}.") from error
        return self.open(name)

    def open(self, name: str) -> Store:
        if name not in self._open:
            with self._changing:
                return self._open_while_changing(name)
        return self._open[name]

    @contextmanager
    def frozen(self) -> Iterator[list[FrozenStore]]:
        """Give every store as it is at one moment, which is a state that a crash could leave. Commits go on."""
        with ExitStack() as at_end:
            with self._changing:
                stores = [self._open_while_changing(name) for name in self.names()]
                for store in stores:
                    at_end.callback(store.end_backup)
                    store.begin_backup()
                # Nothing waits from here on, so no commit that one store shows can follow one that another lacks.
                frozen = []
                for store in stores:
                    frozen.append(store.freeze())
                    at_end.callback(frozen[-1].close)
            yield frozen

    def remove(self, name: str) -> None:
        with self._changing:
            if store := self._open.pop(name, None):
                store.close()
            if self._folder is not None:
                try:
                    fibers.in_thread(lambda: _remove_files(self._path(name)))
                    fibers.in_thread(self._sync_folder)
                except OSError as error:
                    raise Unavailable(f"Store {name} cannot be removed: {error.strerror}.") from error

    def close(self) -> None:
        for store in self._open.values():
            store.close()
        self._open.clear()
        if self._ownership is not None:
            os.close(self._ownership)

    def _open_while_changing(self, name: str) -> SqliteStore:
        if name not in self._open:
            if self._folder is None or not self._path(name).exists():
                raise DataLoss(f"Store {name} is missing from the data folder.")
            self._open[name] = SqliteStore(name, str(self._path(name)), False, self._vfs, self._doubts)
        return self._open[name]

    def _create_file(self, name: str) -> None:
        if left := [path.name for path in _files_of(self._path(name)) if path.exists()]:
            raise DataLoss(
                f"Store {name} is not whole, or not of this data folder: {left[0]} is in the way of a new one."
            )
        # Built under another name, so that a crash cannot leave a store without its format.
        draft = self._path(name).with_suffix(_DRAFT_SUFFIX)
        _remove_files(draft)
        draft.touch(mode=0o600)
        SqliteStore(name, str(draft), create=True, vfs=self._vfs).close()
        draft.rename(self._path(name))
        fibers.in_thread(self._sync_folder)

    def _path(self, name: str) -> Path:
        assert self._folder is not None
        if "/" in name or "\0" in name:  # It may come from a backup.
            raise DataLoss(f"Store {name[:200]} has a name that Placemat never gives.")
        return self._folder / f"{name}{_SUFFIX}"

    def _sync_folder(self) -> None:
        assert self._folder is not None
        sync_folder(self._folder)


def sync_folder(folder: Path) -> None:
    """Make the names in a folder durable."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _take_ownership(folder: Path) -> int:
    """Lock the folder itself. The system releases the lock when this process ends, however it ends."""
    try:
        missing = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for path in missing:
            sync_folder(path.parent)
        if not missing:
            sync_folder(folder)  # A process that was killed may have left a store's name unsynced.
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise FailedPrecondition(f"Cannot use {folder} as the data folder: {error.strerror}.") from error
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise FailedPrecondition(f"The data folder {folder} is in use by another Placemat server.") from None
    return descriptor


def _files_of(database: Path) -> list[Path]:
    return [Path(f"{database}{suffix}") for suffix in ("", "-wal", "-shm", "-journal")]


def _size_bytes(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


def _remove_files(database: Path) -> None:
    for path in _files_of(database):
        path.unlink(missing_ok=True)
