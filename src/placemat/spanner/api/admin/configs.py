"""The calls of `InstanceAdmin` that concern instance configs."""

from collections import Counter
from collections.abc import Iterable
from functools import partial

from placemat.geo.replicas import ReplicaSet, is_multi_region, optional_regions
from placemat.rpc import paging
from placemat.rpc.call import Call
from placemat.rpc.messages import Message, Package, protobuf, timestamp
from placemat.rpc.operations import Operations, page_of_operations
from placemat.runtime.errors import InvalidArgument
from placemat.spanner.admin import names
from placemat.spanner.admin.changes import Change
from placemat.spanner.admin.configs import Config
from placemat.spanner.admin.registry import Registry

admin = Package("google.spanner.admin.instance.v1")

_UPDATABLE = ("display_name", "labels")

_Replica = tuple[str, str]
"""A region, and the name of a type of replica."""


class ConfigAdmin:
    def __init__(self, registry: Registry, operations: Operations) -> None:
        self._registry = registry
        self._configs = registry.configs
        self._operations = operations

    def get_instance_config(self, request: Message, call: Call) -> Message:
        return _config(self._configs.get(request.name))

    def list_instance_configs(self, request: Message, call: Call) -> Message:
        configs, token = paging.page(request, partial(self._configs.under, request.parent))
        return admin.ListInstanceConfigsResponse(instance_configs=map(_config, configs), next_page_token=token)

    def create_instance_config(self, request: Message, call: Call) -> Message:
        given, parent = request.instance_config, names.check(request.parent, names.PROJECT)
        name = new_name(given, names.config(parent, names.check_id("instance config", request.instance_config_id)))
        if not given.base_config:
            raise InvalidArgument("base_config must name one of Google's configs, such as nam3.")
        base = self._configs.get(given.base_config)
        if base.is_custom or names.project(base.name) != parent:
            raise InvalidArgument(f"base_config must name one of Google's configs in {parent}, not {base.name}.")
        wanted = Config(name, base.base, given.display_name, _added_regions(given.replicas, base), dict(given.labels))
        with self._registry.changes.begin(request.validate_only) as change:
            return self._done(change, admin.CreateInstanceConfigMetadata(), self._configs.create(change, wanted))

    def update_instance_config(self, request: Message, call: Call) -> Message:
        given, paths = request.instance_config, request.update_mask.paths
        if not paths or not set(paths) <= set(_UPDATABLE):
            raise InvalidArgument(f"update_mask must name the fields to update, from {' and '.join(_UPDATABLE)}.")
        fields = {path: dict(given.labels) if path == "labels" else given.display_name for path in paths}
        with self._registry.changes.begin(request.validate_only) as change:
            config = self._configs.update(change, given.name, given.etag, fields)
            return self._done(change, admin.UpdateInstanceConfigMetadata(), config)

    def delete_instance_config(self, request: Message, call: Call) -> Message:
        self._registry.delete_config(request.name, request.etag, request.validate_only)
        return protobuf.Empty()

    def list_instance_config_operations(self, request: Message, call: Call) -> Message:
        prefix = names.config(names.check(request.parent, names.PROJECT), "")
        return admin.ListInstanceConfigOperationsResponse(
            **page_of_operations(request, partial(self._operations.under, prefix))
        )

    def _done(self, change: Change, metadata: Message, record: Config) -> Message:
        config, now = _config(record), timestamp(record.update_micros)
        metadata.instance_config.CopyFrom(config)
        metadata.progress.CopyFrom(admin.OperationProgress(progress_percent=100, start_time=now, end_time=now))
        return self._operations.record(change.batch, self._operations.new_name(record.name), metadata, config)


def new_name(given: Message, name: str) -> str:
    """Return the name of a resource to be created, which the request need not repeat."""
    if given.name not in ("", name):
        raise InvalidArgument(f"{given.DESCRIPTOR.name}.name must be empty or {name}.")
    return name


def _added_regions(given: Iterable[Message], base: Config) -> tuple[str, ...]:
    type_names = {number: name for name, number in admin.ReplicaInfo.ReplicaType.items()}
    wanted = Counter((replica.location, type_names.get(replica.type, str(replica.type))) for replica in given)
    inherited, optional = Counter(_replicas(base.replicas)), Counter(_optional_replicas(base))
    added = wanted - inherited
    for region, role in inherited - wanted:
        raise InvalidArgument(f"replicas must include all those of {base.base}, and lacks a {role} one in {region}.")
    for region, role in added - optional:
        raise InvalidArgument(
            f"replicas has a {role} replica in {region[:64]!r} beyond what {base.base} has or offers."
        )
    if not added:
        raise InvalidArgument(f"replicas must include at least one of the optional_replicas of {base.base}.")
    return tuple(region for region, _ in added)


def _replicas(replicas: ReplicaSet) -> list[_Replica]:
    per_region = 3 if len(replicas.read_write) == 1 else 2
    roles = {
        "READ_WRITE": [region for region in replicas.read_write for _ in range(per_region)],
        "READ_ONLY": replicas.read_only,
        "WITNESS": replicas.witnesses,
    }
    return [(region, role) for role in roles for region in roles[role]]


def _optional_replicas(config: Config) -> list[_Replica]:
    return [] if config.is_custom else [(region, "READ_ONLY") for region in optional_regions(config.replicas)]


def _config(record: Config) -> Message:
    replicas = record.replicas
    regional = len(replicas.read_write) == 1
    config = admin.InstanceConfig(
        name=record.name,
        display_name=record.display_name,
        config_type="USER_MANAGED" if record.is_custom else "GOOGLE_MANAGED",
        base_config=names.config(names.project(record.name), record.base) if record.is_custom else "",
        replicas=[{"location": region, "type": role} for region, role in _replicas(replicas)],
        optional_replicas=[{"location": region, "type": role} for region, role in _optional_replicas(record)],
        labels=record.labels,
        etag=record.etag,
        leader_options=() if regional else replicas.read_write,
        quorum_type="REGION" if regional else "MULTI_REGION" if is_multi_region(replicas) else "DUAL_REGION",
        state="READY",
    )
    config.replicas[0].default_leader_location = True
    return config
