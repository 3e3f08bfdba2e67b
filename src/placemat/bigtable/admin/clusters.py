"""Adding and removing clusters, and deleting instances: the changes that touch every table.

A deletion takes several commits. The first of them records it as unfinished, so that a restart completes it.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from msgspec.structs import replace

from placemat.bigtable.admin.descriptions import admin, describe_cluster
from placemat.bigtable.instances import Instance, Instances
from placemat.bigtable.schema import Cluster
from placemat.bigtable.tables import Table, Tables
from placemat.bigtable.views.records import logical_view_name
from placemat.rpc.host import Host
from placemat.rpc.messages import Message, timestamp
from placemat.runtime import fibers
from placemat.runtime.errors import Cancelled, FailedPrecondition, NotFound, StatusError
from placemat.storage.persistence import persist, retried
from placemat.storage.store import Batch

_LOOK_AGAIN_SECONDS = 1.0


class Clusters:
    def __init__(self, host: Host, instances: Instances, tables: Tables) -> None:
        self._host = host
        self._instances = instances
        self._tables = tables
        self._doomed_instances = host.catalog.records("bigtable doomed instance", bool)
        self._doomed_stores = host.catalog.records("bigtable doomed store", str)
        self._filling: dict[int, fibers.Fiber] = {}
        self._filled = fibers.Signal()
        fibers.spawn(self._resume_all)

    def finish_deletions(self) -> None:
        """Complete those that the last run left. Call this before serving, once every hook of `tables` is set."""
        for _, store_name in list(self._doomed_stores.items()):
            self._discard(store_name)
        for name, _ in list(self._doomed_instances.items()):
            with suppress(FailedPrecondition):
                self._dismantle(name)

    def add(self, batch: Batch, instance: Instance, cluster: Cluster) -> None:
        """Record a cluster along with `batch`, and start copying the tables to it. Hold `tables.membership`."""
        # Opening a table clears any marks from an earlier spell of replication.
        self._tables.of_instance(instance.name)
        record = instance.record
        self._instances.save(batch, instance.name, replace(record, clusters=(*record.clusters, cluster)))
        self._start_filling(instance, cluster)

    def remove(self, instance: Instance, cluster_id: str) -> None:
        """Delete a cluster, once the others have all its writes. It ends even if the caller gives up."""

        def remove() -> None:
            with self._tables.membership:
                self._remove(self._instances.get(instance.name), cluster_id)

        fibers.start(remove).wait()

    def _remove(self, instance: Instance, cluster_id: str) -> None:
        cluster = instance.cluster(cluster_id)
        others = tuple(other for other in instance.record.clusters if other is not cluster)
        _check_removable(instance, cluster, others)
        self._tables.check_deletable(f"{instance.name}/clusters/{cluster_id}")
        tables = self._tables.of_instance(instance.name)
        self._stop_filling(cluster)
        leaving = [(table, replica) for table in tables if (replica := table.replication.on(cluster))]
        batch = Batch()
        self._doomed_stores.put(batch, self._host.catalog.own_name(cluster.store), cluster.store)
        try:
            if cluster.creation:
                self._end_creation(batch, cluster, Cancelled("The cluster was deleted."))
            for table, replica in leaving:
                table.replication.drain(replica)
            self._instances.save(batch, instance.name, replace(instance.record, clusters=others))
        except Exception:
            for table, replica in leaving:
                replica.writer.refusal = None
                table.replication.wake()
            self._start_filling(instance, cluster)
            raise
        instance.down.discard(cluster.number)
        for table in tables:
            table.replication.remove(cluster)
        subject = f"The deletion of cluster {cluster.id}"
        for table, replica in leaving:
            for notify in self._tables.on_replica_removed:
                persist(subject, partial(notify, table, replica))
        persist(subject, partial(self._discard, cluster.store))  # Only now, as that closes the store.

    def delete_instance(self, name: str) -> None:
        """Every refusal comes before the first deletion. It ends even if the caller gives up."""

        def delete() -> None:
            with self._tables.membership:
                self._check_deletable(name)
                batch = Batch()
                self._doomed_instances.put(batch, name, True)
                self._host.catalog.commit(batch)
            self._dismantle(name)

        fibers.start(delete).wait()

    def settle(self) -> None:
        """Return once every cluster that can be reached has every earlier write, new clusters included."""
        for instance in list(self._instances.all()):
            clusters = instance.record.clusters
            while any(c.number in self._filling for c in clusters) and not any(map(instance.is_cut_off, clusters)):
                self._filled.wait(_LOOK_AGAIN_SECONDS)
            for name, schema in list(self._tables.schemas(instance.name)):
                if len(clusters) > 1 or any(family.aggregate for family in schema.families.values()):
                    with suppress(NotFound):
                        self._tables.get(name).replication.settle()

    def _discard(self, store_name: str) -> None:
        batch = Batch()
        self._doomed_stores.delete(batch, self._host.catalog.own_name(store_name))
        self._host.catalog.discard(batch, store_name)
        self._host.catalog.commit(batch)

    def _check_deletable(self, name: str) -> None:
        self._instances.get(name)
        views = self._tables.views
        records: Iterator[tuple[str, Any]] = chain(
            self._tables.schemas(name), views.of_instance(name), views.logical.items(logical_view_name(name, ""))
        )
        for inner_name, record in records:
            if record.deletion_protection:
                raise FailedPrecondition(f"Instance {name} cannot be deleted: {inner_name} has deletion protection.")
        self._tables.check_deletable(name)

    def _dismantle(self, name: str) -> None:
        try:
            while not self._delete_if_emptied(name):
                pass
        except StatusError as error:
            # Unless the server is stopping, the caller hears of the failure and may go on using the instance.
            if error is not fibers.current().interruption:
                batch = Batch()
                self._doomed_instances.delete(batch, name)
                # Left in place, the record would have the next start delete an instance that is in use again.
                persist(f"Calling off the deletion of {name}", partial(self._host.catalog.commit, batch))
                self._resume_all()
            raise

    def _delete_if_emptied(self, name: str) -> bool:
        """Delete what an instance holds, and then the instance, unless a table has been created meanwhile."""
        for delete_dependents in self._tables.on_instance_deleting:
            delete_dependents(name)
        for table_name, _ in list(self._tables.schemas(name)):
            with suppress(NotFound):
                delete_table(self._host, self._tables, table_name)
        with self._tables.membership:
            if any(self._tables.schemas(name)):
                return False
            batch = Batch()
            self._tables.forget_instance(batch, name)
            for cluster in self._instances.get(name).record.clusters:
                self._stop_filling(cluster)
                self._host.catalog.discard(batch, cluster.store)
            self._host.operations.forget_under(batch, name)
            self._host.iam.forget(batch, name)
            self._doomed_instances.delete(batch, name)
            self._instances.delete(batch, name)
            return True

    def _resume_all(self) -> None:
        for instance in self._instances.all():
            for cluster in instance.record.clusters:
                self._start_filling(instance, cluster)

    def _start_filling(self, instance: Instance, cluster: Cluster) -> None:
        if cluster.creation and cluster.number not in self._filling:
            self._filling[cluster.number] = fibers.spawn(partial(self._fill_until_done, instance, cluster))
            self._host.operations.on_cancel(cluster.creation, partial(self.remove, instance, cluster.id))

    def _stop_filling(self, cluster: Cluster) -> None:
        if fiber := self._filling.get(cluster.number):
            fiber.cancel()
        while cluster.number in self._filling:
            self._filled.wait_uninterrupted()

    def _fill_until_done(self, instance: Instance, cluster: Cluster) -> None:
        try:
            while instance.cluster(cluster.id).creation:
                with retried(f"Copying to cluster {cluster.id}"):
                    self._fill(instance, cluster)
        finally:
            del self._filling[cluster.number]
            self._filled.notify_all()

    def _fill(self, instance: Instance, cluster: Cluster) -> None:
        filled: set[Table] = set()
        while True:
            with self._tables.membership:
                waiting = [table for table in self._tables.of_instance(instance.name) if table not in filled]
                if not waiting:
                    self._open_for_calls(instance, instance.cluster(cluster.id))
                    return
            for table in waiting:
                with suppress(NotFound):
                    self._tables.copy_to(table, cluster)
                    while not table.replication.has_caught_up(cluster):
                        table.replication.moved.wait(_LOOK_AGAIN_SECONDS)
                        table.check_exists()
                filled.add(table)

    def _open_for_calls(self, instance: Instance, cluster: Cluster) -> None:
        ready = replace(cluster, creation="")
        batch = Batch()
        self._end_creation(batch, cluster, describe_cluster(instance.name, ready))
        clusters = tuple(ready if other is cluster else other for other in instance.record.clusters)
        self._instances.save(batch, instance.name, replace(instance.record, clusters=clusters))

    def _end_creation(self, batch: Batch, cluster: Cluster, outcome: Message | StatusError) -> None:
        if operation := self._host.operations.find(cluster.creation):
            metadata = admin.CreateClusterMetadata.FromString(operation.metadata.value)
            metadata.finish_time.CopyFrom(timestamp(self._host.clock.now_micros()))
            self._host.operations.record(batch, cluster.creation, metadata, outcome)


def delete_table(host: Host, tables: Tables, name: str) -> None:
    tables.get(name)
    batch = Batch()
    host.operations.forget_under(batch, name)
    tables.delete(name, batch)


def _check_removable(instance: Instance, cluster: Cluster, others: tuple[Cluster, ...]) -> None:
    refusal = f"Cluster {cluster.id} cannot be deleted:"
    if not others:
        raise FailedPrecondition(f"{refusal} it is the last of its instance. Delete the instance instead.")
    for other in others:
        if other.creation and not cluster.creation:  # One that is being created has no writes to hand over.
            raise FailedPrecondition(f"{refusal} cluster {other.id} is still being created.")
    for profile_id, profile in instance.record.profiles.items():
        if cluster.id in profile.cluster_ids:
            raise FailedPrecondition(f"{refusal} app profile {profile_id} names it.")
