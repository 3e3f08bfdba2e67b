"""Instances and their partitions. Each partition has a store of its own, which the instance's databases share."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from placemat.geo.replicas import EMULATOR_CONFIG, is_dual_region, is_multi_region
from placemat.rpc.limits import check_room
from placemat.runtime.clock import Clock
from placemat.runtime.errors import Aborted, AlreadyExists, FailedPrecondition, InvalidArgument, NotFound
from placemat.spanner.admin import names
from placemat.spanner.admin.changes import Change
from placemat.spanner.admin.configs import Config, Configs
from placemat.spanner.admin.labels import check_labels
from placemat.spanner.database import Partition
from placemat.spanner.schema.model import DEFAULT_PARTITION
from placemat.storage.catalog import Catalog

UNITS_PER_NODE = 1000
MAX_NODES = 1_000_000
MAX_PARTITIONS = 20


class Allocation(Struct, frozen=True, kw_only=True):
    """What an instance and a partition have in common. Capacity is recorded and reported, and limits nothing."""

    name: str
    config: str
    """The short id."""
    display_name: str
    processing_units: int
    store: str = ""
    create_micros: int = 0
    update_micros: int = 0

    @property
    def config_name(self) -> str:
        return names.config(names.project(self.name), self.config)


class InstanceRecord(Allocation, frozen=True, kw_only=True):
    """Its config and its store are those of the partition called `default`, which has no record of its own."""

    labels: dict[str, str]
    edition: int


class PartitionRecord(Allocation, frozen=True):
    @property
    def etag(self) -> str:
        return f"{self.update_micros:x}"


A = TypeVar("A", bound=Allocation)


class Instances:
    def __init__(self, catalog: Catalog, configs: Configs, clock: Clock, max_instances: int) -> None:
        self._max_instances = max_instances
        self._catalog = catalog
        self._configs = configs
        self._clock = clock
        self._instances = catalog.records("spanner instance", InstanceRecord)
        self._partitions = catalog.records("spanner partition", PartitionRecord)
        self._open: dict[str, dict[str, Partition]] = {}

    def find(self, name: str) -> InstanceRecord | None:
        return self._instances.get(names.check(name, names.INSTANCE))

    def get(self, name: str) -> InstanceRecord:
        if instance := self.find(name):
            return instance
        raise NotFound(f"Instance not found: {name}")

    def under(self, project: str, after: str = "") -> Iterator[tuple[str, InstanceRecord]]:
        return self._instances.items(f"{names.check(project, names.PROJECT)}/", after)

    def create(self, change: Change, instance: InstanceRecord) -> InstanceRecord:
        if self.find(instance.name):
            raise AlreadyExists(f"Instance already exists: {instance.name}")
        check_room(self._instances.items("projects/"), self._max_instances, "The server", "Spanner instances")
        self._configs.use(change, instance.config_name)
        _check_instance(instance)
        instance = self._with_new_store(change, instance, names.partition(instance.name, DEFAULT_PARTITION))
        self._instances.put(change.batch, instance.name, instance)
        return instance

    def update(self, change: Change, name: str, fields: Mapping[str, Any]) -> InstanceRecord:
        instance = self._updated(self.get(name), fields)
        _check_instance(instance)
        self._instances.put(change.batch, name, instance)
        return instance

    def delete(self, change: Change, instance: InstanceRecord) -> None:
        """Its databases must go in the same change."""
        for _, partition in self.partitions_under(instance.name):
            self.delete_partition(change, partition)
        self._instances.delete(change.batch, instance.name)
        self._catalog.discard(change.batch, instance.store)
        change.once_committed.append(partial(self._open.pop, instance.name, None))

    def get_partition(self, name: str, etag: str = "") -> PartitionRecord:
        self.get(names.parent(names.check(name, names.PARTITION)))
        partition = self._partitions.get(name)
        if partition is None:
            raise NotFound(f"Instance partition not found: {name}")
        if etag and etag != partition.etag:
            raise Aborted(f"Instance partition {name} has changed since that etag was read.")
        return partition

    def partitions_under(self, instance_name: str, after: str = "") -> Iterator[tuple[str, PartitionRecord]]:
        """The instance id `-` stands for all the instances of the project."""
        every_instance = names.check(instance_name, names.INSTANCE).endswith("/-")
        owner = names.project(instance_name) if every_instance else self.get(instance_name).name
        return self._partitions.items(f"{owner}/", after)

    def partition_names(self) -> list[str]:
        """Return the full name of every partition of every instance, the default ones included."""
        defaults = [names.partition(name, DEFAULT_PARTITION) for name, _ in self._instances.items()]
        return defaults + [name for name, _ in self._partitions.items()]

    def using_config(self, config_name: str) -> list[str]:
        """Return the instances and partitions that have a config."""
        prefix = f"{names.project(config_name)}/"
        allocations = [*self._instances.items(prefix), *self._partitions.items(prefix)]
        return [name for name, allocation in allocations if allocation.config_name == config_name]

    def create_partition(self, change: Change, partition: PartitionRecord) -> PartitionRecord:
        instance, partition_id = self.get(names.parent(partition.name)), names.short_id(partition.name)
        configs = {short_id: self._config_of(other) for short_id, other in self.allocations(instance.name).items()}
        if partition_id in configs:
            raise AlreadyExists(f"Instance partition already exists: {partition.name}")
        _check_partition(partition)
        check_fits(self._config_of(partition), configs)
        self._configs.use(change, partition.config_name)
        partition = self._with_new_store(change, partition, partition.name)
        self._partitions.put(change.batch, partition.name, partition)
        if opened := self._open.get(instance.name):
            change.once_committed.append(partial(opened.update, {partition_id: self._open_partition(partition)}))
        return partition

    def update_partition(self, change: Change, name: str, etag: str, fields: Mapping[str, Any]) -> PartitionRecord:
        partition = self._updated(self.get_partition(name, etag), fields)
        _check_partition(partition)
        self._partitions.put(change.batch, name, partition)
        return partition

    def delete_partition(self, change: Change, partition: PartitionRecord) -> None:
        """No placement may be using it."""
        self._partitions.delete(change.batch, partition.name)
        self._catalog.discard(change.batch, partition.store)
        if opened := self._open.get(names.parent(partition.name)):
            change.once_committed.append(partial(opened.pop, names.short_id(partition.name)))

    def open_partitions(self, instance_name: str) -> Mapping[str, Partition]:
        """Return the instance's partitions by short id, as a view that follows later changes. Call it within one."""
        if instance_name not in self._open:
            allocations = self.allocations(instance_name)
            self._open[instance_name] = {short_id: self._open_partition(each) for short_id, each in allocations.items()}
        return self._open[instance_name]

    def allocations(self, instance_name: str) -> dict[str, Allocation]:
        """Return the records of the instance's partitions by short id, with its own for `default`."""
        partitions = {names.short_id(name): each for name, each in self.partitions_under(instance_name)}
        return {DEFAULT_PARTITION: self.get(instance_name), **partitions}

    def _open_partition(self, allocation: Allocation) -> Partition:
        return Partition(self._catalog.stores.open(allocation.store), self._config_of(allocation).replicas)

    def _config_of(self, allocation: Allocation) -> Config:
        return self._configs.get(allocation.config_name)

    def _with_new_store(self, change: Change, allocation: A, partition_name: str) -> A:
        label = f"spanner {names.short_id(names.parent(partition_name))} {names.short_id(partition_name)}"
        store, now = self._catalog.new_store(label, partition_name, change.batch), self._clock.now_micros()
        return replace(allocation, store=store.name, create_micros=now, update_micros=now)

    def _updated(self, allocation: A, fields: Mapping[str, Any]) -> A:
        if fields.get("config", allocation.config) != allocation.config:
            raise InvalidArgument(f"The config of {allocation.name} is {allocation.config}, and cannot be updated.")
        # The time is also the etag, so it moves on even if the clock does not.
        return replace(allocation, **fields, update_micros=max(self._clock.now_micros(), allocation.update_micros + 1))


