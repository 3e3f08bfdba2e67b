"""What the shell writes. Text reaches the terminal only as segments, which Rich never reads as markup."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import chain, islice

import msgspec
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from placemat.cli.shell import Format
from placemat.client.results import Row, plan_lines
from placemat.client.text_output import csv_lines, json_objects
from placemat.client.values import NUMBER_KINDS, text_writer
from placemat.client.wording import counted, printable
from placemat.rpc.control_requests import PlanStep
from placemat.sql.dialect import Dialect
from placemat.sql.types import STRING, Field

_ROWS_PER_BLOCK = 256
_ROWS_PER_BOX = 10_000
_MIN_COLUMN_WIDTH = 24
_DIM, _BOLD, _RED, _CYAN = map(Style.parse, ("dim", "bold", "red", "cyan"))

_Cells = list[str | None]


class Display:
    def __init__(self, output_format: Format) -> None:
        self.format = output_format
        self.max_rows: int | None = None
        """Of a table. The rest are only counted."""
        self._shows_types = True
        self._out = Console(soft_wrap=True)
        self._errors = Console(soft_wrap=True, stderr=True)

    def rows(self, columns: Sequence[Field], rows: Iterator[Row], dialect: Dialect) -> int:
        """Return how many rows there were."""
        count = 0

        def counting() -> Iterator[Row]:
            nonlocal count
            for count, row in enumerate(rows, 1):  # noqa: B007
                yield row

        all_rows = counting()
        blocks = iter(lambda: list(zip(*islice(all_rows, _ROWS_PER_BLOCK), strict=True)), [])
        if self.format == "csv":
            self._data(f"{line}\n" for lines in csv_lines(columns, blocks, dialect) for line in lines)
        elif self.format == "json":
            objects = enumerate(chain.from_iterable(json_objects(columns, blocks, dialect)))
            self._data(chain("[", (f"{',' if at else ''}\n  {each}" for at, each in objects), ["\n]\n"]))
        else:
            writers = [text_writer(column.type, dialect) for column in columns]
            cells = (
                [None if value is None else printable(write(value)) for write, value in zip(writers, row, strict=True)]
                for row in islice(all_rows, self.max_rows)
            )
            if self.format == "records":
                self._records(columns, cells)
            elif (shown_count := self._boxes(columns, cells)) < len(columns):
                self.remark(f"Only {shown_count} of the {len(columns)} columns. \\format records shows them all.")
            if sum(1 for _ in all_rows):
                self.remark(f"Only the first {counted(self.max_rows or 0, 'row')}. \\limit shows more.")
        return count

    def listing(self, names: list[str], rows: Iterable[Row]) -> None:
        """Show the shell's own rows of text: all of them, and without types."""
        whole = copy(self)
        whole.max_rows, whole._shows_types = None, False
        whole.rows([Field(name, STRING) for name in names], iter(rows), Dialect.SPANNER)

    def plan(self, root: PlanStep) -> None:
        if self.format == "json":
            self._data([msgspec.json.encode(root).decode(), "\n"])
            return
        for branches, step in plan_lines(root):
            counts = "" if step.rows is None else counted(step.rows, "row")
            if counts and step.executions not in (None, 1):
                counts += f" in {counted(step.executions or 0, 'run')}"
            detail = Segment(f"  {printable(step.detail)}" if step.detail else "")
            name = Segment(printable(step.name), _BOLD)
            self._line(Segment(branches, _DIM), name, detail, Segment(counts and f"  [{counts}]", _CYAN))

    def text(self, text: str) -> None:
        self._line(Segment(printable(text, keep="\n")))

    def remark(self, text: str) -> None:
        """Where the output is data, whatever is not data goes to standard error."""
        console = self._errors if self.format in ("csv", "json") else self._out
        console.print(Segments([Segment(printable(text, keep="\n"), _DIM), Segment.line()]))

    def error(self, text: str) -> None:
        self._errors.print(Segments([Segment(printable(text, keep="\n"), _RED), Segment.line()]))

    def _line(self, *segments: Segment) -> None:
        self._out.print(Segments([*segments, Segment.line()]))

    def _data(self, pieces: Iterable[str]) -> None:
        sys.stdout.writelines((printable(each, keep="\n") for each in pieces) if sys.stdout.isatty() else pieces)
        sys.stdout.flush()

    def _records(self, columns: Sequence[Field], rows: Iterable[_Cells]) -> None:
        names = [printable(column.name) for column in columns]
        width = max(map(cell_len, names))
        for row in rows:
            segments: list[Segment] = []
            for name, cell in zip(names, row, strict=True):
                segments += Segment(f"{set_cell_size(name, width)}  ", _BOLD), _cell(cell), Segment.line()
            self._line(*segments)

    def _boxes(self, columns: Sequence[Field], rows: Iterator[_Cells]) -> int:
        """A box needs all its rows to know its widths, so a long result gets several. Return the columns shown."""
        shown_count = self._box(columns, list(islice(rows, _ROWS_PER_BOX)))
        while more := list(islice(rows, _ROWS_PER_BOX)):
            shown_count = min(shown_count, self._box(columns, more))
        return shown_count

    def _box(self, columns: Sequence[Field], rows: list[_Cells]) -> int:
        names: _Cells = [printable(column.name) for column in columns]
        types: _Cells = [printable(str(column.type)) if self._shows_types else "" for column in columns]
        widths = [
            max(4 if cell is None else cell_len(cell) for cell in cells)
            for cells in zip(names, types, *rows, strict=True)
        ]
        if self._out.is_terminal:
            widths = _fitted(widths, self._out.width)
        to_right = [column.type.kind in NUMBER_KINDS for column in columns]

        def rule(left: str, middle: str, right: str) -> list[Segment]:
            return [Segment(left + middle.join("─" * (width + 2) for width in widths) + right, _DIM), Segment.line()]

        def line(cells: _Cells, style: Style | None = None) -> list[Segment]:
            segments: list[Segment] = []
            for cell, width, is_right in zip(cells, widths, to_right, strict=False):
                text, own_style, _ = _cell(cell)
                segments += Segment("│", _DIM), Segment(f" {_padded(text, width, is_right)} ", style or own_style)
            return [*segments, Segment("│", _DIM), Segment.line()]

        body = [*rule("├", "┼", "┤"), *chain.from_iterable(map(line, rows))] if rows else []
        self._out.print(
            Segments(
                [
                    *rule("┌", "┬", "┐"),
                    *line(names, _BOLD),
                    *(line(types, _DIM) if self._shows_types else ()),
                    *body,
                    *rule("└", "┴", "┘"),
                ]
            )
        )
        return len(widths)


def _cell(cell: str | None) -> Segment:
    return Segment("NULL", _DIM) if cell is None else Segment(cell)


def _padded(text: str, width: int, to_right: bool) -> str:
    spare = width - cell_len(text)
    if spare < 0:
        return set_cell_size(text, width - 1) + "…"
    return " " * spare + text if to_right else text + " " * spare


def _fitted(widths: list[int], screen_width: int) -> list[int]:
    """Drop the last columns if even narrow ones would not fit, and then cut the widest."""

    def total(count: int, cap: int) -> int:
        return sum(min(width, cap) + 3 for width in widths[:count]) + 1

    count = next((n for n in range(len(widths), 0, -1) if total(n, _MIN_COLUMN_WIDTH) <= screen_width), 1)
    cap = next((cap for cap in range(screen_width, 1, -1) if total(count, cap) <= screen_width), 1)
    return [min(width, cap) for width in widths[:count]]
