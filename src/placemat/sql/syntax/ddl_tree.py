"""What a Spanner DDL statement says, before any name is looked up."""

from msgspec import Struct

from placemat.sql.types import Type

OptionValue = str | int | bool | None
Options = dict[str, OptionValue]
"""By lower-case name."""


class ColumnDefinition(Struct, frozen=True):
    name: str
    type: Type
    length: int | None
    """Of a STRING or BYTES, or of such an element of an ARRAY. None is MAX."""
    not_null: bool
    primary_key: bool
    placement_key: bool
    options: Options


class KeyPart(Struct, frozen=True):
    column: str
    descending: bool = False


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
    key: tuple[KeyPart, ...]
    interleave: Interleave | None


class AddColumn(Struct, frozen=True):
    if_not_exists: bool
    column: ColumnDefinition


class DropColumn(Struct, frozen=True):
    name: str


class RedefineColumn(Struct, frozen=True):
    column: ColumnDefinition


class SetColumnOptions(Struct, frozen=True):
    name: str
    options: Options


class SetOnDelete(Struct, frozen=True):
    on_delete: str


TableAction = AddColumn | DropColumn | RedefineColumn | SetColumnOptions | SetOnDelete | Interleave


class AlterTable(Struct, frozen=True):
    name: str
    if_exists: bool
    action: TableAction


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


class AlterIndex(Struct, frozen=True):
    """ADD or DROP STORED COLUMN."""

    name: str
    adds: bool
    column: str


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


Statement = (
    CreateDatabase
    | AlterDatabase
    | CreateTable
    | AlterTable
    | DropTable
    | CreateIndex
    | AlterIndex
    | DropIndex
    | CreatePlacement
    | DropPlacement
)
