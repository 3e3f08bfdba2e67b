"""The app profile calls of the `google.bigtable.admin.v2.BigtableInstanceAdmin` service."""

from zlib import crc32

from msgspec.structs import replace

from placemat.bigtable import names
from placemat.bigtable.admin.descriptions import admin
from placemat.bigtable.api.admin.updates import check_enums, merge
from placemat.bigtable.instances import DEFAULT_PROFILE, Instance, Instances
from placemat.bigtable.schema import AppProfile
from placemat.bigtable.tables import Tables
from placemat.rpc import paging
from placemat.rpc.call import Call
from placemat.rpc.host import Host
from placemat.rpc.messages import Message, protobuf, refuse_unbuilt
from placemat.runtime.errors import AlreadyExists, FailedPrecondition, InvalidArgument, NotFound, ResourceExhausted
from placemat.storage.store import Batch

MAX_PROFILES = 2000

_MAX_DESCRIPTION_BYTES = 1024
_COLLECTION = "appProfiles"
_UPDATABLE = (
    "description",
    "multi_cluster_routing_use_any",
    "single_cluster_routing",
    "priority",
    "standard_isolation",
    "data_boost_isolation_read_only",
)


class AppProfileApi:
    def __init__(self, host: Host, instances: Instances, tables: Tables) -> None:
        self._instances = instances
        self._membership = tables.membership
        self._operations = host.operations

    def create_app_profile(self, request: Message, call: Call) -> Message:
        profile_id = names.check_id("app profile", request.app_profile_id)
        with self._membership:
            instance = self._instances.find_or_assume(request.parent)
            if profile_id in instance.record.profiles:
                raise AlreadyExists(f"App profile already exists: {instance.name}/{_COLLECTION}/{profile_id}")
            if len(instance.record.profiles) >= MAX_PROFILES:
                raise ResourceExhausted(f"An instance may have at most {MAX_PROFILES:,} app profiles.")
            profile = _checked(instance, profile_id, request.app_profile, request.ignore_warnings)
            self._save(Batch(), self._instances.ensure(instance.name), profile_id, profile)
        return _describe(instance, profile_id, profile)

    def get_app_profile(self, request: Message, call: Call) -> Message:
        return _describe(*self._locate(request.name))

    def list_app_profiles(self, request: Message, call: Call) -> Message:
        described = [
            _describe(instance, profile_id, profile)
            for instance in self._instances.matching(request.parent)
            for profile_id, profile in instance.record.profiles.items()
        ]
        described.sort(key=lambda profile: str(profile.name))
        profiles, token = paging.page(request, lambda after: ((p.name, p) for p in described if p.name > after))
        return admin.ListAppProfilesResponse(app_profiles=profiles, next_page_token=token)

    def update_app_profile(self, request: Message, call: Call) -> Message:
        given = request.app_profile
        with self._membership:
            instance, profile_id, profile = self._locate(given.name)
            described = _describe(instance, profile_id, profile)
            names.check_etag(given.name, given.etag, described.etag)
            merge(given, described, request.update_mask.paths or _UPDATABLE, _UPDATABLE)
            profile = _checked(instance, profile_id, described, request.ignore_warnings)
            batch = Batch()
            name, result = self._operations.new_name(given.name), _describe(instance, profile_id, profile)
            operation = self._operations.record(batch, name, admin.UpdateAppProfileMetadata(), result)
            self._save(batch, instance, profile_id, profile)
        return operation

    def delete_app_profile(self, request: Message, call: Call) -> Message:
        with self._membership:
            instance, profile_id, _ = self._locate(request.name)
            if profile_id == DEFAULT_PROFILE:
                raise FailedPrecondition("The default app profile cannot be deleted.")
            if not request.ignore_warnings:
                raise FailedPrecondition("Deleting an app profile fails the calls that name it. Set ignore_warnings.")
            profiles = {other: profile for other, profile in instance.record.profiles.items() if other != profile_id}
            batch = Batch()
            self._operations.forget_under(batch, request.name)
            self._instances.save(batch, instance.name, replace(instance.record, profiles=profiles))
        return protobuf.Empty()

    def _locate(self, name: str) -> tuple[Instance, str, AppProfile]:
        instance_name, profile_id = names.split_name(name, _COLLECTION)
        instance = self._instances.get(instance_name)
        if profile_id not in instance.record.profiles:
            raise NotFound(f"App profile not found: {name}")
        return instance, profile_id, instance.record.profiles[profile_id]

    def _save(self, batch: Batch, instance: Instance, profile_id: str, profile: AppProfile) -> None:
        record = replace(instance.record, profiles={**instance.record.profiles, profile_id: profile})
        self._instances.save(batch, instance.name, record)


def _describe(instance: Instance, profile_id: str, profile: AppProfile) -> Message:
    message = admin.AppProfile.FromString(profile.description)
    if not profile.description:  # The default profile, as the instance made it.
        message.multi_cluster_routing_use_any.SetInParent()
        if profile.is_single_cluster:
            message.single_cluster_routing.cluster_id = profile.cluster_ids[0]
            message.single_cluster_routing.allow_transactional_writes = profile.allows_transactions
    if not message.WhichOneof("isolation"):
        message.standard_isolation.priority = admin.AppProfile.PRIORITY_HIGH
    message.name, message.etag = f"{instance.name}/{_COLLECTION}/{profile_id}", ""
    message.etag = f"{crc32(message.SerializeToString()):08x}"
    return message


def _checked(instance: Instance, profile_id: str, given: Message, ignores_warnings: bool) -> AppProfile:
    refuse_unbuilt(given, "data_boost_isolation_read_only")
    refuse_unbuilt(given.standard_isolation, "memory_config")
    check_enums(given)
    check_enums(given.standard_isolation)
    if len(given.description.encode()) > _MAX_DESCRIPTION_BYTES:
        raise InvalidArgument(f"An app profile's description may be at most {_MAX_DESCRIPTION_BYTES} bytes.")
    single, multi = given.single_cluster_routing, given.multi_cluster_routing_use_any
    if given.HasField("single_cluster_routing"):
        profile = AppProfile((single.cluster_id,), True, single.allow_transactional_writes)
    elif given.HasField("multi_cluster_routing_use_any"):
        profile = AppProfile(tuple(multi.cluster_ids), has_row_affinity=multi.HasField("row_affinity"))
    else:
        raise InvalidArgument("An app profile must set single_cluster_routing or multi_cluster_routing_use_any.")
    if len(set(profile.cluster_ids)) < len(profile.cluster_ids):
        raise InvalidArgument("cluster_ids names a cluster twice.")
    if unknown := set(profile.cluster_ids) - {cluster.id for cluster in instance.record.clusters}:
        raise InvalidArgument(f"The routing policy names cluster {min(unknown)[:64]!r}, which is not in the instance.")
    if profile.allows_transactions and not ignores_warnings:
        for other_id, other in instance.record.profiles.items():
            if other_id != profile_id and other.allows_transactions and other.cluster_ids != profile.cluster_ids:
                raise FailedPrecondition(
                    f"App profile {other_id} allows single-row transactions on another cluster, so they could "
                    "conflict. Set ignore_warnings to allow both."
                )
    return replace(profile, description=given.SerializeToString())
