"""Which cluster serves a data call."""

from hashlib import blake2b
from typing import Final

from placemat.bigtable.api.distance import network_trailer, wait_for_round_trip
from placemat.bigtable.instances import Instance
from placemat.bigtable.replica import Replica
from placemat.bigtable.schema import AppProfile, Cluster
from placemat.bigtable.tables import ServedTable
from placemat.geo.regions import round_trip_ms
from placemat.rpc.call import Call
from placemat.runtime.errors import FailedPrecondition, Unavailable

# Bringing a cluster's load up to date costs several times as much as counting a call.
_CALLS_PER_CLOCK_READING: Final = 16


def route(
    table: ServedTable,
    call: Call,
    app_profile_id: str,
    row_key: bytes | None = None,
    is_transaction: bool = False,
    load_units: int = 1,
) -> Replica:
    """Return the replica that serves a call, and count its load. Give `row_key` if it concerns exactly one row."""
    instance: Instance = table.instance
    cluster = route_to_cluster(instance, call, app_profile_id, row_key, is_transaction)
    number: int = cluster.number
    for replica in table.replicas:
        if replica.cluster.number == number:
            load = instance.loads.get(number)
            if load is None or load_units > 1 or load.units % _CALLS_PER_CLOCK_READING == 0:
                load = instance.load(cluster, replica.clock)
            load.units += load_units
            return replica
    raise Unavailable(f"Cluster {cluster.id} has been deleted.")


def route_to_cluster(
    instance: Instance, call: Call, app_profile_id: str, row_key: bytes | None = None, is_transaction: bool = False
) -> Cluster:
    profile = instance.profile(app_profile_id)
    if is_transaction and not profile.allows_transactions:
        raise FailedPrecondition("Single-row transactions are not allowed by this app profile.")
    clusters = instance.record.clusters
    caller_region = call.region or clusters[0].region
    is_alone = len(clusters) == 1 and not instance.down
    cluster = clusters[0] if is_alone else _choose(instance, profile, caller_region, row_key)
    instance.last_call = (call, cluster)
    call.trailers.append(network_trailer(caller_region, cluster.region))
    if instance.real_latency:
        wait_for_round_trip(caller_region, cluster.region)
    return cluster


def _choose(instance: Instance, profile: AppProfile, caller_region: str, row_key: bytes | None) -> Cluster:
    clusters = instance.record.clusters
    allowed = [cluster for cluster in clusters if not profile.cluster_ids or cluster.id in profile.cluster_ids]
    up = [cluster for cluster in allowed if not cluster.creation and cluster.number not in instance.down]
    if not up:
        raise Unavailable(f"No cluster of this app profile is available: {', '.join([c.id for c in allowed])}.")
    if profile.has_row_affinity and row_key is not None:
        # Rendezvous hashing: when a cluster goes down, only its own rows move.
        return max(up, key=lambda cluster: blake2b(row_key, key=cluster.id.encode()[-64:]).digest())
    return min(up, key=lambda cluster: round_trip_ms(caller_region, cluster.region))
