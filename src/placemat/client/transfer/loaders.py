"""What the two products' loaders share, and the account that they keep of what has been written."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow.compute as pc
from msgspec import Struct

from placemat.client.results import Relation
from placemat.client.transfer.sources import Array, Batch, Source, match_name, shown
from placemat.runtime.errors import Cancelled, DeadlineExceeded, Internal, InvalidArgument, Unavailable

Progress = Callable[[str, int, float | None], None]
"""Is told what is being done, to how many rows so far, and what share of the whole that is."""

MAX_ATTEMPTS = 10

_USUAL_KEYS = ("_key", "id", "key", "row_key")
_MAX_LISTED = 10


class Imported(Struct):
    table: str = ""
    """As the database spells it."""
    rows: int = 0
    """Of the file."""
    created: str = ""
    """The table, described, if the import made it."""
    notes: list[str] = []
    through: int = 0
    """The place of the last row that was written."""
    refused: list[int] = []
    """Rows before that one which were not."""
    in_doubt: tuple[int, int] | None = None
    """The first and last row of a call that got no answer."""
    first_bare: int | None = None
    """The first row that had only a key. Bigtable keeps no row without a cell."""

    def bare_rows(self, unit: str) -> list[str]:
        return [f"Rows with only a key, such as {unit} {self.first_bare}, were left out."] if self.first_bare else []

    def account(self, unit: str) -> str:
        """Say exactly what an import that failed has done."""
        said = ["The table was created."] if self.created else []
        if self.rows:
            but = f" except {unit} {', '.join(map(str, self.refused))}" if self.refused else ""
            count = "1 row was" if self.rows == 1 else f"{self.rows:,} rows were"
            said.append(f"{count} written: all up to {unit} {self.through}{but}.")
            said += self.bare_rows(unit)
        if self.in_doubt:
            said.append(f"Those of {unit}s {self.in_doubt[0]} to {self.in_doubt[1]} may or may not have been written.")
        return " ".join([*said, "No others were." if self.rows or self.in_doubt else "No rows were written."])


class Loader(ABC):
    def __init__(self, table: str, source: Source) -> None:
        self.table = table
        self.source = source
        self.imported = Imported()
        self.merges_rows = False
        """Whether rows of the file are meant to share keys."""

    @abstractmethod
    def prepare(self, progress: Progress) -> None:
        """Check what can be checked before anything is written."""

    @abstractmethod
    def encode(self, batch: Batch) -> Callable[[], None]:
        """Return a function that writes the batch. It may run on another thread, while the next is encoded."""

    def refuse_view(self, relation: Relation) -> None:
        if relation.name == self.table and relation.kind != "table":
            raise InvalidArgument(f"{self.table} is a view, so it cannot be written.")

    def batches(self) -> Iterator[Batch]:
        """The source's batches, as the options change them."""
        options = self.source.options
        for batch in self.source.batches():
            for name in options.skip:
                batch.columns.pop(match_name(name, list(batch.columns)) or "", None)
            if options.null is not None:
                batch.columns = {name: _null_where(column, options.null) for name, column in batch.columns.items()}
            yield batch

    def key_names(self, names: Sequence[str], otherwise: str) -> list[str]:
        """Find the key among the file's columns. `otherwise` says what for, if that must be asked of the user."""
        wanted = self.source.options.key or self.source.key
        if not wanted:
            wanted = [name for usual in _USUAL_KEYS for name in names if name.lower() == usual][:1]
        if not wanted:
            raise self.source.fault(None, None, f"name the columns of {otherwise} with --key. It has {listed(names)}.")
        found = []
        for name in wanted:
            if (match := match_name(name, names)) is None:
                raise self.source.fault(
                    None, None, f"it has no column {shown(name)} for the key, only {listed(names)}."
                )
            found.append(match)
        return found

    @contextmanager
    def calling(self, places: Sequence[int]) -> Iterator[None]:
        """Note the rows of a call whose outcome stays unknown."""
        try:
            yield
        except (Cancelled, DeadlineExceeded, Internal, Unavailable, KeyboardInterrupt):
            self.imported.in_doubt = places[0], places[-1]
            raise


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(map(shown, names[:_MAX_LISTED])) + more or "no columns"


def _null_where(column: Array, text: str) -> Array:
    return pc.if_else(pc.equal(column, text), None, column)
