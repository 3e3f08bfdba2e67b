"""A session with a Spanner database."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any, TypeVar

from placemat.client.channel import Channel
from placemat.client.results import Column, Description, Parameters, Relation, Result, Row
from placemat.client.session import Session
from placemat.client.spanner_streams import read_into
from placemat.client.statements import TRANSACTION_WORDS, leading_words, quote
from placemat.client.targets import Target
from placemat.client.values import spanner_value
from placemat.rpc.messages import protobuf
from placemat.rpc.services import DATABASE_ADMIN, SPANNER
from placemat.runtime.errors import Aborted, FailedPrecondition, InvalidArgument, NotFound, StatusError
from placemat.spanner.api.values import type_message
from placemat.sql.dialect import Dialect

T = TypeVar("T")
_Fields = dict[str, Any]

_DML = ("INSERT", "UPDATE", "DELETE")
_DDL = ("CREATE", "ALTER", "DROP", "RENAME", "GRANT", "REVOKE", "ANALYZE")
_TRANSACTION_STATEMENT = re.compile(
    r"(?:(?:BEGIN|START)(?: TRANSACTION| WORK)?(?P<mode> READ ONLY| READ WRITE|)"
    r"|(?P<end>COMMIT|ROLLBACK)(?: TRANSACTION| WORK)?)"
)
_MAX_ATTEMPTS = 20


def is_ddl(sql: str, dialect: Dialect) -> bool:
    return any(each.word in _DDL for each in leading_words(sql, dialect, 1))


class SpannerSession(Session):
    def __init__(self, channel: Channel, target: Target) -> None:
        super().__init__(channel, target)
        self.staleness_seconds = 0.0
        """How old the data is that a query outside a transaction reads."""
        self._name = ""
        self._transaction_id = b""
        self._is_read_only = False
        self._is_aborted = False
        self._sequence_numbers = count(1)

    @property
    def in_transaction(self) -> bool:
        return bool(self._transaction_id)

    def with_name(self, work: Callable[[str], T]) -> T:
        """Give `work` the name of a session on the server. One that has expired, or was lost, is replaced."""
        try:
            if self._name:
                return work(self._name)
        except NotFound as error:
            if not error.message.startswith("Session not found"):
                raise
            if self._transaction_id:
                self._transaction_id = b""
                raise Aborted("The transaction is lost, as its session has ended.") from None
        self._name = self.caller.call(SPANNER, "CreateSession", database=self.target.name).name
        return work(self._name)

    def close(self) -> None:
        # The server may be gone, and then the transaction is too.
        with suppress(StatusError):
            if self._transaction_id:
                self._end("ROLLBACK")
            if self._name:
                self.caller.call(SPANNER, "DeleteSession", name=self._name)
        self._name, self._transaction_id = "", b""

    def change_schema(self, statements: list[str]) -> None:
        if self._transaction_id:
            raise FailedPrecondition("The schema cannot be changed in a transaction. COMMIT or ROLLBACK first.")
        self.caller.complete(DATABASE_ADMIN, "UpdateDatabaseDdl", database=self.target.name, statements=statements)

    def _run(self, sql: str, parameters: Parameters, result: Result) -> None:
        words = leading_words(sql, self.dialect, 5)
        first = words[0].word
        if first in TRANSACTION_WORDS:
            result.outcome = self._control(" ".join(each.word or each.text for each in words))
        elif is_ddl(sql, self.dialect):
            self.change_schema([sql])
            result.outcome = "Schema changed"
        elif first == "PARTITIONED":
            if self._transaction_id:
                raise FailedPrecondition("Partitioned DML cannot run in a transaction. COMMIT or ROLLBACK first.")
            selector = {"id": self._begin({"partitioned_dml": {}})}
            statement = sql[: words[0].start] + " " * len(first) + sql[words[0].end :]
            self._send(_request(statement, parameters, "NORMAL"), selector, result)
            _buffer(result)
        else:
            self._query_or_change(_request(sql, parameters, "NORMAL"), result)

    def _explain(self, sql: str, parameters: Parameters, analyze: bool, result: Result) -> None:
        self._query_or_change(_request(sql, parameters, "PROFILE" if analyze else "PLAN"), result)
        for _ in result.rows:
            pass
        result.columns = ()
        if not analyze:
            result.outcome = ""
            result.trips.clear()

    def _query_or_change(self, request: _Fields, result: Result) -> None:
        is_dml = any(each.word in _DML for each in leading_words(request["sql"], self.dialect, 1))
        is_change = is_dml and request["query_mode"] != "PLAN"
        if self._transaction_id:
            self._in_open_transaction(request, is_change, result)
        elif is_change:
            self._change_alone(request, result)
        else:
            seconds, nanos = divmod(round(self.staleness_seconds * 1e9), 10**9)
            bound = {"exact_staleness": {"seconds": seconds, "nanos": nanos}} if seconds or nanos else {"strong": True}
            self._send(request, {"single_use": {"read_only": bound}}, result)

    def _in_open_transaction(self, request: _Fields, is_change: bool, result: Result) -> None:
        """After an abort, later statements must fail too. They would otherwise each commit alone."""
        if self._is_aborted:
            raise Aborted("The transaction has been aborted. ROLLBACK, and run it again.")
        try:
            self._send(request, {"id": self._transaction_id}, result)
            if is_change:
                _buffer(result)
        except Aborted:
            self._is_aborted = bool(self._transaction_id)
            raise
        except KeyboardInterrupt:
            self._is_aborted = is_change  # Nobody knows whether the statement took effect.
            raise

    def _change_alone(self, request: _Fields, result: Result) -> None:
        for attempts_left in reversed(range(_MAX_ATTEMPTS)):
            self._transaction_id, self._is_read_only = self._begin({"read_write": {}}), False
            try:
                result.trips.clear()  # A client begins with its first statement, so that trip is no part of the cost.
                self._send(request, {"id": self._transaction_id}, result)
                _buffer(result)
                self._end("COMMIT")
                return
            except Aborted:
                if not attempts_left:
                    raise
            finally:
                if self._transaction_id:
                    with suppress(StatusError):
                        self._end("ROLLBACK")

    def _send(self, request: _Fields, selector: _Fields, result: Result) -> None:
        fields = {**request, "transaction": selector, "seqno": next(self._sequence_numbers)}
        self.with_name(
            lambda name: read_into(result, self.caller.stream(SPANNER, "ExecuteStreamingSql", session=name, **fields))
        )

    def _control(self, statement: str) -> str:
        if not (match := _TRANSACTION_STATEMENT.fullmatch(statement)):
            raise InvalidArgument("Write BEGIN, BEGIN READ ONLY, COMMIT or ROLLBACK.")
        if match["end"]:
            if not self._transaction_id:
                raise FailedPrecondition("No transaction is open.")
            if self._is_aborted and match["end"] == "COMMIT":
                self._end("ROLLBACK")
                raise Aborted("The transaction had been aborted, so nothing was committed.")
            self._end(match["end"])
            return "Committed" if match["end"] == "COMMIT" else "Rolled back"
        if self._transaction_id:
            raise FailedPrecondition("A transaction is already open. COMMIT or ROLLBACK first.")
        self._is_read_only = match["mode"] == " READ ONLY"
        self._transaction_id = self._begin({"read_only" if self._is_read_only else "read_write": {}})
        return "Transaction begun"

    def _begin(self, options: _Fields) -> bytes:
        begun = self.with_name(
            lambda name: self.caller.call(SPANNER, "BeginTransaction", session=name, options=options)
        )
        return bytes(begun.id)

    def _end(self, how: str) -> None:
        transaction_id, self._transaction_id, self._is_aborted = self._transaction_id, b"", False
        if not self._is_read_only:
            self.caller.call(SPANNER, how.title(), session=self._name, transaction_id=transaction_id)

    def relations(self) -> list[Relation]:
        rows = self._schema_rows("table_type", "tables", "table_name")
        return [Relation(name, "view" if kind == "VIEW" else "table") for name, kind in rows]

    def column_names(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for table, column in self._schema_rows("column_name", "columns", "table_name, ordinal_position"):
            names.setdefault(table, []).append(column)
        return names

    def _describe(self, relation: Relation) -> Description:
        facts = "column_name, spanner_type, is_nullable, is_generated, column_default, is_identity"
        rows = [row[1:] for row in self._schema_rows(facts, "columns", "ordinal_position") if row[0] == relation.name]
        names = ", ".join(quote(row[0], self.dialect) for row in rows)
        typed = self._aside(f"SELECT {names} FROM {quote(relation.name, self.dialect)}", "PLAN").columns
        columns = [
            Column(name, each.type, declared, nullable == "YES", made == "ALWAYS", bool(default) or identity == "YES")
            for (name, declared, nullable, made, default, identity), each in zip(rows, typed, strict=True)
        ]
        parts = self._schema_rows("index_name, column_name", "index_columns", "ordinal_position")
        key = [column for table, index, column in parts if (table, index) == (relation.name, "PRIMARY_KEY")]
        ddl = self.caller.call(DATABASE_ADMIN, "GetDatabaseDdl", database=self.target.name).statements
        return Description(relation, columns, key, [each for each in ddl if self._subject(each) == relation.name])

    def _subject(self, ddl: str) -> str | None:
        """The table or view that a statement of the schema is about."""
        words = leading_words(ddl, self.dialect, 12)
        for at, word in enumerate(words[:-1]):
            if word.word in ("TABLE", "VIEW", "ON"):
                is_qualified = at + 2 < len(words) and words[at + 2].text == "."
                return "".join(each.text.strip('`"') for each in words[at + 1 : at + (4 if is_qualified else 2)])
        return None

    def _schema_rows(self, columns: str, view: str, order: str) -> list[Row]:
        """Each row starts with the name of its table."""
        sql = f"""SELECT table_schema, table_name, {columns} FROM information_schema.{view}
            WHERE LOWER(table_schema) NOT IN ('information_schema', 'pg_catalog', 'spanner_sys')
            ORDER BY table_schema, {order}"""
        default = "public" if self.dialect is Dialect.POSTGRESQL else ""
        return [
            (name if schema == default else f"{schema}.{name}", *rest) for schema, name, *rest in self._aside(sql).rows
        ]

    def _aside(self, sql: str, mode: str = "NORMAL") -> Result:
        """Run a query of our own, outside any transaction of the user's and in a session that cannot disturb it."""
        with SpannerSession(self.caller.channel, self.target) as other:
            result = Result()
            other._query_or_change(_request(sql, {}, mode), result)
            _buffer(result)
            return result


def _request(sql: str, parameters: Parameters, mode: str) -> _Fields:
    values = {name: spanner_value(value, value_type) for name, (value_type, value) in parameters.items()}
    types = {name: type_message(value_type) for name, (value_type, _) in parameters.items()}
    return {"sql": sql, "query_mode": mode, "params": protobuf.Struct(fields=values), "param_types": types}


def _buffer(result: Result) -> None:
    """Read the stream to its end, and keep the rows for the user."""
    rows = list(result.rows)
    result.rows = (row for row in rows)
