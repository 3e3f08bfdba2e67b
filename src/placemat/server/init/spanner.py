"""Applies the init to Spanner.

A statement is known by its tokens, so it runs once however the files are reformatted, commented or renamed. The
journal notes a statement before it runs, and again after. If a crash leaves one in doubt, a schema change is settled by
its operation, whose id the first note holds. DML has no such record: it runs again, and rows that exist count as proof
that it had run.
"""

import hashlib
import logging
import re
import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import takewhile

from msgspec import Struct

from placemat.client.channel import Caller
from placemat.client.spanner import SpannerSession, is_ddl
from placemat.client.statements import Statement, leading_words, split_all, tokens
from placemat.client.targets import Target, create_database, resolve
from placemat.rpc.messages import Message
from placemat.rpc.services import DATABASE_ADMIN, OPERATIONS, SPANNER_INSTANCE_ADMIN
from placemat.runtime import fibers
from placemat.runtime.errors import AlreadyExists, InvalidArgument, StatusError, error_of
from placemat.server.init.description import SpannerInstance
from placemat.server.init.journal import Entry, Journal, blaming, refuse_change
from placemat.server.init.reading import DatabasePlan, Described, Origin, Script, created_database
from placemat.sql.dialect import Dialect

_STEP_PREFIX = "sql "
_SUMMARY_CHARACTERS = 60
_LINE_IN_MESSAGE = re.compile(r"(?<=\[at )\d+(?=:\d+\])|(?<=on line )\d+(?=, column)")

_log = logging.getLogger(__name__)


class _Step(Struct, frozen=True):
    """One statement, or all those from a BEGIN to its end."""

    key: str
    statements: list[Statement]
    origin: Origin
    is_ddl: bool

    @property
    def done(self) -> Entry:
        return Entry(" ".join(self.statements[0].text.split())[:_SUMMARY_CHARACTERS])


def apply_instance(caller: Caller, journal: Journal, instance: Described[SpannerInstance]) -> None:
    with blaming(instance.origin):
        _ensure_allocation(caller, journal, "Instance", "instance", instance.name, instance.details.config)
    for partition_id, config in instance.details.partitions.items():
        with blaming(instance.origin.under("partitions", partition_id)):
            name = f"{instance.name}/instancePartitions/{partition_id}"
            _ensure_allocation(caller, journal, "InstancePartition", "instance_partition", name, config)


def _ensure_allocation(caller: Caller, journal: Journal, kind: str, field: str, name: str, config: str | None) -> None:
    parent, _, short_id = name.rsplit("/", 2)
    config_name = f"{name.partition('/instances/')[0]}/instanceConfigs/{config or 'emulator-config'}"
    request = {f"{field}_id": short_id, field: {"config": config_name, "node_count": 1}}

    def reconcile(present: Message) -> None:
        if config is not None:
            refuse_change("config", present.config.rpartition("/")[2], config)

    get = partial(caller.call, SPANNER_INSTANCE_ADMIN, f"Get{kind}", name=name)
    create = partial(caller.complete, SPANNER_INSTANCE_ADMIN, f"Create{kind}", parent=parent, **request)
    # A Bigtable instance may have the same name.
    journal.ensure(f"spanner {name}", config, get, create, reconcile)


def apply_database(caller: Caller, journal: Journal, plan: DatabasePlan) -> None:
    steps = list(_steps(plan))
    with blaming(plan.origin):
        journal.ensure(
            plan.name,
            plan.dialect.value,
            partial(resolve, caller.channel, plan.name),
            partial(_create, caller, journal, plan, steps),
            lambda present: refuse_change("dialect", present.dialect.value, plan.dialect.value),
        )
    entries = journal.entries(plan.name)
    word_on_edits = _word_on_edits(entries, steps)
    with SpannerSession(caller.channel, Target(plan.name, plan.dialect)) as session:
        for step in steps:
            if (entry := entries.get(step.key)) is None or not entry.is_done:
                try:
                    _apply(session, journal, step, entry)
                except StatusError as error:
                    fibers.checkpoint()  # Raises again if the error was the server's stop, leaving the step in doubt.
                    journal.write(plan.name, {step.key: None})
                    raise error_of(error.code.name, error.message + word_on_edits) from None
                journal.write(plan.name, {step.key: step.done})
                if word_on_edits:  # An edited CREATE TABLE IF NOT EXISTS succeeds, and does nothing.
                    _log.warning("%s has a new statement, which has run.%s", step.origin, word_on_edits)
                    word_on_edits = ""
        for data in plan.data:
            with blaming(data.origin):
                journal.load(plan.name, session, data)


