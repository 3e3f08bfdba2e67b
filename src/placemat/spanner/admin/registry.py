"""The way in to configs, instances and databases, and the deletions that concern more than one of them."""

from placemat.rpc.operations import Operations
from placemat.runtime.clock import Clock
from placemat.runtime.errors import FailedPrecondition
from placemat.spanner.admin.changes import Changes
from placemat.spanner.admin.configs import Configs
from placemat.spanner.admin.databases import Databases, Report, check_unprotected
from placemat.spanner.admin.instances import Instances
from placemat.storage.catalog import Catalog


class Registry:
    """Deleting an instance or a database that is not there succeeds, which set-up scripts rely on."""

    def __init__(self, catalog: Catalog, operations: Operations, clock: Clock, report: Report) -> None:
        self._operations = operations
        self.changes = Changes(catalog)
        self.configs = Configs(catalog, clock)
        self.instances = Instances(catalog, self.configs, clock)
        self.databases = Databases(catalog, self.changes, self.instances, operations, clock, report)

    def delete_config(self, name: str, etag: str, validate_only: bool) -> None:
        with self.changes.begin(validate_only) as change:
            config = self.configs.get_custom(name, etag)
            if users := self.instances.using_config(name):
                raise FailedPrecondition(f"Instance config {name} is used by: {', '.join(users)}.")
            self.configs.delete(change, config)
            self._operations.forget_under(change.batch, name)

    def delete_instance(self, name: str) -> None:
        with self.changes.begin() as change:
            if instance := self.instances.find(name):
                databases = [record for _, record in self.databases.under(name)]
                # Dropping closes a database, so none is dropped until all may be.
                for record in databases:
                    check_unprotected(record)
                for record in databases:
                    self.databases.drop(change, record)
                self.instances.delete(change, instance)
                self._operations.forget_under(change.batch, name)

    def delete_partition(self, name: str, etag: str) -> None:
        with self.changes.begin() as change:
            partition = self.instances.get_partition(name, etag)
            if users := self.databases.using_partition(change, name):
                raise FailedPrecondition(f"Instance partition {name} is used by placements of: {', '.join(users)}.")
            self.instances.delete_partition(change, partition)
            self._operations.forget_under(change.batch, name)

    def drop_database(self, name: str) -> None:
        with self.changes.begin() as change:
            if record := self.databases.find(name):
                self.databases.drop(change, record)
