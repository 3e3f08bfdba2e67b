from placemat.runtime.clock import Clock
from placemat.spanner.transactions.timestamps import Timestamps
from tests.harness import on_fiber


def restarted(clock, clock_step_seconds):
    """Return a timestamp from before a restart, and the first one after it."""
    ceilings = []
    before = Timestamps(clock, 0, ceilings.append).for_commit()
    clock.advance(clock_step_seconds)
    return before, Timestamps(clock, ceilings[-1], ceilings.append).for_commit()


@on_fiber
def test_after_a_quick_restart_a_commit_is_not_in_the_future():
    """Otherwise a client that reads at its own present time would miss a write that has been acknowledged."""
    clock = Clock()
    before, after = restarted(clock, 0)
    assert before < after <= clock.now_micros()


@on_fiber
def test_a_clock_that_has_stepped_back_neither_reorders_commits_nor_holds_them_up():
    before, after = restarted(Clock(), -3600)
    assert before < after
