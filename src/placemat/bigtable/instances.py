"""Instances: their records in the catalog, and the faults and the load on their clusters."""

from collections.abc import Iterator

from msgspec.structs import replace

from placemat.bigtable import names
from placemat.bigtable.load import Load
from placemat.bigtable.schema import AppProfile, Cluster, InstanceRecord
from placemat.rpc.call import Call
from placemat.rpc.host import Host
from placemat.rpc.limits import check_room
from placemat.runtime.clock import Clock
from placemat.runtime.errors import InvalidArgument, NotFound, Unavailable
from placemat.storage.store import Batch

DEFAULT_PROFILE = "default"

_DEFAULT_REGION = "us-central1"


class Instance:
    def __init__(self, name: str, record: InstanceRecord, real_latency: bool, trail_micros: int = 0) -> None:
        self.name = name
        self.record = record
        self.real_latency = real_latency
        self.trail_micros = trail_micros
        """How far its views and replicas stay behind writes."""
        self.last_call: tuple[Call, Cluster] | None = None
        """The latest data call, and the cluster that served it."""
        self.down: set[int] = set()
        """The numbers of the clusters that neither serve nor replicate."""
        self.isolated: set[int] = set()
        """The numbers of the clusters that serve, but do not replicate."""
        self.loads: dict[int, Load] = {}
        """By cluster number, as `load` last left them."""

    def cluster(self, cluster_id: str) -> Cluster:
        for cluster in self.record.clusters:
            if cluster.id == cluster_id:
                return cluster
        raise NotFound(f"Cluster not found: {self.name}/clusters/{cluster_id}")

    def profile(self, profile_id: str) -> AppProfile:
        """The profile by which a call is routed."""
        profiles = self.record.profiles
        profile = profiles.get(profile_id or DEFAULT_PROFILE)
        if profile is None and self.record.is_strict:
            raise NotFound(f"App profile not found: {self.name}/appProfiles/{profile_id}")
        return profile or profiles[DEFAULT_PROFILE]

    def load(self, cluster: Cluster, clock: Clock) -> Load:
        """A cluster's load, brought up to date."""
        now_micros = clock.now_micros()
        load = self.loads.get(cluster.number)
        if load is None or load.description is not cluster.description:
            load = self.loads[cluster.number] = Load(cluster.description, now_micros)
        if not load.period_start_micros <= now_micros < load.period_end_micros:
            load.advance(now_micros)
        return load

    def check_up(self, cluster: Cluster) -> None:
        if cluster.number in self.down:
            raise Unavailable(f"Cluster {cluster.id} is down.")

    def is_cut_off(self, cluster: Cluster) -> bool:
        return cluster.number in self.down or cluster.number in self.isolated


class Instances:
    def __init__(self, host: Host, trail_micros: int = 0) -> None:
        self._catalog = host.catalog
        self._real_latency = host.real_latency
        self._max_instances = host.limits.instances
        self._trail_micros = trail_micros
        self._records = host.catalog.records("bigtable instance", InstanceRecord)
        self._open: dict[str, Instance] = {}

    def find(self, name: str) -> Instance | None:
        if name not in self._open and (record := self._records.get(names.check_instance_name(name))) is not None:
            self._open.setdefault(name, self._live(name, record))
        return self._open.get(name)

    def get(self, name: str) -> Instance:
        instance = self.find(name)
        if instance is None:
            raise NotFound(f"Instance not found: {name}")
        return instance

    def find_or_assume(self, name: str) -> Instance:
        """The instance, or for a call that stores nothing, a stand-in for the one that would spring up."""
        if instance := self.find(name):
            return instance
        return self._live(name, InstanceRecord((Cluster(_first_cluster_id(name), _DEFAULT_REGION, ""),)))

    def all(self, name_prefix: str = "") -> Iterator[Instance]:
        return filter(None, (self.find(name) for name, _ in self._records.items(name_prefix)))

    def matching(self, name: str) -> list[Instance]:
        """The instance that a List call names, or for the id "-", all those of the project."""
        if names.check_instance_name(name).endswith("/-"):
            return list(self.all(name.removesuffix("-")))
        return [self.get(name)]

    def ensure(self, name: str) -> Instance:
        """Have an instance that was never created spring up with one cluster, as users of the emulator expect."""
        if self.find(name) is None:
            if name.endswith("/-"):
                raise InvalidArgument(f"Invalid instance name {name!r}: '-' stands for all instances in a List call.")
            batch = Batch()
            cluster = self.new_cluster(batch, name, _first_cluster_id(name), _DEFAULT_REGION)
            self.save(batch, name, InstanceRecord((cluster,)))
        return self.get(name)

    def new_cluster(self, batch: Batch, name: str, cluster_id: str, region: str, description: bytes = b"") -> Cluster:
        """Make a cluster's store, which lasts only if `batch` is committed."""
        if self.find(name) is None:
            check_room(self._records.items("projects/"), self._max_instances, "The server", "Bigtable instances")
        store = self._catalog.new_store(f"bigtable-{cluster_id}", f"{name}/clusters/{cluster_id}", batch)
        return Cluster(cluster_id, region, store.name, self._catalog.new_id(), description)

    def save(self, batch: Batch, name: str, record: InstanceRecord) -> None:
        """Commit `batch` along with an instance's new record."""
        record = _with_default_profile(record)
        self._records.put(batch, name, record)
        self._catalog.commit(batch)
        self.get(name).record = record

    def delete(self, batch: Batch, name: str) -> None:
        self._records.delete(batch, name)
        self._catalog.commit(batch)
        self._open.pop(name, None)

    def _live(self, name: str, record: InstanceRecord) -> Instance:
        return Instance(name, _with_default_profile(record), self._real_latency, self._trail_micros)


def _first_cluster_id(instance_name: str) -> str:
    return f"{instance_name.rpartition('/')[2]}-c1"


def _with_default_profile(record: InstanceRecord) -> InstanceRecord:
    """The default profile suits the clusters that an instance starts with, and does not follow later ones."""
    if DEFAULT_PROFILE in record.profiles:
        return record
    default = AppProfile((record.clusters[0].id,), True, True) if len(record.clusters) == 1 else AppProfile()
    return replace(record, profiles={**record.profiles, DEFAULT_PROFILE: default})
