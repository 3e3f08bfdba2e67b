"""The servers that share an engine, and the leases by which each thing that needs one owner has one.

A server counts up its row, five times in each lease period, and is sure of its tenure for one period after the last
count that it sent. Another server replaces it after watching that count stand still for longer than that. No two
clocks are ever compared, so they need only run at about the same rate.

A lease does not expire. It lasts for its holder's tenure, and replacing the holder both frees all its leases and bars
its commits in every engine (`placemat.fence`).
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from msgspec import Struct

from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition, StatusError
from placemat.storage.postgres.engine import Engine
from placemat.storage.postgres.tenure import Tenure

SERVES_NOTHING = "a command"
"""The address of a member that takes no calls."""

_BEATS_PER_LEASE = 5
_CLOCK_RATE_MARGIN = 1.1

_BEAT = """
    WITH counted AS (UPDATE placemat.servers SET beats = beats + 1 WHERE id = $1 RETURNING id)
    SELECT id, address, beats FROM placemat.servers WHERE EXISTS (SELECT FROM counted)
"""
_REPLACE = "SELECT placemat.replace($1, $2)"
# The holder has been replaced only if it is in `gone`: one that is missing from this snapshot may have just joined.
_CLAIM = """
    INSERT INTO placemat.leases AS lease VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET server = excluded.server
    WHERE (SELECT gone @> lease.server FROM placemat.engine)
"""
_ALL = "SELECT id, address, gone::text FROM placemat.servers, placemat.engine"
_HOLDER = f"{_ALL} WHERE id = (SELECT server FROM placemat.leases WHERE name = $1)"
_ANY_COUNT = (1 << 63) - 1

_log = logging.getLogger(__name__)


class Server(Struct, frozen=True):
    id: int
    address: str


class Servers:
    def __init__(self, engine: Engine, tenure: Tenure, lease_seconds: float) -> None:
        self._engine = engine
        self._tenure = tenure
        self._lease_seconds = lease_seconds
        self.beat_seconds = lease_seconds / _BEATS_PER_LEASE
        # For each server, this one too: its count, and when that was first seen.
        self._seen: dict[int, tuple[int, float]] = {}
        self._reading = fibers.Lock()
        self._beat()
        self._jobs = [fibers.spawn(self._beat_forever), fibers.spawn(self._watch)]

    def others(self) -> list[Server]:
        """Any server that is left out can no longer commit, in any engine that this one goes on to use."""
        return [server for server in self._everyone_else() if server.address != SERVES_NOTHING]

    def _everyone_else(self) -> list[Server]:
        return [server for server in self._read_servers(_ALL) if server.id != self._tenure.server_id]

    def sole_use(self) -> Callable[[], None]:
        """Raise if another server is running. Return a check that none has joined since."""
        # One that has crashed is replaced within this time.
        give_up_at = monotonic() + self._lease_seconds * _CLOCK_RATE_MARGIN + 3 * self.beat_seconds
        while others := self._everyone_else():
            if monotonic() > give_up_at:
                raise FailedPrecondition(f"The database is in use by Placemat: {others[0].address}.")
            fibers.sleep(self.beat_seconds)
        gone = self._tenure.gone

        def check() -> None:
            if self._everyone_else() or self._tenure.gone != gone:
                raise FailedPrecondition("A Placemat server has used the database meanwhile. Stop it, and try again.")

        return check

    def count(self) -> int:
        return max(len(self._seen), 1)

    def was_live(self, server: Server) -> bool:
        """Whether a server was listed at the last beat."""
        return server.id in self._seen

    def claim(self, name: str) -> Server:
        """Return the holder of a lease, which is this server if there was none."""
        while not (holders := self._read_servers(_HOLDER, name)):
            self._engine.attempt(_CLAIM, name, self._tenure.server_id)
        return holders[0]

    def release(self, name: str) -> None:
        self._engine.write("DELETE FROM placemat.leases WHERE name = $1 AND server = $2", name, self._tenure.server_id)

    def holders(self) -> dict[str, int | None]:
        """Every lease, with None for one whose holder has been replaced."""
        return dict(self._engine.read("SELECT name, id FROM placemat.leases LEFT JOIN placemat.servers ON id = server"))

    def leave(self) -> None:
        """End the tenure, and spare the others the wait. If the engine is away, they notice by themselves."""
        for job in self._jobs:
            job.cancel()
        self._tenure.end("The server is stopping.")
        giving_up = fibers.current().scheduler.loop.call_later(self._lease_seconds, self._engine.hang_up)
        with suppress(StatusError):
            self._engine.attempt(_REPLACE, self._tenure.server_id, _ANY_COUNT)
        giving_up.cancel()

    def _read_servers(self, statement: str, *arguments: object) -> list[Server]:
        with self._reading:  # One at a time, so that `gone` only grows.
            rows = self._engine.read(statement, *arguments)
            if rows:
                self._tenure.gone = rows[0][2]
        return [Server(server_id, address) for server_id, address, _ in rows]

    def _beat_forever(self) -> None:
        while not self._tenure.ended.done:
            fibers.sleep(self.beat_seconds)
            with suppress(StatusError):  # The tenure ends if this goes on.
                self._beat()

    def _watch(self) -> None:
        """End the tenure when it lapses, even if no call comes to notice."""
        while self._tenure.is_good():
            fibers.sleep(self.beat_seconds)
        with suppress(StatusError):
            self._tenure.check()

    def _beat(self) -> None:
        sent_at = monotonic()
        rows = self._engine.attempt(_BEAT, self._tenure.server_id)
        if not rows:
            self._tenure.end("Another server has taken over from this one.")
            return
        self._tenure.renew(sent_at + self._lease_seconds)
        now = monotonic()
        seen = self._seen
        self._seen = {
            server_id: (beats, seen[server_id][1] if seen.get(server_id, (-1,))[0] == beats else now)
            for server_id, _, beats in rows
        }
        for server_id, address, beats in rows:
            if sent_at - self._seen[server_id][1] > self._lease_seconds * _CLOCK_RATE_MARGIN:
                if self._engine.attempt(_REPLACE, server_id, beats) == [(True,)]:
                    _log.warning("The server at %s has stopped answering, and is replaced.", address)
                del self._seen[server_id]
