"""What earlier runs of the init have done, and the steps that both products take with it."""

import hashlib
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec

from placemat.client.session import Session
from placemat.client.wording import printable
from placemat.rpc.messages import Message
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, NotFound, StatusError, error_of
from placemat.server.init.reading import DataFile
from placemat.storage.catalog import Catalog
from placemat.storage.store import Batch

_DEFINITION = "definition"

_log = logging.getLogger(__name__)


class Entry(msgspec.Struct, frozen=True):
    note: str
    is_done: bool = True


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Put a file and line in front of any error."""
    try:
        yield
    except StatusError as error:
        raise error_of(error.code.name, f"{place}: {error.message}") from None


def refuse_change(what: str, present: object, wanted: object) -> None:
    if present != wanted:
        raise FailedPrecondition(
            f"It exists with the {what} {present!r}, which cannot become {wanted!r}. "
            "Delete it, or use a new data folder, and the init will make it again."
        )


class Journal:
    """An entry belongs to a resource, and is forgotten if that has to be made again."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._records = catalog.records("init step", Entry)
        self.has_loaded = False

    def entries(self, resource: str) -> dict[str, Entry]:
        return {key.removeprefix(f"{resource}#"): entry for key, entry in self._records.items(f"{resource}#")}

    def write(self, resource: str, entries: Mapping[str, Entry | None]) -> None:
        batch = Batch()
        for step, entry in entries.items():
            key = f"{resource}#{step}"
            self._records.delete(batch, key) if entry is None else self._records.put(batch, key, entry)
        if entries:
            self._catalog.commit(batch)

    def forget(self, resource: str) -> None:
        self.write(resource, dict.fromkeys(self.entries(resource)))

    def ensure(
        self,
        resource: str,
        definition: object,
        get: Callable[[], Message],
        create: Callable[[], object],
        reconcile: Callable[[Message], object],
    ) -> None:
        """Create a resource if it is missing.

        One that exists is brought into line only if its definition is new, so that changes made by clients stay.
        """
        entry = Entry(msgspec.json.encode(definition).decode())
        try:
            present = get()
        except NotFound:
            self.forget(resource)
            create()
        else:
            if self._records.get(f"{resource}#{_DEFINITION}") == entry:
                return
            reconcile(present)
        self.write(resource, {_DEFINITION: entry})

    def load(
        self, resource: str, session: Session, data: DataFile, key: tuple[str, ...] = (), family: str | None = None
    ) -> None:
        """Load a file once. A load that was cut short is repeated with the same timestamp, so no cell is doubled."""
        from placemat.client.transfer.importing import import_file
        from placemat.client.transfer.sources import ImportOptions

        step = f"load {data.table} {os.path.relpath(data.path, data.origin.folder)}"
        entry, content = self._records.get(f"{resource}#{step}"), repr((_digest(data.path), key, family))
        if entry is not None and entry.is_done:
            if entry.note != content:
                raise FailedPrecondition(
                    f"{data.path} or its options have changed since it was loaded, and loading it again could "
                    f"overwrite rows. List new rows in a new file, or delete {resource} to have it made again."
                )
            return
        entry = entry or Entry(str(time.time_ns() // 1_000_000 * 1000), is_done=False)
        self.write(resource, {step: entry})
        options = ImportOptions(key, family, timestamp_micros=int(entry.note))
        imported = import_file(session, data.table, data.path, options)
        if imported.created:  # It may be meant, or a slip in the name.
            _log.warning("%s: There was no table %s, so %s has made one.", data.origin, data.table, data.path)
        else:  # The notes on a new table quote its values, which no log may hold.
            for note in imported.notes:
                _log.warning("%s: %s", data.origin, printable(note))
        self.write(resource, {step: Entry(content)})
        self.has_loaded = True


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InvalidArgument(f"Cannot read {path}: {error.strerror}.") from None
