"""The demo's own `placemat serve`."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from placemat.runtime.errors import Unavailable


class RunningServer(NamedTuple):
    address: str
    console: str
    """Its URL."""
    regions: dict[str, str]
    """For each region, an address whose callers count as being there."""
    data: Path


@contextmanager
def temporary_server(regions: Iterable[str]) -> Iterator[RunningServer]:
    """Run a durable server on free ports. However the block ends, the process and its data are gone afterwards."""
    with TemporaryDirectory(prefix="placemat-demo-") as folder:
        data, ready_file = Path(folder, "data"), Path(folder, "ready.json")
        command = [sys.executable, "-P", "-m", "placemat", "serve", "--port=0", f"--data={data}"]
        command += [f"--ready-file={ready_file}", *(f"--region={region}" for region in regions)]
        # Settings meant for the user's own server, in variables or in the current folder, must not reach this one.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PLACEMAT_")}
        with subprocess.Popen(command, env=environment, cwd=folder, stdout=subprocess.PIPE) as process:
            try:
                # It greets once it is ready. If it cannot start, it gives the cause on the stderr that we share.
                if not (process.stdout and process.stdout.readline()):
                    raise Unavailable("The demo's server did not start.")
                ready = json.loads(ready_file.read_text())
                yield RunningServer(ready["grpc"], ready["http"], ready["regions"], data)
            finally:
                process.kill()
