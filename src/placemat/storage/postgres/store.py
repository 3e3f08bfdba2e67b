"""The Store protocol on PostgreSQL and Citus.

Every call is one round trip, and calls that wait together share one: single reads are gathered into one `get_many`,
and commits into one transaction. If a condition fails in such a group, its members are committed one by one instead.

On Citus a range is spread over every bucket. A scan asks each for its share of the page, and the page ends at the
first key beyond which some bucket may hold more:

    bucket 1    a  d  e|
    bucket 2    b  c  g|        the page is a b c d e
    bucket 3    f
"""

from hashlib import sha256
from math import isqrt
from zlib import crc32

from placemat.runtime.errors import Internal, StatusError
from placemat.storage.errors import ConditionFailed, StoreClosed
from placemat.storage.group import GroupCommit
from placemat.storage.keys import successor
from placemat.storage.postgres.engine import BytesArray, Engine, IntegerArray
from placemat.storage.store import PAGE_BYTES, PAGE_ENTRIES, Batch, Entry, Page

# A group of commits stops growing here, far below the gigabyte at which PostgreSQL's values end.
_GROUP_BYTES = 32 << 20


class _Get:
    def __init__(self, key: bytes) -> None:
        self.key = key
        self.value: bytes | None = None


class _Commit:
    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.error: StatusError | None = None


class PostgresStore:
    def __init__(self, name: str, store_id: int, place: str, engine: Engine) -> None:
        self.name = name
        self.place = place
        self.is_shared = True
        self._id = store_id
        self._prefix = store_id.to_bytes(4, "big")
        self._engine = engine
        self._buckets = engine.buckets
        self._is_sharded = len(engine.buckets) > 1
        self._gets: GroupCommit[_Get] = GroupCommit(self._get_group)
        self._commits: GroupCommit[_Commit] = GroupCommit(self._write_group)
        self._refusal: StatusError | None = None

    def get(self, key: bytes) -> bytes | None:
        get = _Get(key)
        self._gets.submit(get)
        return get.value

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        if not keys:
            return []
        prefix = self._prefix
        full_keys, buckets = [prefix + key for key in keys], self._buckets_of(keys)
        if len(keys) == 1:
            statement = "SELECT placemat.get($1, $2, $3, $4)"
            return list(self._engine.read(statement, self._id, self._is_sharded, buckets[0], full_keys[0])[0])
        rows = self._engine.read(
            "SELECT * FROM placemat.get_many($1, $2, $3, $4)",
            self._id,
            self._held(buckets),
            IntegerArray(buckets),
            BytesArray(full_keys),
        )
        found: dict[bytes, bytes] = dict(rows)
        return [found.get(key) for key in full_keys]

    def scan(
        self, start: bytes, end: bytes, reverse: bool = False, limit: int = PAGE_ENTRIES, max_bytes: int = PAGE_BYTES
    ) -> Page:
        rows = self._engine.read(
            "SELECT * FROM placemat.scan($1, $2, $3, $4, $5, $6, $7)",
            self._id,
            self._held(self._buckets),
            self._prefix + start,
            self._prefix + end,
            reverse,
            self._share(limit),
            -(-max_bytes // len(self._buckets)),
        )
        rows.sort(reverse=reverse)
        entries: list[Entry] = []
        size_bytes = 0
        for key, value, is_edge in rows:
            entries.append((key, value))
            size_bytes += len(value)
            if is_edge or len(entries) == limit or size_bytes >= max_bytes:
                return Page(entries, key if reverse else successor(key))
        return Page(entries, None)

    def commit(self, batch: Batch) -> None:
        if self._refusal is not None:
            raise self._refusal.with_traceback(None)
        commit = _Commit(batch)
        self._commits.submit(commit)
        if commit.error is not None:
            raise commit.error

    def for_reading(self) -> "PostgresStore":
        store = PostgresStore(self.name, self._id, self.place, self._engine)
        store._refusal = Internal(f"Store {self.name} belongs to another instance.")
        return store

    def close(self) -> None:
        self._refusal = StoreClosed(f"Store {self.name} has been removed.")
        self._commits.wait_until_idle()

    def _share(self, limit: int) -> int:
        """How many entries to ask of each bucket: a little over its share, as the first to run out ends the page."""
        share = -(-limit // len(self._buckets))
        return min(limit, share + 2 * isqrt(share) + 1)

    def _buckets_of(self, keys: list[bytes]) -> list[int]:
        buckets = self._buckets
        return [buckets[crc32(key) % len(buckets)] for key in keys] if self._is_sharded else buckets * len(keys)

    def _held(self, buckets: list[int]) -> IntegerArray:
        return IntegerArray(sorted(set(buckets)) if self._is_sharded else [])

    def _get_group(self, gets: list[_Get]) -> None:
        for get, value in zip(gets, self.get_many([get.key for get in gets]), strict=True):
            get.value = value

    def _write_group(self, commits: list[_Commit]) -> None:
        members: list[_Commit] = []
        group, size_bytes = Batch(), 0
        for commit in commits:
            batch = commit.batch
            # The engine checks every condition before any write of the group.
            if size_bytes > _GROUP_BYTES or any(
                key in group.conditions or group.changes(key) for key in batch.conditions
            ):
                self._write_together(group, members)
                group, members, size_bytes = Batch(), [], 0
            group.extend(batch)
            group.conditions |= batch.conditions
            members.append(commit)
            size_bytes += batch.size_bytes()
        self._write_together(group, members)

    def _write_together(self, group: Batch, members: list[_Commit]) -> None:
        try:
            self._write(group)
        except StatusError as error:
            for member in members:
                if isinstance(error, ConditionFailed) and len(members) > 1:
                    self._write_together(member.batch, [member])
                else:
                    member.error = error

    def _write(self, batch: Batch) -> None:
        prefix, conditions = self._prefix, batch.conditions
        # The engine checks a condition by writing its key, so a key that is only checked is given what it should hold.
        writes = {
            key: None if batch.changes(key) else value for key, value in conditions.items() if key not in batch.writes
        }
        writes |= batch.writes
        keys = sorted(writes)
        buckets = self._buckets_of(keys)
        self._engine.raise_format()
        self._engine.write(
            "SELECT placemat.write($1, $2, $3, $4, $5, $6, $7, $8, $9)",
            self._engine.tenure.server_id,
            self._id,
            self._held(self._buckets if batch.cleared else buckets),
            BytesArray([prefix + start for start, _ in batch.cleared]),
            BytesArray([prefix + end for _, end in batch.cleared]),
            IntegerArray(buckets),
            BytesArray([prefix + key for key in keys]),
            BytesArray([writes[key] for key in keys]),
            BytesArray([_digest(conditions[key]) if key in conditions else None for key in keys] if conditions else []),
        )


def _digest(value: bytes | None) -> bytes:
    return b"" if value is None else sha256(value).digest()
