import pytest

from placemat.runtime.errors import Aborted, ResourceExhausted
from placemat.spanner.transactions.read_write import Isolation
from placemat.spanner.transactions.registry import MAX_OPEN_TRANSACTIONS
from tests.harness import on_fiber
from tests.spanner.rig import Rig


@on_fiber
def test_idle_transactions_make_room_once_there_are_too_many():
    rig = Rig()
    transactions = rig.database.transactions
    opened = [transactions.begin(Isolation.SERIALIZABLE) for _ in range(MAX_OPEN_TRANSACTIONS)]
    with pytest.raises(ResourceExhausted, match="10,000 open"):
        transactions.begin(Isolation.SERIALIZABLE)
    rig.clock.advance(11)
    transactions.begin(Isolation.SERIALIZABLE).check()
    with pytest.raises(Aborted, match="too many open"):
        opened[0].check()
