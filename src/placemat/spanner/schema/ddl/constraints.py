"""Adding and dropping checks and foreign keys, with the managed indexes that back the latter."""

from collections.abc import Sequence
from hashlib import blake2b

from msgspec.structs import replace

from placemat.runtime.errors import FailedPrecondition, InvalidArgument, NotFound
from placemat.spanner.schema import expressions
from placemat.spanner.schema.ddl import indexes, rules
from placemat.spanner.schema.model import Check, Column, ForeignKey, Schema, Table, beside, short_name
from placemat.sql import types
from placemat.sql.syntax.ddl import tree as ddl
from placemat.sql.syntax.lexer import abbreviate

_MAX_STEM_CHARS = 100


def add_constraint(schema: Schema, table: Table, definition: ddl.Check | ddl.ForeignKey) -> Schema:
    if definition.name is not None:
        rules.check_name("Constraint", definition.name)
        definition = replace(definition, name=beside(table.name, definition.name))
        rules.check_new_name(schema, "Constraint", str(definition.name))
    if isinstance(definition, ddl.Check):
        return _add_check(schema, table, definition)
    return _add_foreign_key(schema, table, definition)


def drop_constraint(schema: Schema, table: Table, name: str) -> Schema:
    constraint_id = schema.ids_by_name.get(beside(table.name, name).lower())
    for check in table.checks:
        if check.id == constraint_id:
            table = replace(table, checks=rules.less_one(table.checks, check))
            return rules.without(rules.with_table(schema, table), check)
    for key in table.foreign_keys:
        if key.id == constraint_id:
            return _drop_foreign_key(schema, table, key)
    raise NotFound(f"Constraint not found in table {table.name}: {abbreviate(name)}.")


def _add_check(schema: Schema, table: Table, definition: ddl.Check) -> Schema:
    name = definition.name or _new_name(schema, "CK", table)
    condition = expressions.analyse(schema, table, definition.condition, types.BOOL, f"check {name}", is_default=False)
    varying = {column.id for column in table.columns if not column.generated}
    for column in table.generated_columns:
        if column.generated and not varying.isdisjoint(column.generated.column_ids):
            varying.add(column.id)
    if varying.isdisjoint(condition.column_ids):
        raise InvalidArgument(f"Check {name} must depend on a column that is not generated.")
    check = Check(schema.last_id + 1, name, definition.name is not None, condition)
    return rules.with_table(rules.with_name(schema, check), replace(table, checks=(*table.checks, check)))


def _add_foreign_key(schema: Schema, table: Table, definition: ddl.ForeignKey) -> Schema:
    referenced = rules.table_named(schema, definition.referenced_table)
    name = definition.name or _new_name(schema, "FK", table, short_name(referenced.name))
    ours = rules.distinct_columns(table, definition.columns, f"Foreign key {name}")
    theirs = rules.distinct_columns(referenced, definition.referenced_columns, f"Foreign key {name}")
    _check_columns(name, ours, theirs)
    if definition.cascades and not definition.enforced:
        raise InvalidArgument(f"Foreign key {name} is NOT ENFORCED, so it cannot have ON DELETE CASCADE.")
    index_id = unique_index_id = None
    if {*theirs} != {*referenced.key_columns}:
        schema, unique_index_id = _backing_index(schema, referenced.id, theirs, unique=True)
    if definition.enforced and {*ours} != {*table.key_columns[: len(ours)]}:
        schema, index_id = _backing_index(schema, table.id, ours, unique=False)
    key = ForeignKey(
        id=schema.last_id + 1,
        name=name,
        is_named=definition.name is not None,
        column_ids=tuple(column.id for column in ours),
        referenced_table_id=referenced.id,
        referenced_ids=tuple(column.id for column in theirs),
        cascades=definition.cascades,
        enforced=definition.enforced,
        index_id=index_id,
        unique_index_id=unique_index_id,
    )
    table = schema.tables[table.id]
    schema = rules.with_table(rules.with_name(schema, key), replace(table, foreign_keys=(*table.foreign_keys, key)))
    referenced = schema.tables[referenced.id]
    return rules.with_table(schema, replace(referenced, referrer_ids=(*referenced.referrer_ids, table.id)))


def _check_columns(name: str, ours: Sequence[Column], theirs: Sequence[Column]) -> None:
    if len(ours) != len(theirs):
        raise FailedPrecondition(f"Foreign key {name} has {len(ours)} columns, but references {len(theirs)}.")
    for our, their in zip(ours, theirs, strict=True):
        pair = f"Foreign key {name} cannot have {our.name} reference {their.name}"
        if our.type != their.type:
            raise FailedPrecondition(f"{pair}: their types are {our.type} and {their.type}.")
        if our.type.kind in rules.UNKEYABLE:
            raise FailedPrecondition(f"{pair}: the type {our.type} cannot be in a key.")
        if our.allow_commit_timestamp or their.allow_commit_timestamp:
            raise FailedPrecondition(f"{pair}: neither may have allow_commit_timestamp.")
        if any(column.generated and not column.stored for column in (our, their)):
            raise FailedPrecondition(f"{pair}: a generated column must be STORED.")


def _backing_index(schema: Schema, table_id: int, columns: Sequence[Column], *, unique: bool) -> tuple[Schema, int]:
    """Find or add a managed index on these columns. It is global, and so lives in the default placement."""
    table = schema.tables[table_id]
    for index in schema.indexes_on(table):
        if index.managed and index.unique == unique and [table.column(p.column_id) for p in index.key] == columns:
            return schema, index.id
    names = [column.name for column in columns]
    name = _new_name(schema, "IDX", table, *names, "U" if unique else "N")
    statement = ddl.CreateIndex(name, False, unique, True, table.name, tuple(map(ddl.KeyPart, names)), (), (), None)
    schema = indexes.add_index(schema, table, statement, managed=True)
    return schema, schema.last_id


def _drop_foreign_key(schema: Schema, table: Table, key: ForeignKey) -> Schema:
    schema = rules.with_table(schema, replace(table, foreign_keys=rules.less_one(table.foreign_keys, key)))
    referenced = schema.tables[key.referenced_table_id]
    referenced = replace(referenced, referrer_ids=rules.less_one(referenced.referrer_ids, table.id))
    schema = rules.without(rules.with_table(schema, referenced), key)
    in_use = {other.index_id for other in schema.tables[table.id].foreign_keys}
    in_use |= {other.unique_index_id for _, other in schema.references_to(referenced)}
    for index_id in (key.index_id, key.unique_index_id):
        if index_id is not None and index_id not in in_use:
            schema = rules.without(schema, schema.indexes[index_id])
    return schema


def _new_name(schema: Schema, prefix: str, table: Table, *parts: str) -> str:
    """The same statements always lead to the same names, which a migration that resumes relies on."""
    stem = "_".join([prefix, short_name(table.name), *parts])
    stem = beside(table.name, f"{stem[:_MAX_STEM_CHARS]}_{blake2b(stem.encode(), digest_size=8).hexdigest().upper()}")
    number = 1
    while f"{stem}_{number}".lower() in schema.ids_by_name:
        number += 1
    return f"{stem}_{number}"
