"""The connections to one PostgreSQL database, and what each way of failing means for a caller."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib.resources import files
from typing import Any, TypeVar

import psycopg
from psycopg import AsyncConnection, AsyncRawCursor, errors, pq
from psycopg_pool import AsyncConnectionPool, PoolClosed, PoolTimeout

from placemat.runtime import fibers
from placemat.runtime.errors import DataLoss, FailedPrecondition, ResourceExhausted, StatusError, Unavailable
from placemat.storage.errors import ConditionFailed
from placemat.storage.postgres.tenure import Tenure
from placemat.storage.store import FORMAT_VERSION, check_format

T = TypeVar("T")
Rows = list[tuple[Any, ...]]

MAX_CONNECTIONS = 16

_OLDEST_POSTGRESQL = 14
_POLL_SECONDS = 0.1
_SETUP_LOCK = 0  # Server ids, which are locked likewise, start at 1.
_THIS_PROCESS = secrets.token_hex(16)
_REPLACED, _CONDITION_FAILED = "PM001", "PM002"

# Every statement is meant to use the index, whatever the table's statistics say. A commit must wait for its sync.
_SESSION = """
    SELECT set_config('enable_seqscan', 'off', false), set_config('enable_bitmapscan', 'off', false),
        set_config('enable_hashjoin', 'off', false), set_config('enable_mergejoin', 'off', false),
        set_config('jit', 'off', false), set_config('default_transaction_isolation', 'read committed', false),
        set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false),
        set_config('statement_timeout', '0', false), set_config('plan_cache_mode', $1, false)
