"""CREATE FUNCTION. Its types and expressions stay text, as a view's query does."""

from placemat.sql.syntax.ddl import tree as ddl
from placemat.sql.syntax.ddl.grants import GrantParser
from placemat.sql.syntax.lexer import Kind

_NO_EFFECT = ("NOT DETERMINISTIC", "DETERMINISTIC", "LANGUAGE SQL", "SQL SECURITY INVOKER")
"""A function reads no table, and whether it is deterministic shows in its body."""


class FunctionParser(GrantParser):
    def create_function(self, or_replace: bool) -> ddl.CreateFunction:
        if_not_exists, name, start = self.accept("IF", "NOT", "EXISTS"), self.name(), self.token.at
        parameters = self.parenthesized_list(self._parameter, allow_empty=True)
        result = self._type_text() if self.accept("RETURNS") else None
        while any(self.accept(*words.split()) for words in _NO_EFFECT):
            pass
        self.refuse(dict.fromkeys(("REMOTE", "LANGUAGE REMOTE"), "A remote function"))
        self.expect("AS")
        body = self.enclosed_text(allow_queries=True)
        return ddl.CreateFunction(name, or_replace, if_not_exists, parameters, result, body, self.text_since(start))

    def _parameter(self) -> ddl.Parameter:
        name, type_text = self.identifier(), self._type_text()
        if not self.accept("DEFAULT"):
            return ddl.Parameter(name, type_text, None)
        start, depth = self.token.at, 0
        while self.token.kind is not Kind.END and (depth or self.token.key not in (",", ")")):
            key = self.advance().key
            depth += (key in ("(", "[")) - (key in (")", "]"))
        return ddl.Parameter(name, type_text, self.text_since(start))

    def _type_text(self) -> str:
        start, depth = self.token.at, 0
        self.word()
        while self.accept("."):
            self.word()
        while depth > 0 or (not depth and self.sees("<")):
            if self.token.kind in (Kind.IDENTIFIER, Kind.KEYWORD):
                self.advance()
            else:
                key = self.expect_any("<", ">", ">>", ",", ".")
                depth += key.count("<") - key.count(">")
        return self.text_since(start)
