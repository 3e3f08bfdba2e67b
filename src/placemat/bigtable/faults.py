"""Faults on demand: clusters that are isolated or down, and entries of a batch that fail."""

from random import Random

from placemat.bigtable.instances import Instances
from placemat.bigtable.tables import Tables
from placemat.bigtable.writes.mutations import RowWrite
from placemat.rpc.control import Control, check_rate, find_target
from placemat.rpc.control_requests import ClearFaults, FailEntries, Fault
from placemat.runtime.errors import StatusError, error_of


class Faults:
    def __init__(self, control: Control, instances: Instances, tables: Tables, random: Random) -> None:
        self._instances = instances
        self._tables = tables
        self._random = random
        self._entry_error: StatusError | None = None
        self._entry_rate = 0.0
        control.on(Fault, self._start)
        control.on(FailEntries, self._fail_entries)
        control.on(ClearFaults, self._clear)

    def spared(self, writes: list[RowWrite]) -> list[RowWrite]:
        """Fail the share of a batch's entries that was asked for, and return the rest."""
        if self._entry_error is None:
            return writes
        for write in writes:
            if self._random.random() < self._entry_rate:
                write.error = self._entry_error
        return [write for write in writes if write.error is None]

    def _start(self, fault: Fault) -> str | None:
        if fault.kind not in ("isolate", "down"):
            return None
        clusters = {
            f"{instance.name}/clusters/{cluster.id}": (instance, cluster)
            for instance in self._instances.all()
            for cluster in instance.record.clusters
        }
        name = find_target(fault.target, clusters)
        if name is not None:
            instance, cluster = clusters[name]
            (instance.down if fault.kind == "down" else instance.isolated).add(cluster.number)
        return name

    def _fail_entries(self, request: FailEntries) -> None:
        check_rate(request.rate)
        self._entry_error = error_of(request.code, "This entry was failed on purpose, by an injected fault.")
        self._entry_rate = request.rate

    def _clear(self, request: ClearFaults) -> None:
        self._entry_error = None
        for instance in self._instances.all():
            if instance.down or instance.isolated:
                instance.down.clear()
                instance.isolated.clear()
                for table in self._tables.of_instance(instance.name):
                    table.replication.wake()
