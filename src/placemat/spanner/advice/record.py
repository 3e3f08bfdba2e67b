"""Counting the calls that each database gets, in memory and within a bound.

A call costs one look-up in a dict. Only a text that has not been seen lately is split into tokens to find its shape,
and such a text is being planned anyway.
"""

import re
from collections import Counter
from typing import TYPE_CHECKING, Final, final

from placemat.geo.directions import Directions
from placemat.geo.ledger import ReadMode
from placemat.spanner.advice.workload import Calls, CommitShape, MutationShape, Shape, SqlShape, Workload
from placemat.sql.dialect import Dialect
from placemat.sql.syntax.dialect import GRAMMARS
from placemat.sql.syntax.lexer import LITERAL_KINDS, tokenize

if TYPE_CHECKING:
    from placemat.sql.engine import Statement

MAX_ENTRIES: Final = 500
MAX_SQL_CHARS: Final = 10_000
_LIST_OF_LITERALS: Final = re.compile(r"(\bIN ?\(|\[) ?-?\?(?: ?, ?-?\?)+ ?(?=[)\]])", re.IGNORECASE)


@final
class Record:
    def __init__(self) -> None:
        self._counts: dict[tuple[Shape, str, ReadMode, Directions | None], int] = {}
        self._by_sql: dict[str, SqlShape] = {}
        self._by_text: dict[str, SqlShape] = {}
        self._unrecorded_calls = 0

    def add(self, shape: Shape, region: str, mode: ReadMode, directions: Directions | None = None) -> None:
        key = shape, region, mode, directions
        self._counts[key] = self._counts.get(key, 0) + 1
        if len(self._counts) > MAX_ENTRIES:
            self._forget_the_rarest()

    def add_sql(
        self,
        sql: str,
        statement: "Statement",
        dialect: Dialect,
        region: str,
        mode: ReadMode,
        directions: Directions | None = None,
    ) -> None:
        shape = self._by_sql.get(sql)
        if shape is None:
            if len(sql) > MAX_SQL_CHARS:
                self._unrecorded_calls += 1
                return
            if len(self._by_sql) >= MAX_ENTRIES:
                self._by_sql.clear()
            text = without_literals(sql, dialect)
            shape = self._by_sql[sql] = self._by_text.setdefault(text, SqlShape.of(text, sql, statement))
        self.add(shape, region, mode, directions)

    def add_move(self, table: str, origin: str, destination: str, region: str) -> None:
        """Count a commit that takes rows to another placement, which the shapes of its writes do not show."""
        self.add(CommitShape((MutationShape("move", table, (), origin, destination),)), region, ReadMode.LOCKING)

    def workload(self) -> Workload:
        calls = [
            Calls(shape, region, mode, count, directions=directions)
            for (shape, region, mode, directions), count in Counter(self._counts).most_common()
        ]
        return Workload(calls, unrecorded_calls=self._unrecorded_calls)

    def _forget_the_rarest(self) -> None:
        """Half go at once, which gives new shapes time to show how common they are."""
        kept = dict(Counter(self._counts).most_common(MAX_ENTRIES // 2))
        self._unrecorded_calls += sum(self._counts.values()) - sum(kept.values())
        self._counts = kept
        self._by_text = {shape.text: shape for shape, _, _, _ in kept if isinstance(shape, SqlShape)}
        self._by_sql.clear()


def without_literals(sql: str, dialect: Dialect) -> str:
    """Return a valid statement on one line, without its comments, and with `?` for each literal.

    Lists of literals are cut short, so that their lengths make no difference.
    Hints stay as they are: statements that force different indexes are of different shapes.
    """
    grammar = GRAMMARS[dialect]
    opening, closing = grammar.hint_brackets
    pieces, end, is_in_hint = [], 0, False
    for token in tokenize(sql, grammar):
        is_in_hint = token.key == opening[-1] or (is_in_hint and token.key != closing)
        is_hidden = token.kind in LITERAL_KINDS and not is_in_hint
        pieces.append(" " * (token.at > end) + ("?" if is_hidden else sql[token.at : token.end]))
        end = token.end
    return _LIST_OF_LITERALS.sub(r"\1?, ...", "".join(pieces).strip())
