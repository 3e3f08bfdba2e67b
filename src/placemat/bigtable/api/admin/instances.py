"""The instance and cluster calls of the `google.bigtable.admin.v2.BigtableInstanceAdmin` service."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from placemat.bigtable import names
from placemat.bigtable.admin.clusters import Clusters
from placemat.bigtable.admin.descriptions import admin, describe_cluster
from placemat.bigtable.api.admin.updates import check_enums, merge
from placemat.bigtable.instances import Instance, Instances
from placemat.bigtable.load import node_step
from placemat.bigtable.schema import Cluster, InstanceRecord
from placemat.bigtable.tables import Tables
from placemat.geo.regions import check_region
from placemat.rpc.call import Call
from placemat.rpc.host import Host
from placemat.rpc.messages import Message, protobuf, refuse_unbuilt, timestamp
from placemat.runtime.errors import AlreadyExists, FailedPrecondition, InvalidArgument, ResourceExhausted
from placemat.storage.store import Batch

MAX_REGIONS = 8

_PROJECT = re.compile(r"projects/[^/]{1,128}")
_INSTANCE_ID = re.compile(r"[a-z][-a-z0-9]{4,31}[a-z0-9]")
_CLUSTER_ID = re.compile(r"[a-z][-a-z0-9]{4,38}[a-z0-9]")
_LOCATION = re.compile(r"projects/[^/]{1,128}/locations/([-a-z0-9]{1,64})-[a-z]")
_LABEL_KEY = re.compile(r"[^\W\d_A-Z][-\w]{0,62}")
_LABEL_VALUE = re.compile(r"[-\w]{0,63}")
_MAX_LABELS = 64
_MAX_NODES = 10_000
_MAX_AUTOSCALING_RATIO = 10
_IMMUTABLE = ("location", "default_storage_type", "node_scaling_factor")
_AUTOSCALING = "cluster_config.cluster_autoscaling_config"


class InstanceAdminApi:
    """An instance's record changes only under `tables.membership`."""

    def __init__(self, host: Host, instances: Instances, tables: Tables, clusters: Clusters) -> None:
        self._instances = instances
        self._clusters = clusters
        self._membership = tables.membership
        self._operations = host.operations
        self._clock = host.clock

    def create_instance(self, request: Message, call: Call) -> Message:
        name = f"{_checked_project(request.parent)}/instances/{request.instance_id}"
        _check_id("instance_id", request.instance_id, _INSTANCE_ID, 33)
        refuse_unbuilt(request.instance, "tags")
        described = _checked_instance(request.instance)
        described.create_time.CopyFrom(self._now())
        if not request.clusters:
            raise InvalidArgument("clusters must hold at least one cluster.")
        storage = max(cluster.default_storage_type for cluster in request.clusters.values()) or admin.StorageType.SSD
        given = {key: _new_cluster(name, key, cluster, storage) for key, cluster in sorted(request.clusters.items())}
        _check_together(list(given.values()))
        with self._membership:
            if self._instances.find(name) is not None:
                raise AlreadyExists(f"Instance already exists: {name}")
            batch = Batch()
            clusters = tuple(
                self._instances.new_cluster(batch, name, cluster_id, _region(message), message.SerializeToString())
                for cluster_id, message in given.items()
            )
            record = InstanceRecord(clusters, is_strict=True, description=described.SerializeToString())
            return self._save(name, record, name, admin.CreateInstanceMetadata, request, _describe(name, record), batch)

    def get_instance(self, request: Message, call: Call) -> Message:
        return _describe(request.name, self._instances.get(request.name).record)

    def list_instances(self, request: Message, call: Call) -> Message:
        instances = self._instances.all(f"{_checked_project(request.parent)}/instances/")
        return admin.ListInstancesResponse(instances=[_describe(one.name, one.record) for one in instances])

    def update_instance(self, request: Message, call: Call) -> Message:
        with self._membership:
            record = self._updated_instance(request, ["display_name", *(["type"] if request.type else [])])
            self._instances.save(Batch(), request.name, record)
        return _describe(request.name, record)

    def partial_update_instance(self, request: Message, call: Call) -> Message:
        name = request.instance.name
        with self._membership:
            record = self._updated_instance(request.instance, request.update_mask.paths)
            return self._save(name, record, name, admin.UpdateInstanceMetadata, request, _describe(name, record))

    def delete_instance(self, request: Message, call: Call) -> Message:
        self._clusters.delete_instance(request.name)
        return protobuf.Empty()

    def create_cluster(self, request: Message, call: Call) -> Message:
        with self._membership:
            instance = self._instances.get(request.parent)
            name = f"{instance.name}/clusters/{request.cluster_id}"
            if any(cluster.id == request.cluster_id for cluster in instance.record.clusters):
                raise AlreadyExists(f"Cluster already exists: {name}")
            others = [describe_cluster(instance.name, other) for other in instance.record.clusters]
            message = _new_cluster(instance.name, request.cluster_id, request.cluster, others[0].default_storage_type)
            _check_together([*others, message])
            batch, described = Batch(), message.SerializeToString()
            cluster = self._instances.new_cluster(batch, instance.name, request.cluster_id, _region(message), described)
            operation = self._operations.new_name(name)
            metadata = admin.CreateClusterMetadata(original_request=request, request_time=self._now())
            self._operations.record(batch, operation, metadata, None)
            self._clusters.add(batch, instance, replace(cluster, creation=operation))
        return self._operations.wait_briefly(operation)

    def get_cluster(self, request: Message, call: Call) -> Message:
        instance, cluster_id = self._locate(request.name)
        return self._describe_cluster(instance, instance.cluster(cluster_id))

    def list_clusters(self, request: Message, call: Call) -> Message:
        return admin.ListClustersResponse(
            clusters=[
                self._describe_cluster(instance, cluster)
                for instance in self._instances.matching(request.parent)
                for cluster in instance.record.clusters
            ]
        )

    def update_cluster(self, request: Message, call: Call) -> Message:
        return self._resize(request, ["serve_nodes", _AUTOSCALING], admin.UpdateClusterMetadata, request)

    def partial_update_cluster(self, request: Message, call: Call) -> Message:
        return self._resize(request.cluster, request.update_mask.paths, admin.PartialUpdateClusterMetadata, request)

    def delete_cluster(self, request: Message, call: Call) -> Message:
        self._clusters.remove(*self._locate(request.name))
        return protobuf.Empty()

    def _updated_instance(self, given: Message, paths: Iterable[str]) -> InstanceRecord:
        record = self._instances.get(given.name).record
        described = _describe(given.name, record)
        was_production = described.type == admin.Instance.PRODUCTION
        merge(given, described, paths, ("display_name", "type", "labels", "edition"))
        if was_production and described.type == admin.Instance.DEVELOPMENT:
            raise FailedPrecondition("A production instance cannot become a development instance.")
        return replace(record, description=_checked_instance(described).SerializeToString())

    def _resize(self, given: Message, paths: Iterable[str], metadata_type: Message, request: Message) -> Message:
        with self._membership:
            instance, cluster_id = self._locate(given.name)
            cluster = instance.cluster(cluster_id)
            described = self._describe_cluster(instance, cluster)
            for field in _IMMUTABLE if given is request else ():
                if getattr(given, field) and getattr(given, field) != getattr(described, field):
                    raise InvalidArgument(f"A cluster's {field} cannot be changed.")
            nodes = described.serve_nodes
            merge(given, described, paths, ("serve_nodes", "cluster_config"))
            if described.cluster_config.cluster_autoscaling_config.ListFields():
                if given is not request and described.serve_nodes not in (0, nodes):
                    raise InvalidArgument("serve_nodes cannot be set while the cluster is autoscaled.")
                described.serve_nodes = nodes
            _settle_node_count(described)
            resized = replace(cluster, description=described.SerializeToString())
            clusters = tuple(resized if other is cluster else other for other in instance.record.clusters)
            record = replace(instance.record, clusters=clusters)
            return self._save(instance.name, record, given.name, metadata_type, request, described)

    def _describe_cluster(self, instance: Instance, cluster: Cluster) -> Message:
        described = describe_cluster(instance.name, cluster)
        described.serve_nodes = instance.load(cluster, self._clock).nodes
        return described

    def _locate(self, cluster_name: str) -> tuple[Instance, str]:
        instance_name, cluster_id = names.split_name(cluster_name, "clusters")
        return self._instances.get(instance_name), cluster_id

    def _save(
        self,
        name: str,
        record: InstanceRecord,
        subject: str,
        metadata_type: Message,
        request: Message,
        result: Message,
        batch: Batch | None = None,
    ) -> Message:
        """Commit an instance's record, and return the finished operation that reports it."""
        batch = batch or Batch()
        metadata = metadata_type(original_request=request, request_time=self._now(), finish_time=self._now())
        operation = self._operations.record(batch, self._operations.new_name(subject), metadata, result)
        self._instances.save(batch, name, record)
        return operation

    def _now(self) -> Message:
        return timestamp(self._clock.now_micros())


