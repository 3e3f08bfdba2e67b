"""One atomic commit over several stores, written once above the Store protocol.

    1. Prepare: each participant durably records its own share, unapplied. No share is copied to another store.
    2. Decide:  the coordinator applies its share together with a record of the decision. This is the commit point.
    3. Apply:   each participant applies its share and deletes the prepared record, in one batch.

After a crash, `recover` looks up the decision for every prepared record. Where there is none it writes "aborted",
on the condition that there still is none, so a decision that is still on its way to a shared store cannot land. The
store bars any later commit by a former owner, so no decision is needed once recovery has ended.

This gives atomicity and no isolation. Until `commit` returns, the caller keeps other writers away from the keys, and
keeps readers from seeing one store's share without the others'.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import msgspec

from placemat.runtime import fibers
from placemat.runtime.errors import StatusError, Unavailable
from placemat.storage import keys
from placemat.storage.errors import ConditionFailed
from placemat.storage.persistence import persist
from placemat.storage.store import Batch, Entry, Store, pages

T = TypeVar("T")

_PREPARED = b"p"
_DECISION = b"d"
_COMMITTED = b"committed"
_ABORTED = b"aborted"


class _Prepared(msgspec.Struct, array_like=True):
    coordinator: str
    cleared: list[tuple[bytes, bytes]]
    writes: dict[bytes, bytes | None]


class TwoPhaseCommit:
    """Commits for one owner, such as a database, which sets aside the keys under `prefix` in each of its stores."""

    def __init__(self, prefix: bytes) -> None:
        self._prepared_prefix = prefix + _PREPARED
        self._decision_prefix = prefix + _DECISION
        # Decisions that no participant needs any more. They are deleted along with their store's next decision.
        self._spent_decisions: dict[str, list[bytes]] = {}
        self._is_left_to_recovery = False

    def commit(self, commit_id: bytes, shares: dict[Store, Batch], coordinator: Store) -> None:
        """Apply every share or none. `commit_id` is never reused, and `coordinator` is one of the stores.

        If this raises, nothing was applied, unless the server is stopping: then the next `recover` settles it.
        """
        if self._is_left_to_recovery:  # Which would lay an earlier share over this commit.
            raise Unavailable("The server is stopping.")
        if len(shares) == 1:
            coordinator.commit(shares[coordinator])
            return
        participants = [store for store in shares if store is not coordinator]
        # On a fiber of its own, so that only the server's stop, and not a caller who gives up, can interrupt it.
        fibers.start(partial(self._commit, commit_id, shares, coordinator, participants)).wait_uninterrupted()

    def recover(self, stores: list[Store]) -> None:
        """Finish or undo the commits that a former owner left. Call it before any other use of the data."""
        by_name = {store.name: store for store in stores}
        for store in stores:
            for key, stored in _entries_under(store, self._prepared_prefix):
                prepared = msgspec.msgpack.decode(stored, type=_Prepared)
                commit_id = key[len(self._prepared_prefix) :]
                share = Batch()
                # Only a share that could not be withdrawn outlives its coordinator's store.
                coordinator = by_name.get(prepared.coordinator)
                if coordinator is not None and self._settle(coordinator, commit_id):
                    share.cleared, share.writes = prepared.cleared, prepared.writes
                store.commit(self._conclusion(commit_id, share))
        for store in stores:
            self._spent_decisions[store.name] = [key for key, _ in _entries_under(store, self._decision_prefix)]

    def _commit(
        self, commit_id: bytes, shares: dict[Store, Batch], coordinator: Store, participants: list[Store]
    ) -> None:
        try:
            fibers.gather(
                [partial(self._prepare, store, commit_id, shares[store], coordinator) for store in participants]
            )
        except StatusError:
            self._withdraw(commit_id, participants)
            raise
        spent = self._spent_decisions.pop(coordinator.name, [])
        try:
            coordinator.commit(self._decision(commit_id, shares[coordinator], spent))
        except StatusError:
            self._spent_decisions.setdefault(coordinator.name, []).extend(spent)
            # On a shared store a commit that reports failure may still have landed, so only the record can say.
            # An embedded one knows, and so need not wait to write that record on a disk that is full.
            if not coordinator.is_shared or not self._persist(partial(self._settle, coordinator, commit_id)):
                self._withdraw(commit_id, participants)
                raise
        fibers.gather(
            [
                partial(self._persist, partial(store.commit, self._conclusion(commit_id, shares[store])))
                for store in participants
            ]
        )
        self._spent_decisions.setdefault(coordinator.name, []).append(self._decision_prefix + commit_id)

    def _persist(self, step: Callable[[], T]) -> T | None:
        try:
            return persist("A commit across stores", step)
        except Exception:
            self._is_left_to_recovery = True
            raise

    def _prepare(self, store: Store, commit_id: bytes, share: Batch, coordinator: Store) -> None:
        batch = Batch()
        batch.conditions = share.conditions
        prepared = _Prepared(coordinator.name, share.cleared, share.writes)
        batch.put(self._prepared_prefix + commit_id, msgspec.msgpack.encode(prepared))
        store.commit(batch)

    def _decision(self, commit_id: bytes, share: Batch, spent: list[bytes]) -> Batch:
        batch = Batch()
        batch.extend(share)
        batch.conditions = {**share.conditions, self._decision_prefix + commit_id: None}
        batch.put(self._decision_prefix + commit_id, _COMMITTED)
        for key in spent:
            batch.delete(key)
        return batch

    def _conclusion(self, commit_id: bytes, share: Batch) -> Batch:
        batch = Batch()
        batch.extend(share)
        batch.delete(self._prepared_prefix + commit_id)
        return batch

    def _settle(self, coordinator: Store, commit_id: bytes) -> bool:
        """Abort the commit unless it is already decided, and return whether it is committed."""
        key = self._decision_prefix + commit_id
        batch = Batch()
        batch.expect(key, None)
        batch.put(key, _ABORTED)
        with suppress(ConditionFailed):
            coordinator.commit(batch)
        return coordinator.get(key) == _COMMITTED

    def _withdraw(self, commit_id: bytes, participants: list[Store]) -> None:
        for store in participants:
            with suppress(StatusError):  # A record left behind is harmless: recovery finds no decision to apply it.
                store.commit(self._conclusion(commit_id, Batch()))


def _entries_under(store: Store, prefix: bytes) -> list[Entry]:
    return [entry for entries in pages(store, prefix, keys.prefix_end(prefix)) for entry in entries]
