"""Golden scripts: text in, and the tree or the error out."""

import pytest
from msgspec.structs import fields

from placemat.sql.dialect import Dialect
from placemat.sql.syntax import tree
from placemat.sql.syntax.parser import parse_expression, parse_statement
from placemat.sql.syntax.positions import position
from tests.scripts import find_scripts, run_script

WIDTH = 110
PARSERS = {
    "expressions": lambda text: parse_expression(text, Dialect.SPANNER),
    "spanner": lambda text: parse_statement(text, Dialect.SPANNER),
    "bigtable": lambda text: parse_statement(text, Dialect.BIGTABLE),
}


def show(value, indent=""):
    """Draw a tree, without positions and without fields that have their default."""
    inner = indent + "  "
    match value:
        case tree.Literal():
            return repr(value.value)
        case tree.Path():
            return ".".join(name if name.isidentifier() else f"`{name}`" for name in value.names)
        case tree.Identifier():
            return value.name
        case tree.Parameter():
            return f"@{value.name}"
        case tree.Aliased(alias=None):
            return show(value.expression, indent)
        case tree.Unary():
            return f"({value.operator} {show(value.operand, indent)})"
        case tree.Binary():
            return f"({show(value.left, indent)} {value.operator} {show(value.right, indent)})"
        case tree.Logical():
            return "(" + f" {value.operator} ".join(show(operand, indent) for operand in value.operands) + ")"
        case tree.Node():
            parts = [
                ("" if field.required else f"{field.name}=") + show(getattr(value, field.name), inner)
                for field in fields(value)[1:]
                if field.required or getattr(value, field.name) != field.default
            ]
            return _wrap(f"{type(value).__name__}(", parts, ")", indent)
        case tuple():
            return _wrap("[", [show(item, inner) for item in value], "]", indent)
    return repr(value)


def _wrap(opening, parts, closing, indent):
    line = opening + ", ".join(parts) + closing
    if len(indent + line) <= WIDTH and "\n" not in line:
        return line
    return opening + ",".join(f"\n{indent}  {part}" for part in parts) + closing


@pytest.mark.parametrize(
    "path",
    [path for folder in PARSERS for path in find_scripts(__file__, folder)],
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_script(path):
    run_script(path, lambda text: show(PARSERS[path.parent.name](text)))


def test_nodes_know_where_they_start():
    text = "SELECT a,\n  -- é\n  1 + f(b) FROM t"
    select = parse_statement(text, Dialect.SPANNER).body
    total = select.items[1].expression
    nodes = [select, total, total.right, total.right.arguments[0], select.source]
    places = [position(text, node.at) for node in nodes]
    assert places == ["[at 1:1]", "[at 3:3]", "[at 3:7]", "[at 3:9]", "[at 3:17]"]
