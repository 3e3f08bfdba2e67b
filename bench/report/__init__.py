"""Figures as a saved run, as Markdown tables and as a chart."""

import re
from collections.abc import Mapping

from bench.harness.programs import SOURCE_FOLDER
from bench.report import results, tables

DOCS_FOLDER = SOURCE_FOLDER.parent / "docs"
_MARKED = re.compile(r"(<!-- bench: (\S+) -->\n).*?(<!-- /bench -->)", re.DOTALL)


def publish() -> None:
    """Make the chart and the manual's marked tables from the saved run."""
    from bench.report import chart  # Its library takes a second to import.

    saved = results.load()
    chart.draw([figure for part in saved.values() for figure in part.figures], DOCS_FOLDER / "performance.svg")
    blocks = blocks_of(saved)
    for page in DOCS_FOLDER.glob("*.md"):
        text = page.read_text()
        if (new_text := filled(text, blocks)) != text:
            page.write_text(new_text)


def blocks_of(saved: Mapping[str, results.SavedPart]) -> dict[str, str]:
    """What a page can ask for by name: each table, and two summaries."""
    figures = [figure for part in saved.values() for figure in part.figures]
    return tables.tables(figures) | {
        "losses": tables.losses(figures),
        "setup": _setup(saved),
    }


def filled(page: str, blocks: Mapping[str, str]) -> str:
    return _MARKED.sub(lambda mark: f"{mark[1]}\n{blocks.get(mark[2], 'Not measured.')}\n\n{mark[3]}", page)


def _setup(saved: Mapping[str, results.SavedPart]) -> str:
    facts: dict[str, dict[str, None]] = {}
    for part in saved.values():
        for name, fact in {**part.versions, "Machine": part.machine, "Date": part.day.isoformat()}.items():
            facts.setdefault(name, {})[fact] = None
    ordered = sorted(facts, key=lambda name: name in ("Machine", "Date"))
    return tables.table(["", "Version"], ([name, "; ".join(facts[name])] for name in ordered), "---")
