"""What a Spanner DDL statement says, before any name is looked up."""

from msgspec import Struct

from placemat.sql.types import Type

OptionValue = str | int | bool | None
Options = dict[str, OptionValue]
"""By lower-case name. A sequence's clauses, such as SKIP RANGE, appear as the options that they stand for."""

BIT_REVERSED_POSITIVE = "bit_reversed_positive"
"""The only `sequence_kind`."""

PRIVILEGES = ("SELECT", "INSERT", "UPDATE", "DELETE", "EXECUTE", "USAGE")


class ColumnDefinition(Struct, frozen=True):
    name: str
    type: Type
    """Any name of a message or an enum is a PROTO here."""
    length: int | None
    """Of a STRING or BYTES, or of such an element of an ARRAY. None is MAX."""
    not_null: bool
    primary_key: bool
    placement_key: bool
    options: Options
    default: str | None = None
    """Expressions stay text here, and are parsed when they are analysed."""
    generated: str | None = None
    stored: bool = False
    identity: Options | None = None
    hidden: bool = False
    on_update: str | None = None


class Check(Struct, frozen=True):
    name: str | None
    condition: str


class ForeignKey(Struct, frozen=True):
    name: str | None
    columns: tuple[str, ...]
    referenced_table: str
    referenced_columns: tuple[str, ...]
    cascades: bool
    enforced: bool


class DeletionPolicy(Struct, frozen=True):
    column: str
    days: int


class KeyPart(Struct, frozen=True):
    column: str
    descending: bool = False
    null_is_greatest: bool = False


class Interleave(Struct, frozen=True):
    parent: str
    on_delete: str | None
    """'CASCADE' or 'NO ACTION' for INTERLEAVE IN PARENT, and None for a bare INTERLEAVE IN."""


class CreateDatabase(Struct, frozen=True):
    name: str


class AlterDatabase(Struct, frozen=True):
    name: str
    options: Options


class CreateTable(Struct, frozen=True):
    name: str
    if_not_exists: bool
    columns: tuple[ColumnDefinition, ...]
    constraints: tuple[Check | ForeignKey, ...]
    key: tuple[KeyPart, ...] | None
    """None if no PRIMARY KEY is given, which is not the same as an empty one."""
    interleave: Interleave | None
    deletion_policy: DeletionPolicy | None
    synonym: str | None = None
    options: Options = {}


class AddColumn(Struct, frozen=True):
    if_not_exists: bool
    column: ColumnDefinition


class DropColumn(Struct, frozen=True):
    name: str


class RedefineColumn(Struct, frozen=True):
    column: ColumnDefinition


class ChangeColumn(Struct, frozen=True):
    """Change its type or its nullability, and keep the rest."""

    name: str
    typed: ColumnDefinition | None = None
    """Has the new type, length and options."""
    not_null: bool | None = None


class SetColumnOptions(Struct, frozen=True):
    name: str
    options: Options


class SetOnDelete(Struct, frozen=True):
    on_delete: str


class SetDefault(Struct, frozen=True):
    name: str
    default: str | None
    """None drops it."""


class SetOnUpdate(Struct, frozen=True):
    name: str
    on_update: str | None
    """None drops it."""


class AlterIdentity(Struct, frozen=True):
    name: str
    options: Options


class DropConstraint(Struct, frozen=True):
    name: str


class SetDeletionPolicy(Struct, frozen=True):
    """ADD, REPLACE or DROP ROW DELETION POLICY."""

    replaces: bool
    policy: DeletionPolicy | None


class RenameTo(Struct, frozen=True):
    name: str
    synonym: str | None = None


class SetSynonym(Struct, frozen=True):
    adds: bool
    name: str


class SetOptions(Struct, frozen=True):
    options: Options


ColumnAction = RedefineColumn | ChangeColumn | SetColumnOptions | SetDefault | SetOnUpdate | AlterIdentity
TableAction = (
    AddColumn
    | DropColumn
    | ColumnAction
    | SetOnDelete
    | Interleave
    | Check
    | ForeignKey
    | DropConstraint
    | SetDeletionPolicy
    | RenameTo
    | SetSynonym
    | SetOptions
)


class AlterTable(Struct, frozen=True):
    name: str
    if_exists: bool
    action: TableAction


class RenameTables(Struct, frozen=True):
    names: tuple[tuple[str, str], ...]
    """Each old name and its new one, to be applied in order."""


class DropTable(Struct, frozen=True):
    name: str
    if_exists: bool


class CreateIndex(Struct, frozen=True):
    name: str
    if_not_exists: bool
    unique: bool
    null_filtered: bool
    table: str
    key: tuple[KeyPart, ...]
    storing: tuple[str, ...]
    where_not_null: tuple[str, ...]
    interleave_in: str | None
    options: Options = {}


