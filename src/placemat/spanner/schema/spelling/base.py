"""A schema as the DDL that would create it, laid out as GetDatabaseDdl does.

`Spelling` has the order of the statements and whatever the dialects write alike. Its subclasses have the rest.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from graphlib import TopologicalSorter
from itertools import groupby

from placemat.spanner.schema.ddl import localities
from placemat.spanner.schema.model import (
    DEFAULT_NAMESPACE,
    PUBLIC,
    SYSTEM_ROLES,
    ChangeStream,
    Check,
    Column,
    ForeignKey,
    Grant,
    Index,
    Interleave,
    KeyPart,
    LocalityGroup,
    Role,
    Schema,
    Sequence,
    Table,
    options_set,
    short_name,
    system_roles,
)

Options = Mapping[str, str | int]


def clauses(*optional: tuple[object, str]) -> str:
    """Join the texts whose conditions hold."""
    return "".join(text for condition, text in optional if condition)


class Spelling(ABC):
    role_word: str
    """What precedes a list of roles."""
    kinds: Mapping[str, str]
    """Its words for those kinds of object in a GRANT that GoogleSQL calls otherwise."""
    default_namespace: str
    before_columns: str
    """What stands between a name and the parenthesis of its columns."""

    def render(self, schema: Schema, database_id: str) -> list[str]:
        """Each statement comes after everything that it needs. Tables and indexes come in order of creation."""
        return [
            *self.database_settings(self.quote(database_id), options_set(schema.options)),
            *self._foundations(schema),
            *self._tables_and_indexes(schema),
            *self._functions_and_views(schema),
            *(self._change_stream(schema, stream) for stream in schema.change_streams.values()),
            *(
                f"CREATE ROLE {self.quote(role.name)}"
                for role in schema.roles.values()
                if role.name not in SYSTEM_ROLES
            ),
            *(statement for role in schema.roles.values() for statement in self._grants(schema, role)),
        ]

    def _foundations(self, schema: Schema) -> Iterator[str]:
        if schema.proto_names:
            yield "CREATE PROTO BUNDLE (\n" + "".join(f"  `{name}`,\n" for name in schema.proto_names) + ")"
        for group in schema.locality_groups.values():
            if group.options or not localities.is_default(group):
                verb = "ALTER" if localities.is_default(group) else "CREATE"
                yield f"{verb} LOCALITY GROUP {self.quote(group.name)}{self.locality_options(group)}"
        for placement in schema.placements[1:]:
            yield f"CREATE PLACEMENT {self.quote(placement.name)} {self.options(placement.options)}"
        for namespace in schema.namespaces.values():
            yield f"CREATE SCHEMA {self.quote(namespace.name)}"
        for sequence in schema.sequences.values():
            if sequence.name:
                yield f"CREATE SEQUENCE {self.name(sequence.name)} {self.sequence(sequence)}"

    def _tables_and_indexes(self, schema: Schema) -> Iterator[str]:
        by_id: dict[int, Table | Index] = {**schema.tables, **schema.indexes}
        for _, made in sorted(by_id.items()):
            if not made.managed:
                yield self.create_table(schema, made) if isinstance(made, Table) else self.create_index(schema, made)
        for table in schema.tables.values():
            for key in table.foreign_keys:
                if not _is_inline(schema, table, key):
                    yield f"ALTER TABLE {self.name(table.name)} ADD {self._constraint(schema, table, key)}"

    def _functions_and_views(self, schema: Schema) -> Iterator[str]:
        sources = {view.id: view.source_ids for view in schema.views.values()}
        sources |= {function.id: function.source_ids for function in schema.functions.values()}
        for id_ in TopologicalSorter(sources).static_order():
            if function := schema.functions.get(id_):
                yield f"CREATE FUNCTION {self.name(function.name)}{function.definition}"
            elif view := schema.views.get(id_):
                yield f"CREATE VIEW {self.name(view.name)} SQL SECURITY {view.security} AS {view.query}"

    def _change_stream(self, schema: Schema, stream: ChangeStream) -> str:
        watched = ["ALL"] if stream.watches_all else []
        for each in stream.tables:
            table = schema.tables[each.table_id]
            columns = "" if each.column_ids is None else f"({self.names(table, each.column_ids)})"
            watched.append(self.name(table.name) + columns)
        options = options_set(stream.options)
        return f"CREATE CHANGE STREAM {self.quote(stream.name)}" + clauses(
            (watched, f" FOR {', '.join(watched)}"), (options, f" {self.options(options)}")
        )

    def _grants(self, schema: Schema, role: Role) -> Iterator[str]:
        grantee = self.role_word + self.quote(role.name)
        for key in role.member_of:
            yield f"GRANT {self.role_word}{self.quote(schema.roles[key].name)} TO {grantee}"
        innate = system_roles()[PUBLIC].grants if role.name == PUBLIC else frozenset()
        for grant in innate - role.grants:
            yield f"REVOKE {grant.privilege} ON {self._target(schema, grant)} FROM {grantee}"
        by_target: dict[str, list[Grant]] = {}
        for grant in sorted(role.grants - innate):
            by_target.setdefault(self._target(schema, grant), []).append(grant)
        for target, grants in sorted(by_target.items()):
            yield f"GRANT {', '.join(self._privileges(schema, grants))} ON {target} TO {grantee}"

    def _privileges(self, schema: Schema, grants: Iterable[Grant]) -> Iterator[str]:
        for (privilege, on_columns), alike in groupby(grants, lambda grant: (grant.privilege, grant.column_id > 0)):
            if on_columns:
                listed = list(alike)
                privilege += f"({self.names(schema.tables[listed[0].object_id], (g.column_id for g in listed))})"
            yield privilege

    def _target(self, schema: Schema, grant: Grant) -> str:
        id_ = grant.object_id
        if id_ == DEFAULT_NAMESPACE.id:
            return f"SCHEMA {self.default_namespace}"
        if grant.privilege == "EXECUTE":
            kind, name = "TABLE FUNCTION", schema.read_function_name(schema.change_streams[id_])
        else:
            targets = {
                "TABLE": schema.tables.get(id_),
                "VIEW": schema.views.get(id_),
                "CHANGE STREAM": schema.change_streams.get(id_),
                "SEQUENCE": schema.sequences.get(id_),
                "SCHEMA": schema.namespaces.get(id_),
            }
            kind, name = next((kind, target.name) for kind, target in targets.items() if target)
        return f"{self.kinds.get(kind, kind)} {self.name(name)}"

    # Pieces for the subclasses

    def name(self, name: str) -> str:
        return ".".join(map(self.quote, name.split(".")))

    def names(self, table: Table, column_ids: Iterable[int]) -> str:
        return ", ".join(self.quote(table.column(column_id).name) for column_id in column_ids)

    def elements_after_columns(self, schema: Schema, table: Table) -> list[str]:
        keys = [key for key in table.foreign_keys if _is_inline(schema, table, key)]
        constraints: list[ForeignKey | Check] = [*keys, *table.checks]
        synonyms = [f"SYNONYM({self.name(table.synonym)})"] if table.synonym else []
        return [self._constraint(schema, table, each) for each in constraints] + synonyms

    def interleaving(self, schema: Schema, table: Table) -> str:
        parent = schema.parent(table)
        if parent is None or table.interleave is None:
            return ""
        if table.interleave is Interleave.LOOSE:
            return f"INTERLEAVE IN {self.name(parent.name)}"
        return f"INTERLEAVE IN PARENT {self.name(parent.name)} ON DELETE {table.interleave.value}"

    def _constraint(self, schema: Schema, table: Table, constraint: Check | ForeignKey) -> str:
        name = f"CONSTRAINT {self.quote(short_name(constraint.name))} " if constraint.is_named else ""
        if isinstance(constraint, Check):
            return f"{name}CHECK({constraint.condition.text})"
        referenced = schema.tables[constraint.referenced_table_id]
        return (
            f"{name}FOREIGN KEY{self.before_columns}({self.names(table, constraint.column_ids)})"
            f" REFERENCES {self.name(referenced.name)}({self.names(referenced, constraint.referenced_ids)})"
            + clauses((constraint.cascades, " ON DELETE CASCADE"), (not constraint.enforced, " NOT ENFORCED"))
        )

    # What each dialect writes in its own way

    @abstractmethod
    def quote(self, name: str) -> str:
        """Names have been checked, so none holds a character that needs an escape."""

    @abstractmethod
    def options(self, options: Options) -> str: ...

    @abstractmethod
    def database_settings(self, database: str, options: Options) -> list[str]: ...

    @abstractmethod
    def locality_options(self, group: LocalityGroup) -> str: ...

    @abstractmethod
    def sequence(self, sequence: Sequence) -> str: ...

    @abstractmethod
    def create_table(self, schema: Schema, table: Table) -> str: ...

    @abstractmethod
    def create_index(self, schema: Schema, index: Index) -> str: ...

    @abstractmethod
    def column_type(self, column: Column) -> str: ...

    @abstractmethod
    def default_text(self, column: Column) -> str | None: ...

    @abstractmethod
    def deletion_policy(self, table: Table) -> str | None: ...

    @abstractmethod
    def index_filter(self, table: Table, index: Index) -> str:
        """Return the condition of the index's WHERE, which is empty if it has none."""

    @abstractmethod
    def ordering(self, part: KeyPart, is_index: bool) -> str: ...


def _is_inline(schema: Schema, table: Table, key: ForeignKey) -> bool:
    """Whether the referenced table is there by the time that this one is created."""
    return key.referenced_table_id <= table.id or schema.tables[key.referenced_table_id].managed
