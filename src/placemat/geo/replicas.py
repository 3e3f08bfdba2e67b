"""Where the replicas of each Spanner instance config are, as Google's documentation lists them."""

from msgspec import Struct
from msgspec.structs import replace

from placemat.geo.regions import REGIONS
from placemat.runtime.errors import InvalidArgument


class ReplicaSet(Struct, frozen=True, cache_hash=True):
    """The regions that hold one copy of some data, by role."""

    read_write: tuple[str, ...]
    """They vote and serve reads. The first one leads."""
    witnesses: tuple[str, ...] = ()
    """They only vote."""
    read_only: tuple[str, ...] = ()
    """They only serve reads."""
    leases: tuple[str, ...] = ()
    """They serve strong reads without asking the leader, which in return must tell them of every write."""

    @property
    def leader(self) -> str:
        return self.read_write[0]

    @property
    def readable(self) -> tuple[str, ...]:
        return self.read_write + self.read_only

    def with_options(self, leader: str | None, leases: tuple[str, ...]) -> "ReplicaSet":
        """Apply the options `default_leader` and `read_lease_regions` of a database or a placement."""
        leader = leader or self.leader
        if leader not in self.read_write:
            raise InvalidArgument(
                f"default_leader must be a read-write region of the instance config ({', '.join(self.read_write)}), "
                f"not {leader!r}."
            )
        for region in leases:
            if region not in self.readable:
                raise InvalidArgument(
                    "read_lease_regions must be read-write or read-only regions of the instance config "
                    f"({', '.join(self.readable)}), not {region!r}."
                )
        followers = tuple(region for region in self.read_write if region != leader)
        return replace(self, read_write=(leader, *followers), leases=leases)


# The read-write regions, the witnesses and the read-only regions.
_MULTI_REGION = {
    "asia1": ("asia-northeast1 asia-northeast2", "asia-northeast3", ""),
    "eur3": ("europe-west1 europe-west4", "europe-north1", ""),
    "eur5": ("europe-west2 europe-west1", "europe-west4", ""),
    "eur6": ("europe-west4 europe-west3", "europe-west6", ""),
    "eur7": ("europe-west8 europe-west3", "europe-west12", ""),
    "nam3": ("us-east4 us-east1", "us-central1", ""),
    "nam6": ("us-central1 us-east1", "us-central2", "us-west1 us-west2"),
    "nam7": ("us-central1 us-east4", "us-central2", ""),
    "nam8": ("us-west2 us-west1", "us-west3", ""),
    "nam9": ("us-east4 us-central1", "us-east1", "us-west1"),
    "nam10": ("us-central1 us-west3", "us-central2", ""),
    "nam11": ("us-central1 us-east1", "us-central2", ""),
    "nam12": ("us-central1 us-east4", "us-central2", "us-west1"),
    "nam13": ("us-central2 us-central1", "us-west3", ""),
    "nam14": ("us-east4 northamerica-northeast1", "us-east1", ""),
    "nam15": ("us-south1 us-east4", "us-central1", ""),
    "nam16": ("us-central1 us-east4", "us-east5", ""),
    "nam22": ("us-east5 us-east1", "us-east4", ""),
    "nam23": ("us-central1 us-west4", "us-south1", ""),
    "nam-eur-asia1": ("us-central1 us-central2", "us-east1", "europe-west1 asia-east1"),
    "nam-eur-asia3": ("us-central1 us-east1", "us-central2", "europe-west1 europe-west4 asia-east1"),
}
_DUAL_REGION = {
    "australia1": ("australia-southeast1", "australia-southeast2"),
    "canada1": ("northamerica-northeast2", "northamerica-northeast1"),
    "germany1": ("europe-west10", "europe-west3"),
    "india1": ("asia-south1", "asia-south2"),
    "japan1": ("asia-northeast1", "asia-northeast2"),
}

# us-central2 only ever appears inside Google's multi-region configs.
_OPEN_REGIONS = [region for region in REGIONS if region != "us-central2"]

CONFIGS: dict[str, ReplicaSet] = {
    **{f"regional-{region}": ReplicaSet((region,)) for region in _OPEN_REGIONS},
    **{f"dual-region-{name}": ReplicaSet(regions, regions) for name, regions in _DUAL_REGION.items()},
    **{name: ReplicaSet(*(tuple(role.split()) for role in roles)) for name, roles in _MULTI_REGION.items()},
}
# Scripts written for Google's emulator use this name. Only a multi-region instance can have partitions.
EMULATOR_CONFIG = "emulator-config"
CONFIGS[EMULATOR_CONFIG] = CONFIGS["nam3"]


def is_multi_region(replicas: ReplicaSet) -> bool:
    return len({*replicas.read_write, *replicas.witnesses}) > 2


def is_dual_region(replicas: ReplicaSet) -> bool:
    return len(replicas.read_write) > 1 and not is_multi_region(replicas)


def optional_regions(replicas: ReplicaSet) -> list[str]:
    """Where a custom config may add a read-only replica to these."""
    return [] if is_dual_region(replicas) else [region for region in _OPEN_REGIONS if region not in replicas.readable]
