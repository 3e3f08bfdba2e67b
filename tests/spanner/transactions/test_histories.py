import pytest

from placemat.spanner.transactions import sources
from placemat.spanner.transactions.history import History
from placemat.spanner.transactions.locks import Locks
from placemat.spanner.transactions.timestamps import Timestamps
from tests.spanner.transactions.histories import SCHEMA, record_history, violation
from tests.spanner.world import OPTIMISTIC, READ_WRITE, REPEATABLE_READ, REPEATABLE_READ_PESSIMISTIC, Caller

STRONG = {"read_only": {}}
breaks_the_source = pytest.mark.skipif(not sources.__file__.endswith(".py"), reason="compiled calls cannot be replaced")


@pytest.fixture
def callers(server, world):
    name = world.database(*SCHEMA).name
    return [Caller(address, name) for address in 2 * list(server.regions.values())]


@pytest.mark.parametrize(
    ("seed", "kinds"), list(enumerate([[READ_WRITE], [OPTIMISTIC], [READ_WRITE, OPTIMISTIC], [READ_WRITE, OPTIMISTIC]]))
)
def test_histories_are_serializable_in_real_time_order(callers, seed, kinds):
    history, final = record_history(callers, [*kinds, *kinds, STRONG], seed)
    assert sum(bool(each.appended) for each in history) >= 10
    assert violation(history, final) is None


def test_repeatable_read_loses_no_write_and_shows_none_early(callers):
    history, final = record_history(callers, [REPEATABLE_READ, REPEATABLE_READ_PESSIMISTIC, READ_WRITE], 0)
    assert violation(history, final) in (None, "not serializable", "out of real-time order")


@breaks_the_source
@pytest.mark.parametrize(
    ("kind", "broken"), [(READ_WRITE, (Locks, "acquire")), (OPTIMISTIC, (History, "check_unchanged"))]
)
def test_the_checker_notices_broken_concurrency_control(callers, monkeypatch, kind, broken):
    monkeypatch.setattr(*broken, lambda *_: None)
    assert (
        violation(*record_history(callers, [kind], 0, refusals=("ABORTED", "ALREADY_EXISTS", "NOT_FOUND"))) is not None
    )


def test_the_checker_notices_write_skew(callers):
    assert violation(*record_history(callers, [REPEATABLE_READ], 0, attempts=30)) == "not serializable"


@breaks_the_source
def test_the_checker_notices_stale_strong_reads(callers, monkeypatch):
    long_ago = round(callers[0].commit().response.commit_timestamp.timestamp() * 1e6)
    monkeypatch.setattr(Timestamps, "for_strong_read", lambda _: long_ago)
    assert violation(*record_history(callers, [READ_WRITE, STRONG], 0, attempts=10)) == "out of real-time order"
