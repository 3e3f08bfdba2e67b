"""Whatever the text, the parser returns a shallow tree or a StatusError."""

import re
from random import Random

import pytest

from placemat.runtime.errors import InvalidArgument, Unimplemented
from placemat.sql.dialect import Dialect
from placemat.sql.syntax import tree
from placemat.sql.syntax.lexer import MAX_TEXT_CHARS
from placemat.sql.syntax.parser import parse_expression, parse_statement
from tests.scripts import find_scripts

# Each is (start, repeated before the middle, middle, repeated after it).
NESTINGS = [
    ("SELECT ", "(", "1", ")"),
    ("SELECT ", "NOT ", "a", ""),
    ("SELECT ", "- ", "a", ""),
    ("SELECT ", "", "a", "[0]"),
    ("SELECT ", "", "a", ".b"),
    ("SELECT ", "(", "a", " + a + a + a)"),
    ("SELECT ", "[", "1", "]"),
    ("SELECT ", "f(", "1", ")"),
    ("SELECT ", "f(e -> ", "1", ")"),
    ("SELECT ", "f(a ORDER BY ", "1", ")"),
    ("SELECT ", "f(a LIMIT CAST(", "1", " AS INT64))"),
    ("SELECT ", "f() OVER (ROWS ", "1", " PRECEDING)"),
    ("SELECT ", "STRUCT(", "1", ")"),
    ("SELECT ", "a IN (", "1", ")"),
    ("SELECT ", "CASE WHEN a THEN ", "1", " END"),
    ("SELECT ", "(SELECT ", "1", ")"),
    ("SELECT ", "(SELECT * REPLACE (", "1", " AS a))"),
    ("SELECT ", "((SELECT 1) UNION ALL SELECT ", "1", ")"),
    ("SELECT ARRAY<", "STRUCT<a ", "INT64", ">"),
    ("", "(", "SELECT 1", ")"),
    ("", "(", "SELECT 1", " LIMIT 1)"),
    ("", "WITH a AS (", "SELECT 1", ") SELECT 1"),
    ("", "SELECT * FROM (", "SELECT 1", ")"),
    ("SELECT * FROM ", "(", "SELECT 1", ")"),
    ("SELECT * FROM ", "", "t", ", t"),
    ("SELECT * FROM ", "(t JOIN ", "t", " ON a)"),
    ("SELECT * FROM ", "t JOIN ", "t", " ON a"),
]


def depth(node):
    return 1 + max(map(depth, tree.children(node)), default=0)


@pytest.mark.parametrize(("start", "before", "middle", "after"), NESTINGS)
def test_nesting_is_bounded(start, before, middle, after):
    def parse(levels):
        end = ">[]" if start.endswith("<") else ""
        return parse_statement(start + before * levels + middle + after * levels + end, Dialect.SPANNER)

    assert parse(15)
    for levels in (tree.MAX_DEPTH + 1, 1500):
        with pytest.raises(InvalidArgument, match="nested too deeply"):
            parse(levels)


def test_chains_within_chains_count_towards_one_limit():
    with pytest.raises(InvalidArgument, match="nested too deeply"):
        parse_expression("(" * 30 + "a" + (" + a" * 30 + ")") * 30, Dialect.SPANNER)


def test_a_long_sum_stays_shallow():
    assert depth(parse_expression("a" + " + 2 * a - a" * 5000, Dialect.SPANNER)) < 20


def test_refusal_does_not_read_to_the_end():
    with pytest.raises(InvalidArgument, match="nested too deeply"):
        parse_expression("(" * 1_000_000 + "'unclosed", Dialect.SPANNER)


def test_calls_nest_as_deep_as_spanner_allows():
    assert depth(parse_statement("SELECT " + "f(" * 75 + "1" + ")" * 75, Dialect.SPANNER)) == 79


@pytest.mark.parametrize(
    ("start", "item", "separator", "end"),
    [
        ("SELECT a IN (", "1", ", ", ")"),
        ("SELECT ", "a = 1", " AND ", ""),
        ("SELECT ", "(a AND b)", " OR ", ""),
        ("SELECT CASE ", "WHEN a THEN 1", " ", " END"),
        ("", "SELECT 1", " UNION ALL ", ""),
        ("INSERT t (a) VALUES ", "(1)", ", ", ""),
    ],
)
def test_long_lists_stay_flat(start, item, separator, end):
    assert depth(parse_statement(start + separator.join([item] * 10_000) + end, Dialect.SPANNER)) <= 6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" " * MAX_TEXT_CHARS + "1", "exceeds the limit"),
        ("9" * 100_000, "Invalid integer literal"),
        ("/* " * 300_000, "Unclosed comment"),
        ("'''" + "a''" * 300_000, "Unclosed triple-quoted"),
        ("`" + "a" * 900_000, "Unclosed identifier"),
    ],
    ids=["length", "integer", "comment", "string", "name"],
)
def test_huge_input_gets_a_short_error(text, message):
    with pytest.raises(InvalidArgument, match=message) as caught:
        parse_expression(text, Dialect.SPANNER)
    assert len(caught.value.message) < 120


def script_inputs():
    for folder in ("expressions", "spanner", "bigtable"):
        for path in find_scripts(__file__, folder):
            for text in re.findall(r"(?m)^(?!#)((?:.+\n)+?)----\n(?:.+\n)*", path.read_text(encoding="utf-8")):
                yield f"SELECT {text}" if folder == "expressions" else text


@pytest.mark.parametrize("seed", range(4))
def test_any_text_gives_a_tree_or_a_status(seed):
    random = Random(seed)
    corpus = [re.findall(r"\w+\s*|.\s*", text) for text in script_inputs()]
    pieces = sorted({piece for text in corpus for piece in text} | set("\0\r\\$%é\ud800\U0001f600"))
    parsed = 0
    for _ in range(5000):
        mutant = list(random.choice(corpus))
        for _ in range(random.randint(1, 3)):
            at = random.randint(0, len(mutant))
            other = random.choice(corpus)
            start = random.randrange(len(other))
            inserted = random.choice([[], [random.choice(pieces)], other[start : start + random.randint(1, 6)]])
            mutant[at : at + random.choice([0, 1, 1, 2, len(mutant)])] = inserted
        text = "".join(mutant)
        outcome = attempt(text, random.choice(list(Dialect)))
        if isinstance(outcome, str):
            assert re.search(r" \[at \d+:\d+\]$", outcome), text
        else:
            assert 0 <= outcome.at < len(text), text
            parsed += 1
    assert parsed > 100


def attempt(text, dialect):
    try:
        return parse_statement(text, dialect)
    except (InvalidArgument, Unimplemented) as error:
        return error.message
    except Exception as error:
        error.add_note(f"while parsing {text!r}")
        raise
