"""Runs statements and the shell's own commands, whether they are typed or come from a script."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from time import monotonic
from typing import cast, get_args

from msgspec import Struct

from placemat.cli.shell import Format
from placemat.cli.shell.display import Display
from placemat.client.results import Result
from placemat.client.session import Session, open_session
from placemat.client.spanner import SpannerSession
from placemat.client.statements import Statement, split, split_all
from placemat.client.targets import list_targets, resolve
from placemat.client.wording import counted
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, StatusError
from placemat.sql.dialect import Dialect

# As in psql, or as in DuckDB and SQLite. Someone who knows neither types a bare word.
_COMMAND = re.compile(r"\s*(?:[\\.]|(?=(?i:help|quit|exit)[\s;]*$))([A-Za-z]+|\?)(?:\s+(.*?))?[\s;]*")

_COMMANDS_AS_SQL = re.compile(r"SHOW\s+(TABLES|DATABASES)\s*|(?:DESCRIBE|DESC)\s+(\S+)\s*", re.IGNORECASE)
_POSITION = re.compile(r" \[at (\d+):\d+\]")
# Splitting at every semicolon in a string would read a long statement again and again.
_LIKELY_END = re.compile(r";\s*(?:$|--|#|/\*)")
_ALIASES = {"d": "describe", "dt": "tables", "l": "targets", "c": "use", "q": "quit", "exit": "quit", "?": "help"}
_SQL_HELP = r"""
A statement ends with a semicolon, and may take several lines. Besides SQL:

  EXPLAIN [ANALYZE] statement                 Show the plan. ANALYZE runs it, and counts rows
  BEGIN [READ ONLY], COMMIT, ROLLBACK         Spanner: a transaction. Otherwise each statement commits alone
  PARTITIONED UPDATE|DELETE ...               Spanner: partitioned DML
  CREATE [MATERIALIZED] VIEW name AS SELECT   Bigtable: make an index or a view. DROP removes one

