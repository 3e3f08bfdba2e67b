"""The calls of `InstanceAdmin` that concern instances and their partitions."""

from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

from placemat.geo.replicas import CONFIGS, EMULATOR_CONFIG
from placemat.rpc import paging
from placemat.rpc.call import Call
from placemat.rpc.filters import parse_filter
from placemat.rpc.messages import Message, protobuf, refuse_unbuilt, timestamp
from placemat.rpc.operations import Operations, page_of_operations
from placemat.runtime.errors import InvalidArgument, Unimplemented
from placemat.spanner.admin import names
from placemat.spanner.admin.changes import Change
from placemat.spanner.admin.instances import UNITS_PER_NODE, Allocation, InstanceRecord, PartitionRecord
from placemat.spanner.admin.registry import Registry
from placemat.spanner.api.admin.configs import admin, new_name

_ALLOCATION_FIELDS = ("config", "display_name", "node_count", "processing_units")
_INSTANCE_FIELDS = (*_ALLOCATION_FIELDS, "labels", "edition")
_UNBUILT_FIELDS = ("autoscaling_config", "default_backup_schedule_type", "free_instance_metadata", "instance_type")


class InstanceAdmin:
    def __init__(self, registry: Registry, operations: Operations) -> None:
        self._registry = registry
        self._instances = registry.instances
        self._operations = operations

    def create_instance(self, request: Message, call: Call) -> Message:
        given = request.instance
        _refuse_unbuilt_instance(given)
        parent, short_id = names.check(request.parent, names.PROJECT), names.check_id("instance", request.instance_id)
        name = new_name(given, f"{parent}/instances/{short_id}")
        wanted = InstanceRecord(name=name, **_fields(name, given, _INSTANCE_FIELDS))
        with self._registry.changes.begin() as change:
            instance = _instance(self._instances.create(change, wanted))
            return self._done(change, admin.CreateInstanceMetadata(instance=instance), instance)

    def get_instance(self, request: Message, call: Call) -> Message:
        instance = _instance(self._instances.get(request.name))
        if not request.field_mask.paths:
            return instance
        if not request.field_mask.IsValidForDescriptor(instance.DESCRIPTOR):
            raise InvalidArgument("field_mask names a field that Instance does not have.")
        masked = admin.Instance()
        request.field_mask.MergeMessage(instance, masked)
        return masked

    def list_instances(self, request: Message, call: Call) -> Message:
        test = parse_filter(request.filter, admin.Instance, ("name", "display_name", "labels"))

        def after(last: str) -> Iterator[tuple[str, Message]]:
            instances = (_instance(record) for _, record in self._instances.under(request.parent, last))
            return ((instance.name, instance) for instance in instances if test(instance))

        instances, token = paging.page(request, after)
        return admin.ListInstancesResponse(instances=instances, next_page_token=token)

    def update_instance(self, request: Message, call: Call) -> Message:
        given = request.instance
        fields = _fields(given.name, given, _masked(given, request.field_mask, _INSTANCE_FIELDS))
        with self._registry.changes.begin() as change:
            instance = _instance(self._instances.update(change, given.name, fields))
            return self._done(change, admin.UpdateInstanceMetadata(instance=instance), instance)

    def delete_instance(self, request: Message, call: Call) -> Message:
        self._registry.delete_instance(request.name)
        return protobuf.Empty()

    def create_instance_partition(self, request: Message, call: Call) -> Message:
        given = request.instance_partition
        refuse_unbuilt(given, "autoscaling_config")
        short_id = names.check_id("instance partition", request.instance_partition_id)
        name = new_name(given, f"{names.check(request.parent, names.INSTANCE)}/instancePartitions/{short_id}")
        wanted = PartitionRecord(name=name, **_fields(name, given, _ALLOCATION_FIELDS))
        with self._registry.changes.begin() as change:
            partition = _partition(self._instances.create_partition(change, wanted), [])
            return self._done(change, admin.CreateInstancePartitionMetadata(instance_partition=partition), partition)

    def get_instance_partition(self, request: Message, call: Call) -> Message:
        with self._registry.changes.begin() as change:
            return self._partition_in_use(change, self._instances.get_partition(request.name))

    def list_instance_partitions(self, request: Message, call: Call) -> Message:
        with self._registry.changes.begin() as change:
            records, token = paging.page(request, partial(self._instances.partitions_under, request.parent))
            partitions = [self._partition_in_use(change, record) for record in records]
        return admin.ListInstancePartitionsResponse(instance_partitions=partitions, next_page_token=token)

    def update_instance_partition(self, request: Message, call: Call) -> Message:
        given = request.instance_partition
        fields = _fields(given.name, given, _masked(given, request.field_mask, _ALLOCATION_FIELDS))
        with self._registry.changes.begin() as change:
            record = self._instances.update_partition(change, given.name, given.etag, fields)
            partition = self._partition_in_use(change, record)
            return self._done(change, admin.UpdateInstancePartitionMetadata(instance_partition=partition), partition)

    def delete_instance_partition(self, request: Message, call: Call) -> Message:
        self._registry.delete_partition(request.name, request.etag)
        return protobuf.Empty()

    def list_instance_partition_operations(self, request: Message, call: Call) -> Message:
        prefix = f"{self._instances.get(request.parent).name}/instancePartitions/"
        return admin.ListInstancePartitionOperationsResponse(
            **page_of_operations(request, partial(self._operations.under, prefix))
        )

    def _partition_in_use(self, change: Change, record: PartitionRecord) -> Message:
        return _partition(record, self._registry.users_of_partition(change, record.name))

    def _done(self, change: Change, metadata: Message, resource: Message) -> Message:
        metadata.start_time.CopyFrom(resource.update_time)
        metadata.end_time.CopyFrom(resource.update_time)
        return self._operations.record(change.batch, self._operations.new_name(resource.name), metadata, resource)


