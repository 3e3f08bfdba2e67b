"""Which replica serves a data call, and what reaching it costs."""

from functools import lru_cache

from placemat.bigtable.replica import Replica
from placemat.bigtable.tables import Table
from placemat.geo.ledger import Ledger
from placemat.rpc.call import Call, Header


def route(table: Table, call: Call) -> Replica:
    replica = table.replicas[0]
    call.trailers.append(network_trailer(call.region, replica.cluster.region))
    return replica


@lru_cache(1024)
def network_trailer(caller_region: str | None, cluster_region: str) -> Header:
    """A caller who names no region is next to the cluster."""
    ledger = Ledger(caller_region or cluster_region)
    ledger.trip(cluster_region)
    name, value = ledger.trailers()[0]
    return name.encode(), value.encode()
