"""The peers that come as Debian packages. One that is not installed is unpacked under `build/`, which needs no root."""

import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bench.harness.programs import BUILD_FOLDER, BenchmarkError, output_of, scratch_folder


@dataclass(frozen=True)
class Program:
    path: Path
    version: str


@cache
def find_program(name: str, package: str) -> Program | None:
    """If there is none to be had, say so: the benchmark goes on without that peer."""
    with suppress(BenchmarkError, OSError, StopIteration):
        paths = map(Path, output_of("dpkg", "--listfiles", package).splitlines())
        return Program(next(path for path in paths if path.name == name), _version("dpkg-query", package))
    if found := shutil.which(name):
        return Program(Path(found).resolve(), found)
    try:
        return unpacked_program(name, package)
    except (BenchmarkError, OSError) as error:
        print(f"Going on without {package}, which is not installed and could not be fetched: {error}", file=sys.stderr)
        return None


def unpacked_program(name: str, package: str) -> Program:
    folder = BUILD_FOLDER / package
    if not folder.exists():
        with scratch_folder() as scratch:
            output_of("apt-get", "download", package, folder=scratch)
            [archive] = scratch.glob("*.deb")
            output_of("dpkg-deb", "--extract", archive, scratch / package)
            (scratch / package / "version").write_text(_version("dpkg-deb", archive))
            (scratch / package).rename(folder)
    [path] = (path for path in folder.rglob(name) if path.is_file())
    if "not found" in output_of("ldd", path):
        raise BenchmarkError(f"{path} needs libraries that this machine lacks")
    return Program(path, (folder / "version").read_text())


def _version(tool: str, package: str | Path) -> str:
    return output_of(tool, "--show", package).replace("\t", " ")
