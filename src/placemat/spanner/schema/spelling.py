"""Choosing the dialect in which a schema is shown."""

from placemat.spanner.schema.model import Schema
from placemat.spanner.schema.render import Spelling
from placemat.spanner.schema.render_googlesql import GoogleSqlSpelling
from placemat.spanner.schema.render_postgres import PostgresSpelling
from placemat.sql.dialect import Dialect

API_NAMES = {Dialect.SPANNER: "GOOGLE_STANDARD_SQL", Dialect.POSTGRESQL: "POSTGRESQL"}

_SPELLINGS = {Dialect.SPANNER: GoogleSqlSpelling(), Dialect.POSTGRESQL: PostgresSpelling()}


def spelling(schema: Schema) -> Spelling:
    return _SPELLINGS[schema.dialect]
