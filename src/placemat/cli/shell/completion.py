"""Completion of keywords, tables, columns, commands and their arguments."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import get_args

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from placemat.cli.shell import Format
from placemat.cli.shell.interpreter import Interpreter
from placemat.client.statements import quote_if_needed, tokens
from placemat.client.targets import list_targets
from placemat.geo.regions import REGIONS
from placemat.runtime.errors import StatusError
from placemat.sql.syntax.dialect import GRAMMARS

_COMMAND = re.compile(r"\s*[\\.](\w*)(\s+(\S*))?")
_NAME = re.compile(r"(?:(\w+)\.)?(\w*)$")
_BEFORE_TABLE = ("FROM", "JOIN", "INTO", "UPDATE", "TABLE", "VIEW", "DESCRIBE")
_UNRESERVED_KEYWORDS = """
    ALTER ANALYZE AVG BEGIN COLUMN COMMIT COUNT DELETE DESCRIBE DROP EXPLAIN INDEX INSERT INTERLEAVE KEY MATERIALIZED
    MAX MIN PARTITIONED PLACEMENT PRIMARY ROLLBACK SET STORING SUM TABLE UPDATE VALUES VIEW
"""


class SqlCompleter(Completer):
    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self._schema: dict[str, list[str]] | None = None

    def forget_schema(self) -> None:
        self._schema = None

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        with suppress(StatusError):
            if command := _COMMAND.fullmatch(document.text_before_cursor):
                typed = command[3] if command[2] else command[1]
                choices = self._arguments(command[1]) if command[2] else self._interpreter.commands
                yield from _matching(typed, choices, "")
            else:
                yield from self._in_statement(document)

    def _columns(self) -> dict[str, list[str]]:
        if self._schema is None:
            self._schema = self._interpreter.session.column_names()
        return self._schema

    def _arguments(self, command: str) -> Iterable[str]:
        match command:
            case "describe" | "d":
                return self._columns()
            case "region":
                return [*REGIONS, "default"]
            case "format":
                return get_args(Format)
            case "use" | "c":
                return [target.id for target in list_targets(self._interpreter.session.caller.channel)]
        return ()

    def _in_statement(self, document: Document) -> Iterator[Completion]:
        dialect, schema = self._interpreter.session.dialect, self._columns()
        name = _NAME.search(document.current_line_before_cursor[-200:])
        assert name is not None
        qualifier, typed = name.groups()

        def names(found: Iterable[str], kind: str) -> Iterator[Completion]:
            for each in dict.fromkeys(found):
                if each.lower().startswith(typed.lower()) and each.isprintable():
                    yield Completion(quote_if_needed(each, dialect), -len(typed), display_meta=kind)

        before = list(tokens(document.text_before_cursor.removesuffix(name[0]), dialect))
        if before and before[-1].word in _BEFORE_TABLE:
            yield from names(_within(qualifier, schema) if qualifier else schema, "table")
            return
        words = [token.text.strip('`"').lower() for token in tokens(document.text, dialect) if token.word != "AS"]
        mentioned = [table for table in schema if _own_name(table) in words]
        if qualifier:
            meant = {qualifier.lower(), *(word for word, alias in pairwise(words) if alias == qualifier.lower())}
            yield from names(
                (column for table in mentioned if _own_name(table) in meant for column in schema[table]), "column"
            )
            return
        if before:
            yield from names((column for table in mentioned or schema for column in schema[table]), "column")
            yield from names(schema, "table")
        keywords = sorted(GRAMMARS[dialect].reserved.union(_UNRESERVED_KEYWORDS.split()))
        yield from _matching(typed, map(str.lower, keywords) if typed.islower() else keywords, "keyword")


def _within(schema_name: str, tables: Iterable[str]) -> list[str]:
    return [table.partition(".")[2] for table in tables if table.lower().startswith(f"{schema_name.lower()}.")]


def _own_name(table: str) -> str:
    """Without its schema, in lower case."""
    return table.rpartition(".")[2].lower()


def _matching(typed: str, choices: Iterable[str], kind: str) -> Iterator[Completion]:
    for choice in choices:
        if choice.lower().startswith(typed.lower()):
            yield Completion(choice, -len(typed), display_meta=kind)
