"""The schema of one database, as immutable values.

A DDL statement makes a new `Schema` that shares every object it did not touch, so a transaction keeps the version it
began with at no cost, and `is` tells whether a table changed between two versions.

Objects refer to each other by id. Columns draw their ids from their table's counter, and everything else from the
schema's. No id is ever used again, so bytes stored under a dropped object's id can never be mistaken for data.
Names keep their case, and match without regard to it.
"""

from enum import Enum
from functools import cached_property
from graphlib import TopologicalSorter

from msgspec import Struct

from placemat.sql.dialect import Dialect
from placemat.sql.types import Type

DEFAULT_PLACEMENT = "default"
DEFAULT_PARTITION = "default"

MAX_STRING_CHARS = 2_621_440
MAX_BYTES = 10_485_760


class Expression(Struct, frozen=True, omit_defaults=True):
    """As written, with what it names. Columns and sequences cannot be renamed, so the text keeps its meaning."""

    text: str
    column_ids: tuple[int, ...] = ()
    sequence_ids: tuple[int, ...] = ()


PENDING_COMMIT_TIMESTAMP = Expression("PENDING_COMMIT_TIMESTAMP()")


class Column(Struct, frozen=True, omit_defaults=True):
    id: int
    """From 1, within its table."""
    name: str
    type: Type
    length: int | None = None
    """The most characters of a STRING, or bytes of a BYTES, or of each such element of an ARRAY. None is MAX."""
    not_null: bool = False
    allow_commit_timestamp: bool = False
    default: Expression | None = None
    identity_id: int | None = None
    """The sequence that gives an identity column its default."""
    generated: Expression | None = None
    stored: bool = False
    """Whether it was declared STORED. That decides what DDL may do to it: every generated value is kept in its row."""
    hidden: bool = False

    @property
    def has_default(self) -> bool:
        return self.default is not None or self.identity_id is not None


class Check(Struct, frozen=True):
    id: int
    name: str
    is_named: bool
    """Whether the user chose the name."""
    condition: Expression


class ForeignKey(Struct, frozen=True):
    id: int
    name: str
    is_named: bool
    column_ids: tuple[int, ...]
    referenced_table_id: int
    referenced_ids: tuple[int, ...]
    cascades: bool
    enforced: bool
    index_id: int | None
    """The managed index that finds the referencing rows. None if the primary key does, or nothing needs to."""
    unique_index_id: int | None
    """The managed index that finds the referenced row. None if the primary key does."""


class DeletionPolicy(Struct, frozen=True):
    column_id: int
    days: int


class KeyPart(Struct, frozen=True, omit_defaults=True):
    column_id: int
    descending: bool = False
    null_is_greatest: bool = False
    """As declared, in the PostgreSQL dialect. In a stored key NULL is always the least value."""


class Interleave(Enum):
    """How a table's rows are tied to its parent's. Under all three they are stored with it."""

    LOOSE = "IN"
    """The parent row need not exist."""
    NO_ACTION = "NO ACTION"
    """The parent row must exist, and cannot be deleted before its children."""
    CASCADE = "CASCADE"
    """The parent row must exist, and deleting it deletes its children."""


