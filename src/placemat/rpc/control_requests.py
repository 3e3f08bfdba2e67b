"""What commands and `placemat.Server` can ask of a server, beyond Google's APIs. Each says what its answers are.

A target is a full resource name, or any trailing part of one that is unambiguous.
"""

from typing import Literal

from msgspec import Struct

CONTROL_SERVICE = "placemat.Control"


def method_path(request_type: type) -> str:
    return f"/{CONTROL_SERVICE}/{request_type.__name__}"


class Settle(Struct):
    """Wait until all background work reflects every earlier write, and the present time."""


class ClockMoved(Struct):
    """The clock has jumped, so whatever is waiting for a time should look again."""


class Fault(Struct):
    """Start a fault. The answer is the full name of the target."""

    kind: Literal["isolate", "down", "pause", "abort"]
    target: str


class InjectFault(Struct):
    """Delay a share of the calls to a method, or fail them, or both. The answer is the method's full name."""

    method: str
    rate: float = 1.0
    code: str | None = None
    delay_seconds: float = 0.0


class FailEntries(Struct):
    """Fail a share of the entries of each MutateRows call with a status, and apply the rest."""

    rate: float
    code: str


class ClearFaults(Struct):
    pass


class Check(Struct):
    """Recompute all derived data from its source. Each answer is a list of `Checked`."""


class Checked(Struct):
    subject: str
    rows: int
    difference_count: int
    differences: list[str]
    """The first few, described."""


class Advise(Struct):
    """The answer is a list of `Advice` for a Bigtable instance or a Spanner database."""

    target: str


class Advice(Struct):
    statement: str
    """The recorded statement that would gain."""
    executions: int
    reason: str
    remedy: str
    """SQL to run or to create."""


class ListViews(Struct):
    """The answer is a list of `ViewStatus`, one for each cluster's copy of each materialized view."""


class ViewStatus(Struct):
    view: str
    cluster: str
    state: str
    lag_seconds: float
    rows: int
    size_bytes: int
    skipped_rows: int
    skipped: dict[str, str]
    """The first few source keys that were left out, each with its cause."""
