"""What differs between dialects, as data: words, operators and the clauses that exist.

The lexer and the parser ask a `Grammar` and never which dialect it is. What no table can say, such as a clause in
another order, belongs in an override of the one parser method concerned.
"""

from collections.abc import Mapping
from enum import IntEnum, auto

from msgspec import Struct
from msgspec.structs import replace

from placemat.sql.dialect import Dialect


class Precedence(IntEnum):
    """How tightly operators bind, loosest first."""

    NONE = auto()
    OR = auto()
    AND = auto()
    NOT = auto()
    IS = auto()
    COMPARISON = auto()
    MEMBERSHIP = auto()
    BIT_OR = auto()
    BIT_XOR = auto()
    BIT_AND = auto()
    SHIFT = auto()
    SUM = auto()
    PRODUCT = auto()
    POWER = auto()
    QUALIFIER = auto()
    UNARY = auto()
    POSTFIX = auto()


class Grammar(Struct, frozen=True):
    dialect: Dialect
    token_pattern: str
    """One alternative for each kind of token. The lexer acts on the name of the group that matches."""
    reserved: frozenset[str]
    """Words that are names only in quotes, or after a dot."""
    prefix: Mapping[str, Precedence]
    infix: Mapping[str, Precedence]
    """Every token that can continue an expression."""
    typed_literals: frozenset[str]
    """Type names that may precede a string."""
    subscript_modes: frozenset[str]
    unbuilt_statements: Mapping[str, str]
    """The service's statements that Placemat lacks: their names, by first word."""
    dml: bool = False
    pipes: bool = False
    table_arguments: bool = False
    """Whether `t(name => value)` is a table rather than a table function."""
    hint_brackets: tuple[tuple[str, ...], str] = (("@", "{"), "}")
    negatable: tuple[str, ...] = ("IN", "LIKE", "BETWEEN")
    """The operators that NOT may precede."""


# Quantifiers are possessive, so that no input makes the match backtrack.
_GOOGLESQL_TOKENS = r"""
    (?: [ \t\r\n\f\v\x08\xa0]++ | (?:--|\#)[^\r\n]*+ | /\*.*?\*/ )*+
    (?: (?P<string> (?:[rR][bB]?|[bB][rR]?)?
            (?: '{3} (?:[^'\\]++|\\.|'(?!''))*+ '{3} | (?!'{3}) ' (?:[^'\\\r\n]++|\\.)*+ '
              | "{3} (?:[^"\\]++|\\.|"(?!""))*+ "{3} | (?!"{3}) " (?:[^"\\\r\n]++|\\.)*+ " ) )
      | (?P<word> [A-Za-z_][A-Za-z_0-9]*+ )
      | (?P<field> (?<=[A-Za-z_0-9`)\]]) \.[0-9][A-Za-z_0-9]*+ )
      | (?P<float> (?:[0-9]++\.[0-9]*+|\.[0-9]++) (?:[eE][+-]?[0-9]++)? | [0-9]++[eE][+-]?[0-9]++ )
      | (?P<integer> 0[xX][0-9A-Fa-f]++ | [0-9]++ )
      | (?P<parameter> @ (?: [A-Za-z_][A-Za-z_0-9]*+ | `(?:[^`\\\r\n]++|\\.)*+` ) )
      | (?P<unclosed> /\* | '{3} | "{3} | ['"] )
      | (?P<symbol> <[<=>]? | >[>=]? | != | => | -> | \|[|>]? | @@? | [-+*/~&^=!%(),.;:?{}\[\]] )
      | (?P<quoted> `(?:[^`\\\r\n]++|\\.)*+` )
      | (?P<end> \Z )
      | (?P<illegal> . ) )
"""

