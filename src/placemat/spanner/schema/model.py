"""The schema of one database, as immutable values.

A DDL statement makes a new `Schema` that shares every object it did not touch, so a transaction keeps the version it
began with at no cost, and `is` tells whether a table changed between two versions.

Objects refer to each other by id. Columns draw their ids from their table's counter, and everything else from the
schema's. No id is ever used again, so bytes stored under a dropped object's id can never be mistaken for data.
Names keep their case, and match without regard to it. The name of an object in a named schema, here called a
*namespace*, is the whole of `sales.Orders`.
"""

from collections.abc import Iterator, Mapping
from enum import Enum
from functools import cached_property
from graphlib import TopologicalSorter
from itertools import compress
from operator import is_not
from typing import TypeVar

from msgspec import Struct, field
from msgspec.structs import asdict

from placemat.sql.dialect import Dialect
from placemat.sql.syntax.ddl.tree import BIT_REVERSED_POSITIVE
from placemat.sql.types import Kind, Type
from placemat.sql.user_functions import UserFunction

DEFAULT_PLACEMENT = "default"
DEFAULT_PARTITION = "default"

MAX_STRING_CHARS = 2_621_440
MAX_BYTES = 10_485_760

PUBLIC = "public"
INFO_READER = "spanner_info_reader"
SYS_READER = "spanner_sys_reader"
SYSTEM_ROLES = (PUBLIC, INFO_READER, SYS_READER)

K = TypeVar("K")


def namespace_of(name: str) -> str:
    """It is empty for the default one."""
    return name.rpartition(".")[0]


def short_name(name: str) -> str:
    return name.rpartition(".")[2]


def beside(other_name: str, name: str) -> str:
    """Put a name that has no namespace in that of another."""
    return name if "." in name else f"{namespace_of(other_name)}.{name}".removeprefix(".")


def differing_keys(these: Mapping[K, object], others: Mapping[K, object]) -> Iterator[K]:
    """Yield the keys of one version of a schema's dict whose objects another lacks. It runs no Python for the rest."""
    return iter(()) if these is others else compress(these, map(is_not, these.values(), map(others.get, these)))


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
    stamped_on_update: bool = False
    """Whether it has ON UPDATE, whose only expression is the commit timestamp."""
    locality_group: str | None = None

    @property
    def has_default(self) -> bool:
        return self.default is not None or self.identity_id is not None

    def needs_new_values(self, former: "Column") -> bool:
        """Whether stored values must change. Those of a proto and BYTES are alike, as are an enum's and an INT64's."""
        if self.generated:
            return (self.generated, self.type) != (former.generated, former.type)
        return self.type.contains(Kind.STRING) != former.type.contains(Kind.STRING)

    @property
    def options(self) -> dict[str, str | bool]:
        """Those that are set, by their names in DDL."""
        stamped = {"allow_commit_timestamp": True} if self.allow_commit_timestamp else {}
        return {**stamped, **({"locality_group": self.locality_group} if self.locality_group else {})}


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
    synonym: str | None = None
    """A second name, for everything but DDL."""
    locality_group: str | None = None
    copy_id: int | None = None
    """Set by the latest change that had to rewrite every row, which it did into a new copy of the table."""

    @property
    def storage_id(self) -> int:
        """The id under which its rows are stored."""
        return self.copy_id or self.id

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

    def spelled(self, name: str) -> str:
        """Return its name or its synonym, whichever was used to find it, in the case that was declared."""
        return self.synonym if self.synonym and self.synonym.lower() == name.lower() else self.name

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
    locality_group: str | None = None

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

    @property
    def options(self) -> dict[str, str | int]:
        """Those that are set, by their names in DDL."""
        least, greatest = self.skip_range or (None, None)
        numbers = {"skip_range_min": least, "skip_range_max": greatest, "start_with_counter": self.start_counter}
        return {"sequence_kind": BIT_REVERSED_POSITIVE, **{name: n for name, n in numbers.items() if n is not None}}


class View(Struct, frozen=True):
    id: int
    name: str
    security: str
    query: str
    columns: tuple[Column, ...] = ()
    source_ids: tuple[int, ...] = ()
    """The tables, views, functions and sequences that it reads, directly or not."""


class Function(Struct, frozen=True):
    id: int
    sql: UserFunction
    definition: str
    """As written, from the parameters on."""
    source_ids: tuple[int, ...] = ()
    """The functions and sequences that it calls, directly or not."""
    result: Type | None = None
    """Known once it has been analysed."""

    @property
    def name(self) -> str:
        return self.sql.name


class WatchedTable(Struct, frozen=True):
    table_id: int
    column_ids: tuple[int, ...] | None
    """Besides the key. None is all of them, those added later too."""


class StreamOptions(Struct, frozen=True, omit_defaults=True):
    """A change stream's options, by their names in DDL. None is not set."""

    allow_txn_exclusion: bool | None = None
    exclude_delete: bool | None = None
    exclude_insert: bool | None = None
    exclude_ttl_deletes: bool | None = None
    exclude_update: bool | None = None
    partition_mode: str | None = None
    retention_period: str | None = None
    value_capture_type: str | None = None