def _describe(name: str, record: InstanceRecord) -> Message:
    message = admin.Instance.FromString(record.description)
    message.name, message.state = name, admin.Instance.READY
    message.display_name = message.display_name or name.rpartition("/")[2][:30].ljust(4)
    message.type = message.type or admin.Instance.PRODUCTION
    return message


def _checked_project(name: str) -> str:
    if not _PROJECT.fullmatch(name):
        raise InvalidArgument(f"Invalid parent {name[:200]!r}: expected projects/PROJECT.")
    return name


def _check_id(field: str, value: str, pattern: re.Pattern[str], max_length: int) -> None:
    if not pattern.fullmatch(value):
        raise InvalidArgument(
            f"Invalid {field} {value[:64]!r}: use 6 to {max_length} lower-case letters, digits and hyphens, starting "
            "with a letter and not ending in a hyphen."
        )


def _checked_instance(given: Message) -> Message:
    check_enums(given)
    if not 4 <= len(given.display_name) <= 30:
        raise InvalidArgument("display_name must have from 4 to 30 characters.")
    if len(given.labels) > _MAX_LABELS:
        raise InvalidArgument(f"labels may hold at most {_MAX_LABELS} entries.")
    for key, value in given.labels.items():
        if not (_LABEL_KEY.fullmatch(key) and _LABEL_VALUE.fullmatch(value)) or (key + value).lower() != key + value:
            raise InvalidArgument(
                f"Invalid labels entry {key[:64]!r}: use up to 63 lower-case letters, digits, - or _."
            )
    message = admin.Instance()
    message.CopyFrom(given)
    return message


