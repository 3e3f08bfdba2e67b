"""Finding expressions in the text of a query, so that advice can be given in the user's own words."""

from collections.abc import Hashable, Iterator
from contextlib import suppress

from msgspec.structs import astuple

from placemat.runtime.errors import InvalidArgument
from placemat.sql.dialect import Dialect
from placemat.sql.syntax import tree
from placemat.sql.syntax.dialect import GRAMMARS
from placemat.sql.syntax.lexer import LITERAL_KINDS, Token, tokenize
from placemat.sql.syntax.parser import parse_expression, parse_statement


class TableQuery:
    """A SELECT whose FROM is one table, as it stands. `of` gives None for any other query."""

    def __init__(self, sql: str, query: tree.Query, select: tree.Select, table: tree.Table) -> None:
        self.sql = sql
        self.query = query
        self.select = select
        self.table = table
        self.tokens = _tokens(sql)
        self._range_name = (table.alias or table.path[0]).lower()

    @staticmethod
    def of(sql: str, may_unnest: bool = False) -> "TableQuery | None":
        query = parse_statement(sql, Dialect.BIGTABLE)
        if isinstance(query, tree.Query) and isinstance(select := query.body, tree.Select):
            match table := select.source:
                case tree.Join(kind="CROSS", left=left, right=tree.Unnest()) if may_unnest:
                    table = left
            if isinstance(table, tree.Table) and len(table.path) == 1 and not table.arguments:
                return TableQuery(sql, query, select, table)
        return None

    def conditions(self) -> list[tree.Expression]:
        """The parts of WHERE that must all hold."""
        found, pending = [], [self.select.where] if self.select.where else []
        while pending:
            condition = pending.pop()
            if isinstance(condition, tree.Logical) and condition.operator == "AND":
                pending += reversed(condition.operands)
            else:
                found.append(condition)
        return found

    def column_of(self, path: tree.Path) -> str:
        return path.names[self._is_qualified(path)]

    def names_table(self, node: tree.Node | None) -> bool:
        """Whether a node stands for a whole row, as what comes before a bare star does."""
        return node is None or (isinstance(node, tree.Path) and [self._range_name] == list(map(str.lower, node.names)))

    def form(self, value: object) -> Hashable:
        """What an expression says, apart from where it stands and how it names the table."""
        match value:
            case tree.Path():
                names = value.names[self._is_qualified(value) :]
                return ("_key",) if [name.lower() for name in names] == ["_key"] else names
            case tree.Subscript(index=tree.Literal(value=str(qualifier))):
                return self.form(tree.Subscript(0, value.operand, tree.Literal(0, qualifier.encode()), value.mode))
            case tree.Node():
                return type(value), *map(self.form, astuple(value)[1:])
            case tuple():
                return tuple(map(self.form, value))
        return repr(value)

    def extent(self, node: tree.Expression) -> tuple[int, int]:
        """Where an expression starts and ends. A tree has no ends and no parentheses, so they are found by parsing."""
        first = next(index for index, token in enumerate(self.tokens) if token.at >= node.at)
        depth, form = 0, self.form(node)
        for token in self.tokens[first:]:
            depth += (token.key in ("(", "[")) - (token.key in (")", "]"))
            if depth < 0:
                first, depth = first - 1, 0
            if depth == 0:
                with suppress(InvalidArgument):
                    start = self.tokens[first].at
                    if self.form(parse_expression(self.sql[start : token.end], Dialect.BIGTABLE)) == form:
                        return start, token.end
        raise InvalidArgument("An expression cannot stand by itself")

    def text(self, node: tree.Expression) -> str:
        """An expression as it is written, but with its columns unqualified."""
        paths = [path for path in paths_in(node) if self._is_qualified(path)]
        return self.edited({self.extent(path): quoted(path.names[1]) for path in paths}, *self.extent(node))

    def edited(self, edits: dict[tuple[int, int], str], start: int, end: int) -> str:
        pieces = []
        for (edit_start, edit_end), text in sorted(edits.items()):
            pieces += [self.sql[start:edit_start], text]
            start = edit_end
        return "".join([*pieces, self.sql[start:end]])

    def token_at(self, offset: int) -> Token:
        return next(token for token in self.tokens if token.at >= offset)

    def _is_qualified(self, path: tree.Path) -> bool:
        return len(path.names) > 1 and path.names[0].lower() == self._range_name


def paths_in(node: tree.Node) -> Iterator[tree.Path]:
    if isinstance(node, tree.Path):
        yield node
    for child in tree.children(node):
        yield from paths_in(child)


def shape_of(sql: str) -> str:
    """A query with its literals blanked, except the qualifiers, so that queries alike but for their values are one."""
    tokens = _tokens(sql)
    return " ".join(
        "?" if token.kind in LITERAL_KINDS and before.key != "[" else token.key or sql[token.at : token.end]
        for before, token in zip([tokens[-1], *tokens], tokens, strict=False)
    )


def quoted(name: str) -> str:
    is_plain = name.isascii() and name.isidentifier() and name.upper() not in GRAMMARS[Dialect.BIGTABLE].reserved
    return name if is_plain else "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def _tokens(sql: str) -> list[Token]:
    return list(tokenize(sql, GRAMMARS[Dialect.BIGTABLE]))
