"""A change stream's read function, as the SQL engine sees it. A scan of it takes a `StreamReader` as its context."""

from collections.abc import Iterator, Mapping
from typing import Any, Final, Protocol

from placemat.spanner.schema.model import ChangeStream, Schema
from placemat.sql import catalog
from placemat.sql.dialect import Dialect
from placemat.sql.table_functions import FunctionParameter, TableFunction
from placemat.sql.types import BOOL, INT64, JSON, STRING, TIMESTAMP, Kind, Type, array_of, struct_of


def _structs(**fields: Type) -> Type:
    return array_of(struct_of(fields.items()))


CHANGE_RECORD: Final = _structs(
    data_change_record=_structs(
        commit_timestamp=TIMESTAMP,
        record_sequence=STRING,
        server_transaction_id=STRING,
        is_last_record_in_transaction_in_partition=BOOL,
        table_name=STRING,
        column_types=_structs(name=STRING, type=JSON, is_primary_key=BOOL, ordinal_position=INT64),
        mods=_structs(keys=JSON, new_values=JSON, old_values=JSON),
        mod_type=STRING,
        value_capture_type=STRING,
        number_of_records_in_transaction=INT64,
        number_of_partitions_in_transaction=INT64,
        transaction_tag=STRING,
        is_system_transaction=BOOL,
    ),
    heartbeat_record=_structs(timestamp=TIMESTAMP),
    child_partitions_record=_structs(
        start_timestamp=TIMESTAMP,
        record_sequence=STRING,
        child_partitions=_structs(token=STRING, parent_partition_tokens=array_of(STRING)),
    ),
)
PARAMETERS: Final = (
    FunctionParameter("start_timestamp", TIMESTAMP),
    FunctionParameter("end_timestamp", TIMESTAMP, optional=True),
    FunctionParameter("partition_token", STRING, optional=True),
    FunctionParameter("heartbeat_milliseconds", INT64, optional=True),
    FunctionParameter("read_options", array_of(STRING), optional=True),
)


class StreamReader(Protocol):
    def values(self, stream: ChangeStream, arguments: Mapping[str, Any]) -> Iterator[list[Any]]:
        """Yield, in batches, the values of the function's one column."""


class StreamTable:
    """A `catalog.Table`."""

    def __init__(self, schema: Schema, stream: ChangeStream) -> None:
        self.stream = stream
        self.name = schema.read_function_name(stream)
        self.primary_key = ()
        if schema.dialect is Dialect.POSTGRESQL:
            self.columns = [catalog.Column(self.name.removeprefix("spanner."), Type(Kind.PG_JSONB))]
        else:
            self.columns = [catalog.Column("ChangeRecord", CHANGE_RECORD)]

    def choose_path(self, request: catalog.ScanRequest) -> catalog.AccessPath:
        def scan(
            reader: StreamReader, ranges: object, reverse: bool, hint: object, arguments: Mapping[str, Any]
        ) -> Iterator[list[catalog.Row]]:
            for values in reader.values(self.stream, arguments):
                yield [(value,) * len(request.reads) for value in values]

        return catalog.AccessPath(self.name, scan)


def read_function(schema: Schema, stream: ChangeStream) -> TableFunction:
    return TableFunction(PARAMETERS, StreamTable(schema, stream))
