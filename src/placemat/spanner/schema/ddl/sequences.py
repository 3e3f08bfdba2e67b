"""CREATE, ALTER and DROP SEQUENCE, and the nameless sequences of identity columns."""

from typing import Any

from msgspec.structs import replace

from placemat.runtime.errors import InvalidArgument
from placemat.spanner.schema.ddl import rules
from placemat.spanner.schema.model import Schema, Sequence
from placemat.sql.syntax.ddl import tree as ddl
from placemat.sql.syntax.lexer import abbreviate
from placemat.sql.types import INT64_MAX, INT64_MIN

_OPTIONS = {"sequence_kind": str, "skip_range_min": int, "skip_range_max": int, "start_with_counter": int}


def create_sequence(schema: Schema, statement: ddl.CreateSequence) -> Schema:
    if statement.if_not_exists and find_named(schema, statement.name):
        return schema
    rules.check_new_name(schema, "Sequence", statement.name)
    return add_sequence(schema, statement.name, statement.options)


def add_sequence(schema: Schema, name: str, options: ddl.Options) -> Schema:
    """It takes the schema's `last_id`."""
    if not (options.get("sequence_kind") or schema.options.default_sequence_kind):
        raise InvalidArgument(
            "A sequence or an identity column needs a kind: give BIT_REVERSED_POSITIVE, or set the database option "
            "default_sequence_kind."
        )
    return with_options(schema, Sequence(schema.last_id + 1, name), options)


def alter_sequence(schema: Schema, statement: ddl.AlterSequence) -> Schema:
    if statement.if_exists and not find_named(schema, statement.name):
        return schema
    return with_options(schema, _sequence_named(schema, statement.name), statement.options)


def drop_sequence(schema: Schema, statement: ddl.DropSequence) -> Schema:
    if statement.if_exists and not find_named(schema, statement.name):
        return schema
    sequence = _sequence_named(schema, statement.name)
    users = [
        f"{table.name}.{column.name}"
        for table in schema.tables.values()
        for column in table.columns
        if column.default and sequence.id in column.default.sequence_ids
    ]
    rules.check_unused(f"drop sequence {sequence.name}", {"defaults use it": users})
    return rules.without(schema, sequence)


def check_kind(kind: str) -> None:
    if kind != ddl.BIT_REVERSED_POSITIVE:
        raise InvalidArgument(f"The only kind of sequence is '{ddl.BIT_REVERSED_POSITIVE}', not '{abbreviate(kind)}'.")


def with_options(schema: Schema, sequence: Sequence, options: dict[str, Any]) -> Schema:
    rules.check_options(options, _OPTIONS, (), "sequence")
    if options.get("sequence_kind") is not None:
        check_kind(options["sequence_kind"])
    least, greatest = sequence.skip_range or (None, None)
    least, greatest = options.get("skip_range_min", least), options.get("skip_range_max", greatest)
    if least is None and greatest is None:
        sequence = replace(sequence, skip_range=None)
    elif least is None or greatest is None or not INT64_MIN <= least <= greatest <= INT64_MAX:
        raise InvalidArgument("A skip range needs both its ends, as INT64 values with the lesser first.")
    else:
        sequence = replace(sequence, skip_range=(least, greatest))
    if "start_with_counter" in options:
        start = options["start_with_counter"]
        if start is not None and not 1 <= start <= INT64_MAX:
            raise InvalidArgument(f"A sequence's counter must start at a positive INT64, not {start}.")
        sequence = replace(sequence, start_counter=start, restarts=sequence.restarts + (start is not None))
    return replace(rules.with_name(schema, sequence), sequences={**schema.sequences, sequence.id: sequence})


def _sequence_named(schema: Schema, name: str) -> Sequence:
    return rules.found(find_named(schema, name), "Sequence", name)


def find_named(schema: Schema, name: str) -> Sequence | None:
    """Unlike `Schema.find_sequence`, never return that of an identity column."""
    return schema.sequences.get(schema.ids_by_name.get(name.lower(), 0))
