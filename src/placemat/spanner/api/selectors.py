"""Which transaction a request names or begins, and with what options."""

from typing import Final, final

from placemat.rpc.messages import Message, micros_of, parsed
from placemat.runtime import wire
from placemat.runtime.errors import InvalidArgument
from placemat.spanner.api.fields import content, is_one_field
from placemat.spanner.api.requests import remember
from placemat.spanner.api.values import spanner
from placemat.spanner.transactions.read_write import Isolation

_ID_TAG: Final = 0x12
_REPEATABLE_READ: Final = 2
_ISOLATIONS: Final = {
    # By level (unset, serializable, repeatable read) and lock mode (unset, pessimistic, optimistic).
    **{(level, mode): Isolation.SERIALIZABLE for level in (0, 1) for mode in (0, 1)},
    **{(level, 2): Isolation.SERIALIZABLE_OPTIMISTIC for level in (0, 1)},
    **{(_REPEATABLE_READ, mode): Isolation.REPEATABLE_READ for mode in (0, 2)},
    (_REPEATABLE_READ, 1): Isolation.REPEATABLE_READ_PESSIMISTIC,
}


@final
class Options:
    """TransactionOptions that have been checked."""

    def __init__(self, message: Message) -> None:
        self.mode: str = message.WhichOneof("mode") or ""
        self.is_excluded: bool = message.exclude_txn_from_change_streams
        isolation = _ISOLATIONS.get((message.isolation_level, message.read_write.read_lock_mode))
        if isolation is None:
            raise InvalidArgument("Unknown isolation_level or read_lock_mode.")
        if message.isolation_level == _REPEATABLE_READ and self.mode != "read_write":
            raise InvalidArgument("REPEATABLE_READ can be used only in a read-write transaction.")
        if self.is_excluded and self.mode == "read_only":
            raise InvalidArgument("exclude_txn_from_change_streams cannot be used in a read-only transaction.")
        self.isolation = isolation
        self.retried_id: bytes = message.read_write.multiplexed_session_previous_transaction_id
        read_only = message.read_only
        if read_only.HasField("strong") and not read_only.strong:
            raise InvalidArgument("strong must be true if it is set.")
        self.bound: str = read_only.WhichOneof("timestamp_bound") or "strong"
        self.bound_micros = 0 if self.bound == "strong" else micros_of(getattr(read_only, self.bound))
        self.returns_timestamp: bool = read_only.return_read_timestamp


@final
class Selector:
    """Without options, it has the id of a transaction."""

    def __init__(self, transaction_id: bytes, options: Options | None, is_single_use: bool) -> None:
        self.transaction_id = transaction_id
        self.options = options
        self.is_single_use = is_single_use


_KNOWN: Final[dict[bytes, Selector]] = {}


def selector_from(data: bytes) -> Selector:
    if data and data[0] == _ID_TAG and is_one_field(wire.Reader(data), len(data)):
        return Selector(content(data, _ID_TAG), None, False)
    selector = _KNOWN.get(data)
    if selector is None:
        selector = _checked(parsed(spanner.TransactionSelector, data))
        remember(_KNOWN, data, selector)
    return selector


def _checked(message: Message) -> Selector:
    which = message.WhichOneof("selector")
    if which == "id":
        return Selector(message.id, None, False)
    if which == "begin":
        if message.begin.HasField("partitioned_dml"):
            raise InvalidArgument("A partitioned DML transaction must be started with BeginTransaction.")
        return Selector(b"", Options(message.begin), False)
    if which is not None and not message.single_use.HasField("read_only"):
        raise InvalidArgument("A single-use transaction for a read or a query must be read-only.")
    return Selector(b"", Options(message.single_use), True)