def _new_cluster(instance_name: str, cluster_id: str, given: Message, default_storage_type: int) -> Message:
    _check_id("cluster_id", cluster_id, _CLUSTER_ID, 40)
    refuse_unbuilt(given.encryption_config, "kms_key_name")
    message = admin.Cluster()
    message.CopyFrom(given)
    check_region(_region(message))
    project = instance_name.rpartition("/instances/")[0]
    if given.location.rpartition("/locations/")[0] != project:
        raise InvalidArgument(f"Invalid location {given.location!r}: it must be in the instance's project, {project}.")
    message.default_storage_type = given.default_storage_type or default_storage_type
    message.serve_nodes = given.serve_nodes or node_step(given)
    check_enums(message)
    _settle_node_count(message)
    return message


def _region(cluster: Message) -> str:
    location = _LOCATION.fullmatch(cluster.location)
    if location is None:
        raise InvalidArgument(
            f"Invalid location {cluster.location[:200]!r}: expected a zone, as in projects/P/locations/us-east1-b."
        )
    return location[1]


def _check_together(clusters: list[Message]) -> None:
    if len({cluster.default_storage_type for cluster in clusters}) > 1:
        raise InvalidArgument("All the clusters of an instance must have the same default_storage_type.")
    zones = [cluster.location.rpartition("/")[2] for cluster in clusters]
    if len(set(zones)) < len(zones):
        raise InvalidArgument("Each cluster's location must be a zone of its own.")
    if len({zone.rpartition("-")[0] for zone in zones}) > MAX_REGIONS:
        raise ResourceExhausted(f"An instance may have clusters in at most {MAX_REGIONS} regions.")


def _settle_node_count(cluster: Message) -> None:
    """Check a cluster's size. An autoscaled one is moved to within its limits."""
    autoscaling = cluster.cluster_config.cluster_autoscaling_config
    limits = autoscaling.autoscaling_limits
    if autoscaling.ListFields():
        if not 1 <= limits.min_serve_nodes <= limits.max_serve_nodes:
            raise InvalidArgument("autoscaling_limits needs a min_serve_nodes from 1 to max_serve_nodes.")
        if limits.max_serve_nodes > min(_MAX_AUTOSCALING_RATIO * limits.min_serve_nodes, _MAX_NODES):
            raise InvalidArgument(
                f"max_serve_nodes may be at most {_MAX_AUTOSCALING_RATIO} times min_serve_nodes, and {_MAX_NODES:,}."
            )
        if autoscaling.autoscaling_targets.storage_utilization_gib_per_node < 0:
            raise InvalidArgument("autoscaling_targets.storage_utilization_gib_per_node must not be negative.")
        if not 10 <= autoscaling.autoscaling_targets.cpu_utilization_percent <= 80:
            raise InvalidArgument("autoscaling_targets.cpu_utilization_percent must be from 10 to 80.")
        cluster.serve_nodes = min(max(cluster.serve_nodes, limits.min_serve_nodes), limits.max_serve_nodes)
    elif not 1 <= cluster.serve_nodes <= _MAX_NODES:
        raise InvalidArgument(f"serve_nodes must be from 1 to {_MAX_NODES:,}, unless the cluster is autoscaled.")
    else:
        cluster.ClearField("cluster_config")
    if any(
        count % node_step(cluster) for count in (cluster.serve_nodes, limits.min_serve_nodes, limits.max_serve_nodes)
    ):
        raise InvalidArgument("With NODE_SCALING_FACTOR_2X, serve_nodes and the autoscaling_limits must be even.")
