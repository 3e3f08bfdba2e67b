"""Where a schema puts its rows.

Each table and each index is a *keyspace*, each placement is a *home*, and a keyspace has a *shard* in every home that
can hold some of it. A shard is one run of keys in the store of its placement's partition:

    database id | table or index id | rows or routes | placement id | ...

An interleaved row's key begins with its parent's, and it lives in its parent's home. So a row's descendants are one
short range in each child table's shard of the same store, and yet a scan of the parent table never meets them.

    keyspace                            shards
    unplaced table, global index        one, in the default home
    placed table, local or remote index one in each home; an entry lives where its row does
    routes of an entity table           one in each home, or with per_placement_routing_metadata off, the default's

An *entity table* is a placement table whose placement key is not in its primary key. A key alone does not say where
such a row is, so each has a routing entry: its key and its placement.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final, final

from librt.strings import BytesWriter

from placemat.geo.replicas import ReplicaSet
from placemat.geo.trips import Site
from placemat.runtime.errors import FailedPrecondition
from placemat.spanner.data import records
from placemat.spanner.data.sequences import Counter, Counters
from placemat.spanner.schema.bundles import proto_bundle
from placemat.spanner.schema.model import Index, IndexKind, KeyPart, Placement, Schema, Table
from placemat.sql.catalog import Row
from placemat.sql.types import Kind
from placemat.storage import keys
from placemat.storage.store import Store

if TYPE_CHECKING:
    from placemat.spanner.data.writer import Rules
    from placemat.sql.engine import Engine
    from placemat.sql.protos.bundle import Bundle

_ROWS: Final = b"r"
_ROUTES: Final = b"w"
_MAX_PREPARED: Final = 256
_MAX_PREPARED_BYTES: Final = 4096


class Partition:
    """An instance partition. All the databases of an instance share its store."""

    def __init__(self, store: Store, replicas: ReplicaSet) -> None:
        self.store = store
        self.replicas = replicas


class Home:
    def __init__(self, placement: Placement, partition: Partition) -> None:
        self.id = placement.id
        self.name = placement.name
        self.store = partition.store
        replicas = partition.replicas.with_options(placement.default_leader, placement.read_lease_regions)
        self.site = Site(placement.partition, replicas)
        self.leader = replicas.leader


@final
class Shard:
    """Its `prefix` is the same in every version of the schema, and so names it in locks."""

    def __init__(self, keyspace: "Keyspace", home: Home) -> None:
        self.keyspace = keyspace
        self.home = home
        self.store = home.store
        self.prefix = keyspace.prefix + keys.encode_part(home.id)


@final
class Keyspace:
    """Rows of `table`, or the part of each that an index or a routing entry holds, in the order of `key`."""

    def __init__(
        self,
        layout: "Layout",
        prefix: bytes,
        table: Table,
        key: tuple[KeyPart, ...],
        column_ids: Sequence[int],
        placed: bool,
        index: Index | None = None,
    ) -> None:
        self.name = table.name if index is None else index.name
        self.prefix = prefix
        self.table = table
        self.table_id = table.id
        self.index = index
        self.key = key
        self.placed = placed
        self.shards = {home: Shard(self, home) for home in (layout.homes if placed else layout.homes[:1])}
        self._default_shard = self.shards[layout.default_home]
        self.columns = records.column_set(column_ids) | records.EXISTENCE
        self.width = (table.last_column_id if index is None else max(column_ids)) + 1
        self.descending = [part.descending for part in key]
        key_ids = [part.column_id for part in key]
        self._null_is_greatest = [part.null_is_greatest for part in key]
        self.late_null_parts = [
            at for at, part in enumerate(key) if part.null_is_greatest and not table.column(part.column_id).not_null
        ]
        """The places in `key` that may hold NULL, and sort it above every other value."""
        self._key_ids = key_ids
        self.key_values = records.picker(key_ids)

        root = layout.schema.root(table)
        self.placement_column_id = _placement_column_id(table, root)
        """The column of `table` that names a row's placement, if it has one."""
        self.placement_at = key_ids.index(self.placement_column_id) if self.placement_column_id in key_ids else None
        """That column's place in `key`, if it is there."""
        under_root = index is None or index.kind is IndexKind.LOCAL
        self.entity_parts = len(root.key) if placed and under_root and is_entity_table(root) else None
        """How many parts of `key` are the key of an entity, and so lead to a routing entry."""

        self._required_ids = [] if index is None else list(index.required_ids)
        self.has_numeric = any(table.column(id_).type.contains(Kind.NUMERIC, Kind.PG_NUMERIC) for id_ in column_ids)
        self._held_ids = list(column_ids)

    def shard_for(self, home_of_row: Home) -> Shard:
        return self.shards[home_of_row] if self.placed else self._default_shard

    def key_of(self, row: Row) -> bytes:
        out = BytesWriter()
        for at, column_id in enumerate(self._key_ids):
            keys.write_part(out, row[column_id], self.descending[at], self._null_is_greatest[at])
        return out.getvalue()

    def encode(self, prefix: Row) -> bytes:
        """Encode the values of a key, or of its first parts."""
        out = BytesWriter()
        for at, value in enumerate(prefix):
            keys.write_part(out, value, self.descending[at], self._null_is_greatest[at])
        return out.getvalue()

    def includes(self, row: Row) -> bool:
        """Whether a row of the table has an entry here."""
        return not self._required_ids or all(row[column_id] is not None for column_id in self._required_ids)

    def record_of(self, row: Row, commit_micros: int) -> bytes:
        """What to store for a row of the table. Nothing of the columns that are not held gets into it."""
        held: list[Any] = [None] * self.width
        held[0] = commit_micros
        for column_id in self._held_ids:
            held[column_id] = row[column_id]
        return records.encode(held, self.has_numeric)


