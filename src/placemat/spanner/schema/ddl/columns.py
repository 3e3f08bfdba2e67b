"""Defining, altering and dropping columns."""

import re
from collections.abc import Sequence
from graphlib import CycleError

from msgspec.structs import replace

from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, Unimplemented
from placemat.spanner.schema import expressions
from placemat.spanner.schema.ddl import localities, protos, rules, sequences, streams
from placemat.spanner.schema.model import (
    MAX_BYTES,
    MAX_STRING_CHARS,
    PENDING_COMMIT_TIMESTAMP,
    Column,
    Expression,
    Schema,
    Table,
)
from placemat.sql import types
from placemat.sql.syntax.ddl import tree as ddl

MAX_COLUMNS = 1024

_CONVERTIBLE_KINDS = (
    {types.Kind.STRING, types.Kind.BYTES},
    {types.Kind.PROTO, types.Kind.BYTES},
    {types.Kind.ENUM, types.Kind.INT64},
)
_OPTIONS = ("allow_commit_timestamp", "locality_group")
_PENDING_COMMIT_TIMESTAMP = r"(?i)(?:SPANNER\.)?PENDING_COMMIT_TIMESTAMP\s*\(\s*\)"


def add_columns(schema: Schema, table: Table, definitions: Sequence[ddl.ColumnDefinition]) -> Schema:
    rules.check_limit(len(table.columns) + len(definitions), MAX_COLUMNS, f"columns in table {table.name}")
    added = [_plain(schema, id_, each) for id_, each in enumerate(definitions, table.last_column_id + 1)]
    seen = {column.name.lower() for column in table.columns}
    for column in added:
        if column.name.lower() in seen:
            raise FailedPrecondition(f"Duplicate column name {table.name}.{column.name}.")
        seen.add(column.name.lower())
    table = replace(table, columns=(*table.columns, *added), last_column_id=table.last_column_id + len(added))
    schema = rules.with_table(schema, table)
    # An expression may name a column that is declared after its own.
    for column, definition in zip(added, definitions, strict=True):
        if definition.default or definition.on_update or definition.generated or definition.identity is not None:
            fibers.checkpoint()
            schema = _with_source(schema, schema.tables[table.id], column, definition)
    return schema


def add_column(schema: Schema, table: Table, definition: ddl.ColumnDefinition) -> Schema:
    if definition.primary_key:
        raise InvalidArgument(f"Cannot add a PRIMARY KEY column to the existing table {table.name}.")
    if definition.placement_key:
        raise FailedPrecondition(f"Cannot add a PLACEMENT KEY to the existing table {table.name}.")
    schema = add_columns(schema, table, [definition])
    column = schema.tables[table.id].columns[-1]
    if column.not_null and not (column.has_default or column.generated):
        raise Unimplemented(f"Cannot add NOT NULL column {column.name} to the existing table {table.name}.")
    return _rewritten(schema, table.id) if column.has_default or column.generated else schema


def _rewritten(schema: Schema, table_id: int) -> Schema:
    """Have the table's rows stored under a new id, as every one of them must change."""
    copy_id = schema.last_id + 1
    return replace(rules.with_table(schema, replace(schema.tables[table_id], copy_id=copy_id)), last_id=copy_id)


def alter_column(schema: Schema, table: Table, action: ddl.ColumnAction) -> Schema:
    if isinstance(action, ddl.RedefineColumn):
        return _redefine(schema, table, action.column)
    old = rules.column_named(table, action.name)
    if isinstance(action, ddl.ChangeColumn):
        return _redefine(schema, table, _changed_definition(schema, old, action))
    if isinstance(action, ddl.AlterIdentity):
        if old.identity_id is None:
            raise InvalidArgument(f"Column {table.name}.{old.name} is not an identity column.")
        return sequences.with_options(schema, schema.sequences[old.identity_id], action.options)
    if isinstance(action, ddl.SetColumnOptions):
        new = _with_options(schema, old, action.options)
        _check_unpinned(schema, table, old, new)
    elif isinstance(action, ddl.SetOnUpdate):
        new = _with_on_update(old, action.on_update)
    elif old.generated or old.identity_id:
        raise FailedPrecondition(f"{table.name}.{old.name} is generated or an identity column, so it has no DEFAULT.")
    else:
        new = replace(old, default=_default(schema, table, old, action.default))
    return _with_column(schema, table, new)


def _changed_definition(schema: Schema, old: Column, change: ddl.ChangeColumn) -> ddl.ColumnDefinition:
    return replace(
        change.typed or ddl.ColumnDefinition(old.name, old.type, old.length, False, False, False, {}),
        not_null=old.not_null if change.not_null is None else change.not_null,
        default=old.default and old.default.text,
        generated=old.generated and old.generated.text,
        stored=old.stored,
        on_update=PENDING_COMMIT_TIMESTAMP.text if old.stamped_on_update else None,
        identity=dict(schema.sequences[old.identity_id].options) if old.identity_id else None,
    )


