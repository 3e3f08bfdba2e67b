"""What a bulk writer that asks for flow control is told: by what factor to change its rate of requests.

The server delays and refuses nothing. The client's own limiter does the slowing.
"""

from base64 import urlsafe_b64decode
from functools import lru_cache

from google.protobuf.message import DecodeError

from placemat.bigtable.instances import Instance
from placemat.bigtable.load import PERIOD_SECONDS
from placemat.bigtable.replica import Replica
from placemat.rpc.call import Call
from placemat.rpc.messages import Package
from placemat.runtime.errors import InvalidArgument

bigtable = Package("google.bigtable.v2")

# Above autoscaling's highest CPU target, so that a writer that is held back still brings more nodes.
_TARGET_UTILIZATION = 0.9
_MIN_FACTOR, _MAX_FACTOR = 0.7, 1.3
# A factor takes effect a period after the load that it answers, so correcting the whole error would oscillate.
_DAMPING_EXPONENT = 0.35


def rate_limit_info(call: Call, instance: Instance, replica: Replica, app_profile_id: str) -> bytes:
    """The bytes to append to each MutateRowsResponse of a call, which are none unless it has flow control."""
    features = call.header(b"bigtable-features")
    if not (features and _asks_for_flow_control(features) and instance.profile(app_profile_id).is_single_cluster):
        return b""
    utilization = instance.load(instance.cluster(replica.cluster.id), replica.clock).utilization
    factor = (_TARGET_UTILIZATION / utilization) ** _DAMPING_EXPONENT if utilization else _MAX_FACTOR
    info = {"period": {"seconds": PERIOD_SECONDS}, "factor": min(max(factor, _MIN_FACTOR), _MAX_FACTOR)}
    return bytes(bigtable.MutateRowsResponse(rate_limit_info=info).SerializeToString())


@lru_cache(64)
def _asks_for_flow_control(features: bytes) -> bool:
    try:
        flags = bigtable.FeatureFlags.FromString(urlsafe_b64decode(features + b"=="))  # Some clients do not pad.
    except (ValueError, DecodeError):
        raise InvalidArgument("The header bigtable-features must be a FeatureFlags message in base64.") from None
    return bool(flags.mutate_rows_rate_limit or flags.mutate_rows_rate_limit2)
