"""Settings that suit Google's clients to a server on this machine."""

import os
import warnings

from google.api_core.future.polling import DEFAULT_POLLING
from google.cloud.spanner_v1 import _helpers as spanner_helpers

PROJECT = "demo"

# By default a client waits up to a second, and then longer, before it asks again whether an operation is done.
QUICK_POLLING = DEFAULT_POLLING.with_delay(initial=0.02, maximum=0.1)


def keep_clients_on_loopback() -> None:
    """Call this before making a client.

    Even with the emulator variables set, the clients may look on the network for their region and for somewhere to
    send metrics, and gRPC sends loopback calls to any proxy that the environment names.
    """
    spanner_helpers._cloud_region = "global"
    os.environ.update(SPANNER_DISABLE_BUILTIN_METRICS="true", NO_GCE_CHECK="true", no_grpc_proxy="127.0.0.1")
    warnings.filterwarnings("ignore", "Connecting to Bigtable emulator")
