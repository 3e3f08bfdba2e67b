"""Results as Markdown, ready for docs/performance.md."""

import os
import platform
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import cpuinfo  # type: ignore[import-untyped]
import psutil

from bench.alone import NARROW_ROW_CELLS, WIDE_ROW_CELLS, WRITES_PER_SECOND, WideRowResult
from bench.measure import Result
from bench.spanner import GOALS
from bench.tools import BUILD_FOLDER, Outcome

TIMES = "\N{MULTIPLICATION SIGN}"


def beside_peer(results: Sequence[Result], names: Sequence[str]) -> list[str]:
    """`names` are the contenders', in the order of a round's samples."""
    return [*([_ratios(results, *names)] if len(names) > 1 else []), _details(results, names)]


def beside_spanner_peers(results: Sequence[Result], names: Sequence[str]) -> list[str]:
    def standing(result: Result, peer: int) -> str:
        pair, goal = result.beside(peer), GOALS[names[peer]].get(result.workload.name)
        return "{} ({}); goal {}".format(*_ratio_and_range(pair), _verdict(goal, pair.reaches(goal)))

    peers = range(1, len(names))
    header = ["Work per CPU second", *(f"{names[0]} / {names[peer]}" for peer in peers)]
    rows = ([result.workload.label, *(standing(result, peer) for peer in peers)] for result in results)
    return [*([table(header, rows)] if peers else []), _details(results, names)]


def wide_row(results: Sequence[WideRowResult]) -> str:
    header = ["One column", f"Server CPU in a row of {NARROW_ROW_CELLS} cells, µs", f"Of {WIDE_ROW_CELLS:,}, µs"]
    rows = (
        [
            wide.result.workload.title,
            *(f"{wide.result.median(index).cpu_seconds_per_row * 1e6:.0f}" for index in range(2)),
            *_ratio_and_range(wide.result),
            _verdict(wide.limit, wide.is_within_limit),
        ]
        for wide in results
    )
    return table([*header, "Wide / narrow", "Range", "At most"], rows)


def lag(outcome: Outcome) -> str:
    header = ["Replication between two clusters", "Writes/s achieved", "Lag p50, ms", "Lag p99, ms"]
    title = f"{outcome.rows:,} MutateRow calls at {WRITES_PER_SECOND:,}/s, no network delay, from reply to first read"
    percentiles = (f"{seconds * 1e3:,.1f}" for seconds in (outcome.p50_seconds, outcome.p99_seconds))
    return table(header, [[title, f"{outcome.rows / outcome.seconds:,.0f}", *percentiles]])


def setup(versions: Mapping[str, str], data_shape: str, round_count: int) -> str:
    lines = [f"{name}: {version}" for name, version in versions.items()]
    lines += [f"Machine: {_machine()}", f"Data: {data_shape}", f"Medians of {round_count} round(s)."]
    return "\n".join(f"- {line}" for line in lines)


def _ratios(results: Sequence[Result], ours: str, peer: str) -> str:
    header = ["Workload", f"Work per CPU second, {ours} / {peer}", "Range", "First step", "Goal"]
    rows = (
        [
            result.workload.label,
            *_ratio_and_range(result),
            *(
                _verdict(target, result.reaches(target))
                for target in (result.workload.first_step, result.workload.goal)
            ),
        ]
        for result in results
    )
    return table(header, rows)


def _ratio_and_range(result: Result) -> list[str]:
    return [f"**{result.ratio:.2f}{TIMES}**", f"{min(result.ratios):.2f} to {max(result.ratios):.2f}"]


def _verdict(target: float | None, is_met: bool) -> str:
    return "none" if target is None else f"{round(target, 2):g}{TIMES}, {'met' if is_met else 'missed'}"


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
    return table(["Workload", "Server", "Server CPU per row, µs", "Rows/s", "Call p50, ms", "Call p99, ms"], rows)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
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
