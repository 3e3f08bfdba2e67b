"""A real data folder on a disk that can lose its power.

The files in the folder play the system's cache: they hold every write. Beside each is kept what has been synced, and
the writes since. A power cut makes a new folder from the first and some of the second: any write may be missing,
whatever came later, and any may be torn between sectors. Names that the folder has not synced may be missing too, or
be back. A killed process, by contrast, leaves the cache as it is, and as unsynced as it was.

A sync that fails leaves some of its writes on the disk and never tries the others again, as on Linux.
"""

import copy
import itertools
import os
from pathlib import Path

import apsw

from placemat.runtime.errors import ResourceExhausted
from placemat.storage.sqlite.folder import DataFolder

_SECTOR_BYTES = 512
_numbers = itertools.count()
_by_folder = {}


def sync_folder(folder):
    """Stands in for the function of that name in `placemat.storage.sqlite.folder`."""
    if disk := _by_folder.get(folder):
        disk.sync_names()


class _Contents:
    def __init__(self, synced=b""):
        self.synced = synced
        self.unsynced = []
        """Each is an offset with the bytes written there, or with None for the file's new size."""

    def with_writes(self, writes):
        data = bytearray(self.synced)
        for offset, written in writes:
            data.extend(bytes(max(offset - len(data), 0)))
            data[offset : None if written is None else offset + len(written)] = written or b""
        return bytes(data)

    def some_writes(self, random):
        kept_share = random.choice([0, 0.5, 0.9, 1, 1])
        for offset, written in self.unsynced:
            if random.random() < kept_share:
                yield offset, written
            elif written and kept_share:
                cut = -offset % _SECTOR_BYTES + _SECTOR_BYTES * random.randrange(len(written) // _SECTOR_BYTES + 1)
                yield random.choice([(offset, written[:cut]), (offset + min(cut, len(written)), written[cut:])])


class PoweredDisk(apsw.VFS):
    """`folder` holds what is durable, to begin with. `on_step` is told of each write and each sync."""

    def __init__(self, folder, random):
        self.folder = folder
        self.random = random
        self.on_step = lambda *_: None
        self.trouble = lambda file_name: None
        """Gives the error that a write to a file should turn into, if any."""
        self.read_failure_rate = 0
        self.kill_share = 0.3
        """The share of crashes that spare the cache."""
        self.failed_syncs_land = False
        """Whether all the writes of a failed sync reach the disk, rather than some."""
        self._descriptors = []
        self._by_inode = {}
        folder.mkdir(exist_ok=True)
        for path in folder.iterdir():
            self.contents_of(path).synced = path.read_bytes()
        self._synced_names = self._names()
        _by_folder[folder] = self
        self._name = f"powered-{next(_numbers)}"
        super().__init__(self._name, "")

    def stores(self):
        return DataFolder(self.folder, self._name)

    def new_folder(self):
        return self.folder.with_name(f"data-{next(_numbers)}")

    def after_crash(self):
        """Return the disk that the next server finds. This one goes on working, but nothing on it counts any more."""
        folder = self.new_folder()
        folder.mkdir()
        names = self._names()
        if self.random.random() < self.kill_share:
            for name in names:
                (folder / name).write_bytes((self.folder / name).read_bytes())
            disk = type(self)(folder, self.random)
            names, disk._synced_names = copy.deepcopy((names, self._synced_names))
            disk._by_inode = {(folder / name).stat().st_ino: contents for name, contents in names.items()}
        else:
            for name in sorted(names | self._synced_names):
                if contents := self.random.choice([names, self._synced_names]).get(name):
                    (folder / name).write_bytes(contents.with_writes(contents.some_writes(self.random)))
            disk = type(self)(folder, self.random)
        disk.kill_share = self.kill_share
        return disk

    def close(self):
        self.unregister()
        del _by_folder[self.folder]
        for descriptor in self._descriptors:
            os.close(descriptor)
        for path in self.folder.iterdir():
            path.unlink()
        self.folder.rmdir()

    def syncs(self, file_name):
        """A subclass may leave some out."""
        return True

    def sync_names(self):
        self.on_step("sync names")
        self._synced_names = self._names()

    def contents_of(self, path):
        inode = path.stat().st_ino
        if inode not in self._by_inode:
            self._descriptors.append(os.open(path, os.O_RDONLY))  # So that the inode's number is not used again.
            self._by_inode[inode] = _Contents()
        return self._by_inode[inode]

    def xOpen(self, name, flags):  # noqa: N802
        return _File(self, name, flags)

    def xDelete(self, name, syncs_folder):  # noqa: N802
        super().xDelete(name, False)
        if syncs_folder:
            self.sync_names()

    def _names(self):
        return {path.name: self.contents_of(path) for path in self.folder.iterdir() if not path.name.endswith("-shm")}


class _File(apsw.VFSFile):
    def __init__(self, disk, name, flags):
        # SQLite syncs the folder along with the first sync of a log or a journal.
        self._syncs_names = bool(flags[0] & (apsw.SQLITE_OPEN_WAL | apsw.SQLITE_OPEN_MAIN_JOURNAL))
        super().__init__("", name, flags)
        path = Path(name if isinstance(name, str) else name.filename())
        self._disk, self._name, self._contents = disk, path.name, disk.contents_of(path)

    def excepthook(self, *error):
        """The errors raised here are meant."""

    def xRead(self, amount, offset):  # noqa: N802
        if self._disk.random.random() < self._disk.read_failure_rate:
            raise apsw.IOError("the disk was told to fail")
        return super().xRead(amount, offset)

    def xWrite(self, data, offset):  # noqa: N802
        if isinstance(self._disk.trouble(self._name), ResourceExhausted):
            raise apsw.FullError("the disk was told to be full")
        super().xWrite(data, offset)
        self._contents.unsynced.append((offset, bytes(data)))
        if len(data) > _SECTOR_BYTES:
            self._disk.on_step("write", self._name, offset)

    def xTruncate(self, size):  # noqa: N802
        super().xTruncate(size)
        self._contents.unsynced.append((size, None))

    def xSync(self, flags):  # noqa: N802
        disk, contents = self._disk, self._contents
        error = disk.trouble(self._name)
        fails = error is not None and not isinstance(error, ResourceExhausted)
        if disk.syncs(self._name):
            is_whole = not fails or disk.failed_syncs_land
            contents.synced = contents.with_writes(contents.unsynced if is_whole else contents.some_writes(disk.random))
            contents.unsynced = []
        if self._syncs_names and not fails:
            self._syncs_names = False
            disk.sync_names()
        disk.on_step("sync", self._name)
        if fails:
            raise apsw.IOError("the disk was told to fail")