"""

# The pool reports each failed attempt to connect, of which there are many while an engine is away.
logging.getLogger("psycopg.pool").setLevel(logging.ERROR)


class BytesArray(list[bytes | None]):
    """Sent as bytea[] in binary, even when it is empty or all null."""


class IntegerArray(list[int]):
    pass


class Engine:
    """`label` names the engine in messages. It is set up on first use, so a server starts without it."""

    def __init__(self, label: str, options: dict[str, Any]) -> None:
        self.label = label
        self.buckets: list[int] = []
        self._options = {**options, "autocommit": True, "cursor_factory": AsyncRawCursor, "prepare_threshold": 0}
        # The pool has one more, so that the server's beat never waits for a turn.
        self._turns = asyncio.Semaphore(MAX_CONNECTIONS)
        self._running: dict[AsyncConnection, object] = {}
        """The connections in use, each with a token of its statement."""
        self._is_main = False
        self._deployment = ""
        self._fenced = ""
        self._format_version = FORMAT_VERSION
        self._warnings = self._failed_connects = 0

    def join(self, address: str) -> tuple[str, Tenure]:
        """Enter this server in the main engine's list. Return the deployment's id, and the new tenure."""
        self._is_main = True
        self._deployment, server_id = self._directly(partial(self._join, address))
        return self._deployment, Tenure(server_id)

    def open(self, deployment: str, tenure: Tenure, patience_seconds: float) -> None:
        self._deployment = deployment
        self.tenure = tenure
        self._pool: AsyncConnectionPool = AsyncConnectionPool(
            kwargs={**self._options, "application_name": f"placemat {tenure.server_id}"},
            min_size=0,
            max_size=MAX_CONNECTIONS + 1,
            open=False,
            configure=self._configure,
            reconnect_timeout=0,  # Each call that finds no connection makes one attempt.
            reconnect_failed=self._note_failed_connect,
        )
        fibers.wait_for(self._pool.open())
        self._watcher = fibers.spawn(partial(self._watch, patience_seconds))

    def read(self, statement: str, *arguments: object) -> Rows:
        """Return what was stored at a moment when this server's tenure was good."""
        self._fence()
        rows = fibers.wait_for(self._in_turn(statement, arguments, False))
        self.tenure.check()
        return rows

    def write(self, statement: str, *arguments: object) -> Rows:
        """If this raises and the tenure goes on, nothing was written."""
        self._fence()
        self.tenure.check()
        return fibers.wait_for(self._in_turn(statement, arguments, True))

    def raise_format(self) -> None:
        """Call it before writing to a store. An engine that is only read stays open to the Placemat that made it."""
        self._fence()
        if self._format_version < FORMAT_VERSION:
            self.write("UPDATE placemat.engine SET format = greatest(format, $1)", FORMAT_VERSION)
            self._format_version = FORMAT_VERSION

    def attempt(self, statement: str, *arguments: object) -> Rows:
        """Run a statement that is harmless to repeat, ahead of any queue, whether or not the tenure is good."""
        return fibers.wait_for(self._run(statement, arguments, False))

    def size_bytes(self) -> int:
        self._fence()
        measure = "pg_total_relation_size" if len(self.buckets) == 1 else "citus_total_relation_size"
        return int(self.read(f"SELECT {measure}('placemat.entries')")[0][0])

    def hang_up(self) -> None:
        """Give up on the statements under way, which may never be answered."""
        for connection in self._running:
            with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(connection.fileno())) as wire:
                wire.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._watcher.cancel()
        fibers.wait_for(self._pool.close())

    def _watch(self, patience_seconds: float) -> None:
        """An engine that has frozen answers nothing and hangs up on nobody. One that is only busy takes connections."""
        try:
            while True:
                running = set(self._running.items())
                fibers.sleep(patience_seconds)
                if running & self._running.items():
                    try:
                        self._directly(partial(_rows, statement="SELECT"))
                    except StatusError:
                        self.hang_up()
        finally:  # The server is stopping, and waits this long for its commits.
            fibers.current().scheduler.loop.call_later(patience_seconds, self.hang_up)

    def _fence(self) -> None:
        """Before this server relies on what is here, shut out those that it knows to have been replaced."""
        gone = self.tenure.gone
        if gone != self._fenced:
            if not self.buckets:
                self._directly(self._set_up)
            self.attempt("SELECT placemat.fence($1::text::int8multirange)", gone)
            if len(self.buckets) > 1:
                self._finish_commits_on_shards()
            self._fenced = gone

    def _finish_commits_on_shards(self) -> None:
        """A crash of Citus can leave a commit decided, but invisible on some shards until it is recovered."""
        warnings = self._warnings
        self.attempt("SELECT recover_prepared_transactions()")
        if warnings != self._warnings:
            raise Unavailable(f"A worker of the engine of {self.label} does not answer.")

    async def _in_turn(self, statement: str, arguments: Sequence[object], writes: bool) -> Rows:
        async with self._turns:
            return await self._run(statement, arguments, writes)

    async def _run(self, statement: str, arguments: Sequence[object], writes: bool) -> Rows:
        connection = await self._connection()
        self._running[connection] = object()
        try:
            while True:
                warnings = self._warnings
                with suppress(errors.DeadlockDetected):
                    rows = await _rows(connection, statement, arguments)
                    break
        except psycopg.Error as error:
            if error.sqlstate == _REPLACED:
                raise self._end_tenure("Another server has taken over from this one.") from None
            if not connection.broken and error.diag.severity_nonlocalized in ("ERROR", None):
                raise self._translate(error) from None
            raise self._unknown_outcome() if writes else self._lost() from None
        finally:
            del self._running[connection]
            await self._pool.putconn(connection)
        # This is how an engine says that a commit has not reached a standby, or a shard.
        if writes and warnings != self._warnings:
            raise self._unknown_outcome()
        return rows

    def _lost(self) -> StatusError:
        """Without another engine, the server goes on serving all that does not need it."""
        reason = f"The engine of {self.label} does not answer."
        return self._end_tenure(reason) if self._is_main else Unavailable(reason)

    def _unknown_outcome(self) -> StatusError:
        return self._end_tenure(
            f"The engine of {self.label} was lost during a commit, which may or may not be applied."
        )

    def _end_tenure(self, reason: str) -> StatusError:
        self.tenure.end(reason)
        return Unavailable(reason)

    def _translate(self, error: psycopg.Error) -> StatusError:
        # The details are left out, as they can quote a key or a value.
        cause = error.diag.message_primary or str(error).partition("\n")[0]
        if error.sqlstate == _CONDITION_FAILED:
            return ConditionFailed(f"A concurrent change to the engine of {self.label} came first.")
        if isinstance(error, errors.DiskFull | errors.OutOfMemory | errors.ProgramLimitExceeded):
            return ResourceExhausted(f"The engine of {self.label} is out of room: {cause}")
        if isinstance(error, errors.DataCorrupted | errors.IndexCorrupted):
            return DataLoss(f"The engine of {self.label} is damaged: {cause}")
        if isinstance(error, errors.InsufficientPrivilege):
            return FailedPrecondition(f"The engine of {self.label} refuses this user: {cause}")
        return Unavailable(f"The engine of {self.label} failed: {cause}")

    def _directly(self, work: Callable[[AsyncConnection], Awaitable[T]]) -> T:
        """Run one transaction on a connection of its own, which unlike the pool tells why it could not connect."""

        async def run() -> T:
            async with await AsyncConnection.connect(**self._options) as connection, connection.transaction():
                return await work(connection)

        try:
            return fibers.wait_for(run())
        except psycopg.Error as error:
            raise self._translate(error) from None

    async def _join(self, address: str, connection: AsyncConnection) -> tuple[str, int]:
        deployment = await self._set_up(connection)
        [(server_id,)] = await _rows(connection, "SELECT placemat.enter($1, $2)", [address, _THIS_PROCESS])
        return deployment, server_id

    async def _set_up(self, connection: AsyncConnection) -> str:
        """Create our schema unless it is there, and return the id of its deployment."""
        if connection.info.server_version < _OLDEST_POSTGRESQL * 10_000:
            raise FailedPrecondition(f"The engine of {self.label} must be PostgreSQL {_OLDEST_POSTGRESQL} or later.")
        await _rows(connection, "SELECT pg_advisory_xact_lock($1::bigint)", [_SETUP_LOCK])
        if not await _rows(connection, "SELECT FROM pg_namespace WHERE nspname = 'placemat'"):
            await connection.execute(files(__package__).joinpath("schema.sql").read_bytes(), prepare=False)
            row = [FORMAT_VERSION, self._deployment or secrets.token_hex(16)]
            await _rows(connection, "INSERT INTO placemat.engine VALUES ($1, $2, '{}')", row)
        [(version, deployment)] = await _rows(connection, "SELECT format, deployment FROM placemat.engine")
        check_format(f"The engine of {self.label}", version)
        if self._deployment not in ("", deployment):
            raise FailedPrecondition(f"The engine of {self.label} belongs to another Placemat deployment.")
        self._format_version = version
        self.buckets = sorted(bucket for (bucket,) in await _rows(connection, "SELECT bucket FROM placemat.buckets"))
        return str(deployment)

    async def _connection(self) -> AsyncConnection:
        failed_connects = self._failed_connects
        while True:
            try:
                connection = await self._pool.getconn(_POLL_SECONDS)
            except PoolClosed:
                raise Unavailable(f"This server has let go of the engine of {self.label}.") from None
            except PoolTimeout:
                # An engine that has no room for another connection is not lost.
                if failed_connects == self._failed_connects or self._running:
                    continue
                raise self._lost() from None
            try:
                # If the engine has hung up, find out now: a commit sent there would have an unknown outcome.
                for _ in range(2):  # Its last message, then the end of the stream.
                    connection.pgconn.consume_input()
                return connection
            except psycopg.OperationalError:
                await self._pool.putconn(connection)

    async def _configure(self, connection: AsyncConnection) -> None:
        connection.add_notice_handler(self._note)
        adapters = connection.adapters
        for array, element in ((BytesArray, "bytea"), (IntegerArray, "int4")):
            dumper = adapters.get_dumper_by_oid(adapters.types[element].array_oid, pq.Format.BINARY)
            adapters.register_dumper(array, dumper)
        # Citus can seldom plan without knowing the arguments.
        await connection.execute(_SESSION, ["force_generic_plan" if len(self.buckets) == 1 else "auto"])

    def _note_failed_connect(self, pool: object) -> None:
        self._failed_connects += 1

    def _note(self, notice: errors.Diagnostic) -> None:
        self._warnings += notice.severity_nonlocalized == "WARNING"


async def _rows(connection: AsyncConnection, statement: str, arguments: Sequence[object] = ()) -> Rows:
    cursor = await connection.execute(statement.encode(), arguments, binary=True)
    return [] if cursor.rownumber is None else await cursor.fetchall()