def _refuse_unbuilt_instance(instance: Message) -> None:
    refuse_unbuilt(instance, "autoscaling_config", "free_instance_metadata")
    if instance.instance_type == admin.Instance.FREE_INSTANCE:
        raise Unimplemented("A free instance is not implemented.")
    if instance.default_backup_schedule_type == admin.Instance.AUTOMATIC:
        raise Unimplemented("A default backup schedule is not implemented.")


def _masked(given: Message, mask: Message, updatable: Collection[str]) -> Collection[str]:
    if not mask.paths:
        raise InvalidArgument("field_mask must name the fields to update.")
    for path in mask.paths:
        # Clearing one of these is harmless, and gcloud clears autoscaling whenever it sets the capacity.
        if (field := path.partition(".")[0]) in _UNBUILT_FIELDS:
            refuse_unbuilt(given, field)
        elif path not in updatable:
            raise InvalidArgument(f"field_mask may name only {', '.join(updatable)}, not {path[:64]!r}.")
    return [path for path in mask.paths if path in updatable]


def _fields(name: str, given: Message, paths: Collection[str]) -> dict[str, Any]:
    """Translate some fields of an Instance or InstancePartition to those of its record."""
    fields = {path: getattr(given, path) for path in paths}
    if "config" in fields:
        # Google's emulator lets an instance go without one.
        fields["config"] = names.short_id(given.config) or EMULATOR_CONFIG
        is_foreign = "/" in given.config and names.project(given.config) != names.project(name)
        if is_foreign and fields["config"] not in CONFIGS:
            raise InvalidArgument(f"A custom config must be in the project that uses it: {given.config[:200]!r}.")
    if "labels" in fields:
        fields["labels"] = dict(given.labels)
    if "node_count" in fields or "processing_units" in fields:
        of_nodes, units = fields.pop("node_count", 0) * UNITS_PER_NODE, fields.get("processing_units", 0)
        if of_nodes and units and of_nodes != units:
            raise InvalidArgument("node_count and processing_units disagree; give only one.")
        fields["processing_units"] = units or of_nodes or UNITS_PER_NODE
    return fields


def _allocation(record: Allocation) -> dict[str, Any]:
    return {
        "name": record.name,
        "config": record.config_name,
        "display_name": record.display_name,
        "processing_units": record.processing_units,
        "state": "READY",
        "create_time": timestamp(record.create_micros),
        "update_time": timestamp(record.update_micros),
    }


def _instance(record: InstanceRecord) -> Message:
    return admin.Instance(
        **_allocation(record),
        node_count=record.processing_units // UNITS_PER_NODE,
        labels=record.labels,
        edition=record.edition,
        instance_type="PROVISIONED",
    )


def _partition(record: PartitionRecord, databases: list[str]) -> Message:
    # The two measures of capacity are a oneof here, and a partition always has whole nodes.
    fields = _allocation(record)
    fields["node_count"] = fields.pop("processing_units") // UNITS_PER_NODE
    return admin.InstancePartition(**fields, referencing_databases=databases, etag=record.etag)