class ChangeStream(Struct, frozen=True, omit_defaults=True):
    id: int
    name: str
    watches_all: bool = False
    tables: tuple[WatchedTable, ...] = ()
    options: StreamOptions = StreamOptions()
    retention_seconds: int = 0
    """The value of `retention_period`, or its default."""

    @property
    def value_capture_type(self) -> str:
        return self.options.value_capture_type or "OLD_AND_NEW_VALUES"

    def watched_columns(self, table: Table) -> tuple[Column, ...] | None:
        """Return the columns outside the key that it watches, in the table's order, or None if it ignores the table."""
        named = next((each for each in self.tables if each.table_id == table.id), None)
        if named is None and (table.managed or not self.watches_all):
            return None
        chosen = table.positions if named is None or named.column_ids is None else named.column_ids
        return tuple(c for c in table.columns if c.id in chosen and not c.generated and c not in table.key_columns)


class Namespace(Struct, frozen=True):
    id: int
    name: str


DEFAULT_NAMESPACE = Namespace(0, "")


class LocalityGroup(Struct, frozen=True, omit_defaults=True):
    name: str
    options: dict[str, str] = {}


class Grant(Struct, frozen=True, order=True, array_like=True):
    object_id: int
    """A table, view, change stream, sequence or namespace. EXECUTE on a stream stands for its read function."""
    privilege: str
    column_id: int = 0
    """Zero is the whole object."""


class Role(Struct, frozen=True, omit_defaults=True):
    name: str
    member_of: tuple[str, ...] = ()
    """The roles that it has been granted, by lower-case name."""
    grants: frozenset[Grant] = frozenset()


def system_roles() -> dict[str, Role]:
    public = Role(PUBLIC, grants=frozenset({Grant(DEFAULT_NAMESPACE.id, "USAGE")}))
    return {name: public if name == PUBLIC else Role(name) for name in SYSTEM_ROLES}


class Placement(Struct, frozen=True, omit_defaults=True):
    id: int
    name: str
    partition: str
    """The short id of its instance partition."""
    default_leader: str | None = None
    read_lease_regions: tuple[str, ...] = ()

    @property
    def options(self) -> dict[str, str]:
        """Those that are set, by their names in DDL."""
        options = {
            "instance_partition": self.partition,
            "default_leader": self.default_leader,
            "read_lease_regions": ", ".join(self.read_lease_regions),
        }
        return {name: value for name, value in options.items() if value}


class Options(Struct, frozen=True, omit_defaults=True):
    """The database's options, by their names in DDL. None is not set."""

    auto_managed_root_placement_table_name: str | None = None
    default_leader: str | None = None
    default_sequence_kind: str | None = None
    opt_in_dataplacement_preview: bool | None = None
    per_placement_routing_metadata: bool | None = None
    read_lease_regions: str | None = None
    version_retention_period: str | None = None


def options_set(options: Options | StreamOptions) -> dict[str, str | bool]:
    return {name: value for name, value in asdict(options).items() if value is not None}


class Schema(Struct, frozen=True):
    """`Schema()` is that of a new database. Its dicts are in order of id, and are never modified."""

    version: int = 0
    last_id: int = 0
    tables: dict[int, Table] = {}
    indexes: dict[int, Index] = {}
    sequences: dict[int, Sequence] = {}
    views: dict[int, View] = {}
    change_streams: dict[int, ChangeStream] = {}
    functions: dict[int, Function] = {}
    namespaces: dict[int, Namespace] = {}
    ids_by_name: dict[str, int] = {}
    """All of the above, constraints and synonyms, by lower-case name. No two may have the same."""
    roles: dict[str, Role] = field(default_factory=system_roles)
    """By lower-case name."""
    locality_groups: dict[str, LocalityGroup] = {}
    """By lower-case name. The default one is here only once it has been altered."""
    proto_files: dict[str, bytes] = {}
    """The serialized FileDescriptorProtos that the proto bundle needs, by file name."""
    proto_names: tuple[str, ...] = ()
    """The full names of the messages and enums in the proto bundle, in order."""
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
        name = ".".join(path)
        if sequence := self.sequences.get(self.ids_by_name.get(name.lower(), 0)):
            return sequence
        table_name, _, column_name = name.rpartition(".")
        table = self.find_table(table_name)
        column = table.find_column(column_name) if table else None
        return self.sequences.get(column.identity_id or 0) if column else None

    def find_function(self, name: str) -> Function | None:
        return self.functions.get(self.ids_by_name.get(name.lower(), 0))

    def find_change_stream(self, name: str) -> ChangeStream | None:
        return self.change_streams.get(self.ids_by_name.get(name.lower(), 0))

    def read_function_name(self, stream: ChangeStream) -> str:
        return f"spanner.read_json_{stream.name}" if self.dialect is Dialect.POSTGRESQL else f"READ_{stream.name}"

    def find_read_function(self, name: str) -> ChangeStream | None:
        """Return the stream that the table function of this name reads."""
        streams = self.change_streams.values()
        return next((each for each in streams if self.read_function_name(each).lower() == name.lower()), None)

    def find_namespace(self, name: str) -> Namespace | None:
        return self.namespaces.get(self.ids_by_name.get(name.lower(), 0)) if name else DEFAULT_NAMESPACE

    def find_role(self, name: str) -> Role | None:
        return self.roles.get(name.lower())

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
