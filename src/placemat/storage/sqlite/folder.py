"""The stores of a server that runs alone: the files of a data folder, or their like in memory."""

import fcntl
import os
from pathlib import Path

from placemat.runtime import fibers
from placemat.runtime.errors import DataLoss, FailedPrecondition, ResourceExhausted
from placemat.storage.sqlite.store import SqliteStore
from placemat.storage.store import Store

_SUFFIX = ".sqlite"
_DRAFT_SUFFIX = ".sqlite-draft"


class DataFolder:
    """Owns `folder` until closed, or keeps everything in memory if that is None. A store opens on first use."""

    def __init__(self, folder: Path | None, vfs: str | None = None) -> None:
        self._folder = folder
        self._vfs = vfs
        self._open: dict[str, Store] = {}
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
        return {
            name: sum(path.stat().st_size for path in self._folder.glob(f"{name}{_SUFFIX}*")) for name in self.names()
        }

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
                if name not in self._open:
                    if self._folder is None or not self._path(name).exists():
                        raise DataLoss(f"Store {name} is missing from the data folder.")
                    self._open[name] = SqliteStore(name, str(self._path(name)), create=False, vfs=self._vfs)
        return self._open[name]

    def remove(self, name: str) -> None:
        with self._changing:
            if store := self._open.pop(name, None):
                store.close()
            if self._folder is not None:
                fibers.in_thread(lambda: _remove_files(self._path(name)))

    def close(self) -> None:
        for store in self._open.values():
            store.close()
        self._open.clear()
        if self._ownership is not None:
            os.close(self._ownership)

    def _create_file(self, name: str) -> None:
        # Built under another name, so that a crash cannot leave a store without its format.
        draft = self._path(name).with_suffix(_DRAFT_SUFFIX)
        _remove_files(draft)
        draft.touch(mode=0o600)
        SqliteStore(name, str(draft), create=True, vfs=self._vfs).close()
        draft.rename(self._path(name))
        fibers.in_thread(self._sync_folder)

    def _path(self, name: str) -> Path:
        assert self._folder is not None
        return self._folder / f"{name}{_SUFFIX}"

    def _sync_folder(self) -> None:
        assert self._ownership is not None
        os.fsync(self._ownership)


def _take_ownership(folder: Path) -> int:
    """Lock the folder itself. The system releases the lock when this process ends, however it ends."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise FailedPrecondition(f"Cannot use {folder} as the data folder: {error.strerror}.") from error
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise FailedPrecondition(f"The data folder {folder} is in use by another Placemat server.") from None
    return descriptor


def _remove_files(database: Path) -> None:
    for suffix in ("", "-wal", "-shm", "-journal"):
        Path(f"{database}{suffix}").unlink(missing_ok=True)
