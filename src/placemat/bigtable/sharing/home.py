"""The home's side: lending tables, recalling them, and following what the guests write."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from placemat.bigtable.faults import EntryFaults
from placemat.bigtable.instances import Instances
from placemat.bigtable.sharing.inbox import empty_inbox
from placemat.bigtable.sharing.loans import Borrow, Loan, Recall
from placemat.bigtable.tables import Tables
from placemat.rpc.control_requests import Settle
from placemat.rpc.host import Host
from placemat.runtime import fibers
from placemat.runtime.errors import NotFound
from placemat.storage.persistence import retried

_INBOX_POLL_SECONDS = 0.05


class Lender:
    """A server that runs alone has one too, for the notes that came with data that was moved from an engine."""

    def __init__(self, host: Host, instances: Instances, tables: Tables, faults: EntryFaults) -> None:
        self._others = host.others
        self._instance_name = host.catalog.scope or ""
        self._tables = tables
        self._faults = faults
        self._changes_under_way = 0
        # Counts, by which a fiber that has waited can tell that something has happened meanwhile.
        self._changes_done = self._loans = 0
        self._recalling = fibers.Lock()
        # An earlier home may have left loans, and notes in the inboxes.
        self._has_loans = host.others is not None and any(instances.all())
        self._followed = {view.table_name for _, view in tables.views.items()}
        self._lent_with_views = fibers.Signal()
        host.control.on(Settle, lambda _: self._empty_inboxes())
        if host.others is not None:
            host.catalog.changing = self.recalled
            host.control.on(Borrow, self._lend)
        fibers.spawn(self._follow_forever)

    @contextmanager
    def recalled(self) -> Iterator[None]:
        """In this block, no other server reads or writes the instance's rows."""
        self._changes_under_way += 1
        try:
            with self._recalling:
                if self._has_loans and self._others is not None:
                    self._others.tell_guests(Recall(self._instance_name))
                    self._has_loans = False
            yield
        finally:
            self._changes_under_way -= 1
            self._changes_done += 1

    def _lend(self, request: Borrow) -> Loan:
        changes_done = self._changes_done
        table = self._tables.get(request.table)
        has_views = bool(self._tables.views.reading(table.name))
        instance = table.instance
        is_changing = self._changes_under_way or changes_done != self._changes_done
        if is_changing or instance.down or self._faults.fails_entries:
            return Loan()
        may_write = (
            len(instance.record.clusters) == 1
            and not table.schema.stream_retention_micros
            and all(replica.writer.may_be_shared() for replica in table.replicas)
        )
        self._has_loans = True
        self._loans += 1
        if may_write and has_views:
            self._followed.add(table.name)
            self._lent_with_views.notify_all()
        return Loan(True, may_write, has_views)

    def _empty_inboxes(self) -> None:
        for name in list(self._followed):
            with suppress(NotFound):
                for replica in list(self._tables.get(name).replicas):
                    empty_inbox(replica)

    def _follow_forever(self) -> None:
        has_recalled = False
        while True:
            with retried("Following other servers' writes"):
                if not has_recalled:
                    with self.recalled():
                        has_recalled = True
                loans, is_last_round = self._loans, not self._has_loans
                self._empty_inboxes()
                if is_last_round and loans == self._loans:
                    self._followed.clear()
            while has_recalled and not self._followed:
                self._lent_with_views.wait()
            fibers.sleep(_INBOX_POLL_SECONDS)