def _create(caller: Caller, journal: Journal, plan: DatabasePlan, steps: list[_Step]) -> None:
    """The schema goes in with the database, which is far quicker than a change for each statement."""
    schema = list(takewhile(lambda step: step.is_ddl, steps))
    # Noting them first is safe, as a missing database's entries are forgotten.
    journal.write(plan.name, {step.key: step.done for step in schema})
    try:
        create_database(caller, plan.name, plan.dialect, [step.statements[0].text for step in schema])
    except StatusError:  # One at a time, the statements will show which is at fault.
        fibers.checkpoint()
        journal.forget(plan.name)
        create_database(caller, plan.name, plan.dialect)


def _apply(session: SpannerSession, journal: Journal, step: _Step, in_doubt: Entry | None) -> None:
    name, caller = session.target.name, session.caller
    if in_doubt and step.is_ddl:
        with suppress(StatusError):  # Then it never began, or failed.
            operation = f"{name}/operations/{in_doubt.note}"
            return caller.complete(OPERATIONS, "GetOperation", name=operation)
    operation_id = f"init_{secrets.token_hex(8)}"
    journal.write(name, {step.key: Entry(operation_id, is_done=False)})
    for statement in step.statements:
        try:
            if step.is_ddl:
                request = {"statements": [statement.text], "operation_id": operation_id}
                caller.complete(DATABASE_ADMIN, "UpdateDatabaseDdl", database=name, **request)
            else:
                for _ in session.execute(statement.text).rows:
                    pass
        except StatusError as error:
            if in_doubt and not step.is_ddl and isinstance(error, AlreadyExists):
                return session.close()
            raise _located(error, step.origin, statement) from None
    return None


def _steps(plan: DatabasePlan) -> Iterator[_Step]:
    seen: Counter[str] = Counter()
    for script in plan.scripts:
        for statements in _transactions(script, plan.dialect):
            words = [each.word or each.text for one in statements for each in tokens(one.text, plan.dialect)]
            digest = hashlib.sha256(repr(words).encode()).hexdigest()
            seen[digest] += 1
            key = f"{_STEP_PREFIX}{digest} {seen[digest]}"
            yield _Step(key, statements, script.origin, is_ddl(statements[0].text, plan.dialect))


def _transactions(script: Script, dialect: Dialect) -> Iterator[list[Statement]]:
    begun: list[Statement] = []
    for position, statement in enumerate(split_all(script.text, dialect)):
        first = "".join(each.word for each in leading_words(statement.text, dialect, 1))
        if begun or first in ("BEGIN", "START"):
            begun.append(statement)
            if first in ("COMMIT", "ROLLBACK"):
                yield begun
                begun = []
        elif position or created_database(statement.text, dialect) is None:
            yield [statement]
    if begun:
        raise _located(InvalidArgument("This transaction has no COMMIT."), script.origin, begun[0])


def _located(error: StatusError, origin: Origin, statement: Statement) -> StatusError:
    """The server counts lines from the start of the statement, and the user from the start of the file."""
    if origin.keys:
        return error_of(error.code.name, f"{origin}: {error.message}")
    message = _LINE_IN_MESSAGE.sub(lambda match: str(int(match[0]) + statement.line - 1), error.message)
    return error_of(error.code.name, f"{origin}:{statement.line}: {message}")


def _word_on_edits(entries: dict[str, Entry], steps: list[_Step]) -> str:
    keys = {step.key for step in steps}
    gone = [
        entry.note
        for key, entry in entries.items()
        if key.startswith(_STEP_PREFIX) and key not in keys and entry.is_done
    ]
    if not gone:
        return ""
    return (
        f"\nAn earlier run applied a statement that has since been edited or removed: {gone[0]}...\n"
        "That is never undone. Put it back and add a statement that makes the change, "
        "or drop the database to have it made again."
    )
