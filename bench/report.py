"""Results as Markdown, ready for docs/performance.md."""

import os
import platform
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import cpuinfo  # type: ignore[import-untyped]
import psutil

from bench.measure import Result
from bench.tools import BUILD_FOLDER
from bench.workloads import DATA_SHAPE

TIMES = "\N{MULTIPLICATION SIGN}"


def render(results: Sequence[Result], versions: Mapping[str, str]) -> str:
    """`versions` maps each contender's name to its version, in the order of a round's samples."""
    setup = [f"{name}: {version}" for name, version in versions.items()]
    setup += [f"Machine: {_machine()}", f"Data: {DATA_SHAPE}", f"Medians of {len(results[0].rounds)} round(s)."]
    sections = [_ratios(results, *versions)] if len(versions) > 1 else []
    sections += [_details(results, list(versions)), "\n".join(f"- {line}" for line in setup)]
    return "\n\n".join(sections)


def _ratios(results: Sequence[Result], ours: str, peer: str) -> str:
    header = ["Workload", f"Work per CPU second, {ours} / {peer}", "Range", "First step", "Goal"]
    rows = (
        [
            result.workload.label,
            f"**{result.ratio:.2f}{TIMES}**",
            f"{min(result.ratios):.2f} to {max(result.ratios):.2f}",
            _verdict(result, result.workload.first_step),
            _verdict(result, result.workload.goal),
        ]
        for result in results
    )
    return _table(header, rows)


def _verdict(result: Result, target: float | None) -> str:
    return "none" if target is None else f"{target:g}{TIMES}, {'met' if result.reaches(target) else 'missed'}"


def _details(results: Sequence[Result], names: Sequence[str]) -> str:
    rows = []
    for result in results:
        for index, name in enumerate(names):
            sample = result.median(index)
            rows.append(
                [
                    "" if index else result.workload.label,
                    name,
                    f"{sample.cpu_seconds_per_row * 1e6:.2f}",
                    f"{sample.rows_per_second:,.0f}",
                    f"{sample.p50_seconds * 1e3:,.2f}",
                    f"{sample.p99_seconds * 1e3:,.2f}",
                ]
            )
    return _table(["Workload", "Server", "Server CPU per row, µs", "Rows/s", "Call p50, ms", "Call p99, ms"], rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _machine() -> str:
    mounts = [mount for mount in psutil.disk_partitions(all=True) if BUILD_FOLDER.is_relative_to(mount.mountpoint)]
    disk = max(reversed(mounts), key=lambda mount: len(Path(mount.mountpoint).parts))
    return (
        f"{cpuinfo.get_cpu_info().get('brand_raw', 'unnamed CPU')} ({platform.machine()}), "
        f"{os.cpu_count()} cores shared by client and server, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()} {platform.release()}, data on {disk.fstype}"
    )