class AlterIndex(Struct, frozen=True):
    """ADD or DROP STORED COLUMN."""

    name: str
    adds: bool
    column: str


class SetIndexOptions(Struct, frozen=True):
    name: str
    options: Options


class DropIndex(Struct, frozen=True):
    name: str
    if_exists: bool


class CreatePlacement(Struct, frozen=True):
    name: str
    if_not_exists: bool
    options: Options


class DropPlacement(Struct, frozen=True):
    name: str
    if_exists: bool


class CreateSequence(Struct, frozen=True):
    name: str
    if_not_exists: bool
    options: Options


class AlterSequence(Struct, frozen=True):
    name: str
    if_exists: bool
    options: Options


class DropSequence(Struct, frozen=True):
    name: str
    if_exists: bool


class CreateView(Struct, frozen=True):
    name: str
    or_replace: bool
    security: str
    """'INVOKER' or 'DEFINER'."""
    query: str


class DropView(Struct, frozen=True):
    name: str
    if_exists: bool


class CreateSchema(Struct, frozen=True):
    name: str
    """Empty for the default schema."""
    if_not_exists: bool


class DropSchemas(Struct, frozen=True):
    names: tuple[str, ...]
    if_exists: bool


class WatchedTable(Struct, frozen=True):
    name: str
    columns: tuple[str, ...] | None
    """None if there are no parentheses."""


class Watched(Struct, frozen=True):
    """The FOR of a change stream."""

    everything: bool = False
    tables: tuple[WatchedTable, ...] = ()


class CreateChangeStream(Struct, frozen=True):
    name: str
    if_not_exists: bool
    watched: Watched
    options: Options


class AlterChangeStream(Struct, frozen=True):
    name: str
    change: Watched | SetOptions


class DropChangeStream(Struct, frozen=True):
    name: str
    if_exists: bool


class CreateRole(Struct, frozen=True):
    name: str


class DropRole(Struct, frozen=True):
    name: str
    if_exists: bool


class Privilege(Struct, frozen=True):
    name: str
    columns: tuple[str, ...]


class GrantPrivileges(Struct, frozen=True):
    revokes: bool
    privileges: tuple[Privilege, ...]
    kind: str
    """'TABLE', 'VIEW', 'CHANGE STREAM', 'SEQUENCE', 'TABLE FUNCTION' or 'SCHEMA'."""
    all_in_schemas: bool
    """Whether `names` are those of schemas, and stand for all their objects of that kind."""
    names: tuple[str, ...]
    roles: tuple[str, ...]


class GrantRoles(Struct, frozen=True):
    revokes: bool
    granted: tuple[str, ...]
    members: tuple[str, ...]


class CreateProtoBundle(Struct, frozen=True):
    names: tuple[str, ...]


class AlterProtoBundle(Struct, frozen=True):
    inserted: tuple[str, ...]
    updated: tuple[str, ...]
    deleted: tuple[str, ...]


class DropProtoBundle(Struct, frozen=True):
    pass


class CreateLocalityGroup(Struct, frozen=True):
    name: str
    if_not_exists: bool
    options: Options


class AlterLocalityGroup(Struct, frozen=True):
    name: str
    options: Options


class DropLocalityGroup(Struct, frozen=True):
    name: str
    if_exists: bool


class Parameter(Struct, frozen=True):
    name: str
    type: str
    default: str | None


class CreateFunction(Struct, frozen=True):
    name: str
    or_replace: bool
    if_not_exists: bool
    parameters: tuple[Parameter, ...]
    result: str | None
    body: str
    definition: str
    """All the text after the name."""


class DropFunction(Struct, frozen=True):
    name: str
    if_exists: bool


class Analyze(Struct, frozen=True):
    pass


class AlterStatistics(Struct, frozen=True):
    name: str
    options: Options


Statement = (
    CreateDatabase
    | AlterDatabase
    | CreateTable
    | AlterTable
    | RenameTables
    | DropTable
    | CreateIndex
    | AlterIndex
    | SetIndexOptions
    | DropIndex
    | CreatePlacement
    | DropPlacement
    | CreateSequence
    | AlterSequence
    | DropSequence
    | CreateView
    | DropView
    | CreateSchema
    | DropSchemas
    | CreateChangeStream
    | AlterChangeStream
    | DropChangeStream
    | CreateRole
    | DropRole
    | GrantPrivileges
    | GrantRoles
    | CreateProtoBundle
    | AlterProtoBundle
    | DropProtoBundle
    | CreateLocalityGroup
    | AlterLocalityGroup
    | DropLocalityGroup
    | CreateFunction
    | DropFunction
    | Analyze
    | AlterStatistics
)
