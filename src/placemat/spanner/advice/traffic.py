"""Everything that looks on as calls are served."""

from weakref import WeakKeyDictionary

from placemat.spanner.advice.guard import Guard
from placemat.spanner.advice.record import Record
from placemat.spanner.database import Database


class Traffic:
    def __init__(self) -> None:
        self.guard: Guard | None = None
        self._records: WeakKeyDictionary[Database, Record] = WeakKeyDictionary()

    def record_of(self, database: Database) -> Record:
        """It lasts as long as the database is open."""
        record = self._records.get(database)
        if record is None:
            record = self._records[database] = Record()
        return record
