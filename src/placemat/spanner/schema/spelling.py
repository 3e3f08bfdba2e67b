"""Choosing the dialect in which a schema is shown."""

from typing import Protocol

from placemat.spanner.schema import render, render_postgres
from placemat.spanner.schema.model import Column, Index, KeyPart, Schema, Table
from placemat.sql.dialect import Dialect

API_NAMES = {Dialect.SPANNER: "GOOGLE_STANDARD_SQL", Dialect.POSTGRESQL: "POSTGRESQL"}


class Spelling(Protocol):
    def render(self, schema: Schema, database_id: str) -> list[str]: ...

    def column_type(self, column: Column) -> str: ...

    def default_text(self, column: Column) -> str | None: ...

    def deletion_policy(self, table: Table) -> str | None: ...

    def index_filter(self, table: Table, index: Index) -> str: ...

    def ordering(self, part: KeyPart, is_index: bool) -> str: ...


def spelling(schema: Schema) -> Spelling:
    if schema.dialect is Dialect.POSTGRESQL:
        return render_postgres
    return render
