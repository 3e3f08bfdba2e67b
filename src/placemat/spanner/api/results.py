"""The answer to a read or a statement, as one ResultSet or as a stream of PartialResultSets.

A response is its hand-written rows between a head (the metadata) and a tail (statistics and token) that the message
classes make. No singular field may be in two of these pieces: Node's client keeps the last, where others merge them.

A stream is resumed by making it again and leaving out the messages that the client already has. So a resume token is
only a count of messages, the snapshot if there was one, and a checksum that proves the second run to be the same.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache
from typing import Final, Protocol, TypeVar
from zlib import crc32

from msgspec import DecodeError, Struct, msgpack

from placemat.rpc.call import TARGET_RESPONSE_BYTES
from placemat.rpc.messages import Message
from placemat.runtime.errors import Aborted, FailedPrecondition, InvalidArgument, Unimplemented
from placemat.spanner.api.values import spanner, type_message
from placemat.spanner.api.wire_rows import Codec, ValueStream, whole_rows
from placemat.sql.catalog import Row
from placemat.sql.types import Kind, Type

T = TypeVar("T")

_MAX_RESULT_SET_BYTES: Final = 10 << 20
_LAST: Final = b"\x48\x01"


class Column(Hashable, Protocol):
    """Of a table or a query."""

    @property
    def name(self) -> str: ...

    @property
    def type(self) -> Type: ...


class Result(Struct):
    columns: tuple[Column, ...]
    batches: Iterable[list[Row]]
    statistics: Callable[[int], Message] | None = None
    """Makes the ResultSetStats, once the rows have been counted."""
    metadata: Message | None = None
    """Whatever the metadata holds besides the row type."""
    precommit_token: Message | None = None


class Progress(Struct, frozen=True, array_like=True):
    """What a resume token says."""

    snapshot_id: bytes = b""
    message_count: int = 0
    checksum: int = 0


def parse_token(token: bytes, kind: type[T], field_name: str) -> T:
    try:
        return msgpack.decode(token, type=kind)
    except (DecodeError, RecursionError):
        raise InvalidArgument(f"{field_name} is not one that this server gave out.") from None


def whole(result: Result) -> bytes:
    codecs, head = _begin(result)
    parts, size_bytes, row_count = [head], 0, 0
    for rows in result.batches:
        parts.append(whole_rows(codecs, rows))
        size_bytes += len(parts[-1])
        row_count += len(rows)
        if size_bytes > _MAX_RESULT_SET_BYTES:
            raise FailedPrecondition("The result is larger than 10 MiB. Use StreamingRead or ExecuteStreamingSql.")
    return b"".join([*parts, _tail(spanner.ResultSet, result, row_count)])


def stream(result: Result, received: Progress, snapshot_id: Callable[[], bytes]) -> Iterator[bytes]:
    codecs, head = _begin(result)
    values = ValueStream(codecs, TARGET_RESPONSE_BYTES // 2)
    row_count = message_count = checksum = 0
    for rows in result.batches:
        row_count += len(rows)
        for message in values.add(rows):
            message_count, checksum = message_count + 1, crc32(message, checksum)
            if message_count > received.message_count:
                token = msgpack.encode(Progress(snapshot_id(), message_count, checksum))
                yield head + message + spanner.PartialResultSet(resume_token=token).SerializeToString()
                head = b""
            elif message_count == received.message_count and checksum != received.checksum:
                _refuse_to_resume(received)
    if message_count < received.message_count:
        _refuse_to_resume(received)
    yield head + values.take() + _tail(spanner.PartialResultSet, result, row_count) + _LAST


def _refuse_to_resume(received: Progress) -> None:
    """A read-write transaction can at least be run again."""
    error = FailedPrecondition if received.snapshot_id else Aborted
    raise error("The stream cannot be resumed: running the request again gives other rows than before.")


def _begin(result: Result) -> tuple[list[Codec], bytes]:
    codecs, head = _describe(result.columns)
    if result.metadata is not None:
        merged = spanner.ResultSet(metadata=result.metadata)
        merged.MergeFromString(head)
        head = merged.SerializeToString()
    return codecs, head


@lru_cache(1024)
def _describe(columns: tuple[Column, ...]) -> tuple[list[Codec], bytes]:
    """Both kinds of result have the metadata as their first field."""
    head = spanner.ResultSet()
    head.metadata.row_type.SetInParent()
    for column in columns:
        if column.type.kind is Kind.STRUCT:
            raise Unimplemented("A STRUCT cannot be returned as a column. Select its fields, or put it in an ARRAY.")
        head.metadata.row_type.fields.add(name=column.name, type=type_message(column.type))
    return [Codec(column.type) for column in columns], head.SerializeToString()


def _tail(response_class: Message, result: Result, row_count: int) -> bytes:
    if result.statistics is None and result.precommit_token is None:
        return b""
    stats = None if result.statistics is None else result.statistics(row_count)
    return bytes(response_class(stats=stats, precommit_token=result.precommit_token).SerializeToString())
