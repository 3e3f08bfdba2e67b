"""CREATE and DROP SCHEMA."""

from msgspec.structs import replace

from placemat.runtime.errors import FailedPrecondition, InvalidArgument
from placemat.spanner.schema.ddl import rules
from placemat.spanner.schema.model import Namespace, Schema, namespace_of
from placemat.sql.syntax.ddl import tree as ddl

_RESERVED = (
    "ai",
    "default",
    "hll_count",
    "information_schema",
    "ml",
    "net",
    "pg",
    "pg_catalog",
    "safe",
    "spanner",
    "spanner_sys",
)


def create_namespace(schema: Schema, statement: ddl.CreateSchema) -> Schema:
    name = statement.name
    if statement.if_not_exists and schema.find_namespace(name):
        return schema
    if not name or name.lower() in _RESERVED:
        raise InvalidArgument(f"The name of {f'schema {name}' if name else 'the default schema'} is reserved.")
    rules.check_name("Schema", name)
    rules.check_new_name(schema, "Schema", name)
    namespace = Namespace(schema.last_id + 1, name)
    return replace(rules.with_name(schema, namespace), namespaces=schema.namespaces | {namespace.id: namespace})


def drop_namespaces(schema: Schema, statement: ddl.DropSchemas) -> Schema:
    for name in statement.names:
        if not name:
            raise FailedPrecondition("The default schema cannot be dropped.")
        if schema.find_namespace(name) or not statement.if_exists:
            namespace = rules.namespace_named(schema, name)
            held = [each for each in schema.ids_by_name if namespace_of(each) == name.lower()]
            rules.check_unused(f"drop schema {namespace.name}", {"it holds objects": held})
            schema = rules.without(schema, namespace)
    return schema
