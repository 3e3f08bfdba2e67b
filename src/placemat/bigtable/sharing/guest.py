"""The guest's side: the row calls, on tables that are borrowed from their homes."""

from collections.abc import Iterator
from functools import partial
from time import monotonic
from typing import NoReturn

from placemat.bigtable import names
from placemat.bigtable.access.permissions import protect_borrowed_tables
from placemat.bigtable.api.data import UNPARSED_METHODS, DataApi
from placemat.bigtable.api.filters import FilterCompiler
from placemat.bigtable.edits import CommitClock
from placemat.bigtable.faults import EntryFaults
from placemat.bigtable.instances import Instances
from placemat.bigtable.replica import Replica
from placemat.bigtable.sharing.inbox import GuestLog
from placemat.bigtable.sharing.loans import Borrow, Loan, Recall
from placemat.bigtable.tables import ServedTable, table_records
from placemat.rpc.call import Call
from placemat.rpc.host import Host
from placemat.rpc.messages import Message
from placemat.rpc.services import BIGTABLE
from placemat.rpc.sharing import GoHome
from placemat.runtime import fibers
from placemat.runtime.errors import StatusError

_METHODS = ("ReadRows", "MutateRow", "MutateRows", "CheckAndMutateRow", "ReadModifyWriteRow")
# What the home has withheld, it may soon be willing to lend.
_ASK_AGAIN_SECONDS = 1.0


def add_bigtable_guest(host: Host) -> None:
    borrowed, at_home = _Borrowed(host), _AtHome()
    instances = Instances(host)
    data = DataApi(instances, borrowed, at_home, at_home, FilterCompiler(host.random), EntryFaults(host))
    host.router.add(BIGTABLE, data, unparsed=UNPARSED_METHODS, only=_METHODS)
    protect_borrowed_tables(host, borrowed.get)
    host.control.on(Recall, borrowed.give_back)


class _AtHome:
    """Stands for the views of either kind, which only the home keeps."""

    def open(self, name: str) -> NoReturn:
        raise GoHome

    def read_rows(self, request: Message, call: Call) -> Iterator[bytes]:
        raise GoHome

    def sample_row_keys(self, request: Message, call: Call) -> Iterator[Message]:
        raise GoHome


class _Borrowing:
    def __init__(self) -> None:
        self.table: ServedTable | None = None
        self.ask_at = 0.0
        self.asking: fibers.Future[None] | None = None
        self.is_recalled = False


class _Borrowed:
    def __init__(self, host: Host) -> None:
        assert host.others is not None
        self._host = host
        self._others = host.others
        self._schemas = table_records(host.catalog)
        self._borrowings: dict[str, _Borrowing] = {}

    def get(self, name: str) -> ServedTable:
        borrowing = self._borrowings.get(name) or self._borrowings.setdefault(name, _Borrowing())
        if borrowing.table is None and monotonic() >= borrowing.ask_at:
            borrowing.asking = borrowing.asking or fibers.start(partial(self._borrow, name, borrowing))
            borrowing.asking.wait()
        if borrowing.table is None or borrowing.is_recalled:
            raise GoHome
        return borrowing.table

    def give_back(self, recall: Recall) -> None:
        recalled = {name: each for name, each in self._borrowings.items() if name.startswith(f"{recall.instance}/")}
        replicas = [replica for each in recalled.values() if each.table for replica in each.table.replicas]
        for borrowing in recalled.values():
            borrowing.is_recalled = True
        for replica in replicas:
            replica.writer.refusal = GoHome()
        for replica in replicas:
            replica.writer.wait_for_earlier_writes()
            replica.rows.gone = GoHome()  # A scan under way would not notice if the table were deleted.
        # Only now, so that a repeated recall waits for those writes too.
        for name, borrowing in recalled.items():
            if self._borrowings.get(name) is borrowing:
                del self._borrowings[name]

    def _borrow(self, name: str, borrowing: _Borrowing) -> None:
        try:
            [loan] = self._others.ask_home(Borrow(name), Loan)
            borrowing.table = self._open(name, loan) if loan.may_read else None
            borrowing.ask_at = monotonic() + _ASK_AGAIN_SECONDS
        except StatusError:  # The home will tell the caller what is wrong.
            if self._borrowings.get(name) is borrowing:
                del self._borrowings[name]
        finally:
            borrowing.asking = None

    def _open(self, name: str, loan: Loan) -> ServedTable:
        host = self._host
        schema = self._schemas.get(name)
        instance = Instances(host).get(names.split_name(name, "tables")[0])
        if schema is None:
            raise GoHome
        replicas = []
        for cluster in instance.record.clusters:
            if not cluster.creation:
                store = host.catalog.stores.open(cluster.store)
                replica = Replica(
                    schema, cluster, store, host.clock, CommitClock(), GuestLog(store, schema.id, loan.has_views)
                )
                replica.writer.refusal = None if loan.may_write else GoHome()
                replicas.append(replica)
        return ServedTable(name, schema, instance, replicas)
