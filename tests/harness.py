"""Ways to run the code under test: on a fiber, in a process of its own, or on a disk that misbehaves."""

import functools
import itertools
import json
import os
import subprocess
import sys
import threading

import apsw
import uvloop

from placemat.runtime import fibers


def on_fiber(test):
    """Run a test as the main fiber of an event loop of its own."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        loop = uvloop.new_event_loop()
        try:
            return fibers.run(loop, lambda: test(*args, **kwargs))
        finally:
            loop.close()

    return run


class ServerProcess:
    """`placemat serve` on free ports, with its data and ready file in `folder`. Leaving the block kills it."""

    def __init__(self, folder, *options, executable=None, **popen_options):
        program = [executable] if executable else [sys.executable, "-m", "placemat"]
        ready_file = folder / "ready.json"
        folder.mkdir(exist_ok=True)
        home = [] if "--store" in options else ["--data", folder / "data"]
        command = ["serve", *home, "--port", "0", "--ready-file", ready_file, *options]
        self.process = subprocess.Popen([*program, *command], stdout=subprocess.PIPE, text=True, **popen_options)
        assert "ready" in self.process.stdout.readline()
        ready = json.loads(ready_file.read_text())
        self.address, self.http, self.regions = ready["grpc"], ready["http"], ready["regions"]

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.process.returncode is None:
            self.kill()


class GatedDisk(apsw.VFS):
    """A SQLite file system whose syncs, for files with `name_part` in their names, can be held or failed."""

    _ids = itertools.count()

    def __init__(self, name_part=""):
        self.name = f"gated-{next(self._ids)}"
        self.name_part = name_part
        self.gate = threading.Event()
        self.gate.set()
        self.sync_is_waiting = threading.Event()
        self.failing = False
        self.syncs = 0
        super().__init__(self.name, "")

    def xOpen(self, name, flags):  # noqa: N802
        return _GatedFile(self, name, flags)


class _GatedFile(apsw.VFSFile):
    def __init__(self, disk, name, flags):
        path = name if isinstance(name, str) else name.filename()
        self._disk = disk if disk.name_part in os.path.basename(path) else None
        super().__init__("", name, flags)

    def xSync(self, flags):  # noqa: N802
        if disk := self._disk:
            disk.syncs += 1
            if not disk.gate.is_set():
                disk.sync_is_waiting.set()
                disk.gate.wait()
            if disk.failing:
                raise apsw.IOError("the disk was told to fail")
        super().xSync(flags)
