"""A Spanner database, as the cases use it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from bench.parts.sweep.site import Site, batches, expect, listed
from placemat.rpc.messages import Message
from placemat.rpc.services import DATABASE_ADMIN, SPANNER, SPANNER_INSTANCE_ADMIN

Fields = dict[str, Any]
Values = Sequence[int | str]

DIALECTS = {"googlesql": False, "postgresql": True}
TABLE = "CREATE TABLE t (id INT64 NOT NULL PRIMARY KEY, grp INT64, v STRING(MAX))"
COLUMNS = ("id", "grp", "v")
READ_WRITE: Fields = {"read_write": {}}
_BATCH_ROWS = 1000
_BATCH_BYTES = 4 << 20


def list_value(values: Values) -> Fields:
    return {"values": [{"string_value": str(value)} for value in values]}


def rows_of(rows: Iterable[Values], table: str = "t", columns: Sequence[str] = COLUMNS) -> Fields:
    return {"insert_or_update": {"table": table, "columns": columns, "values": list(map(list_value, rows))}}


def keys_of(ids: Iterable[int]) -> Fields:
    return {"keys": [list_value([each]) for each in ids]}


def ranges_of(bounds: Iterable[tuple[int, int]]) -> Fields:
    return {"ranges": [{"start_closed": list_value([low]), "end_open": list_value([high])} for low, high in bounds]}


def many_tables(count: int) -> list[str]:
    return [TABLE.replace("TABLE t", f"TABLE t{number}") for number in range(count)]


def wide_table(count: int) -> str:
    return f"CREATE TABLE w (id INT64 NOT NULL PRIMARY KEY, {listed('c{} INT64', count)})"


def new_instance(site: Site) -> str:
    instance_id = site.new_id("instance")
    instance = {"config": f"{site.project}/instanceConfigs/nam3", "display_name": "Sweep", "node_count": 1}
    site.caller.complete(
        SPANNER_INSTANCE_ADMIN, "CreateInstance", parent=site.project, instance_id=instance_id, instance=instance
    )
    return f"{site.project}/instances/{instance_id}"


class Database:
    """It has the table `t`, and whatever `ddl` adds. That is in GoogleSQL's types, whatever the dialect."""

    def __init__(self, site: Site, *ddl: str, is_postgres: bool = False, instance: str = "") -> None:
        self._caller = site.caller
        self._is_postgres = is_postgres
        self.instance = instance or new_instance(site)
        database_id = site.new_id("db")
        self.name = f"{self.instance}/databases/{database_id}"
        self._caller.complete(
            DATABASE_ADMIN,
            "CreateDatabase",
            parent=self.instance,
            create_statement=f"CREATE DATABASE {database_id}",
            database_dialect="POSTGRESQL" if is_postgres else "GOOGLE_STANDARD_SQL",
        )
        self.ddl(TABLE, *ddl)
        session = self._caller.call(SPANNER, "CreateSession", database=self.name, session={"multiplexed": True})
        self.session: str = session.name

    def ddl(self, *statements: str) -> None:
        if self._is_postgres:
            statements = tuple(each.replace("INT64", "bigint").replace("STRING(MAX)", "text") for each in statements)
        self._caller.complete(DATABASE_ADMIN, "UpdateDatabaseDdl", database=self.name, statements=statements)

    def call(self, method: str, **fields: Any) -> Message:
        return self._caller.call(SPANNER, method, session=self.session, **fields)

    def commit(self, *mutations: Fields) -> Message:
        return self.call("Commit", single_use_transaction=READ_WRITE, mutations=mutations).commit_timestamp

    def fill(self, count: int, value_bytes: int = 10, id_of: Callable[[int], int] = int) -> "Database":
        """Each `grp` has ten rows."""
        rows = ((id_of(number), number // 10, str(number).ljust(value_bytes)) for number in range(count))
        for batch in batches(rows, min(_BATCH_ROWS, _BATCH_BYTES // value_bytes + 1)):
            self.commit(rows_of(batch))
        return self

    def sql(self, text: str, **fields: Any) -> int:
        """Return the number of rows that it gave or changed."""
        return self._count("ExecuteStreamingSql", sql=text, **fields)

    def read(self, key_set: Fields, table: str = "t", columns: Sequence[str] = COLUMNS, **fields: Any) -> int:
        return self._count("StreamingRead", table=table, columns=columns, key_set=key_set, **fields)

    def read_row(self, row_id: int, **fields: Any) -> None:
        expect(len(self.call("Read", table="t", columns=COLUMNS, key_set=keys_of([row_id]), **fields).rows), 1)

    def begin(self, options: Fields = READ_WRITE) -> Fields:
        """Return a TransactionSelector."""
        return {"id": self.call("BeginTransaction", options=options).id}

    def end(self, transaction: Fields, *mutations: Fields) -> None:
        self.call("Commit", transaction_id=transaction["id"], mutations=mutations)

    @contextmanager
    def transaction(self) -> Iterator[Fields]:
        transaction = self.begin()
        yield transaction
        self.end(transaction)

    def change(self, text: str) -> int:
        with self.transaction() as transaction:
            return self.sql(text, transaction=transaction, seqno=1)

    def _count(self, method: str, **fields: Any) -> int:
        width = values = changed = 0
        for part in self._caller.stream(SPANNER, method, session=self.session, **fields):
            width = width or len(part.metadata.row_type.fields)
            values += len(part.values) - part.chunked_value
            changed += part.stats.row_count_exact + part.stats.row_count_lower_bound
        return values // width if width else changed
