"""The change stream calls of the `google.bigtable.v2.Bigtable` service."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from itertools import pairwise

import msgspec

from placemat.bigtable.api.routing import route
from placemat.bigtable.change_stream import NEVER, Bookmark, Partition, Reader, window_of
from placemat.bigtable.edits import ADD, DELETE_COLUMN, SET, UNREPLICATED, Edit, RowChange, commit_of
from placemat.bigtable.replica import Replica
from placemat.bigtable.rows.cells import MAX_TIMESTAMP
from placemat.bigtable.tables import Table, Tables
from placemat.rpc.call import TARGET_RESPONSE_BYTES, Call
from placemat.rpc.messages import Message, Package, micros_of, timestamp
from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition, InvalidArgument

bigtable = Package("google.bigtable.v2")

_DEFAULT_HEARTBEAT_SECONDS = 5.0
# Also how often a read that is past its end time looks whether the other clusters have caught up.
_MIN_WAIT_SECONDS = 0.01
_CHUNK_OVERHEAD_BYTES = 100


class ChangeStreamApi:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def generate_initial_change_stream_partitions(self, request: Message, call: Call) -> Iterator[Message]:
        table, _ = self._route(request, call)
        for start, end in pairwise([b"", *table.schema.splits, b""]):
            partition = _describe(Partition(start, end))
            yield bigtable.GenerateInitialChangeStreamPartitionsResponse(partition=partition)

    def read_change_stream(self, request: Message, call: Call) -> Iterator[Message]:
        table, replica = self._route(request, call)
        if micros_of(request.heartbeat_duration) < 0:
            raise InvalidArgument("heartbeat_duration must not be negative.")
        heartbeat_seconds = micros_of(request.heartbeat_duration) / 1e6 or _DEFAULT_HEARTBEAT_SECONDS
        end_micros = min(max(micros_of(request.end_time), 0), NEVER) if request.HasField("end_time") else NEVER
        reader = Reader(table, replica, _partition(request.partition), end_micros)
        if request.HasField("continuation_tokens"):
            reader.resume([_bookmark(token) for token in request.continuation_tokens.tokens])
        else:
            reader.start_at(micros_of(request.start_time) if request.HasField("start_time") else None)

        heartbeat_at = fibers.now() + heartbeat_seconds
        while True:
            for change in reader.read():
                if change is not None:
                    yield from _data_changes(table, replica, change, reader.bookmark())
                elif fibers.now() >= heartbeat_at:
                    yield _heartbeat(reader.bookmark())
                    heartbeat_at = fibers.now() + heartbeat_seconds
            if reader.is_finished:
                break
            if not reader.has_backlog:
                seconds = min(heartbeat_at - fibers.now(), (end_micros - replica.clock.now_micros()) / 1e6)
                replica.log.changed.wait(max(seconds, _MIN_WAIT_SECONDS))
            fibers.checkpoint()
        yield bigtable.ReadChangeStreamResponse(close_stream={"status": {}})

    def _route(self, request: Message, call: Call) -> tuple[Table, Replica]:
        table = self._tables.get(request.table_name)
        if not table.instance.profile(request.app_profile_id).is_single_cluster:
            raise FailedPrecondition("A change stream is read through an app profile with single-cluster routing.")
        replica = route(table, call, request.app_profile_id)
        window_of(table, replica)
        return table, replica


def _partition(message: Message) -> Partition:
    row_range = message.row_range
    if row_range.start_key_open or row_range.end_key_closed:
        raise InvalidArgument("A partition's row_range must be given by start_key_closed and end_key_open.")
    if row_range.end_key_open and row_range.end_key_open <= row_range.start_key_closed:
        raise InvalidArgument("A partition's start_key_closed must be less than its end_key_open.")
    return Partition(row_range.start_key_closed, row_range.end_key_open)


def _describe(partition: Partition) -> Message:
    return bigtable.StreamPartition(row_range={"start_key_closed": partition.start, "end_key_open": partition.end})


def _token(bookmark: Bookmark) -> bytes:
    return urlsafe_b64encode(msgspec.msgpack.encode(bookmark))


def _bookmark(message: Message) -> Bookmark:
    try:
        bookmark = msgspec.msgpack.decode(urlsafe_b64decode(message.token), type=Bookmark)
    except (ValueError, msgspec.DecodeError):
        raise InvalidArgument("A continuation token is not one that this server gave out.") from None
    if bookmark.partition != _partition(message.partition):
        raise InvalidArgument("A continuation token was given out for another partition.")
    return bookmark


def _heartbeat(bookmark: Bookmark) -> Message:
    token = bigtable.StreamContinuationToken(partition=_describe(bookmark.partition), token=_token(bookmark))
    watermark = timestamp(bookmark.watermark_micros)
    return bigtable.ReadChangeStreamResponse(
        heartbeat={"continuation_token": token, "estimated_low_watermark": watermark}
    )


def _data_changes(table: Table, replica: Replica, change: RowChange, bookmark: Bookmark) -> Iterator[Message]:
    """The messages of one change. Only the last has a token, so a read never resumes inside a change."""
    commit_micros, origin = commit_of(change.stamp)
    response = bigtable.ReadChangeStreamResponse()
    data = response.data_change
    data.row_key = change.row_key
    data.commit_timestamp.FromMicroseconds(commit_micros)
    data.tiebreaker = origin = replica.cluster.number if origin == UNREPLICATED else origin
    if change.is_garbage_collection:
        data.type = data.GARBAGE_COLLECTION
    else:
        data.type = data.USER
        clusters = table.instance.record.clusters
        data.source_cluster_id = next((c.id for c in clusters if c.number == origin), f"deleted-cluster-{origin}")
    size_bytes = 0
    for edit in change.edits:
        for chunk, value_bytes in _chunks(edit, table.schema.granularity_micros):
            if size_bytes >= TARGET_RESPONSE_BYTES:
                yield response
                response = bigtable.ReadChangeStreamResponse(data_change={"type": data.CONTINUATION})
                data, size_bytes = response.data_change, 0
            data.chunks.add(**chunk)
            size_bytes += value_bytes + len(edit.qualifier) + _CHUNK_OVERHEAD_BYTES
    data.done = True
    data.token = _token(bookmark)
    data.estimated_low_watermark.CopyFrom(timestamp(bookmark.watermark_micros))
    yield response


def _chunks(edit: Edit, granularity_micros: int) -> Iterator[tuple[dict[str, Message], int]]:
    """The fields of each MutationChunk of an edit, and the size of its value."""
    column = {"family_name": edit.family, "column_qualifier": edit.qualifier}
    if edit.kind == SET:
        cell = {**column, "timestamp_micros": edit.timestamp}
        size = len(edit.value)
        for offset in range(0, size or 1, TARGET_RESPONSE_BYTES):
            value = edit.value[offset : offset + TARGET_RESPONSE_BYTES]
            chunk: dict[str, Message] = {"mutation": {"set_cell": {**({} if offset else cell), "value": value}}}
            if len(value) < size:
                is_last = offset + len(value) == size
                chunk["chunk_info"] = {
                    "chunked_value_size": size,
                    "chunked_value_offset": offset,
                    "last_chunk": is_last,
                }
            yield chunk, len(value)
    elif edit.kind == ADD:
        yield {"mutation": _aggregation(edit)}, len(edit.value)
    elif edit.kind == DELETE_COLUMN:
        end = edit.timestamp - edit.timestamp % granularity_micros + granularity_micros
        time_range = {"start_timestamp_micros": edit.oldest, "end_timestamp_micros": 0 if end > MAX_TIMESTAMP else end}
        yield {"mutation": {"delete_from_column": {**column, "time_range": time_range}}}, 0
    else:
        for family in (edit.family or edit.value).split():
            yield {"mutation": {"delete_from_family": {"family_name": family}}}, 0


def _aggregation(edit: Edit) -> dict[str, Message]:
    """The log holds the state that was merged in. For a sum, min or max, that is the number that was added."""
    cell = {
        "family_name": edit.family,
        "column_qualifier": {"raw_value": edit.qualifier},
        "timestamp": {"raw_timestamp_micros": edit.timestamp},
    }
    if len(edit.value) == 8:  # Any sketch is longer.
        return {"add_to_cell": {**cell, "input": {"int_value": int.from_bytes(edit.value, signed=True)}}}
    return {"merge_to_cell": {**cell, "input": {"raw_value": edit.value}}}