_GOOGLESQL_RESERVED = """
    ALL AND ANY ARRAY AS ASC ASSERT_ROWS_MODIFIED AT BETWEEN BY CASE CAST COLLATE CONTAINS CREATE CROSS CUBE CURRENT
    DEFAULT DEFINE DESC DISTINCT ELSE END ENUM ESCAPE EXCEPT EXCLUDE EXISTS EXTRACT FALSE FETCH FOLLOWING FOR FROM FULL
    GROUP GROUPING GROUPS HASH HAVING IF IGNORE IN INNER INTERSECT INTERVAL INTO IS JOIN LATERAL LEFT LIKE LIMIT LOOKUP
    MERGE NATURAL NEW NO NOT NULL NULLS OF ON OR ORDER OUTER OVER PARTITION PRECEDING PROTO RANGE RECURSIVE RESPECT
    RIGHT ROLLUP ROWS SELECT SET SOME STRUCT TABLESAMPLE THEN TO TREAT TRUE UNBOUNDED UNION UNNEST USING WHEN WHERE
    WINDOW WITH WITHIN
"""

_GOOGLESQL_INFIX = {
    Precedence.OR: "OR",
    Precedence.AND: "AND",
    Precedence.COMPARISON: "= != <> < <= > >= IS IN LIKE BETWEEN NOT",
    Precedence.BIT_OR: "|",
    Precedence.BIT_XOR: "^",
    Precedence.BIT_AND: "&",
    Precedence.SHIFT: "<< >>",
    Precedence.SUM: "+ -",
    Precedence.PRODUCT: "* / ||",
    Precedence.POSTFIX: ". [",
}

_ARRAY_SUBSCRIPTS = frozenset({"OFFSET", "SAFE_OFFSET", "ORDINAL", "SAFE_ORDINAL"})

_SPANNER = Grammar(
    dialect=Dialect.SPANNER,
    token_pattern=_GOOGLESQL_TOKENS,
    reserved=frozenset(_GOOGLESQL_RESERVED.split()),
    prefix={"NOT": Precedence.NOT, "+": Precedence.UNARY, "-": Precedence.UNARY, "~": Precedence.UNARY},
    infix={key: precedence for precedence, keys in _GOOGLESQL_INFIX.items() for key in keys.split()},
    typed_literals=frozenset({"DATE", "TIMESTAMP", "NUMERIC", "JSON"}),
    subscript_modes=_ARRAY_SUBSCRIPTS,
    unbuilt_statements={"GRAPH": "A graph query", "CALL": "CALL", "EXPORT": "EXPORT DATA"},
    dml=True,
    pipes=True,
)

_BIGTABLE = replace(
    _SPANNER,
    dialect=Dialect.BIGTABLE,
    subscript_modes=_ARRAY_SUBSCRIPTS | {"KEY", "SAFE_KEY"},
    unbuilt_statements={},
    dml=False,
    pipes=False,
    table_arguments=True,
)

# A hint is a comment that starts with `@`. Two strings with only a line break between them are one.
# `a<@b` compares with the parameter `@b`.
_POSTGRESQL_TOKENS = r"""
    (?: [ \t\r\n\f\v]++ | --[^\r\n]*+ | /\*(?!@) (?: (?!/\*|\*/). | /\* (?:(?!/\*|\*/).)*+ \*/ )*+ \*/ )*+
    (?: (?P<escaped_string> [eE] ' (?:[^'\\]++|\\.|'')*+ ' )
      | (?P<plain_string> ' (?: [^']++ | '' | '[ \t]*+[\r\n]\s*+' )*+ ' )
      | (?P<dollar_string> (?P<tag> \$ (?:[^\W\d]\w*+)? \$ ) .*? (?P=tag) )
      | (?P<unbuilt_literal> [bBxXnN]' | [uU]&['"] )
      | (?P<folded_word> [^\W\d] [\w$]*+ )
      | (?P<decimal> (?:[0-9]++\.[0-9]*+|\.[0-9]++) (?:[eE][+-]?[0-9]++)? | [0-9]++[eE][+-]?[0-9]++ | [0-9]{20,}+ )
      | (?P<integer> [0-9]++ )
      | (?P<numbered_parameter> \$[0-9]++ )
      | (?P<parameter> @[A-Za-z_][A-Za-z_0-9]*+ )
      | (?P<backtick> ` )
      | (?P<exact_name> " (?:[^"]++|"")*+ " )
      | (?P<unclosed> /\*(?!@) | ['"] | \$\w*+\$ )
      | (?P<symbol> /\*@ | \*/(?!\*) | :: | ->>? | \#(?:>>?|-)? | @[>@]? | \?[|&]? | \|\|?/? | &&?
                  | <@(?!(?!(?i:array)\b)[A-Za-z_])
                  | <[<=>]? | >[>=]? | != | => | !?~~?\*? | \^@? | [-+*/%=(),.;:\[\]] )
      | (?P<end> \Z )
      | (?P<illegal> . ) )
"""

