"""CREATE and DROP FUNCTION. Types and bodies are checked by analysing a query that uses them."""

from msgspec.structs import replace

from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, StatusError, Unimplemented
from placemat.spanner.schema.ddl import rules
from placemat.spanner.schema.expressions import FunctionNames, analysing_engine
from placemat.spanner.schema.model import Function, Schema, differing_keys, namespace_of
from placemat.sql import catalog
from placemat.sql.syntax.ddl import tree as ddl
from placemat.sql.types import Type
from placemat.sql.user_functions import UserFunction, UserParameter

MAX_FUNCTIONS = 1000
MAX_PARAMETERS = 32


def create_function(schema: Schema, statement: ddl.CreateFunction) -> Schema:
    name, parameters, old = statement.name, statement.parameters, schema.find_function(statement.name)
    if old and statement.if_not_exists:
        return schema
    if not (old and statement.or_replace):
        rules.check_new_name(schema, "Function", name)
        rules.check_limit(len(schema.functions) + 1, MAX_FUNCTIONS, "functions in the database")
    if not namespace_of(name):
        raise Unimplemented("A function outside a named schema is not implemented.")
    rules.check_limit(len(parameters), MAX_PARAMETERS, f"parameters of function {name}")
    for each in parameters:
        rules.check_name("Parameter", each.name)
    if len({each.name.lower() for each in parameters}) < len(parameters):
        raise InvalidArgument(f"Two parameters of function {name} have the same name.")
    typed = tuple(UserParameter(each.name, _type_named(schema, each.type), each.default) for each in parameters)
    result = None if statement.result is None else _type_named(schema, statement.result)
    sql = UserFunction(name, typed, result, statement.body)
    return _analysed(schema, Function(old.id if old else schema.last_id + 1, sql, statement.definition))


def drop_function(schema: Schema, statement: ddl.DropFunction) -> Schema:
    function = schema.find_function(statement.name)
    if function is None and statement.if_exists:
        return schema
    return rules.without(schema, rules.found(function, "Function", statement.name))


def rechecked(old: Schema, new: Schema) -> Schema:
    """Refuse a change that would break a function."""
    changed = {*differing_keys(old.functions, new.functions), *differing_keys(old.sequences, new.sequences)}
    retypes = old.proto_files is not new.proto_files
    for function in new.functions.values():
        if retypes or not changed.isdisjoint(function.source_ids):
            fibers.checkpoint()
            try:
                new = _analysed(new, function)
            except StatusError as error:
                message = f"The change would break the function {function.name}. {error.message}"
                raise FailedPrecondition(message) from None
    return new


def _analysed(schema: Schema, function: Function) -> Schema:
    names = FunctionNames(_with_function(schema, function))
    parameters = function.sql.parameters
    for each in parameters:
        if each.type.name and names.proto_bundle.type_named(each.type.name) is None:
            raise InvalidArgument(f"Type not found: {each.type}")
    # Leaving an argument out has its default checked too. The names have been checked, so none holds a quote.
    arguments = ", ".join(f"`{each.name}` => NULL" for each in parameters if each.default is None)
    result = _type_of(names, f"`{function.name.replace('.', '`.`')}`({arguments})")
    source_ids = tuple(sorted(names.found_ids - {function.id}))
    return _with_function(schema, replace(function, source_ids=source_ids, result=result))


def _with_function(schema: Schema, function: Function) -> Schema:
    return replace(rules.with_name(schema, function), functions=schema.functions | {function.id: function})


def _type_named(schema: Schema, text: str) -> Type:
    return _type_of(FunctionNames(schema), f"CAST(NULL AS {text})")


def _type_of(names: FunctionNames, expression: str) -> Type:
    query = catalog.QueryTable("", f"SELECT {expression}")
    return analysing_engine(names.schema.dialect).outline(query, names).columns[0].type
