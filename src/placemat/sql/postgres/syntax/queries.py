"""Where PostgreSQL's queries are written otherwise than GoogleSQL's."""

from msgspec.structs import replace

from placemat.sql.postgres.syntax.expressions import PostgresExpressions
from placemat.sql.postgres.syntax.tree import SET_FUNCTIONS, NamedUnnest, Numbered, Renamed, Row, SetCall
from placemat.sql.postgres.typenames import catalog_name
from placemat.sql.syntax import tree
from placemat.sql.syntax.lexer import Kind
from placemat.sql.syntax.queries import without_parentheses

_ALL_ROWS = 2**62
_UNNAMED = "?column?"


class PostgresQueries(PostgresExpressions):
    def rest_of_query(self, at: int, ctes: tuple[tree.CommonTable, ...], body: tree.QueryBody) -> tree.Query:
        body = self._combined(self._intersected(body), ("UNION", "EXCEPT"))
        order_by = self.order_by()
        for_update = self._for_update()
        offset = self._offset()
        limit = self._limit()
        offset = offset or self._offset()
        if offset and not limit:
            limit = tree.Literal(offset.at, _ALL_ROWS)
        query = tree.Query(at, body, ctes, order_by, limit, offset, for_update or self._for_update())
        bare = without_parentheses(query)
        return bare if isinstance(bare, tree.Query) else query

    def _intersected(self, first: tree.QueryBody) -> tree.QueryBody:
        """INTERSECT binds more tightly than the other two."""
        return self._combined(first, ("INTERSECT",))

    def _combined(self, left: tree.QueryBody, operators: tuple[str, ...]) -> tree.QueryBody:
        operands, operation, depth = [left], None, 0
        while operator := self.accept_any(*operators):
            written = operator, self.accept_any("ALL", "DISTINCT") != "ALL"
            if operation not in (None, written):
                assert operation is not None
                operands, depth = [tree.SetOperation(left.at, *operation, tuple(operands))], depth + 1
                self.check_depth(depth)
            operation, right = written, self.query_operand()
            operands.append(right if operator == "INTERSECT" else self._intersected(right))
        return tree.SetOperation(left.at, *operation, tuple(operands)) if operation else left

    def _limit(self) -> tree.Expression | None:
        if self.accept("LIMIT"):
            return None if self.accept_any("ALL", "NULL") else self.expression()
        if not self.accept("FETCH"):
            return None
        self.expect_any("FIRST", "NEXT")
        count = tree.Literal(self.token.at, 1) if self.token.key in ("ROW", "ROWS") else self.expression()
        self.expect_any("ROW", "ROWS")
        if self.sees("WITH"):
            raise self.unimplemented("FETCH WITH TIES")
        self.expect("ONLY")
        return count

    def _offset(self) -> tree.Expression | None:
        if not self.accept("OFFSET") or self.accept("NULL"):
            return None
        count = self.expression()
        self.accept_any("ROW", "ROWS")
        return count

    def _for_update(self) -> bool:
        if not self.accept("FOR"):
            return False
        if not self.accept("UPDATE") or self.token.key in ("OF", "NOWAIT", "SKIP"):
            raise self.unimplemented("A locking clause other than a plain FOR UPDATE")
        return True

    def common_table(self) -> tree.CommonTable:
        if self.peek().key == "(" or self.peek(2).key in ("MATERIALIZED", "NOT"):
            raise self.unimplemented("A WITH entry with a column list or MATERIALIZED")
        return super().common_table()

    def query_operand(self) -> tree.QueryBody:
        if self.sees("SELECT", "DISTINCT", "ON"):
            raise self.unimplemented("DISTINCT ON")
        if self.sees("SELECT", "AS") or self.sees("FROM"):
            raise self.unexpected()
        if self.token.key in ("INSERT", "UPDATE", "DELETE"):
            raise self.unimplemented("DML with WITH")
        if not self.accept("VALUES"):
            return super().query_operand()
        rows = self.comma_list(self._values_as_select)
        return tree.SetOperation(rows[0].at, "UNION", False, rows) if rows[1:] else rows[0]

    def _values_as_select(self) -> tree.Select:
        at, values = self.token.at, self.parenthesized_list(self.expression)
        return tree.Select(at, tuple(tree.Aliased(each.at, each, f"column{n}") for n, each in enumerate(values, 1)))

    def select(self) -> tree.Select:
        select = super().select()
        keys = [key for each in select.group_by for key in (each.fields if isinstance(each, Row) else (each,))]
        return replace(select, group_by=tuple(keys))

    def select_items(self) -> tuple[tree.SelectItem, ...]:
        return self.comma_list(self.select_item)

    def select_item(self) -> tree.SelectItem:
        at = self.token.at
        if self.accept("*"):
            return tree.Star(at)
        value = self.expression()
        if self.accept(".", "*"):
            return tree.Star(at, value)
        return tree.Aliased(at, value, self.alias() or _implied_name(value) or _fallback_name(value))

    def alias(self) -> str | None:
        if self.accept("AS"):
            return self.word()
        return self.identifier() if self.token.kind is Kind.IDENTIFIER else None

    def grouping(self) -> tree.Expression:
        return self.expression() if self.peek().key not in ("(", "SETS", ")") else super().grouping()

    def sources(self, *, commas: bool = True) -> tree.Source:
        """JOIN binds more tightly than a comma."""
        left, joined = super().sources(commas=False), 0
        while commas and self.accept(","):
            left, joined = tree.Join(left.at, "CROSS", left, super().sources(commas=False)), joined + 1
            self.check_depth(joined)
        return left

    def source(self) -> tree.Source:
        at = self.token.at
        source: tree.Source
        if self.token.key in ("LATERAL", "ONLY"):
            raise self.unimplemented(self.token.key)
        if self.sees("("):
            source = self.parenthesized_source()
        else:
            path = self.table_path()
            function = ".".join(path).removeprefix("pg_catalog.")
            if self.sees("(") and function.upper() in ("UNNEST", *SET_FUNCTIONS):
                source = self._rows_of(at, function)
            elif self.sees("("):
                source = self.table_function(at, path)
            else:
                source = tree.Table(at, path, hints=self.hints())
                source = replace(source, alias=self.alias(), hints=source.hints + self.hints())
        if self.sees("(") and (alias := getattr(source, "alias", None)):
            source = Renamed(at, source, alias, self.parenthesized_list(self.identifier))
        if self.sees("TABLESAMPLE"):
            raise self.unimplemented("TABLESAMPLE")
        return source

    def _rows_of(self, at: int, function: str) -> NamedUnnest:
        arguments = self.parenthesized_list(self.expression)
        if function == "unnest" and arguments[1:]:
            raise self.unimplemented("unnest of several arrays", at)
        array = arguments[0] if function == "unnest" else SetCall(at, function.upper(), arguments)
        is_numbered, hints = self.accept("WITH", "ORDINALITY"), self.hints()
        alias = self.alias() or function
        columns = (alias, "ordinality") if is_numbered else (alias,)
        named = self.parenthesized_list(self.identifier) if self.sees("(") else ()
        if len(named) > len(columns):
            raise self.error(f"{alias} has fewer columns than are named")
        array = Numbered(at, array) if is_numbered else array
        return NamedUnnest(at, array, alias, hints=hints, columns=(*named, *columns[len(named) :]))

    def table_path(self) -> tuple[str, ...]:
        path = self.path()
        return path[1:] if path[1:] and path[0] == "public" else path


def _implied_name(value: tree.Node | None) -> str | None:
    """The name of the column or the function that a value comes from, which shows through a cast."""
    match value:
        case tree.Path(names=(*_, name)):
            return name
        case tree.Cast(operand=inner) | tree.Subscript(operand=inner) | tree.Call(name="[:]", arguments=(inner, *_)):
            return _implied_name(inner)
        case tree.Call():
            return value.name.rpartition(".")[2].lower()
        case tree.Case():
            return _implied_name(value.otherwise)
        case tree.Subquery(kind="SCALAR", query=tree.Query(body=tree.Select(items=(tree.Aliased(alias=alias),)))):
            return alias
        case tree.Subquery(kind="EXISTS"):
            return "exists"
        case tree.Subquery(kind="ARRAY") | tree.ArrayConstructor():
            return "array"
    return None


def _fallback_name(value: tree.Expression) -> str:
    match value:
        case tree.Cast(type=tree.NamedType(name=name) | tree.ArrayType(element=tree.NamedType(name=name))):
            return catalog_name(name)
        case tree.Subscript(operand=array) | tree.Call(arguments=(array, *_)):
            return _fallback_name(array)
    return "case" if isinstance(value, tree.Case) else _UNNAMED
