"""What the server hands to each product."""

from random import Random

from msgspec import Struct

from placemat.rpc.control import Control
from placemat.rpc.iam import Iam
from placemat.rpc.limits import Limits
from placemat.rpc.operations import Operations
from placemat.rpc.router import Router
from placemat.rpc.sharing import Others
from placemat.runtime.clock import Clock
from placemat.storage.catalog import Catalog


class Host(Struct, frozen=True):
    router: Router
    control: Control
    catalog: Catalog
    operations: Operations
    iam: Iam
    clock: Clock
    random: Random
    limits: Limits
    real_latency: bool
    """Whether modelled network time is really spent, as well as reported."""
    strict: bool = False
    """Whether to be the service at its least forgiving."""
    adopts_sessions: bool = False
    """Whether to honour Spanner sessions that this server does not know, as clients outlive a reset."""
    others: Others | None = None
    """Present if the stores are shared. The catalog is then scoped to the one instance whose home this is."""
