"""GoogleSQL's spelling of a schema."""

from collections.abc import Iterable
from types import MappingProxyType

from placemat.spanner.schema.ddl import localities
from placemat.spanner.schema.model import Column, Index, KeyPart, LocalityGroup, Schema, Sequence, Table
from placemat.spanner.schema.spelling.base import Options, Spelling, clauses
from placemat.sql.dialect import Dialect
from placemat.sql.syntax.dialect import GRAMMARS
from placemat.sql.types import Kind


class GoogleSqlSpelling(Spelling):
    role_word = "ROLE "
    kinds = MappingProxyType({})
    default_namespace = "DEFAULT"
    before_columns = ""

    def quote(self, name: str) -> str:
        return f"`{name}`" if "-" in name or name.upper() in GRAMMARS[Dialect.SPANNER].reserved else name

    def options(self, options: Options, indent: str = "") -> str:
        # Python's escapes in a string literal are all GoogleSQL's too.
        literals = {name: repr(each) if isinstance(each, str) else str(each).lower() for name, each in options.items()}
        lines = ",\n".join(f"{indent}  {name} = {literal}" for name, literal in literals.items())
        return f"OPTIONS (\n{lines}\n{indent})"

    def database_settings(self, database: str, options: Options) -> list[str]:
        return [f"ALTER DATABASE {database} SET {self.options(options)}"] if options else []

    def locality_options(self, group: LocalityGroup) -> str:
        return clauses((localities.is_default(group), " SET"), (group.options, f" {self.options(group.options)}"))

    def sequence(self, sequence: Sequence) -> str:
        return self.options(sequence.options)

    def create_table(self, schema: Schema, table: Table) -> str:
        elements = [self._column(schema, table, column) for column in table.columns]
        lines = "".join(f"  {element},\n" for element in (*elements, *self.elements_after_columns(schema, table)))
        interleaving, policy = self.interleaving(schema, table), self.deletion_policy(table)
        return f"CREATE TABLE {self.name(table.name)} (\n{lines}) PRIMARY KEY({self._key(table, table.key)})" + clauses(
            (interleaving, f",\n  {interleaving}"),
            (policy, f", ROW DELETION POLICY ({policy})"),
            (table.locality_group, f", {self._locality(table)}"),
        )

    def create_index(self, schema: Schema, index: Index) -> str:
        table, parent = schema.tables[index.table_id], schema.parent(index)
        kind = clauses((index.unique, "UNIQUE "), (index.null_filtered, "NULL_FILTERED "))
        head = f"CREATE {kind}INDEX {self.name(index.name)} ON {self.name(table.name)}({self._key(table, index.key)})"
        return head + clauses(
            (index.stored_ids, f" STORING ({self.names(table, index.stored_ids)})"),
            (index.where_not_null_ids, f" WHERE {self.index_filter(table, index)}"),
            (parent, f", INTERLEAVE IN {parent and self.name(parent.name)}"),
            (index.locality_group, f" {self._locality(index)}"),
        )

    def column_type(self, column: Column) -> str:
        is_array = column.type.kind is Kind.ARRAY
        scalar = column.type.element if is_array else column.type
        text = f"`{scalar.name}`" if scalar.name else str(scalar)
        if scalar.kind in (Kind.STRING, Kind.BYTES):
            text += f"({column.length or 'MAX'})"
        return f"ARRAY<{text}>" if is_array else text

    def default_text(self, column: Column) -> str | None:
        return column.default.text if column.default else None

    def deletion_policy(self, table: Table) -> str | None:
        policy = table.deletion_policy
        return f"OLDER_THAN({self.names(table, [policy.column_id])}, INTERVAL {policy.days} DAY)" if policy else None

    def index_filter(self, table: Table, index: Index) -> str:
        return " AND ".join(f"{self.names(table, [column_id])} IS NOT NULL" for column_id in index.where_not_null_ids)

    def ordering(self, part: KeyPart, is_index: bool) -> str:
        return "DESC" if part.descending else "ASC"

    def _column(self, schema: Schema, table: Table, column: Column) -> str:
        options = column.options
        return f"{self.quote(column.name)} {self.column_type(column)}" + clauses(
            (column.not_null, " NOT NULL"),
            (column.default, f" DEFAULT ({self.default_text(column)})"),
            (column.stamped_on_update, f" ON UPDATE ({self.default_text(column)})"),
            (column.identity_id, _identity(schema.sequences[column.identity_id]) if column.identity_id else ""),
            (column.generated, f" AS ({column.generated and column.generated.text})"),
            (column.stored, " STORED"),
            (column.hidden, " HIDDEN"),
            (column.id == table.placement_key_id, " PLACEMENT KEY"),
            (options, f" {self.options(options, '  ')}"),
        )

    def _key(self, table: Table, key: Iterable[KeyPart]) -> str:
        return ", ".join(self.names(table, [part.column_id]) + " DESC" * part.descending for part in key)

    def _locality(self, member: Table | Index) -> str:
        return self.options({"locality_group": str(member.locality_group)})


def _identity(sequence: Sequence) -> str:
    skipped = " SKIP RANGE {}, {}".format(*sequence.skip_range) if sequence.skip_range else ""
    start = f" START COUNTER WITH {sequence.start_counter}" if sequence.start_counter else ""
    return f" GENERATED BY DEFAULT AS IDENTITY (BIT_REVERSED_POSITIVE{skipped}{start})"
