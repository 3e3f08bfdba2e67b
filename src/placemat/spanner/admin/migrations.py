"""Running the statements of one UpdateDatabaseDdl call: a migration.

The whole list is first tried out on the schema alone, so a statement that could never run fails the call and nothing
changes. Then the migration is recorded, and runs in the background. From there only the rows can refuse a statement,
as duplicates refuse a UNIQUE index: those before it stay applied, and those after it never run.

Statements that have no work to do on rows are merged into one step, with one commit and one timestamp. Here `a` is new:

    CREATE TABLE a;  CREATE INDEX ON a  |  CREATE INDEX ON b  |  DROP TABLE c;  ALTER TABLE a ADD COLUMN

A step commits to the database first and is recorded later. The record lists the schema version that each statement
leads to, so after a crash in between, the database's version tells how far it got, and nothing runs twice. Such a step
is reported with the time of the restart, as its own is lost.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.runtime.errors import Cancelled, Internal, StatusError
from placemat.spanner.database import Database
from placemat.spanner.schema.ddl.apply import apply
from placemat.spanner.schema.ddl.placements import Partitions
from placemat.spanner.schema.model import Schema
from placemat.sql.syntax.ddl import tree as ddl
from placemat.sql.syntax.ddl.parser import parse_ddl

# A record holds every statement, so writing one after each of many steps would take quadratic time.
_MAX_PROGRESS_RECORDS = 20


class Withdrawn(Cancelled):
    """The operation was cancelled, which unlike a stop of the server ends it for good."""


class Migration(Struct, frozen=True):
    operation: str
    database: str
    statements: tuple[str, ...]
    first_version: int
    versions: tuple[int, ...]
    """The schema's version after each statement."""
    partitions: frozenset[str]
    """Those that a placement uses at some point on the way, which must not be deleted meanwhile."""
    proto_descriptors: bytes
    commit_micros: tuple[int, ...] = ()
    """One for each statement that is done."""

    @property
    def is_complete(self) -> bool:
        return len(self.commit_micros) == len(self.statements)


def try_out(
    schema: Schema, texts: Iterable[str], partitions: Partitions, proto_descriptors: bytes = b""
) -> Iterator[tuple[ddl.Statement, Schema]]:
    """Yield each statement with the schema that it leads to."""
    for number, text in enumerate(texts, 1):
        fibers.checkpoint()
        try:
            statement = parse_ddl(text, schema.dialect)
            schema = apply(schema, statement, partitions, proto_descriptors)
        except StatusError as error:
            raise type(error)(f"DDL statement {number}: {error.message}") from None
        yield statement, schema


def plan(
    operation: str, database: Database, texts: Sequence[str], partitions: Partitions, proto_descriptors: bytes
) -> Migration:
    versions: list[int] = []
    used: set[str] = set()
    for _, schema in try_out(database.schema, texts, partitions, proto_descriptors):
        versions.append(schema.version)
        used.update(placement.partition for placement in schema.placements)
    return Migration(
        operation,
        database.name,
        tuple(texts),
        database.schema.version,
        tuple(versions),
        frozenset(used),
        proto_descriptors,
    )


def run(
    migration: Migration,
    database: Database,
    partitions: Partitions,
    clock: Clock,
    record: Callable[[Migration, StatusError | None], None],
) -> None:
    """Apply whatever is left of `migration`, calling `record` as it progresses and when it ends."""
    recorded = len(migration.commit_micros)
    # Statements that leave the version as it is, such as ANALYZE, are harmless to run again.
    reached = database.schema.version
    has_moved = reached > migration.first_version
    done = max(recorded, migration.versions.index(reached) + 1 if has_moved else 0)
    migration = _advanced(migration, done - recorded, clock.now_micros())
    try:
        tried = try_out(database.schema, migration.statements[done:], partitions, migration.proto_descriptors)
        for statements, schema in _steps(database.schema, tried):
            if (len(migration.commit_micros) - recorded) * _MAX_PROGRESS_RECORDS >= len(migration.statements):
                record(migration, None)
                recorded = len(migration.commit_micros)
            unchanged = schema.version == database.schema.version
            commit_micros = clock.now_micros() if unchanged else database.change_schema(schema)
            if ddl.Analyze() in statements:
                database.statistics.analyze()
            migration = _advanced(migration, len(statements), commit_micros)
        record(migration, None)
    except StatusError as error:
        # If the server is stopping, the record stays as it is, and the next start carries on from it.
        if fibers.current().interruption is None or isinstance(error, Withdrawn):
            record(migration, error)
    except Exception:
        record(migration, Internal("The schema change failed unexpectedly. The server's log has the cause."))
        raise


def _advanced(migration: Migration, statements: int, commit_micros: int) -> Migration:
    return replace(migration, commit_micros=migration.commit_micros + (commit_micros,) * statements)


def _steps(
    committed: Schema, tried: Iterable[tuple[ddl.Statement, Schema]]
) -> Iterator[tuple[list[ddl.Statement], Schema]]:
    """Yield the statements of each step, and the schema after it."""
    merged: list[ddl.Statement] = []
    pending = committed
    for statement, schema in tried:
        if _concerns_rows(statement, pending, schema, committed):
            if merged:
                yield merged, pending
            yield [statement], schema
            merged, committed = [], schema
        else:
            merged.append(statement)
        pending = schema
    if merged:
        yield merged, pending


def _concerns_rows(statement: ddl.Statement, before: Schema, after: Schema, committed: Schema) -> bool:
    """Whether the statement may have to read or change the rows of a table that has been committed."""
    match statement:
        case ddl.AlterTable(action=ddl.DropColumn() | ddl.DropConstraint() | ddl.RenameTo() | ddl.SetOnDelete()):
            return False
        case ddl.AlterTable(
            action=ddl.AddColumn(column=ddl.ColumnDefinition(default=None, generated=None, identity=None))
        ):
            return False
        case ddl.AlterTable(name) if (table := before.find_table(name)) and table.id in committed.tables:
            return True
        case ddl.AlterIndex() | ddl.DropPlacement():
            return True
    # A foreign key may need a new index on a table other than its own.
    added = (after.indexes.get(id_) for id_ in range(before.last_id + 1, after.last_id + 1))
    return any(index is not None and index.table_id in committed.tables for index in added)
