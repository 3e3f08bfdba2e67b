"""What it costs a data call to reach its cluster."""

from placemat.geo.ledger import Ledger
from placemat.geo.regions import cost_cache, round_trip_ms
from placemat.rpc.call import Header
from placemat.runtime import fibers


@cost_cache(1024)
def network_trailer(caller_region: str, cluster_region: str) -> Header:
    ledger = Ledger(caller_region)
    ledger.trip(cluster_region)
    return ledger.trailers()[0]


def wait_for_round_trip(caller_region: str, cluster_region: str) -> None:
    fibers.sleep(round_trip_ms(caller_region, cluster_region) / 1000)
