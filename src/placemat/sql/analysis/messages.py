"""Fields of structs and of protocol buffers, and the expressions that build a protocol buffer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from placemat.sql.analysis.base import BaseAnalyser
from placemat.sql.analysis.scope import Name, Range, Scope, alias_of, fields_of
from placemat.sql.analysis.typed import Call, Constant, Expr, Function
from placemat.sql.protos import fields
from placemat.sql.protos.fields import FieldPath
from placemat.sql.syntax import tree
from placemat.sql.types import BOOL, INT64, STRING, Kind, Type

Edit = tuple[tree.Node, Sequence[str], tree.Expression | Expr]
"""Where it is written, the names that lead to a field, and the field's new value."""


class MessageAnalyser(BaseAnalyser, ABC):
    @abstractmethod
    def expression_for(self, node: tree.Expression, scope: Scope, wanted: Type | None) -> Expr:
        """Analyse a value whose context is known, which gives `{...}` its type. It is not coerced."""

    def fields(self, value: Expr) -> list[Name]:
        """Of a STRUCT or a PROTO, with its `has_` fields. Other values have none."""
        if value.type.kind is not Kind.PROTO:
            return fields_of(value)
        message = self.bundle.descriptor(value.type)
        names = []
        for field in message.fields:
            read = Function(f"FIELD {field.name}", fields.reader(field))
            names.append(Name(field.name, Call(fields.field_type(field), (value,), read)))
            if not field.is_repeated and (test := f"has_{field.name}") not in message.fields_by_name:
                is_set = Call(BOOL, (value,), Function(f"FIELD {test}", fields.presence(field)))
                names.append(Name(test, is_set, hidden=True))
        return names

    def value_range(self, alias: str | None, value: Expr) -> Range:
        """A value's fields are columns too; one that cannot have any is a column itself."""
        has_fields = value.type.kind in (Kind.STRUCT, Kind.PROTO)
        return Range(self.fields(value) if has_fields else [Name(alias or "", value)], value)

    def new(self, node: tree.New, scope: Scope, wanted: Type | None) -> Expr:
        type_ = self.type_named(node.type) if node.type else wanted
        if type_ is None:
            raise self.error(node, "Unable to infer a type for braced constructor")
        return self.message(node, type_, [(item, [alias_of(item)], item.expression) for item in node.fields], scope)

    def message(self, node: tree.Node, type_: Type, edits: Sequence[Edit], scope: Scope) -> Expr:
        if type_.kind is not Kind.PROTO:
            raise self.error(node, f"Only a protocol buffer can be built from fields, and {type_} is not one")
        built = self.edited(Constant(type_, b""), edits, scope)
        given = {self._path(item, type_, names)[0].name for item, names, _ in edits}
        for field in self.bundle.descriptor(type_).fields:
            if field.is_required and field.name not in given:
                raise self.error(node, f"Cannot construct proto {type_} because required field {field.name} is missing")
        return built

    def edited(self, original: Expr, edits: Sequence[Edit], scope: Scope) -> Expr:
        """A copy of a message with other values in some fields. It fails if the message is NULL."""
        paths: list[FieldPath] = []
        values = []
        for item, names, value in edits:
            path = self._path(item, original.type, names)
            if any(path[: len(other)] == other[: len(path)] for other in paths):
                raise self.error(item, f"Field {'.'.join(names)} overlaps with a field that is already given a value")
            paths.append(path)
            type_ = fields.field_type(path[-1])
            given = value if isinstance(value, Expr) else self.expression_for(value, scope, type_)
            if type_.kind is Kind.ENUM and given.type in (INT64, STRING):
                given = self.convert(item, given, type_)
            values.append(self.coerce(item, given, type_, f"A value for field {path[-1].full_name}"))
        name = " ".join(["SET", *(".".join(field.name for field in path) for path in paths)])
        write = fields.writer(self.bundle.descriptor(original.type), paths)
        return Call(original.type, (original, *values), Function(name, write, strict=False))

    def _path(self, node: tree.Node, type_: Type, names: Sequence[str]) -> FieldPath:
        path = []
        for name in names:
            if not name:
                raise self.error(node, f"A value for a field of {type_} needs an alias that names the field")
            if type_.kind is not Kind.PROTO:
                raise self.error(node, f"Cannot set field {name} of a value with type {type_}")
            known = self.bundle.descriptor(type_).fields
            matches = [field for field in known if field.name.lower() == name.lower()]
            if not matches:
                raise self.error(node, f"Protocol buffer {type_} does not have a field named {name}")
            path.append(next((field for field in matches if field.name == name), matches[0]))
            type_ = fields.field_type(path[-1])
        return path
