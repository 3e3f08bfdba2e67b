"""Faults on demand: clusters that are isolated or down, and entries of a batch that fail.

A strict server also fails every entry of a batch that has an invalid one, as the service has been seen to.
"""

from typing import cast

from placemat.bigtable.instances import Instance, Instances
from placemat.bigtable.schema import Cluster
from placemat.bigtable.tables import Tables
from placemat.bigtable.writes.mutations import Mutate, RowWrite
from placemat.bigtable.writes.rules import TableRules
from placemat.rpc.control import check_rate, find_target
from placemat.rpc.control_requests import ClearFaults, FailEntries, Fault
from placemat.rpc.host import Host
from placemat.rpc.status_requests import ActiveFault, EndFault, FaultKind, ListFaults
from placemat.runtime import fibers
from placemat.runtime.errors import StatusError, error_of

_CLUSTER_FAULTS: tuple[FaultKind, ...] = ("isolate", "down")


class EntryFaults:
    def __init__(self, host: Host) -> None:
        self._random = host.random
        self._is_strict = host.strict
        self._entry_error: StatusError | None = None
        self._entry_rate = 0.0

    @property
    def fails_entries(self) -> bool:
        return self._entry_error is not None

    def spared(self, batch: list[RowWrite], admitted: list[RowWrite], rules: TableRules) -> list[RowWrite]:
        """Return those of a batch's admitted entries that are to be written. The others get their errors."""
        if self._is_strict and (error := _first_error(batch, rules)):
            for write in batch:
                write.error = error
            return []
        if self._entry_error is None:
            return admitted
        for write in admitted:
            if self._random.random() < self._entry_rate:
                write.error = self._entry_error
        return [write for write in admitted if write.error is None]


class Faults(EntryFaults):
    """Only this server knows of a fault, so the others give up serving the instance's rows when one starts."""

    def __init__(self, host: Host, instances: Instances, tables: Tables) -> None:
        super().__init__(host)
        self._catalog = host.catalog
        self._instances = instances
        self._tables = tables
        host.control.on(Fault, self._start)
        host.control.on(FailEntries, self._fail_entries)
        host.control.on(ListFaults, self._list)
        host.control.on(EndFault, self._end)
        host.control.on(ClearFaults, self._clear)

    def _clusters(self) -> dict[str, tuple[Instance, Cluster]]:
        return {
            f"{instance.name}/clusters/{cluster.id}": (instance, cluster)
            for instance in self._instances.all()
            for cluster in instance.record.clusters
        }

    def _start(self, fault: Fault) -> str | None:
        if fault.kind not in _CLUSTER_FAULTS:
            return None
        clusters = self._clusters()
        name = find_target(fault.target, clusters)
        if name is not None:
            instance, cluster = clusters[name]
            with self._catalog.changing():
                _afflicted(instance, fault.kind).add(cluster.number)
            self._wake_followers(instance)
        return name

    def _fail_entries(self, request: FailEntries) -> None:
        check_rate(request.rate)
        error = error_of(request.code, "This entry was failed on purpose, by an injected fault.")
        with self._catalog.changing():
            self._entry_error, self._entry_rate = error, request.rate

    def _list(self, request: ListFaults) -> list[ActiveFault]:
        active = [
            ActiveFault(kind, name)
            for name, (instance, cluster) in self._clusters().items()
            for kind in _CLUSTER_FAULTS
            if cluster.number in _afflicted(instance, kind)
        ]
        if self._entry_error is not None:
            active.append(ActiveFault("entries", "", self._entry_rate, self._entry_error.code.name))
        return active

    def _end(self, request: EndFault) -> None:
        if request.kind == "entries":
            self._entry_error = None
        elif request.kind in _CLUSTER_FAULTS and (found := self._clusters().get(request.target)):
            instance, cluster = found
            _afflicted(instance, request.kind).discard(cluster.number)
            self._wake_followers(instance)

    def _clear(self, request: ClearFaults) -> None:
        self._entry_error = None
        for instance in self._instances.all():
            if instance.down or instance.isolated:
                instance.down.clear()
                instance.isolated.clear()
                self._wake_followers(instance)

    def _wake_followers(self, instance: Instance) -> None:
        for table in self._tables.of_instance(instance.name):
            table.replication.wake()


def _afflicted(instance: Instance, kind: str) -> set[int]:
    return instance.down if kind == "down" else instance.isolated


def _first_error(batch: list[RowWrite], rules: TableRules) -> StatusError | None:
    for write in batch:
        if write.error is not None:
            return write.error
        fibers.checkpoint()
        try:
            cast(Mutate, write).check(rules)
        except StatusError as error:
            return error
    return None
