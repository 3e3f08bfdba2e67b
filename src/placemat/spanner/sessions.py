"""A database's sessions. They are stored, as clients keep one for days and may not recover if it vanishes.

A multiplexed session cannot be deleted, so each client that has come and gone leaves one behind. When a database is
full of sessions, the idle ones make room.
"""

import secrets
from collections.abc import Iterator
from typing import Final

from msgspec import msgpack

from placemat.rpc.messages import google_rpc
from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.runtime.errors import NotFound, ResourceExhausted
from placemat.spanner.data.spans import AFTER
from placemat.spanner.session import Session
from placemat.storage import keys
from placemat.storage.store import Batch, Store, pages

MAX_SESSIONS = 100_000

_SESSIONS: Final = b"s"
_IDLE_MICROS: Final = 3600 * 1_000_000
_LIFE_MICROS: Final = 28 * 24 * _IDLE_MICROS
_MAKE_ROOM_EVERY_MICROS: Final = 60 * 1_000_000


def session_not_found(name: str) -> NotFound:
    """Clients make a new session only if they find this detail."""
    resource_type = "type.googleapis.com/google.spanner.v1.Session"
    detail = google_rpc.ResourceInfo(resource_type=resource_type, resource_name=name[:1000])
    return NotFound(f"Session not found: {name}", detail)


class Sessions:
    def __init__(self, prefix: bytes, store: Store, clock: Clock) -> None:
        self._space = prefix + _SESSIONS
        self._store = store
        self._clock = clock
        self._used: dict[str, Session] = {}
        self._opened_micros = clock.now_micros()
        self._counting = fibers.Lock()
        self._count: int | None = None
        """Of those stored. They are counted when one is first created, and again at the limit."""
        self._counted_at_limit_micros = 0

    def create(self, how_many: int, multiplexed: bool, labels: dict[str, str], role: str) -> list[Session]:
        self._reserve(how_many)
        now_micros = self._clock.now_micros()
        sessions = [
            Session(secrets.token_hex(16), multiplexed, labels, now_micros, now_micros, role) for _ in range(how_many)
        ]
        batch = Batch()
        for session in sessions:
            batch.put(self._key(session.id), msgpack.encode(session))
        self._store.commit(batch)
        return sessions

    def use(self, session_id: str) -> Session | None:
        session = self._used.get(session_id)
        if session is None:
            stored = self._store.get(self._key(session_id))
            if stored is None:
                return None
            session = self._used.setdefault(session_id, msgpack.decode(stored, type=Session))
        session.last_use_micros = self._clock.now_micros()
        return session

    def adopt(self, session_id: str) -> Session:
        """Make up, in memory only, a multiplexed session that a client still believes in."""
        now_micros = self._clock.now_micros()
        return self._used.setdefault(session_id, Session(session_id, True, {}, now_micros, now_micros))

    def after(self, session_id: str) -> Iterator[Session]:
        for entries in pages(self._store, keys.successor(self._key(session_id)), self._space + AFTER):
            for _, stored in entries:
                session = msgpack.decode(stored, type=Session)
                yield self._used.get(session.id, session)

    def delete(self, sessions: list[Session]) -> None:
        batch = Batch()
        batch.writes = dict.fromkeys(self._key(session.id) for session in sessions)
        self._store.commit(batch)
        for session in sessions:
            self._used.pop(session.id, None)
        if self._count is not None:
            self._count -= len(sessions)

    def expire(self) -> None:
        oldest_micros = self._clock.now_micros() - _LIFE_MICROS
        if expired := [session for session in self.after("") if session.create_micros < oldest_micros]:
            self.delete(expired)

    def _reserve(self, how_many: int) -> None:
        with self._counting:
            if self._count is None:
                self._count = sum(1 for _ in self.after(""))
            now_micros = self._clock.now_micros()
            is_due = abs(now_micros - self._counted_at_limit_micros) > _MAKE_ROOM_EVERY_MICROS
            if self._count + how_many > MAX_SESSIONS and is_due:
                self._count = self._drop_idle(now_micros)
                self._counted_at_limit_micros = now_micros
            if self._count + how_many > MAX_SESSIONS:
                raise ResourceExhausted(f"A database may have at most {MAX_SESSIONS:,} sessions in use within an hour.")
            self._count += how_many

    def _drop_idle(self, now_micros: int) -> int:
        """Return how many are left. Uses are not stored, so any session may have had one just before a restart."""
        sessions = list(self.after(""))
        idle = [each for each in sessions if max(each.last_use_micros, self._opened_micros) < now_micros - _IDLE_MICROS]
        if idle:
            self.delete(idle)
        return len(sessions) - len(idle)

    def _key(self, session_id: str) -> bytes:
        return self._space + session_id.encode()
