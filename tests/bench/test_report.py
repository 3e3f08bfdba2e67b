"""How figures become tables, and that the manual shows the saved run."""

import pytest

from bench import report
from bench.harness.figures import TIMES, Figure, at_least, at_most
from bench.harness.method import same_transcripts
from bench.harness.programs import BenchmarkError
from bench.harness.run import Run
from bench.harness.servers import Placemat
from bench.report import results, tables


def test_figures_are_pivoted_and_shown_beside_their_goals():
    figures = [
        Figure.median_of("t", "Scan", "Ratio", [3.0, 1.0, 2.5], TIMES, goal=at_least(2)),
        Figure("t", "Scan", "p99", 12.34, "ms", at_most(10)),
        Figure("t", "Load", "Ratio", 1234.5),
    ]
    assert tables.tables(figures)["t"].splitlines()[2:] == [
        f"| Scan | **2.50{TIMES}** (1.00 to 3.00); goal ≥ 2{TIMES}, met | **12.3 ms**; goal ≤ 10 ms, missed |",
        "| Load | 1,234 |  |",
    ]
    assert tables.misses(figures).startswith("1 of 2 goals are met.")


def test_a_run_replaces_its_part_or_only_the_workloads_that_it_named(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "FILE", tmp_path / "results.json")
    monkeypatch.setattr(results, "_machine", lambda: "a machine")

    def save(part, workloads="", **values):
        run = Run(Placemat(["echo"]), 1, False, frozenset(workloads))
        results.save(part, [Figure(part, row, "", value) for row, value in values.items()], run)
        return {name: {each.row: each.value for each in saved.figures} for name, saved in results.load().items()}

    save("other", z=9)
    save("part", a=1, b=2)
    assert save("part", "a", a=3) == {"other": {"z": 9}, "part": {"a": 3, "b": 2}}
    assert save("part", b=4) == {"other": {"z": 9}, "part": {"b": 4}}


def test_transcripts_that_differ_stop_the_run(tmp_path):
    ours, peer = tmp_path / "ours", tmp_path / "peer"
    ours.write_text("a\nb\n")
    peer.write_text("a\n")
    same_transcripts("scan", ours, ours)
    with pytest.raises(BenchmarkError, match="ours: b\npeer: nothing"):
        same_transcripts("scan", ours, ours, peer)


def test_the_manual_shows_the_saved_run():
    blocks = report.blocks_of(results.load())
    pages = {page.name: page.read_text() for page in report.DOCS_FOLDER.glob("*.md")}
    assert blocks["bigtable"] in pages["performance.md"]
    assert [name for name, text in pages.items() if report.filled(text, blocks) != text] == []
