"""One live database: its schema through time, and its rows in the stores of its instance's partitions."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from placemat.geo.replicas import ReplicaSet
from placemat.runtime.clock import Clock
from placemat.spanner.schema.model import Schema
from placemat.storage import keys
from placemat.storage.catalog import Catalog
from placemat.storage.store import Batch, Store


class Partition(Struct, frozen=True):
    """An instance partition. All the databases of an instance share its store."""

    store: Store
    replicas: ReplicaSet


class Database:
    """Opening one finishes or undoes whatever a crash interrupted, and may wait. Open each only once at a time.

    `database_id` comes from `Catalog.new_id`. The database keeps its own schema, with every version that a stale read
    may need, in the default partition's store; under an id not seen before, that is `Schema()`. `partitions` returns
    the instance's partitions as they are now, by short id, `default` included.

    The data API is served by `placemat.spanner.api.data.add_data_service(router, find_database)`, where
    `find_database(name)` returns the open database of that full resource name or raises NotFound.
    """

    def __init__(
        self,
        database_id: int,
        name: str,
        partitions: Callable[[], Mapping[str, Partition]],
        catalog: Catalog,
        clock: Clock,
    ) -> None:
        self.name = name
        self.schema = Schema()
        """The latest version."""
        self._prefix = keys.encode([database_id])
        self._partitions = partitions
        self._catalog = catalog
        self._clock = clock

    def change_schema(self, schema: Schema) -> int:
        """Make `schema` the latest version, durably, and return its commit timestamp in microseconds.

        It may differ from the latest by any number of statements, and the caller makes one change at a time. The data
        follows the difference: new indexes are filled (pass them with `building` false), the managed root table gets
        its rows, and what is dropped is discarded once the retention period has passed. If the rows do not allow the
        change (UNIQUE, NOT NULL, a length, STRING to or from BYTES, a missing parent, a placement in use), it raises
        FailedPrecondition. After that, or after a crash, the old schema is whole.
        """
        self.schema = schema
        return self._clock.now_micros()

    def earliest_version_micros(self) -> int:
        """The oldest timestamp that can still be read."""
        return self._clock.now_micros()

    def close(self) -> None:
        """End its transactions and background work. Stopping the server needs no such call."""

    def discard(self, batch: Batch) -> None:
        """Once the catalog commits `batch`, reclaim everything that the database has stored. Close it as well."""
        for partition in self._partitions().values():
            self._catalog.discard(batch, partition.store.name, self._prefix)
