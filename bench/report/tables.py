"""Figures as Markdown."""

from collections.abc import Iterable, Sequence

from bench.harness.figures import TIMES, Figure


def tables(figures: Iterable[Figure]) -> dict[str, str]:
    """By name. Rows and columns are in the order in which they first come."""
    grids: dict[str, dict[str, dict[str, str]]] = {}
    for figure in figures:
        grids.setdefault(figure.table, {}).setdefault(figure.row, {})[figure.column] = _cell(figure)
    return {name: _pivoted(grid) for name, grid in grids.items()}


def misses(figures: Sequence[Figure]) -> str:
    missed = [figure for figure in figures if figure.misses_goal]
    count = sum(figure.goal is not None for figure in figures)
    summary = f"{count - len(missed)} of {count} goals are met."
    rows = [[f"{figure.table}: {figure.row}", figure.column, _cell(figure)] for figure in missed]
    return f"{summary}\n\n{table(['Missed', 'Of', 'Figure'], rows)}" if missed else summary


def losses(figures: Iterable[Figure]) -> str:
    """Where a peer does more for its CPU than we do."""
    rows_by_peer: dict[str, list[str]] = {}
    for figure in figures:
        if figure.peer and figure.value < 1:
            rows_by_peer.setdefault(figure.peer, []).append(f"{figure.row} ({number(figure.value)}{TIMES})")
    return "\n".join(f"- **{peer}:** {'; '.join(rows)}." for peer, rows in rows_by_peer.items()) or "None."


def table(header: Sequence[str], rows: Iterable[Sequence[str]], alignment: str = "---:") -> str:
    rule = ["---", *[alignment] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def number(value: float) -> str:
    """About three digits, and never an exponent."""
    return f"{value:,.{0 if value >= 99.95 or not value else 1 if value >= 9.995 else 2}f}"


def _pivoted(grid: dict[str, dict[str, str]]) -> str:
    columns = list(dict.fromkeys(column for cells in grid.values() for column in cells))
    return table(["", *columns], ([row, *(cells.get(column, "") for column in columns)] for row, cells in grid.items()))


def _cell(figure: Figure) -> str:
    unit = figure.unit if figure.unit in ("", TIMES) else f" {figure.unit}"
    text = number(figure.value) + unit
    if figure.goal or figure.peer:
        text = f"**{text}**"
    if figure.spread:
        text += " ({} to {})".format(*map(number, figure.spread))
    if goal := figure.goal:
        bound = f"{'≤' if goal.is_ceiling else '≥'} {round(goal.bound, 2):,g}{unit}"
        text += f"; goal {bound}, {'missed' if figure.misses_goal else 'met'}"
    return text