def drop_column(schema: Schema, table: Table, name: str) -> Schema:
    column = rules.column_named(table, name)
    what = f"drop column {table.name}.{column.name}"
    if column in table.key_columns:
        raise InvalidArgument(f"Cannot {what}: it is part of the primary key.")
    if column.id == table.placement_key_id:
        raise FailedPrecondition(f"Cannot {what}: it is the PLACEMENT KEY.")
    if table.deletion_policy and table.deletion_policy.column_id == column.id:
        raise InvalidArgument(f"Cannot {what}: the row deletion policy uses it.")
    watchers = {"change streams name it": streams.naming(schema, table, column)}
    rules.check_unused(what, _users(schema, table, column) | _indexes_using(schema, table, column) | watchers)
    schema = rules.without_grants(schema, table.id, [column.id])
    schema = rules.with_table(schema, replace(table, columns=rules.less_one(table.columns, column)))
    return without_identity(schema, column)


def without_identity(schema: Schema, column: Column) -> Schema:
    return rules.without(schema, schema.sequences[column.identity_id]) if column.identity_id else schema


def check_key_columns(table: Table) -> None:
    """A write must be able to work out its row's key from the values that it is given."""
    for column in table.key_columns:
        if column.stamped_on_update:
            raise InvalidArgument(f"Column {column.name} is in the primary key, so it cannot have ON UPDATE.")
        if column.generated:
            inputs = [table.column(column_id) for column_id in column.generated.column_ids]
            outside = [each for each in inputs if each not in table.key_columns]
            if not column.stored or any(each.generated for each in inputs):
                raise InvalidArgument(f"The generated key {column.name} must be STORED, and use no generated column.")
            if len(outside) > 1 or any(each.has_default for each in outside):
                raise InvalidArgument(
                    f"The generated key {column.name} can use one column outside the key, which must have no default."
                )


def _plain(schema: Schema, column_id: int, definition: ddl.ColumnDefinition) -> Column:
    """Return the column without its default, its identity or its expression."""
    name, type_, length = definition.name, protos.resolved(schema, definition.type), definition.length
    rules.check_name("Column", name)
    most = MAX_STRING_CHARS if type_.contains(types.Kind.STRING) else MAX_BYTES
    if length is not None and not 1 <= length <= most:
        raise InvalidArgument(f"The length of column {name} must be from 1 to {most}, or MAX, not {length}.")
    if definition.generated and not definition.stored and (definition.not_null or length):
        raise InvalidArgument(f"Generated column {name} must be STORED to be NOT NULL, or to have a length but MAX.")
    column = Column(column_id, name, type_, length, definition.not_null, hidden=definition.hidden)
    return _with_options(schema, _with_on_update(column, definition.on_update), definition.options)


def _with_on_update(column: Column, text: str | None) -> Column:
    if text is not None and not re.fullmatch(_PENDING_COMMIT_TIMESTAMP, text):
        raise InvalidArgument(f"The ON UPDATE of {column.name} can only be {PENDING_COMMIT_TIMESTAMP.text}.")
    return replace(column, stamped_on_update=text is not None)


def _with_options(schema: Schema, column: Column, options: ddl.Options) -> Column:
    column = localities.assigned(schema, column, options, allow_commit_timestamp=bool)
    allowed = bool(options.get("allow_commit_timestamp", column.allow_commit_timestamp))
    if allowed and column.type != types.TIMESTAMP:
        raise FailedPrecondition(f"allow_commit_timestamp needs a TIMESTAMP, but {column.name} has type {column.type}.")
    return replace(column, allow_commit_timestamp=allowed)


def _with_source(schema: Schema, table: Table, column: Column, definition: ddl.ColumnDefinition) -> Schema:
    """Put a plain column in place, with whatever its definition says about where its values come from."""
    former_identity_id = table.column(column.id).identity_id
    if definition.generated:
        what = f"generated column {table.name}.{column.name}"
        generated = expressions.analyse(schema, table, definition.generated, column.type, what, is_default=False)
        column = replace(column, generated=generated, stored=definition.stored)
    elif definition.identity is None:
        column = replace(column, default=_default(schema, table, column, definition.default))
    elif column.type != types.INT64:
        raise InvalidArgument(f"The identity column {table.name}.{column.name} must be an INT64.")
    elif former_identity_id is None:
        schema = sequences.add_sequence(schema, "", definition.identity)
        column = replace(column, identity_id=schema.last_id)
    else:
        sequence = schema.sequences[former_identity_id]
        options: ddl.Options = {"skip_range_min": None, "skip_range_max": None, **definition.identity}
        # Repeating the start, as one must to change NOT NULL, does not send the counter back.
        if options.get("start_with_counter") == sequence.start_counter:
            options.pop("start_with_counter", None)
        schema = sequences.with_options(schema, sequence, options)
        column = replace(column, identity_id=sequence.id)
    return _with_column(schema, table, column)


def _default(schema: Schema, table: Table, column: Column, text: str | None) -> Expression | None:
    if text is None:
        return None
    if re.fullmatch(_PENDING_COMMIT_TIMESTAMP, text):
        return PENDING_COMMIT_TIMESTAMP
    what = f"the default of {table.name}.{column.name}"
    return expressions.analyse(schema, table, text, column.type, what, is_default=True)