_POSTGRESQL_RESERVED = """
    ALL ANALYSE ANALYZE AND ANY ARRAY AS ASC ASYMMETRIC AUTHORIZATION BINARY BOTH CASE CAST CHECK COLLATE COLLATION
    COLUMN CONCURRENTLY CONSTRAINT CREATE CROSS CURRENT_CATALOG CURRENT_DATE CURRENT_ROLE CURRENT_SCHEMA CURRENT_TIME
    CURRENT_TIMESTAMP CURRENT_USER DEFAULT DEFERRABLE DESC DISTINCT DO ELSE END EXCEPT FALSE FETCH FOR FOREIGN FREEZE
    FROM FULL GRANT GROUP HAVING ILIKE IN INITIALLY INNER INTERSECT INTO IS ISNULL JOIN LATERAL LEADING LEFT LIKE LIMIT
    LOCALTIME LOCALTIMESTAMP NATURAL NOT NOTNULL NULL OFFSET ON ONLY OR ORDER OUTER OVERLAPS PLACING PRIMARY REFERENCES
    RETURNING RIGHT SELECT SESSION_USER SIMILAR SOME SYMMETRIC TABLE TABLESAMPLE THEN TO TRAILING TRUE UNION UNIQUE USER
    USING VARIADIC VERBOSE WHEN WHERE WINDOW WITH
"""

_POSTGRESQL_INFIX = {
    Precedence.OR: "OR",
    Precedence.AND: "AND",
    Precedence.IS: "IS ISNULL NOTNULL",
    Precedence.COMPARISON: "= != <> < <= > >=",
    Precedence.MEMBERSHIP: "IN LIKE ILIKE SIMILAR BETWEEN NOT",
    Precedence.BIT_OR: "|| | & # << >> -> ->> #> #>> #- @> <@ @@ ? ?| ?& && ^@ ~ ~* !~ !~* ~~ ~~* !~~ !~~*",
    Precedence.SUM: "+ -",
    Precedence.PRODUCT: "* / %",
    Precedence.POWER: "^",
    Precedence.QUALIFIER: "AT COLLATE",
    Precedence.POSTFIX: ":: [",
}

_UNBUILT_POSTGRESQL_STATEMENTS = "BEGIN CALL COMMIT COPY EXPLAIN EXPORT MERGE ROLLBACK SET SHOW TABLE TRUNCATE"

_POSTGRESQL = Grammar(
    dialect=Dialect.POSTGRESQL,
    token_pattern=_POSTGRESQL_TOKENS,
    reserved=frozenset(_POSTGRESQL_RESERVED.split()),
    prefix={**_SPANNER.prefix, **dict.fromkeys(("~", "@", "|/", "||/"), Precedence.BIT_OR)},
    infix={key: precedence for precedence, keys in _POSTGRESQL_INFIX.items() for key in keys.split()},
    typed_literals=frozenset(),
    subscript_modes=frozenset(),
    unbuilt_statements={word: word for word in _UNBUILT_POSTGRESQL_STATEMENTS.split()},
    dml=True,
    hint_brackets=(("/*@",), "*/"),
    negatable=("IN", "LIKE", "ILIKE", "SIMILAR", "BETWEEN"),
)

GRAMMARS = {grammar.dialect: grammar for grammar in (_SPANNER, _BIGTABLE, _POSTGRESQL)}
