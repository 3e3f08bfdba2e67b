"""From one version of a schema to the next. Nothing here looks at rows, so a statement can be tried out for free."""

from msgspec.structs import replace

from placemat.runtime.errors import InvalidArgument
from placemat.spanner.schema import indexes, options, placements, tables
from placemat.spanner.schema.model import Schema
from placemat.sql.syntax import ddl_tree as ddl


def apply(schema: Schema, statement: ddl.Statement, partitions: placements.Partitions) -> Schema:
    """Return the next version, or `schema` itself if an IF [NOT] EXISTS leaves nothing to do."""
    match statement:
        case ddl.CreateDatabase():
            raise InvalidArgument("CREATE DATABASE can only be the create_statement of a CreateDatabase call.")
        case ddl.AlterDatabase():
            changed = options.alter_database(schema, statement, partitions)
        case ddl.CreateTable():
            changed = tables.create_table(schema, statement)
        case ddl.AlterTable():
            changed = tables.alter_table(schema, statement)
        case ddl.DropTable():
            changed = tables.drop_table(schema, statement)
        case ddl.CreateIndex():
            changed = indexes.create_index(schema, statement)
        case ddl.AlterIndex():
            changed = indexes.alter_index(schema, statement)
        case ddl.DropIndex():
            changed = indexes.drop_index(schema, statement)
        case ddl.CreatePlacement():
            changed = placements.create_placement(schema, statement, partitions)
        case ddl.DropPlacement():
            changed = placements.drop_placement(schema, statement)
    return schema if changed is schema else replace(changed, version=schema.version + 1)