def _check_capacity(units: int) -> None:
    if units <= 0 or units % (100 if units < UNITS_PER_NODE else UNITS_PER_NODE):
        raise InvalidArgument(f"processing_units must be a positive multiple of 100, or from 1000 on of 1000: {units}.")
    if units > MAX_NODES * UNITS_PER_NODE:
        raise InvalidArgument(f"The capacity is at most {MAX_NODES} nodes.")


def _check_instance(instance: InstanceRecord) -> None:
    _check_capacity(instance.processing_units)
    check_labels(instance.labels)


def _check_partition(partition: PartitionRecord) -> None:
    _check_capacity(partition.processing_units)
    if partition.processing_units < UNITS_PER_NODE:
        raise InvalidArgument("An instance partition needs a whole number of nodes (1000 processing_units each).")


def check_fits(config: Config, configs: Mapping[str, Config]) -> None:
    """`config` is that of a new partition, and `configs` those of the instance's partitions so far, by short id."""
    if is_dual_region(config.replicas):
        raise InvalidArgument(f"An instance partition cannot have the dual-region config {config.base}.")
    if not is_multi_region(configs[DEFAULT_PARTITION].replicas):
        raise FailedPrecondition(
            f"Only an instance with a multi-region config, such as nam3, can have partitions; this one has "
            f"{configs[DEFAULT_PARTITION].base}."
        )
    if len(configs) > MAX_PARTITIONS:
        raise FailedPrecondition(f"Too many instance partitions: the limit is {MAX_PARTITIONS}.")
    for other_id, other in configs.items():
        # Scripts written for Google's emulator have no second config to choose.
        if other.base == config.base != EMULATOR_CONFIG:
            raise FailedPrecondition(
                f"Partition {other_id} already has the base config {config.base}, and no two may share one."
            )
