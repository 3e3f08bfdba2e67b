"""The README's chart: every ratio to a peer, as a bar from parity on a log scale, with its goal.

It has a transparent background, and colours of middle lightness that can be read on white and on black.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bench.harness.figures import TIMES, Figure
from bench.harness.servers import GoEmulator
from bench.report.tables import number

_INK = "#747c86"
_WIN = "#3987e5"
_LOSS = "#dd6b20"
# A ratio beyond these comes of a cost that grows with the table. Its bar stops here, and its label tells the rest.
_LEAST, _MOST = 0.1, 100.0
_TICKS = (0.1, 1, 10, 100)
_TITLE = f"Work per second of server CPU, Placemat over each peer (bars stop at {_MOST:g}{TIMES})"
_ROW_INCHES = 0.19
_GOAL_MARK: dict[str, Any] = {
    "marker": "D",
    "markersize": 4.5,
    "color": "#30363d",
    "markerfacecolor": "white",
    "linestyle": "",
}
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.color": _INK,
    "xtick.color": _INK,
    "ytick.color": _INK,
    "svg.hashsalt": "placemat",  # The same figures then give the same file.
}


def draw(figures: Iterable[Figure], file: Path) -> None:
    products: dict[str, list[Figure]] = {}
    for figure in figures:
        if figure.peer:
            products.setdefault("Bigtable" if figure.peer == GoEmulator.name else "Spanner", []).append(figure)
    heights = [len({figure.row for figure in ratios}) + 3 for ratios in products.values()]  # With a title and an axis.
    with mpl.rc_context(_STYLE):
        canvas = Canvas(figsize=(10, 0.7 + sum(heights) * _ROW_INCHES), layout="constrained")
        canvas.suptitle(_TITLE, fontweight="bold", fontsize=12)
        bands = canvas.subfigures(len(products), 1, height_ratios=heights, squeeze=False)[:, 0]
        for band, (product, ratios) in zip(bands, products.items(), strict=True):
            _draw_product(band, product, ratios)
        keys = [
            Patch(color=_WIN, label="Placemat does more"),
            Patch(color=_LOSS, label="The peer does more"),
            Line2D([], [], label="Goal (* where it is missed)", **_GOAL_MARK),
        ]
        canvas.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
        canvas.savefig(file, transparent=True, metadata={"Date": None, "Creator": None})


def _draw_product(band: SubFigure, product: str, figures: Sequence[Figure]) -> None:
    """A row for each workload, and a panel for each peer."""
    rows = list(dict.fromkeys(figure.row for figure in figures))
    peers = list(dict.fromkeys(figure.peer for figure in figures))
    panels = band.subplots(1, len(peers), squeeze=False)[0]
    for axes, peer in zip(panels, peers, strict=True):
        axes.set_title(f"vs. {peer}", fontweight="bold", fontsize=10)
        _draw_panel(axes, len(rows), {rows.index(figure.row): figure for figure in figures if figure.peer == peer})
    panels[0].set_yticks(range(len(rows)), rows)
    panels[0].set_ylabel(product, color=_INK, fontweight="bold", fontsize=12)


def _draw_panel(axes: Axes, row_count: int, figures: dict[int, Figure]) -> None:
    axes.set(xscale="log", xlim=(_LEAST / 1.2, _MOST * 1.2), ylim=(row_count - 0.5, -0.5), yticks=[])
    axes.set_xticks(_TICKS, [f"{tick:g}{TIMES}" for tick in _TICKS])
    axes.tick_params(which="both", length=0)
    axes.spines[:].set_visible(False)
    axes.grid(axis="x", color=_INK, alpha=0.2)
    axes.set_axisbelow(True)
    axes.axvline(1, color=_INK, linewidth=0.8)
    for row, figure in figures.items():
        colour, end = _WIN if figure.value >= 1 else _LOSS, min(max(figure.value, _LEAST), _MOST)
        axes.barh(row, end - 1, left=1, height=0.66, color=colour)
        label = f"{number(figure.value)}{TIMES}{' *' if figure.misses_goal else ''}"
        axes.text(1.01, row, label, transform=axes.get_yaxis_transform(), va="center", color=colour)
        if figure.goal:
            axes.plot(figure.goal.bound, row, **_GOAL_MARK)
