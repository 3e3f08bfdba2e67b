"""Calls of user-defined functions. Each argument is evaluated once, and the body sees nothing but the parameters."""

from collections.abc import Callable, Sequence

from placemat.runtime.errors import InvalidArgument, Unimplemented
from placemat.sql.analysis.expressions import ExpressionAnalyser
from placemat.sql.analysis.scope import Name, Scope
from placemat.sql.analysis.typed import Constant, Expr, Try
from placemat.sql.syntax import tree
from placemat.sql.syntax.parser import parse_expression
from placemat.sql.syntax.positions import error_at
from placemat.sql.types import Type
from placemat.sql.user_functions import UserFunction, UserFunctionCatalog

# Each function may call the next twice, so a short chain could otherwise expand without end.
MAX_CALLS = 1000
MAX_DEPTH = 10


def find(analyser: ExpressionAnalyser, node: tree.Call) -> UserFunction | None:
    catalog = analyser.catalog
    return catalog.find_function(node.name) if "." in node.name and isinstance(catalog, UserFunctionCatalog) else None


def expand(analyser: ExpressionAnalyser, node: tree.Call, function: UserFunction, scope: Scope) -> Expr:
    if function.name in analyser.open_views:
        raise analyser.error(node, f"The function {function.name} depends on itself")
    analyser.function_calls.append(function.name)
    if len(analyser.function_calls) > MAX_CALLS or len(analyser.open_views) >= MAX_DEPTH:
        limits = f"nested {MAX_DEPTH} deep, counting views, and called {MAX_CALLS} times in a statement"
        raise analyser.error(node, f"User-defined functions may be {limits}")

    def body(names: Sequence[Name]) -> Expr:
        value = _within(analyser, node, function, function.body, function.result, names)
        return Try(value.type, (value, Constant(value.type, None))) if node.safe else value

    return _bound(analyser, node, _arguments(analyser, node, function, scope), [], body)


def _arguments(analyser: ExpressionAnalyser, node: tree.Call, function: UserFunction, scope: Scope) -> list[Name]:
    names = [parameter.name.lower() for parameter in function.parameters]
    given = dict(zip(names, node.arguments, strict=False)) | {each.name.lower(): each.value for each in node.named}
    if len(given) != len(node.arguments) + len(node.named) or given.keys() - names:
        raise analyser.error(node, f"No matching signature for function {function.name}({', '.join(names)})")
    arguments = []
    for name, parameter in zip(names, function.parameters, strict=True):
        what = f"The argument {parameter.name} of {function.name}"
        if name in given:
            value = analyser.coerce(given[name], analyser.expression(given[name], scope), parameter.type, what)
        elif parameter.default is None:
            raise analyser.error(node, f"{what} is missing")
        else:
            value = _within(analyser, node, function, parameter.default, parameter.type, ())
        arguments.append(Name(name, value))
    return arguments


def _bound(
    analyser: ExpressionAnalyser,
    node: tree.Call,
    waiting: Sequence[Name],
    done: list[Name],
    body: Callable[[Sequence[Name]], Expr],
) -> Expr:
    if not waiting:
        return body(done)
    first, *rest = waiting
    return analyser.let(node, first.value, lambda it: _bound(analyser, node, rest, [*done, Name(first.name, it)], body))


def _within(
    analyser: ExpressionAnalyser,
    node: tree.Call,
    function: UserFunction,
    text: str,
    type_: Type | None,
    names: Sequence[Name],
) -> Expr:
    """Analyse some of the function's own text. Like a view's, it can have no query parameters."""
    enclosing, analyser.text = analyser.text, text
    analyser.open_views.append(function.name)
    try:
        written = parse_expression(text, analyser.dialect)
        value = analyser.expression(written, Scope(names, clause="a function"))
        return analyser.settle(written, value) if type_ is None else analyser.coerce(written, value, type_)
    except (InvalidArgument, Unimplemented) as error:
        message = f"In function {function.name}: ({error.message})"
        raise error_at(enclosing, node.at, message, type(error)) from None
    finally:
        analyser.text = enclosing
        analyser.open_views.pop()
