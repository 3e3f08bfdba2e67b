"""A schema written back as DDL, in its own dialect."""

from placemat.spanner.schema.model import Schema
from placemat.spanner.schema.spelling.base import Spelling
from placemat.spanner.schema.spelling.googlesql import GoogleSqlSpelling
from placemat.spanner.schema.spelling.postgres import PostgresSpelling
from placemat.sql.dialect import Dialect

API_NAMES = {Dialect.SPANNER: "GOOGLE_STANDARD_SQL", Dialect.POSTGRESQL: "POSTGRESQL"}

_SPELLINGS = {Dialect.SPANNER: GoogleSqlSpelling(), Dialect.POSTGRESQL: PostgresSpelling()}


def spelling(schema: Schema) -> Spelling:
    return _SPELLINGS[schema.dialect]
