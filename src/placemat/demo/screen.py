"""The few kinds of thing that the demo prints."""

import math
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.progress import BarColumn, Progress, TextColumn
from rich.status import Status
from rich.table import Table

_MAX_WIDTH = 100
_INDENT = "    "

_console = Console(markup=False, highlight=False, emoji=False)
_console.width = min(_console.width, _MAX_WIDTH)


def chapter(title: str) -> None:
    _console.print()
    _console.print(f"━━ {title} ".ljust(_console.width, "━"), style="bold magenta")


def step(title: str) -> None:
    _console.print(f"\n{title}", style="bold underline")


def say(text: str) -> None:
    _console.print("\n" + textwrap.fill(text, _console.width, break_on_hyphens=False))


def takeaway(text: str) -> None:
    lines = textwrap.fill(text, _console.width, initial_indent="→ ", subsequent_indent="  ", break_on_hyphens=False)
    _console.print("\n" + lines, style="bold green")


def code(*statements: str) -> None:
    _console.print("\n" + textwrap.indent("\n".join(statements), _INDENT), style="cyan", soft_wrap=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with `>` marks a column of figures, which are set to the right."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        grid.add_column(heading.removeprefix(">"), justify="right" if heading[0] == ">" else "left", overflow="fold")
    for row in rows:
        grid.add_row(*map(str, row))
    _console.print()
    _console.print(Padding.indent(grid, len(_INDENT)))


def waiting(activity: str) -> Status:
    """A spinner for the length of a `with` block."""
    return _console.status(activity)


@contextmanager
def progress_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that moves the bar on by a number of rows."""
    _console.print()
    columns = TextColumn(_INDENT + label), BarColumn(), TextColumn("{task.completed:,} of {task.total:,}")
    with Progress(*columns, console=_console) as progress:
        yield partial(progress.advance, progress.add_task(label, total=total))


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{math.ceil(seconds * 1000)} ms"
