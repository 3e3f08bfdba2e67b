"""A session with a Bigtable instance.

Bigtable's SQL has only queries. So that a shell can make an index, these statements stand for admin calls:

    CREATE [MATERIALIZED] VIEW [IF NOT EXISTS] name AS SELECT ...
    DROP [MATERIALIZED] VIEW [IF EXISTS] name
"""

from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import Any

from msgspec import Struct

from placemat.bigtable.api.sql_values import describe_type
from placemat.client.results import Column, Description, Parameters, Relation, Result, Row
from placemat.client.session import Session
from placemat.client.statements import TRANSACTION_WORDS, leading_words, quote, quote_if_needed
from placemat.rpc.control_requests import ExplainQuery, PlanStep
from placemat.rpc.messages import Message, Package
from placemat.rpc.services import BIGTABLE, BIGTABLE_INSTANCE_ADMIN, TABLE_ADMIN
from placemat.runtime.errors import AlreadyExists, InvalidArgument, NotFound, StatusError, Unimplemented
from placemat.sql import types
from placemat.sql.types import Field, Kind, Type
from placemat.sql.values import times

bigtable = Package("google.bigtable.v2")


class _ViewKind(Struct, frozen=True):
    """The names that the admin API uses for one kind of view."""

    message: str
    field: str
    collection: str


_VIEW_KINDS = {
    "materialized view": _ViewKind("MaterializedView", "materialized_view", "materializedViews"),
    "view": _ViewKind("LogicalView", "logical_view", "logicalViews"),
}
_VALUE_FIELDS = {
    Kind.BOOL: "bool_value",
    Kind.INT64: "int_value",
    Kind.FLOAT32: "float_value",
    Kind.FLOAT64: "float_value",
    Kind.STRING: "string_value",
    Kind.BYTES: "bytes_value",
}
_USAGE = (
    "Write CREATE [MATERIALIZED] VIEW [IF NOT EXISTS] name AS SELECT ..., or DROP [MATERIALIZED] VIEW [IF EXISTS] name."
)


