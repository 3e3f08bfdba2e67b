"""A file to import, as the loaders see it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from placemat.runtime.errors import InvalidArgument
from placemat.sql.types import Type

# pyarrow has no type annotations.
Array = Any

# A MutateRows call takes 100,000 mutations.
BATCH_CELLS = 50_000
BATCH_BYTES = 4 << 20

_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    ".parquet": "parquet",
}
_MAX_SHOWN_CHARS = 60


class ImportOptions(Struct, frozen=True):
    key: Sequence[str] = ()
    """The columns of a new Spanner table's primary key, or those that make up a Bigtable row key."""
    family: str | None = None
    """For Bigtable columns whose names have none."""
    timestamp_micros: int | None = None
    """For Bigtable cells that have none. The default is the server's time."""
    skip: Sequence[str] = ()
    null: str | None = None
    """Text that means NULL in every column."""
    encoding: str | None = None
    separator: str | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day-first", "month-first"] | None = None

    def refuse(self, reason: str, *names: str) -> None:
        """An option that would have no effect is a mistake."""
        for name in names:
            if getattr(self, name):
                raise InvalidArgument(f"{reason} Leave out --{name}.")


class Batch(Struct):
    columns: dict[str, Array]
    """Arrays of text, or of bytes. A column that a batch lacks is NULL throughout it."""
    places: Sequence[int]
    """The line of each row, or its number."""
    share_read: float
    """Of the file, from 0 to 1."""


class Source(ABC):
    unit = "line"
    """What a batch's places count."""
    has_bytes = False
    """Whether the format can hold bytes as they are."""

    def __init__(self, path: Path, options: ImportOptions) -> None:
        self.path = path
        self.options = options
        self.names: list[str] = []
        """The columns that the file declares. Batches may bring more."""
        self.key: Sequence[str] = ()
        """The key of the table that the file came from, if it says."""
        self.may_group_by_points = False
        """Whether 1.234 may well be over a thousand."""
        self.notes: list[str] = []

    @abstractmethod
    def batches(self) -> Iterator[Batch]:
        """Read the file from its start."""

    def types_of(self, name: str) -> Sequence[Type] | None:
        """What a column can be, as far as the format tells from the batches so far. The last is what is always safe."""
        return None

    def fault(self, place: int | None, column: str | None, cause: str) -> InvalidArgument:
        where = [self.path.name, f"{self.unit} {place}" if place else "", f"column {shown(column)}" if column else ""]
        return InvalidArgument(f"{', '.join(filter(None, where))}: {cause}")


def format_of(path: Path) -> str:
    if (name := _FORMATS.get(path.suffix.lower())) is None:
        raise InvalidArgument(f"Cannot tell the format of {path.name}. Its name must end in {', '.join(_FORMATS)}.")
    return name


def shown(value: str | bytes) -> str:
    """Quote a piece of the file for a message, with nothing in it that a terminal would act on."""
    return repr(value[:_MAX_SHOWN_CHARS]) + ("..." if len(value) > _MAX_SHOWN_CHARS else "")


def loose(name: str) -> str:
    """What is left of a column's name without its case, spaces and punctuation."""
    return "".join(filter(str.isalnum, name.casefold()))


def match_name(wanted: str, names: Sequence[str]) -> str | None:
    """Find a name exactly, or else the only one that differs just in case, or else just in spaces and punctuation."""
    for simplify in (str, str.casefold, loose):
        if len(found := [name for name in names if simplify(name) == simplify(wanted)]) == 1:
            return found[0]
    return None
