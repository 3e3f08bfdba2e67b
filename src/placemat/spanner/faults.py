"""The faults that have been injected, and whether distance takes time."""

from collections import Counter

from placemat.geo.ledger import Ledger
from placemat.runtime.errors import Aborted
from placemat.spanner.data.journey import ChooseReplica, Journey


class FirstAttempts:
    """Picks out the first attempt of each of a database's transactions.

    A retry usually names the attempt before it. Some clients' retries cannot, and they must not be aborted for ever. So
    each injected abort also entitles the next transaction of the same session to be taken for a retry.
    """

    def __init__(self) -> None:
        self._retries_due: Counter[str] = Counter()

    def is_first(self, session_id: str, names_earlier_attempt: bool) -> bool:
        if self._retries_due[session_id]:
            self._retries_due[session_id] -= 1
            return False
        return not names_earlier_attempt

    def abort(self, session_id: str) -> Aborted:
        self._retries_due[session_id] += 1
        return Aborted("The transaction was aborted on its first attempt, by an injected fault.")


class Faults:
    def __init__(self, real_latency: bool = False) -> None:
        self.down: dict[str, set[str]] = {}
        """By the full name of an instance, the short ids of its partitions that are down."""
        self.aborting: dict[str, FirstAttempts] = {}
        """By the full name of a database."""
        self._real_latency = real_latency

    def ledger(self, database_name: str, region: str, choose_replica: ChooseReplica | None = None) -> Ledger:
        if not (self.down or self._real_latency or choose_replica):
            return Ledger(region)
        return Journey(region, self.down_under(database_name), self._real_latency, choose_replica)

    def down_under(self, database_name: str) -> set[str]:
        return self.down.get(database_name.partition("/databases/")[0], set())

    def clear(self) -> None:
        self.down.clear()
        self.aborting.clear()
