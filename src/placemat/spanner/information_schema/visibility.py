"""The part of a schema that INFORMATION_SCHEMA shows to a role: what it has some privilege on."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import TypeVar

from placemat.spanner.schema.model import ChangeStream, Column, Function, Index, Role, Schema, Sequence, Table, View
from placemat.spanner.schema.rights import Rights

P = TypeVar("P", Table, View, Sequence, ChangeStream)

_ON_COLUMNS = ("SELECT", "INSERT", "UPDATE")


class Visible:
    def __init__(self, schema: Schema, rights: Rights | None) -> None:
        self.schema = schema
        self.rights = None if rights is None or rights.sees_whole_schema else rights

    @cached_property
    def tables(self) -> list[Table]:
        return self._held(self.schema.tables.values(), *_ON_COLUMNS, "DELETE")

    @property
    def views(self) -> list[View]:
        return self._held(self.schema.views.values(), "SELECT")

    @property
    def sequences(self) -> list[Sequence]:
        return self._held((each for each in self.schema.sequences.values() if each.name), "SELECT", "UPDATE")

    @property
    def functions(self) -> list[Function]:
        rights = self.rights
        return [each for each in self.schema.functions.values() if rights is None or rights.reaches(each.name)]

    def streams(self, privilege: str = "SELECT") -> list[ChangeStream]:
        return self._held(self.schema.change_streams.values(), privilege)

    @property
    def roles(self) -> list[Role]:
        return [role for key, role in self.schema.roles.items() if self.rights is None or key in self.rights.roles]

    def has_columns(self, table: Table, column_ids: Collection[int]) -> bool:
        rights = self.rights
        return rights is None or all(any(rights.allows(p, table, [id_]) for p in _ON_COLUMNS) for id_ in column_ids)

    def columns(self, table: Table) -> list[Column]:
        return [column for column in table.columns if self.has_columns(table, [column.id])]

    def indexes(self, table: Table) -> list[Index]:
        return [index for index in self.schema.indexes_on(table) if self.has_columns(table, index.column_ids)]

    def _held(self, objects: Iterable[P], *privileges: str) -> list[P]:
        rights = self.rights
        return [each for each in objects if rights is None or any(rights.allows(p, each) for p in privileges)]
