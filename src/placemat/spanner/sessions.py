"""A database's sessions. They are stored, as clients keep one for days and may not recover if it vanishes."""

import secrets
from collections.abc import Iterator
from typing import Final

from msgspec import Struct, msgpack

from placemat.runtime.clock import Clock
from placemat.spanner.data.spans import AFTER
from placemat.storage import keys
from placemat.storage.store import Batch, Store, pages

_SESSIONS: Final = b"s"
_LIFE_MICROS: Final = 28 * 24 * 3600 * 1_000_000


class Session(Struct):
    id: str
    multiplexed: bool
    labels: dict[str, str]
    create_micros: int
    last_use_micros: int
    role: str = ""
    """The database role that its calls are held to, if any."""
    transaction_id: bytes = b""
    """The latest read-write transaction of a classic session, which runs one at a time."""


class Sessions:
    def __init__(self, prefix: bytes, store: Store, clock: Clock) -> None:
        self._space = prefix + _SESSIONS
        self._store = store
        self._clock = clock
        self._used: dict[str, Session] = {}

    def create(self, how_many: int, multiplexed: bool, labels: dict[str, str], role: str) -> list[Session]:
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

    def expire(self) -> None:
        oldest_micros = self._clock.now_micros() - _LIFE_MICROS
        if expired := [session for session in self.after("") if session.create_micros < oldest_micros]:
            self.delete(expired)

    def _key(self, session_id: str) -> bytes:
        return self._space + session_id.encode()