class Table(Struct, frozen=True, omit_defaults=True, dict=True):
    id: int
    name: str
    columns: tuple[Column, ...]
    """In the order declared. Dropping one shifts the positions of those after it, but not their ids."""
    key: tuple[KeyPart, ...]
    last_column_id: int
    ancestor_ids: tuple[int, ...] = ()
    """From the root down to the parent. Each one's key is a prefix of this table's."""
    interleave: Interleave | None = None
    child_ids: tuple[int, ...] = ()
    index_ids: tuple[int, ...] = ()
    """The indexes on this table, wherever they are interleaved."""
    placement_key_id: int | None = None
    """The column that names each row's placement. Only a root table has one."""
    placed: bool = False
    """Whether it, or its root, has a placement key. Any other table lives in the default placement."""
    managed: bool = False
    """Whether it is the root placement table, whose rows follow the placements and which users cannot write."""
    checks: tuple[Check, ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    referrer_ids: tuple[int, ...] = ()
    """For each foreign key that references this table, the table that has it."""
    deletion_policy: DeletionPolicy | None = None

    @property
    def parent_id(self) -> int | None:
        return self.ancestor_ids[-1] if self.ancestor_ids else None

    @property
    def root_id(self) -> int:
        return self.ancestor_ids[0] if self.ancestor_ids else self.id

    @cached_property
    def positions(self) -> dict[int, int]:
        """Each column's place in `columns`, by its id."""
        return {column.id: position for position, column in enumerate(self.columns)}

    @cached_property
    def key_columns(self) -> tuple[Column, ...]:
        return tuple(self.column(part.column_id) for part in self.key)

    @cached_property
    def generated_columns(self) -> tuple[Column, ...]:
        """Each comes after those that it is computed from."""
        inputs = {column.id: column.generated.column_ids for column in self.columns if column.generated}
        return tuple(self.column(id_) for id_ in TopologicalSorter(inputs).static_order() if id_ in inputs)

    @property
    def placement_key(self) -> Column | None:
        return None if self.placement_key_id is None else self.column(self.placement_key_id)

    def column(self, column_id: int) -> Column:
        return self.columns[self.positions[column_id]]

    def find_column(self, name: str) -> Column | None:
        return self._by_name.get(name.lower())

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {column.name.lower(): column for column in self.columns}


class IndexKind(Enum):
    GLOBAL = "GLOBAL"
    """Not interleaved. It lives in the default placement."""
    LOCAL = "LOCAL"
    """Interleaved in its table or an ancestor, so each entry lives with the row that it points to."""
    REMOTE = "REMOTE"
    """Interleaved in any other table. If rows are placed, that is the managed root table, the indexed table has the
    placement key, and the index begins with it: so here too each entry lives in its row's placement."""


class Index(Struct, frozen=True, omit_defaults=True):
    """All its columns are columns of the indexed table."""

    id: int
    name: str
    table_id: int
    kind: IndexKind
    key: tuple[KeyPart, ...]
    """As declared. UNIQUE holds over these."""
    entry_key: tuple[KeyPart, ...]
    """`key`, and then whatever it lacks of the table's key: what orders and identifies an entry."""
    stored_ids: tuple[int, ...] = ()
    parent_id: int | None = None
    """The table that it is interleaved in, unless it is global."""
    unique: bool = False
    null_filtered: bool = False
    where_not_null_ids: tuple[int, ...] = ()
    managed: bool = False
    """Whether it backs foreign keys, and comes and goes with them."""

    @property
    def column_ids(self) -> tuple[int, ...]:
        """Everything that an entry holds: `entry_key`, then the stored columns."""
        return (*(part.column_id for part in self.entry_key), *self.stored_ids)

    @property
    def required_ids(self) -> frozenset[int]:
        """A row with NULL in any of these columns has no entry, whether by NULL_FILTERED or by WHERE."""
        filtered_key = self.key if self.null_filtered else ()
        return frozenset((*self.where_not_null_ids, *(part.column_id for part in filtered_key)))


class Sequence(Struct, frozen=True, omit_defaults=True):
    id: int
    name: str
    """Empty for that of an identity column."""
    start_counter: int | None = None
    skip_range: tuple[int, int] | None = None
    """The least and the greatest of the values that it never gives."""
    restarts: int = 0
    """How often DDL has set its counter. Each time, it begins a new one."""


class View(Struct, frozen=True):
    id: int
    name: str
    security: str
    query: str
    columns: tuple[Column, ...] = ()
    source_ids: tuple[int, ...] = ()
    """The tables, views and sequences that it reads, directly or not."""


class Placement(Struct, frozen=True, omit_defaults=True):
    id: int
    name: str
    partition: str
    """The short id of its instance partition."""
    default_leader: str | None = None
    read_lease_regions: tuple[str, ...] = ()


class Options(Struct, frozen=True, omit_defaults=True):
    """The database's options, by their names in DDL. None is not set."""

    auto_managed_root_placement_table_name: str | None = None
    default_leader: str | None = None
    default_sequence_kind: str | None = None
    opt_in_dataplacement_preview: bool | None = None
    per_placement_routing_metadata: bool | None = None
    read_lease_regions: str | None = None
    version_retention_period: str | None = None


class Schema(Struct, frozen=True):
    """`Schema()` is that of a new database. Its dicts are in order of id, and are never modified."""

    version: int = 0
    last_id: int = 0
    tables: dict[int, Table] = {}
    indexes: dict[int, Index] = {}
    sequences: dict[int, Sequence] = {}
    views: dict[int, View] = {}
    ids_by_name: dict[str, int] = {}
    """Tables, indexes, constraints, sequences and views, which share a namespace, by lower-case name."""
    placements: tuple[Placement, ...] = (Placement(0, DEFAULT_PLACEMENT, DEFAULT_PARTITION),)
    """The default placement is first, and has the database's leader and read leases."""
    options: Options = Options()
    retention_seconds: int = 3600
    """The value of `version_retention_period`."""
    dialect: Dialect = Dialect.SPANNER
    database_id: str = ""
    """Only in the PostgreSQL dialect, where it names the catalog."""

    def find_table(self, name: str) -> Table | None:
        return self.tables.get(self.ids_by_name.get(name.lower(), 0))

    def find_index(self, name: str) -> Index | None:
        return self.indexes.get(self.ids_by_name.get(name.lower(), 0))

    def find_view(self, name: str) -> View | None:
        return self.views.get(self.ids_by_name.get(name.lower(), 0))

    def find_sequence(self, path: tuple[str, ...]) -> Sequence | None:
        """A path is the name of a sequence, or those of a table and its identity column."""
        if len(path) == 1:
            return self.sequences.get(self.ids_by_name.get(path[0].lower(), 0))
        table = self.find_table(path[0]) if len(path) == 2 else None
        column = table.find_column(path[1]) if table else None
        return self.sequences.get(column.identity_id or 0) if column else None

    def find_placement(self, name: str) -> Placement | None:
        name = name.lower()
        return next((placement for placement in self.placements if placement.name.lower() == name), None)

    def parent(self, child: Table | Index) -> Table | None:
        return None if child.parent_id is None else self.tables[child.parent_id]

    def root(self, table: Table) -> Table:
        return self.tables[table.root_id]

    def children(self, table: Table) -> list[Table]:
        return [self.tables[child_id] for child_id in table.child_ids]

    def indexes_on(self, table: Table) -> list[Index]:
        return [self.indexes[index_id] for index_id in table.index_ids]

    def references_to(self, table: Table) -> list[tuple[Table, ForeignKey]]:
        """Return the foreign keys that reference a table, each with the table that has it."""
        referrers = [self.tables[referrer_id] for referrer_id in dict.fromkeys(table.referrer_ids)]
        return [(each, key) for each in referrers for key in each.foreign_keys if key.referenced_table_id == table.id]

    @property
    def managed_root(self) -> Table | None:
        """The table with a row for each placement. Its one column, `location`, is its key and its placement key."""
        return self.find_table(self.options.auto_managed_root_placement_table_name or "")
