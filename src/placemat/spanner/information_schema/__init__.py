"""INFORMATION_SCHEMA: tables for the SQL engine whose rows are worked out from a schema.

`declaration` says how one is written, and the modules named for their subjects hold them.
"""

from placemat.runtime.errors import InvalidArgument, Unimplemented
from placemat.spanner.information_schema import (
    constraints,
    database,
    pg_catalog,
    pg_columns,
    privileges,
    streams,
    tables,
)
from placemat.spanner.information_schema.declaration import NAME, InformationTable, view_names
from placemat.spanner.information_schema.derived import DerivedTable
from placemat.spanner.information_schema.visibility import Visible
from placemat.spanner.schema.model import Schema
from placemat.spanner.schema.rights import Rights
from placemat.sql import catalog
from placemat.sql.dialect import Dialect
from placemat.sql.syntax.lexer import abbreviate

__all__ = ["InformationTable", "constraints", "database", "find_table", "privileges", "streams", "tables"]

_UNBUILT = """
    MODELS MODEL_COLUMNS MODEL_COLUMN_OPTIONS MODEL_OPTIONS MODEL_PRIVILEGES PROPERTY_GRAPHS ROLE_MODEL_GRANTS
    SPANNER_STATISTICS INFORMATION_SCHEMA_CATALOG_NAME
"""


def find_table(schema: Schema, reference: catalog.TableReference, rights: Rights | None = None) -> DerivedTable | None:
    """Return the table that `reference` names, if it names one of these, with only the rows that a role may see."""
    *namespace, name = (part.upper() for part in reference.path)
    table: DerivedTable
    if namespace == ["SPANNER_SYS"] or (namespace == [NAME] and name in _UNBUILT.split()):
        raise Unimplemented(f"{namespace[0]}.{abbreviate(name)} is not implemented")
    if namespace == [NAME] and name in view_names(schema):
        table = InformationTable(name, Visible(schema, rights))
    elif namespace == ["PG_CATALOG"] and schema.dialect is Dialect.POSTGRESQL and name.lower() in pg_columns.COLUMNS:
        table = pg_catalog.CatalogTable(name.lower(), Visible(schema, rights))
    else:
        return None
    if reference.written or reference.hints:
        raise InvalidArgument(f"{namespace[0]}.{name} can only be read, and takes no hints")
    return table