class BigtableSession(Session):
    def close(self) -> None:
        """Bigtable has no sessions, so there is nothing to end."""

    def _run(self, sql: str, parameters: Parameters, result: Result) -> None:
        first = leading_words(sql, self.dialect, 1)[0].word
        if first in TRANSACTION_WORDS:
            raise InvalidArgument("Bigtable has no transactions.")
        if first in ("CREATE", "DROP"):
            result.outcome = self._change_view(sql)
            return
        params = {name: _parameter(*each) for name, each in parameters.items()}
        responses = self.caller.stream(
            BIGTABLE, "ExecuteQuery", instance_name=self.target.name, query=sql, params=params
        )
        result.columns = _columns(next(responses).metadata)
        result.rows = _rows(result.columns, responses)
        next(result.rows)  # Only a generator that has started runs its clean-up when it is closed.

    def _explain(self, sql: str, parameters: Parameters, analyze: bool, result: Result) -> None:
        if parameters:
            raise Unimplemented("EXPLAIN of a Bigtable query with parameters is not implemented.")
        [result.plan] = self.caller.ask(ExplainQuery(self.target.name, sql, analyze), PlanStep)

    def _change_view(self, sql: str) -> str:
        rest = leading_words(sql, self.dialect, 9)

        def take(*words: str) -> bool:
            if is_next := tuple(each.word for each in rest[: len(words)]) == words:
                del rest[: len(words)]
            return is_next

        is_creation = take("CREATE") or not take("DROP")
        kind_name = "materialized view" if take("MATERIALIZED") else "view"
        if not take("VIEW"):
            raise InvalidArgument(_USAGE)
        is_lenient = take("IF", "NOT", "EXISTS") if is_creation else take("IF", "EXISTS")
        if not rest or rest[0].kind not in ("word", "quoted"):
            raise InvalidArgument(_USAGE)
        kind, view_id = _VIEW_KINDS[kind_name], rest.pop(0).text.strip("`")
        if not (take("AS") and rest if is_creation else not rest):
            raise InvalidArgument(_USAGE)
        try:
            if is_creation:
                fields = {f"{kind.field}_id": view_id, kind.field: {"query": sql[rest[0].start :].rstrip()}}
                self.caller.complete(
                    BIGTABLE_INSTANCE_ADMIN, f"Create{kind.message}", parent=self.target.name, **fields
                )
            else:
                name = f"{self.target.name}/{kind.collection}/{view_id}"
                self.caller.call(BIGTABLE_INSTANCE_ADMIN, f"Delete{kind.message}", name=name)
        except (AlreadyExists, NotFound) as error:
            if not is_lenient or isinstance(error, AlreadyExists) != is_creation:
                raise
            return "Nothing changed"
        return f"{'Created' if is_creation else 'Dropped'} {kind_name} {view_id}"

    def relations(self) -> list[Relation]:
        tables = self.caller.listing(TABLE_ADMIN, "ListTables", "tables", parent=self.target.name)
        found = [Relation(_id(table), "table") for table in tables]
        for name, kind in _VIEW_KINDS.items():
            views = self.caller.listing(
                BIGTABLE_INSTANCE_ADMIN, f"List{kind.message}s", f"{kind.field}s", parent=self.target.name
            )
            found += [Relation(_id(view), name) for view in views]
        return sorted(found, key=lambda relation: relation.name)

    def column_names(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for relation in self.relations():
            names[relation.name] = []
            with suppress(StatusError):  # A view may be unfinished, or have lost its table.
                names[relation.name] = [column.name for column in self._columns_of(relation)]
        return names

    def _describe(self, relation: Relation) -> Description:
        columns = [Column(each.name, each.type, str(each.type)) for each in self._columns_of(relation)]
        if relation.kind == "table":
            return Description(relation, columns, ["_key"], [])
        kind = _VIEW_KINDS[relation.kind]
        name = f"{self.target.name}/{kind.collection}/{relation.name}"
        query = self.caller.call(BIGTABLE_INSTANCE_ADMIN, f"Get{kind.message}", name=name).query
        heading = f"CREATE {relation.kind.upper()} {quote_if_needed(relation.name, self.dialect)}"
        return Description(relation, columns, [], [f"{heading} AS {query}"])

    def _columns_of(self, relation: Relation) -> tuple[Field, ...]:
        sql = f"SELECT * FROM {quote(relation.name, self.dialect)}"
        return _columns(self.caller.call(BIGTABLE, "PrepareQuery", instance_name=self.target.name, query=sql).metadata)


def _id(resource: Message) -> str:
    return str(resource.name.rpartition("/")[2])


def _parameter(value_type: Type, value: Any) -> Message:
    message = bigtable.Value()
    describe_type(value_type, message.type)
    if value is None:
        return message
    match value_type.kind:
        case Kind.TIMESTAMP:
            message.timestamp_value.seconds, message.timestamp_value.nanos = divmod(value, times.SECOND_NANOS)
        case Kind.DATE:
            message.date_value.year, message.date_value.month, message.date_value.day = times.calendar_of(value)
        case kind:
            setattr(message, _VALUE_FIELDS[kind], value)
    return message


def _columns(metadata: Message) -> tuple[Field, ...]:
    return tuple(Field(column.name, _type(column.type)) for column in metadata.proto_schema.columns)


def _type(message: Message) -> Type:
    match field := message.WhichOneof("kind"):
        case "array_type":
            return types.array_of(_type(message.array_type.element_type))
        case "map_type":
            return types.map_of(_type(message.map_type.key_type), _type(message.map_type.value_type))
        case "struct_type":
            return types.struct_of((each.field_name, _type(each.type)) for each in message.struct_type.fields)
    return Type(Kind(field.removesuffix("_type").upper()))


def _rows(columns: tuple[Field, ...], responses: Generator[Message, None, None]) -> Generator[Row, None, None]:
    """A stream is never resumed, so rows are passed on as soon as their batch is whole, without waiting for a token."""
    decoders, pieces = [_decoder(column.type) for column in columns], []
    with closing(responses):
        yield ()
        for response in responses:
            pieces.append(response.results.proto_rows_batch.batch_data)
            if response.results.HasField("batch_checksum"):
                values = bigtable.ProtoRows.FromString(b"".join(pieces)).values[:]
                pieces.clear()
                yield from zip(
                    *[map(decode, values[at :: len(decoders)]) for at, decode in enumerate(decoders)], strict=True
                )


def _decoder(value_type: Type) -> Callable[[Message], Any]:
    parts = [_decoder(part) for part in value_type.parts]

    def decode(message: Message) -> Any:
        if (field := message.WhichOneof("kind")) is None:
            return None
        value = getattr(message, field)
        match value_type.kind:
            case Kind.ARRAY:
                return list(map(parts[0], value.values))
            case Kind.STRUCT:
                return tuple(part(each) for part, each in zip(parts, value.values, strict=True))
            case Kind.MAP:
                pairs = (each.array_value.values for each in value.values)
                return {parts[0](key): parts[1](each) for key, each in pairs}
            case Kind.TIMESTAMP:
                return value.seconds * times.SECOND_NANOS + value.nanos
            case Kind.DATE:
                return times.days_of(value.year, value.month, value.day)
        return value

    return decode
