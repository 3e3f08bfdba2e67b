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


class ListTargets(Struct):
    """Each answer is a list of `Target`: one product's databases or instances, in every project."""


class Target(Struct):
    """A Spanner database, or a Bigtable instance."""

    name: str
    dialect: Literal["googlesql", "postgresql", "bigtable"]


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


class AdviseOnWorkload(Struct):
    """The answer is a list of `Advice` for a Spanner database, given the text of a workload file."""

    database: str
    workload: str


AdviceKind = Literal["index", "create", "drop", "if_unique", "alternative", "note"]
"""`index` is Bigtable's, and the rest are Spanner's."""


class Cost(Struct):
    """What one call of a statement costs from one region, without a piece of advice and with it."""

    statement: str
    region: str
    mode: str
    calls: int
    before_ms: float
    after_ms: float
    before_rows: int
    after_rows: int


class Advice(Struct):
    statement: str
    """The statement that would gain most, if any would."""
    executions: int
    reason: str
    remedy: str
    """SQL to run or to create."""
    kind: AdviceKind = "index"
    ddl: list[str] = []
    """Spanner's `remedy`, as UpdateDatabaseDdl takes it."""
    costs: list[Cost] = []
    depends_on_unique: str | None = None
    """The columns that must be unique for the advice to be right, if nothing says that they are."""


class StartGuard(Struct):
    """Begin to note the Spanner calls that leave a region. Those that name no region count as coming from it."""

    region: str


class EndGuard(Struct):
    """The answer is a list of `Departure`."""


class Departure(Struct):
    statement: str
    plan: str
    region: str
    network_ms: float
    partitions: list[str]


class Residency(Struct):
    """The answer is a list of `ColumnResidency`, one for each column of a Spanner database."""

    database: str


class ColumnCopy(Struct):
    through: str
    """row, routing key, global index, local index, remote index, foreign-key index or stored column."""
    index: str
    """Empty for a row or a routing key."""
    partitions: list[str]
    leaves_placement: bool
    """Whether a placed row has this copy in a partition other than its own."""


class ColumnResidency(Struct):
    table: str
    column: str
    copies: list[ColumnCopy]

    @property
    def name(self) -> str:
        return f"{self.table}.{self.column}"

    @property
    def leaves_placement(self) -> bool:
        return any(copy.leaves_placement for copy in self.copies)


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


class ExplainQuery(Struct):
    """The answer is the `PlanStep` at the root of a Bigtable query's plan, which Bigtable's own API cannot show."""

    instance: str
    sql: str
    analyze: bool = False
    """Whether to run the query, and count rows."""


class PlanStep(Struct):
    name: str
    detail: str = ""
    children: list["PlanStep"] = []
    rows: int | None = None
    executions: int | None = None
