"""From one version of a schema to the next. Nothing here looks at rows, so a statement can be tried out for free."""

from msgspec.structs import replace

from placemat.runtime.errors import InvalidArgument
from placemat.spanner.schema import indexes, options, placements, sequences, tables, views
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
        case ddl.RenameTables():
            changed = tables.rename_tables(schema, statement)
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
        case ddl.CreateSequence():
            changed = sequences.create_sequence(schema, statement)
        case ddl.AlterSequence():
            changed = sequences.alter_sequence(schema, statement)
        case ddl.DropSequence():
            changed = sequences.drop_sequence(schema, statement)
        case ddl.CreateView():
            changed = views.create_view(schema, statement)
        case ddl.DropView():
            changed = views.drop_view(schema, statement)
    return schema if changed is schema else replace(views.rechecked(schema, changed), version=schema.version + 1)
