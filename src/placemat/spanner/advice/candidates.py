"""The indexes worth pricing for what a plan asks of a table. Nothing here says which is best."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from msgspec import Struct

from placemat.spanner.query.paths import Path
from placemat.spanner.schema.ddl.apply import apply
from placemat.spanner.schema.ddl.placements import Partitions
from placemat.spanner.schema.ddl.rules import UNKEYABLE
from placemat.spanner.schema.model import IndexKind, KeyPart, Schema, Table, beside, short_name
from placemat.sql.dialect import Dialect
from placemat.sql.syntax.ddl import tree as ddl

_MAX_STEM_CHARS = 100


class Need(Struct, frozen=True):
    """What one scan wants, in column ids."""

    equal: tuple[int, ...]
    then: tuple[KeyPart, ...]
    """The order that would save a sort, or else a column with a range."""
    read: frozenset[int]

    @staticmethod
    def of(path: Path) -> "Need":
        request, columns = path.request, path.visit.keyspace.table.columns
        keyable = [at for at in sorted(request.constraints) if columns[at].type.kind not in UNKEYABLE]
        equal = [at for at in keyable if request.constraints[at].points is not None]
        order = [
            KeyPart(columns[part.column].id, part.descending) for part in request.order if part.column not in equal
        ]
        if any(columns[part.column].type.kind in UNKEYABLE for part in request.order):
            order = []
        ranged = [KeyPart(columns[at].id) for at in keyable if at not in equal]
        read = frozenset(columns[each.column].id for each in request.reads)
        return Need(tuple(columns[at].id for at in equal), tuple(order or ranged[:1]), read)


class Sketch(Struct, frozen=True):
    """An index that has no name yet."""

    kind: IndexKind
    key: tuple[KeyPart, ...]
    stored_ids: tuple[int, ...] = ()
    parent_id: int | None = None
    """Of a local index."""
    unique: bool = False


Move = tuple[Sketch, ...]
"""Indexes on one table that are priced together, as some are of use only in pairs."""


def plain_moves(schema: Schema, table: Table, need: Need) -> Iterator[Move]:
    """Yield the indexes that take nothing to be unique."""
    key = (*map(KeyPart, need.equal), *need.then)
    yield from ((sketch,) for sketch in (*_global(table, key, need.read), *_placed(schema, table, key, need.equal)))
    for index in schema.indexes_on(table):
        if index.unique and {part.column_id for part in index.key} <= {*need.equal}:
            yield from ((sketch,) for sketch in _placed(schema, table, index.key, ()))


def unique_moves(schema: Schema, table: Table, column_ids: Sequence[int], needs: Iterable[Need]) -> Iterator[Move]:
    """Yield the ways to hold some columns unique, with and without the second index of a local-first lookup."""
    key = tuple(map(KeyPart, column_ids))
    read = frozenset().union(*(need.read for need in needs if {*column_ids} <= {*need.equal}))
    for unique in _global(table, key, read, unique=True):
        yield (unique,)
        yield from ((unique, sketch) for sketch in _placed(schema, table, key, ()))


def _global(table: Table, key: tuple[KeyPart, ...], read: frozenset[int], unique: bool = False) -> Iterator[Sketch]:
    """Bare, knowing where its rows are, and covering the query."""
    held = {part.column_id for part in (*key, *table.key)}
    for stored in (frozenset(), {table.placement_key_id} & table.positions.keys(), read):
        yield Sketch(IndexKind.GLOBAL, key, tuple(id_ for id_ in table.positions if id_ in stored - held), None, unique)


def _placed(schema: Schema, table: Table, key: tuple[KeyPart, ...], equal: Sequence[int]) -> Iterator[Sketch]:
    """Under each ancestor that the query names or that is a location, and under the managed root."""

    def led_by(prefix: Sequence[KeyPart]) -> tuple[KeyPart, ...]:
        ids = {part.column_id for part in prefix}
        return (*prefix, *(part for part in key if part.column_id not in ids))

    for ancestor in map(schema.tables.__getitem__, table.ancestor_ids):
        prefix = table.key[: len(ancestor.key)]
        is_location = [part.column_id for part in ancestor.key] == [ancestor.placement_key_id]
        if is_location or all(part.column_id in equal for part in prefix):
            yield Sketch(IndexKind.LOCAL, led_by(prefix), parent_id=ancestor.id)
    if table.placement_key_id is not None:
        yield Sketch(IndexKind.REMOTE, led_by([KeyPart(table.placement_key_id)]))


def with_index(schema: Schema, table: Table, sketch: Sketch, partitions: Partitions) -> Schema:
    """Raise if the schema's rules do not allow it."""
    is_postgres = schema.dialect is Dialect.POSTGRESQL
    if sketch.kind is IndexKind.REMOTE and schema.managed_root is None:
        options: ddl.Options = {"auto_managed_root_placement_table_name": _free_name(schema, ["placement", "root"])}
        schema = apply(schema, ddl.AlterDatabase("", options), partitions)
    parent = schema.managed_root if sketch.kind is IndexKind.REMOTE else schema.tables.get(sketch.parent_id or 0)
    columns = [table.column(part.column_id) for part in sketch.key]
    named = [column.name for column in columns[len(parent.key) if parent else 0 :]]
    kind = [sketch.kind.value.lower()] if parent else []
    statement = ddl.CreateIndex(
        name=_free_name(schema, [short_name(table.name), "by", *named, *kind], table.name),
        if_not_exists=False,
        unique=sketch.unique,
        null_filtered=False,
        table=table.name,
        key=tuple(
            ddl.KeyPart(column.name, part.descending, is_postgres)
            for column, part in zip(columns, sketch.key, strict=True)
        ),
        storing=tuple(table.column(column_id).name for column_id in sketch.stored_ids),
        # Otherwise only one row could lack a value.
        where_not_null=tuple(column.name for column in columns if sketch.unique and not column.not_null),
        interleave_in=parent.name if parent else None,
    )
    return apply(schema, statement, partitions)


def _free_name(schema: Schema, words: list[str], neighbour: str = "") -> str:
    """Return a name in the same named schema as `neighbour`, and in its style."""
    if schema.dialect is Dialect.POSTGRESQL or short_name(neighbour).islower():
        stem = "_".join(words)[: _MAX_STEM_CHARS // 2]
    else:
        stem = "".join(part[:1].upper() + part[1:] for part in "_".join(words).split("_"))[:_MAX_STEM_CHARS]
    names = (beside(neighbour, f"{stem}{number if number > 1 else ''}") for number in count(1))
    return next(name for name in names if name.lower() not in schema.ids_by_name)