Tab completes, Ctrl-R searches the history, Ctrl-C cancels, and Ctrl-D leaves."""


class Command(Struct, frozen=True):
    argument: str
    purpose: str
    run: Callable[[str], None]


class Interpreter:
    def __init__(self, session: Session, display: Display) -> None:
        self.session = session
        self.display = display
        self.has_quit = False
        self.commands = {
            "tables": Command("", "List the tables and views", self._tables),
            "describe": Command("NAME", "Show the columns, key and indexes of a table or view", self._describe),
            "region": Command("[NAME|default]", "Show or change where statements come from", self._region),
            "staleness": Command("SECONDS", "Spanner: let queries read data this old", self._staleness),
            "format": Command("|".join(get_args(Format)), "Change how rows are written", self._format),
            "limit": Command("N|off", "Change how many rows a table shows", self._limit),
            "targets": Command("", "List the server's databases and instances", self._targets),
            "use": Command("TARGET", "Go to another one", self._use),
            "help": Command("", "Show this", self._help),
            "quit": Command("", "Leave", self._quit),
        }

    def run_scripts(self, scripts: Iterable[Iterable[str]], name_lines: bool) -> bool:
        """Run statements as they are read, and stop at the first that fails. Return whether none did."""
        try:
            return all(self.run_lines(lines, name_lines) for lines in scripts) and self._left_nothing_open()
        except UnicodeError:
            self.display.error("The script is not UTF-8 text.")
            return False
        finally:
            self.session.close()

    def run_lines(self, lines: Iterable[str], name_lines: bool = False) -> bool:
        for statement in self._statements(lines):
            if self.has_quit:
                break
            try:
                self._run(statement.text)
            except StatusError as error:
                self.display.error(_explained(error, statement, name_lines))
                return False
        return True

    def _left_nothing_open(self) -> bool:
        if self.session.in_transaction:
            self.display.error("The script ended without COMMIT, so its transaction was rolled back.")
        return not self.session.in_transaction

    def _statements(self, lines: Iterable[str]) -> Iterator[Statement]:
        """A command takes one line, between statements."""
        pending: list[str] = []
        first_line = 1
        for number, line in enumerate(lines, 1):
            line = line.removeprefix("\ufeff") if number == 1 else line
            if _COMMAND.fullmatch(line) and not split_all("".join(pending), self.session.dialect):
                yield Statement(line, number)
                pending, first_line = [], number + 1
                continue
            pending.append(line)
            if _LIKELY_END.search(line):
                text = "".join(pending)
                ended, rest = split(text, self.session.dialect)
                yield from (Statement(each.text, first_line + each.line - 1) for each in ended)
                pending, first_line = ([rest.text], first_line + rest.line - 1) if rest else ([], number + 1)
        for rest in split_all("".join(pending), self.session.dialect):
            yield Statement(rest.text, first_line + rest.line - 1)

    def _run(self, text: str) -> None:
        if match := _COMMAND.fullmatch(text):
            name = match[1].lower()
            if (command := self.commands.get(_ALIASES.get(name, name))) is None:
                raise InvalidArgument(f"There is no command \\{name}. \\help lists them.")
            command.run(match[2] or "")
        elif match := _COMMANDS_AS_SQL.fullmatch(text):
            (self._targets if (match[1] or "").upper() == "DATABASES" else self._describe)(match[2] or "")
        else:
            self._execute(text)

    def _execute(self, sql: str) -> None:
        started = monotonic()
        result = self.session.execute(sql)
        with closing(result.rows):
            count = ""
            if result.columns:
                count = counted(self.display.rows(result.columns, result.rows, self.session.dialect), "row")
        if result.plan:
            self.display.plan(result.plan)
        for ddl in result.advice:
            self.display.remark(f"An index would help: {ddl}")
        self.display.remark(
            " · ".join(filter(None, [result.outcome or count, *self._costs(result, monotonic() - started)]))
        )

    def _costs(self, result: Result, seconds: float) -> Iterator[str]:
        if scanned := result.statistics.get("rows_scanned"):
            yield f"{int(scanned):,} scanned"
        yield f"took {seconds * 1000:,.0f} ms"
        if result.network_ms:
            origin = f" from {self.session.region}" if self.session.region else ""
            yield f"modelled network {result.network_ms:.1f} ms{origin}"
        if result.partitions:
            yield f"partitions: {', '.join(result.partitions)}"

    def _tables(self, _: str) -> None:
        self.display.listing(["name", "kind"], [(each.name, each.kind) for each in self.session.relations()])

    def _describe(self, name: str) -> None:
        if not name:
            self._tables("")
            return
        described = self.session.describe(re.sub('[`"]', "", name))
        rows = []
        for column in described.columns:
            key = f"key {described.key.index(column.name) + 1}" if column.name in described.key else ""
            facts = key, "" if column.is_nullable else "not null", "generated" if column.is_generated else ""
            rows.append((column.name, column.declared_type, ", ".join(filter(None, facts))))
        self.display.listing(["column", "type", "notes"], rows)
        for statement in described.definition:
            self.display.remark(f"{statement};")

    def _region(self, name: str) -> None:
        if name:
            self.session.region = None if name == "default" else name
        self.display.remark(f"Statements come from {self.session.region or 'the default region'}.")

    def _staleness(self, seconds: str) -> None:
        if not isinstance(self.session, SpannerSession):
            raise InvalidArgument("Only Spanner has stale reads.")
        if not re.fullmatch(r"[0-9]{1,7}(\.[0-9]+)?", seconds):
            raise InvalidArgument("Give a number of seconds, or 0 for strong reads.")
        self.session.staleness_seconds = float(seconds)

    def _format(self, name: str) -> None:
        if name not in get_args(Format):
            raise InvalidArgument(f"The formats are {', '.join(get_args(Format))}.")
        self.display.format = cast(Format, name)

    def _limit(self, count: str) -> None:
        if not re.fullmatch("off|[0-9]{1,9}", count):
            raise InvalidArgument("Give a number of rows, or off.")
        self.display.max_rows = None if count == "off" else int(count)

    def _targets(self, _: str) -> None:
        targets = list_targets(self.session.caller.channel)
        self.display.listing(["name", "dialect"], [(each.name, each.dialect.value) for each in targets])

    def _use(self, name: str) -> None:
        if self.session.in_transaction:
            raise FailedPrecondition("A transaction is open. COMMIT or ROLLBACK first.")
        channel = self.session.caller.channel
        other = open_session(channel, resolve(channel, name), self.session.region)
        self.session.close()
        self.session = other

    def _help(self, _: str) -> None:
        for name, command in self.commands.items():
            self.display.text(f"  \\{f'{name} {command.argument}':43}{command.purpose}")
        self.display.text(_SQL_HELP)

    def _quit(self, _: str) -> None:
        self.has_quit = True


def is_complete(text: str, dialect: Dialect) -> bool:
    """Whether Enter should run what has been typed, rather than start another line."""
    before, _, last_line = text.rpartition("\n")
    is_command = _COMMAND.fullmatch(last_line) and split(before, dialect)[1] is None
    return bool(is_command) or split(text, dialect)[1] is None


def _explained(error: StatusError, statement: Statement, name_line: bool) -> str:
    """The server's position counts from the start of the statement, and the line of a script from the script's."""
    message = f"{error.code.name}: {error.message}"
    if not name_line:
        return message
    at = _POSITION.search(message)
    return f"Line {statement.line + (int(at[1]) - 1 if at else 0)}: {_POSITION.sub('', message, 1)}"
