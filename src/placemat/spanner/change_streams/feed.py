"""Following a change stream's records in commit order, and removing those past its retention.

A reader takes a timestamp as a strong read does, and waits for the commits that are pending. Every record up to that
time is then stored and no other can appear, which is the promise that a heartbeat makes.
"""

from collections.abc import Iterator
from typing import Final

from msgspec import Struct, msgpack

from placemat.runtime import fibers
from placemat.runtime.errors import InvalidArgument, NotFound, OutOfRange
from placemat.spanner.change_streams.capture import Record, records_prefix
from placemat.spanner.data.layout import Layout
from placemat.spanner.data.versions import time_bytes
from placemat.spanner.schema.model import ChangeStream
from placemat.spanner.transactions.read_write import Shared
from placemat.sql.values.times import format_rfc3339
from placemat.storage import keys
from placemat.storage.store import Batch, delete_gradually, pages

_TRIMMED: Final = b"t"
_TIME_BYTES: Final = 8
_MAX_LEAD_MICROS: Final = 600_000_000
_MAX_WAIT_SECONDS: Final = 1.0
"""Nothing announces that a stream has been dropped, or that the clock has been moved."""


class Change(Struct, frozen=True):
    commit_micros: int
    sequence: int
    record: Record


class Step(Struct, frozen=True):
    changes: list[Change]
    """With none, this is a heartbeat."""
    through_micros: int
    position: bytes
    """Where to go on from."""


class Feeds:
    """Those of one database."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared

    def check_start(self, stream: ChangeStream, start_micros: int) -> None:
        shared = self._shared
        now_micros = shared.timestamps.now()
        earliest_micros = max(
            shared.schemas.created_micros(self._latest(stream)),
            now_micros - stream.retention_seconds * 1_000_000,
            self._trimmed_micros(stream),
        )
        if not earliest_micros <= start_micros <= now_micros + _MAX_LEAD_MICROS:
            raise OutOfRange(
                f"start_timestamp must be between {format_rfc3339(earliest_micros * 1000)}, which is as far back as "
                f"change stream {stream.name} goes, and 10 minutes from now."
            )

    def follow(
        self, stream: ChangeStream, start_micros: int, end_micros: int, heartbeat_seconds: float, position: bytes
    ) -> Iterator[Step]:
        """Yield what is committed from the start to the end, both included, leaving out what is before `position`."""
        if 0 < len(position) < _TIME_BYTES or start_micros < 0:
            raise InvalidArgument("resume_token is not one that this server gave out.")
        shared, position = self._shared, max(position, time_bytes(start_micros))
        heartbeat_at = fibers.now() + heartbeat_seconds
        while True:
            through_micros = min(shared.timestamps.for_strong_read(), end_micros)
            shared.versions.wait_for_commits()
            for step in self._stored(stream, position, through_micros):
                yield step
                heartbeat_at = fibers.now() + heartbeat_seconds
            position = max(position, time_bytes(through_micros + 1))
            if through_micros == end_micros:
                return
            if fibers.now() >= heartbeat_at:
                if through_micros >= start_micros:
                    yield Step([], through_micros, position)
                heartbeat_at = fibers.now() + heartbeat_seconds
            if shared.last_change_micros <= through_micros:
                until_end_seconds = (end_micros - through_micros) / 1e6
                shared.changes_recorded.wait(min(heartbeat_at - fibers.now(), until_end_seconds, _MAX_WAIT_SECONDS))

    def reclaim(self) -> None:
        """How far a stream has been cut is stored first, as its retention may later grow."""
        layout = self._shared.schemas.latest
        store = layout.default_home.store
        for stream in layout.schema.change_streams.values():
            cutoff_micros = self._shared.timestamps.now() - stream.retention_seconds * 1_000_000
            if cutoff_micros > self._trimmed_micros(stream):
                batch = Batch()
                batch.put(_trimmed_key(layout, stream), time_bytes(cutoff_micros))
                store.commit(batch)
                space = records_prefix(layout, stream)
                delete_gradually(store, space, space + time_bytes(cutoff_micros))

    def _stored(self, stream: ChangeStream, position: bytes, through_micros: int) -> Iterator[Step]:
        layout = self._shared.schemas.latest
        space = records_prefix(layout, stream)
        for entries in pages(layout.default_home.store, space + position, space + time_bytes(through_micros + 1)):
            self._check_intact(stream, position)
            changes = [_change(key[len(space) :], stored) for key, stored in entries]
            position = keys.successor(entries[-1][0][len(space) :])
            yield Step(changes, changes[-1].commit_micros, position)
        self._check_intact(stream, position)

    def _check_intact(self, stream: ChangeStream, position: bytes) -> None:
        if position < time_bytes(self._trimmed_micros(self._latest(stream))):
            raise OutOfRange(f"The reader has fallen further behind than change stream {stream.name} is retained.")

    def _latest(self, stream: ChangeStream) -> ChangeStream:
        if stream.id not in self._shared.schemas.latest.schema.change_streams:
            raise NotFound(f"Change stream not found: {stream.name}")
        return stream

    def _trimmed_micros(self, stream: ChangeStream) -> int:
        layout = self._shared.schemas.latest
        return int.from_bytes(layout.default_home.store.get(_trimmed_key(layout, stream)) or b"")


def _trimmed_key(layout: Layout, stream: ChangeStream) -> bytes:
    return layout.stored_under(stream.id) + _TRIMMED


def _change(key: bytes, stored: bytes) -> Change:
    micros, sequence = int.from_bytes(key[:_TIME_BYTES]), int.from_bytes(key[_TIME_BYTES:])
    return Change(micros, sequence, msgpack.decode(stored, type=Record))
