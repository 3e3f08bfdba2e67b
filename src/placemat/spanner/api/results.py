"""The answer to a read or a statement, as one ResultSet or as a stream of PartialResultSets.

A response is its hand-written rows between a head (the metadata) and a tail (statistics and token). No singular field
may be in two of these pieces: Node's client keeps the last, where others merge them.

A stream is resumed by making it again and leaving out the messages that the client already has. So a resume token is
only a count of messages, the snapshot if there was one, and a checksum that proves the second run to be the same.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Final, Protocol, final
from zlib import crc32

from msgspec import msgpack

from placemat.rpc.call import TARGET_RESPONSE_BYTES
from placemat.rpc.messages import Message
from placemat.runtime.errors import Aborted, FailedPrecondition, Unimplemented
from placemat.spanner.api.fields import field
from placemat.spanner.api.tokens import Progress
from placemat.spanner.api.values import spanner, type_message
from placemat.spanner.api.wire_rows import Codec, ValueStream, whole_rows
from placemat.sql.catalog import Row
from placemat.sql.types import Kind, Type

_MAX_RESULT_SET_BYTES: Final = 10 << 20

_METADATA_TAG: Final = 0x0A
_STATS_TAG: Final = 0x1A
_PRECOMMIT_TAG: Final = 0x2A
_PARTIAL_RESUME_TOKEN_TAG: Final = 0x22
_PARTIAL_STATS_TAG: Final = 0x2A
_PARTIAL_PRECOMMIT_TAG: Final = 0x42
_PARTIAL_LAST: Final = b"\x48\x01"


class Column(Protocol):
    """Of a table or a query."""

    @property
    def name(self) -> str: ...

    @property
    def type(self) -> Type: ...


@final
class Heading:
    """What all the results with these columns have in common. `slots` is where a row has each, if not in order."""

    def __init__(self, columns: Iterable[Column], slots: list[int] | None = None) -> None:
        self.codecs: list[Codec] = []
        metadata = spanner.ResultSetMetadata()
        metadata.row_type.SetInParent()
        for position, column in enumerate(columns):
            if column.type.kind is Kind.STRUCT:
                raise Unimplemented(
                    "A STRUCT cannot be returned as a column. Select its fields, or put it in an ARRAY."
                )
            metadata.row_type.fields.add(name=column.name, type=type_message(column.type))
            self.codecs.append(Codec(column.type, position if slots is None else slots[position]))
        self.metadata: bytes = metadata.SerializeToString()


@final
class Result:
    def __init__(
        self,
        heading: Heading,
        batches: Iterable[list[Row]],
        statistics: Callable[[int], Message] | None = None,
        position: Callable[[], bytes] | None = None,
    ) -> None:
        self.codecs = heading.codecs
        self.metadata = heading.metadata
        """Serialized, so further fields can be appended."""
        self.batches = batches
        self.statistics = statistics
        """Makes the ResultSetStats, once the rows have been counted."""
        self.position = position
        """For a change stream, says how far it has been read. Each batch is then sent at once."""
        self.precommit_token = b""


def whole(result: Result) -> bytes:
    parts, size_bytes, row_count = [field(_METADATA_TAG, result.metadata)], 0, 0
    for rows in result.batches:
        parts.append(whole_rows(result.codecs, rows))
        size_bytes += len(parts[-1])
        row_count += len(rows)
        if size_bytes > _MAX_RESULT_SET_BYTES:
            raise FailedPrecondition("The result is larger than 10 MiB. Use StreamingRead or ExecuteStreamingSql.")
    parts.append(_tail(result, row_count, _STATS_TAG, _PRECOMMIT_TAG))
    return b"".join(parts)


class Resumable(Protocol):
    def progress(self, message_count: int, checksum: int) -> Progress: ...


def stream(result: Result, received: Progress, call: Resumable) -> Iterator[bytes]:
    head = field(_METADATA_TAG, result.metadata)
    values = ValueStream(result.codecs, TARGET_RESPONSE_BYTES // 2)
    row_count = message_count = checksum = 0
    for rows in result.batches:
        row_count += len(rows)
        messages = values.add(rows)
        if result.position is not None:
            messages.append(values.take() + _resume_token(Progress(position=result.position())))
            for message in messages:
                yield head + message
                head = b""
            continue
        for message in messages:
            message_count, checksum = message_count + 1, crc32(message, checksum)
            if message_count > received.message_count:
                yield b"".join([head, message, _resume_token(call.progress(message_count, checksum))])
                head = b""
            elif message_count == received.message_count and checksum != received.checksum:
                _refuse_to_resume(received)
    if message_count < received.message_count:
        _refuse_to_resume(received)
    tail = _tail(result, row_count, _PARTIAL_STATS_TAG, _PARTIAL_PRECOMMIT_TAG)
    yield b"".join([head, values.take(), tail, _PARTIAL_LAST])


def _resume_token(progress: Progress) -> bytes:
    return field(_PARTIAL_RESUME_TOKEN_TAG, msgpack.encode(progress))


def _refuse_to_resume(received: Progress) -> None:
    """A read-write transaction can at least be run again."""
    error = FailedPrecondition if received.snapshot_id else Aborted
    raise error("The stream cannot be resumed: running the request again gives other rows than before.")


def _tail(result: Result, row_count: int, stats_tag: int, precommit_tag: int) -> bytes:
    tail = b"" if result.statistics is None else field(stats_tag, result.statistics(row_count).SerializeToString())
    return tail + field(precommit_tag, result.precommit_token) if result.precommit_token else tail
