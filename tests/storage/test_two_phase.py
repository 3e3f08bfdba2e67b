import itertools
from contextlib import suppress

import pytest

from placemat.runtime import fibers
from placemat.runtime.errors import Unavailable
from placemat.storage.errors import ConditionFailed
from placemat.storage.sqlite.folder import DataFolder
from placemat.storage.store import UNLIMITED, Batch
from placemat.storage.two_phase import TwoPhaseCommit
from tests.harness import on_fiber

NAMES = ["coordinator", "east", "west"]
COMMITS_IN_ALL = 5  # Two prepare, one decides, two apply.


class Crash(Exception):
    pass


class Faulty:
    """A shared store whose commits pass through `intercept(store, batch)`."""

    is_shared = True

    def __init__(self, store, intercept):
        self._store, self._intercept = store, intercept

    def commit(self, batch):
        self._intercept(self._store, batch)

    def __getattr__(self, name):
        return getattr(self._store, name)


def new_stores():
    stores = DataFolder(None)
    return [stores.create(name) for name in NAMES]


def transfer(stores, commit_id=b"1", two_phase=None):
    shares = {store: Batch() for store in stores}
    for store, share in shares.items():
        share.put(b"data", f"secret of {store.name}".encode())
    (two_phase or TwoPhaseCommit(b"2pc")).commit(commit_id, shares, stores[0])


def applied(stores):
    return [store.get(b"data") is not None for store in stores]


def bookkeeping(store):
    return store.scan(b"2pc", b"2pd", False, UNLIMITED, UNLIMITED).entries


@pytest.mark.parametrize("commits_before_crash", range(COMMITS_IN_ALL + 1))
@on_fiber
def test_a_crash_at_any_step_leaves_all_or_nothing(commits_before_crash):
    stores, steps = new_stores(), itertools.count()

    def intercept(store, batch):
        if next(steps) >= commits_before_crash:
            raise Crash
        store.commit(batch)

    with suppress(Crash):
        transfer([Faulty(store, intercept) for store in stores])
    for store in stores:
        others = [f"secret of {name}".encode() for name in NAMES if name != store.name]
        assert not [secret for secret in others for _, value in bookkeeping(store) if secret in value]

    TwoPhaseCommit(b"2pc").recover(stores)
    assert applied(stores) == [commits_before_crash >= 3] * 3
    assert not bookkeeping(stores[1]) + bookkeeping(stores[2])


@pytest.mark.parametrize("lands_anyway", [False, True])
@pytest.mark.parametrize("failing_step", range(3))
@on_fiber
def test_the_caller_is_told_the_truth_when_a_store_fails(failing_step, lands_anyway):
    stores, steps = new_stores(), itertools.count()

    def intercept(store, batch):
        fails = next(steps) == failing_step
        if lands_anyway or not fails:
            store.commit(batch)
        if fails:
            raise Unavailable("the store is away")

    succeeded = False
    with suppress(Unavailable):
        transfer([Faulty(store, intercept) for store in stores])
        succeeded = True
    assert succeeded == (failing_step == 2 and lands_anyway)
    assert applied(stores) == [succeeded] * 3
    TwoPhaseCommit(b"2pc").recover(stores)
    assert applied(stores) == [succeeded] * 3


@on_fiber
def test_a_former_owner_cannot_commit_what_recovery_has_aborted():
    stores, deciding, resume = new_stores(), fibers.Future(), fibers.Future()

    def stall(store, batch):
        deciding.set_result(None)
        resume.wait()
        store.commit(batch)

    former_owner = fibers.start(lambda: transfer([Faulty(stores[0], stall), *stores[1:]]))
    deciding.wait()
    TwoPhaseCommit(b"2pc").recover(stores)
    resume.set_result(None)
    with pytest.raises(ConditionFailed):
        former_owner.wait()
    assert applied(stores) == [False] * 3


@pytest.mark.parametrize("loses_coordinator", [False, True])
@pytest.mark.parametrize("is_shared", [False, True])
@on_fiber
def test_an_undecided_commit_leaves_nothing_behind(loses_coordinator, is_shared):
    def crash(store, batch):
        raise Crash

    stores, two_phase = new_stores(), TwoPhaseCommit(b"2pc")
    with pytest.raises(Crash):
        transfer([Faulty(stores[0], crash), *stores[1:]])
    remaining = [Faulty(store, type(store).commit) if is_shared else store for store in stores[loses_coordinator:]]
    two_phase.recover(remaining)
    assert not any(applied(stores))
    transfer(remaining, b"2", two_phase)
    assert [value for store in remaining for _, value in bookkeeping(store)] == [b"committed"]


@on_fiber
def test_decisions_do_not_pile_up():
    stores, two_phase = new_stores(), TwoPhaseCommit(b"2pc")
    for number in range(10):
        transfer(stores, b"%d" % number, two_phase)
    assert [len(bookkeeping(store)) for store in stores] == [1, 0, 0]


@on_fiber
def test_no_commit_slips_under_a_share_that_a_stop_has_left_to_recovery():
    stores, two_phase, is_stuck, steps = new_stores(), TwoPhaseCommit(b"2pc"), fibers.Future(), itertools.count()

    def fail_to_apply(store, batch):
        if next(steps):
            is_stuck.set_result(None)
            raise Unavailable("the store is away")
        store.commit(batch)

    fibers.start(lambda: transfer([stores[0], Faulty(stores[1], fail_to_apply)], b"1", two_phase))
    is_stuck.wait()
    scheduler = fibers.current().scheduler
    scheduler.stop_others(Unavailable("The server is stopping."))
    scheduler.resume()
    with pytest.raises(Unavailable, match="stopping"):
        transfer(stores[1:2], b"2", two_phase)
    TwoPhaseCommit(b"2pc").recover(stores)
    assert applied(stores) == [True, True, False]


@on_fiber
def test_a_participant_that_is_removed_after_the_decision_holds_nobody_up():
    stores = new_stores()

    def remove_west(store, batch):
        store.commit(batch)
        stores[2].close()

    transfer([Faulty(stores[0], remove_west), *stores[1:]])
    assert applied(stores[:2]) == [True, True]
