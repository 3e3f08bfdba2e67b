"""Instances and their clusters."""

from placemat.bigtable.schema import Cluster, InstanceRecord
from placemat.storage.catalog import Catalog
from placemat.storage.store import Batch

_DEFAULT_REGION = "us-central1"


class Instances:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._records = catalog.records("bigtable instance", InstanceRecord)

    def clusters(self, instance_name: str) -> tuple[Cluster, ...]:
        record = self._records.get(instance_name)
        return () if record is None else record.clusters

    def first_region(self, instance_name: str) -> str:
        clusters = self.clusters(instance_name)
        return clusters[0].region if clusters else _DEFAULT_REGION

    def ensure(self, batch: Batch, instance_name: str) -> None:
        """Have an instance that was never created spring up with one cluster, as users of the emulator expect."""
        if not self.clusters(instance_name):
            cluster_id = f"{instance_name.rpartition('/')[2]}-c1"
            store = self._catalog.new_store(f"bigtable-{cluster_id}")
            self._records.put(batch, instance_name, InstanceRecord((Cluster(cluster_id, _DEFAULT_REGION, store.name),)))