@final
class Layout:
    """The keyspaces and homes of one version of a schema, and what its expressions need in order to run."""

    def __init__(
        self,
        prefix: bytes,
        schema: Schema,
        partitions: Mapping[str, Partition],
        counters: Counters,
        engine: "Callable[[], Engine]",
    ) -> None:
        self.schema = schema
        self.counters = counters
        self.engine = engine
        self.rules: dict[int, Rules] = {}
        """By table id, what writers have worked out about each table that they have met."""
        self.prepared: dict[Hashable, Any] = {}
        """What has been worked out lately about the parts of requests that clients repeat. See `keep_prepared`."""
        self.derived: dict[Hashable, Any] = {}
        """What the layers above make of this version. A cache of their own would keep it, and its plans, alive."""
        self._prefix = prefix
        for placement in schema.placements:
            if placement.partition not in partitions:
                raise FailedPrecondition(
                    f"The instance partition {placement.partition}, of placement {placement.name}, does not exist."
                )
        self.homes = [Home(placement, partitions[placement.partition]) for placement in schema.placements]
        self.default_home = self.homes[0]
        self.homes_by_name = {home.name: home for home in self.homes}
        self._keyspaces: dict[int, Keyspace] = {}
        self._routes: dict[int, Keyspace] = {}

    @property
    def proto_bundle(self) -> "Bundle":
        return proto_bundle(self.schema)

    def keep_prepared(self, key: Hashable, prepared: object, source_bytes: int = 0) -> None:
        """`source_bytes` is how much of a request it was made from."""
        if len(self.prepared) >= _MAX_PREPARED:
            self.prepared.clear()
        if source_bytes <= _MAX_PREPARED_BYTES:
            self.prepared[key] = prepared

    def stored_under(self, object_id: int) -> bytes:
        return object_prefix(self._prefix, object_id)

    def rows(self, table: Table) -> Keyspace:
        if table.id not in self._keyspaces:
            prefix = object_prefix(self._prefix, table.storage_id) + _ROWS
            self._keyspaces[table.id] = Keyspace(self, prefix, table, table.key, list(table.positions), table.placed)
        return self._keyspaces[table.id]

    def entries(self, index: Index) -> Keyspace:
        """A UNIQUE index is keyed by its own columns alone, so that checking one, or looking one up, is a get."""
        if index.id not in self._keyspaces:
            table = self.schema.tables[index.table_id]
            prefix = object_prefix(self._prefix, index.id) + _ROWS
            key = index.key if index.unique else index.entry_key
            placed = table.placed and index.kind is not IndexKind.GLOBAL
            self._keyspaces[index.id] = Keyspace(self, prefix, table, key, index.column_ids, placed, index)
        return self._keyspaces[index.id]

    def routes(self, root: Table) -> Keyspace:
        """The routing entries of an entity table."""
        if root.id not in self._routes:
            assert root.placement_key_id is not None
            prefix = object_prefix(self._prefix, root.storage_id) + _ROUTES
            column_ids = [*(part.column_id for part in root.key), root.placement_key_id]
            placed = self.schema.options.per_placement_routing_metadata is not False
            self._routes[root.id] = Keyspace(self, prefix, root, root.key, column_ids, placed)
        return self._routes[root.id]

    def indexes_on(self, table: Table) -> list[Keyspace]:
        return [self.entries(index) for index in self.schema.indexes_on(table)]

    def find_sequence(self, path: tuple[str, ...]) -> Counter | None:
        sequence = self.schema.find_sequence(path)
        return None if sequence is None else self.counters.of(sequence)

    def counterpart(self, shard: Shard) -> Shard:
        """Return this version's shard for that of another, which has the same table, indexes and placements."""
        old = shard.keyspace
        if old.index is not None:
            keyspace = self.entries(old.index)
        else:
            keyspace = self.routes(old.table) if old.prefix.endswith(_ROUTES) else self.rows(old.table)
        return keyspace.shards[self.homes_by_name[shard.home.name]]

    def shards(self) -> list[Shard]:
        keyspaces: list[Keyspace] = []
        for table in self.schema.tables.values():
            keyspaces += [self.rows(table), *self.indexes_on(table)]
            if is_entity_table(table):
                keyspaces.append(self.routes(table))
        return [shard for keyspace in keyspaces for shard in keyspace.shards.values()]


def object_prefix(database_prefix: bytes, object_id: int) -> bytes:
    """What all the keys of a table or an index begin with, in any store."""
    return database_prefix + keys.encode_part(object_id)


def shard_prefixes(database_prefix: bytes, object_id: int, placement_id: int) -> list[bytes]:
    """What the keys that a table or an index may have in one placement begin with."""
    prefix = object_prefix(database_prefix, object_id)
    return [prefix + kind + keys.encode_part(placement_id) for kind in (_ROWS, _ROUTES)]


def is_entity_table(table: Table) -> bool:
    return table.placement_key_id is not None and all(part.column_id != table.placement_key_id for part in table.key)


def _placement_column_id(table: Table, root: Table) -> int | None:
    for root_part, part in zip(root.key, table.key, strict=False):
        if root_part.column_id == root.placement_key_id:
            return part.column_id
    return table.placement_key_id