def _with_column(schema: Schema, table: Table, column: Column) -> Schema:
    name = f"{table.name}.{column.name}"
    if column.default and column.allow_commit_timestamp != (column.default == PENDING_COMMIT_TIMESTAMP):
        raise FailedPrecondition(
            f"The default of {name} can be {PENDING_COMMIT_TIMESTAMP.text} if it has allow_commit_timestamp, and "
            "anything else if it does not."
        )
    if column.stamped_on_update and column.default != PENDING_COMMIT_TIMESTAMP:
        raise FailedPrecondition(f"{name} has ON UPDATE, so it needs the same expression as its DEFAULT.")
    if column.generated and column.allow_commit_timestamp:
        raise FailedPrecondition(f"The generated column {name} cannot have allow_commit_timestamp.")
    table = rules.with_column(table, column)
    try:
        if table.generated_columns or column.stamped_on_update:
            check_key_columns(table)
    except CycleError:
        raise FailedPrecondition(f"The generated column {name} depends on itself.") from None
    return rules.with_table(schema, table)


def _redefine(schema: Schema, table: Table, definition: ddl.ColumnDefinition) -> Schema:
    old = rules.column_named(table, definition.name)
    new = replace(_plain(schema, old.id, definition), name=old.name, hidden=old.hidden or definition.hidden)
    kept = {name: getattr(old, name) for name in _OPTIONS if name not in definition.options}
    new = replace(new, **kept)
    refusal = f"Cannot change column {table.name}.{old.name}"
    if definition.primary_key or (definition.placement_key and old.id != table.placement_key_id):
        raise InvalidArgument(f"{refusal} into a key.")
    if (definition.generated is None, definition.stored) != (old.generated is None, old.stored):
        raise InvalidArgument(f"{refusal} in whether it is generated, or STORED.")
    if old.generated and (definition.generated, new.type) != (old.generated.text, old.type):
        users = _users(schema, table, old) | _indexes_using(schema, table, old)
        is_policy = table.deletion_policy and table.deletion_policy.column_id == old.id
        if old.stored or is_policy or old.id == table.placement_key_id or any(users.values()):
            raise InvalidArgument(f"{refusal} in its type or its expression, as it is STORED or something uses it.")
    elif new.type != old.type and not _is_convertible(old.type, new.type):
        raise InvalidArgument(
            f"{refusal} from {old.type} to {new.type}: BYTES can be exchanged with STRING or a proto, and INT64 with "
            "an enum."
        )
    _check_unpinned(schema, table, old, new)
    schema = _with_source(schema, table, new, definition)
    if schema.tables[table.id].column(old.id).needs_new_values(old):
        schema = _rewritten(schema, table.id)
    return schema if definition.identity is not None else without_identity(schema, old)


def _is_convertible(old: types.Type, new: types.Type) -> bool:
    if old.kind is new.kind is types.Kind.ARRAY:
        old, new = old.element, new.element
    return any({old.kind, new.kind} <= kinds for kinds in _CONVERTIBLE_KINDS)


def _check_unpinned(schema: Schema, table: Table, old: Column, new: Column) -> None:
    what = f"change column {table.name}.{old.name}"
    if reason := _what_pins(schema, table, old, new):
        raise FailedPrecondition(f"Cannot {what}: {reason}.")
    if new.type != old.type or new.allow_commit_timestamp > old.allow_commit_timestamp:
        rules.check_unused(what, _users(schema, table, old))


def _what_pins(schema: Schema, table: Table, old: Column, new: Column) -> str | None:
    """Say why the column must stay as it is, if it must."""
    retyped, renulled = new.type != old.type, new.not_null != old.not_null
    if old.id == table.placement_key_id and (retyped or renulled):
        return "a PLACEMENT KEY is a STRING that is NOT NULL"
    if new.not_null and renulled and new.type.kind is types.Kind.ARRAY:
        return "an ARRAY can be made NOT NULL only when its table is created"
    if old in table.key_columns:
        parent = schema.parent(table)
        is_shared = table.child_ids or (parent and table.key_columns.index(old) < len(parent.key))
        if renulled or retyped:
            return "only the length of a key column can change"
        if is_shared and new.length != old.length:
            return "interleaved tables share it"
    for index in schema.indexes_on(table):
        is_keyed = not index.managed and any(old.id == part.column_id for part in index.key)
        if (retyped and old.id in index.column_ids) or (renulled and is_keyed):
            return f"index {index.name} uses it"
    return None


def _users(schema: Schema, table: Table, column: Column) -> dict[str, list[str]]:
    keys = [key for key in table.foreign_keys if column.id in key.column_ids]
    keys += [key for _, key in schema.references_to(table) if column.id in key.referenced_ids]
    return {
        "generated columns use it": [
            other.name for other in table.columns if other.generated and column.id in other.generated.column_ids
        ],
        "checks use it": [check.name for check in table.checks if column.id in check.condition.column_ids],
        "foreign keys use it": [key.name for key in keys],
    }


def _indexes_using(schema: Schema, table: Table, column: Column) -> dict[str, list[str]]:
    return {"indexes use it": [index.name for index in schema.indexes_on(table) if column.id in index.column_ids]}
