"""The untyped tree: what a statement says, before any name is looked up.

Nodes record meaning rather than spelling, so that every dialect can share them: `<>` is `!=`, `NOT BETWEEN` is a flag,
a comma between tables is a kind of join, and parentheses leave no trace. Names keep their case; keywords that survive
as text (operators, join kinds, date parts) are in upper case.

The parser cannot tell a table from a column or a field, so `a.b.c` is one `Path`. Nor does it know functions: `IF`,
`COALESCE` and `OFFSET(1)` outside brackets are plain calls, and the `DAY` of `DATE_DIFF(a, b, DAY)` is a `Path`.

No query is more than `MAX_DEPTH` nodes deep, leaving its subqueries aside, so a pass may recurse with several frames
for each level and stay within Python's default limit. What is long without being nested (AND, OR, IN lists, UNION,
CASE, a long sum) is held flat. Deep expressions in deep subqueries can still use up the stack, which is then reported
as the statement's fault.
"""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import astuple

MAX_DEPTH = 100


class Node(Struct, frozen=True):
    at: int
    """Where it starts in the text, in characters. An infix expression starts where its left operand does."""


def children(node: Node) -> Iterator[Node]:
    """Yield the nodes directly under `node`."""
    for value in astuple(node):
        if isinstance(value, Node):
            yield value
        elif isinstance(value, tuple):
            yield from (item for item in value if isinstance(item, Node))


class Identifier(Node, frozen=True):
    name: str


# Types


class NamedType(Node, frozen=True):
    name: str
    """As written, with any dots."""
    parameters: tuple[int | str, ...] = ()
    """The `(10)` of `STRING(10)`; `(MAX)` is the text 'MAX'."""


class ArrayType(Node, frozen=True):
    element: "TypeName"


class MapType(Node, frozen=True):
    key: "TypeName"
    value: "TypeName"


class StructField(Node, frozen=True):
    name: str | None
    type: "TypeName"


class StructType(Node, frozen=True):
    fields: tuple[StructField, ...]


TypeName = NamedType | ArrayType | MapType | StructType


# Expressions


class Expression(Node, frozen=True):
    pass


class Hint(Node, frozen=True):
    name: str
    """In lower case, with its qualifier if it has one: `force_index`, `spanner.force_index`."""
    value: bool | int | float | str | bytes | None
    """A bare word is a str, as written."""


class Literal(Expression, frozen=True):
    value: bool | int | float | str | bytes | None
    """An int fits INT64. A minus sign before a number is part of it."""
    digits: str | None = None
    """A float as written, if that is too long for the value to be sure to hold it. It may yet become a NUMERIC."""


class TypedLiteral(Expression, frozen=True):
    """`DATE '2024-02-29'`. The text is not checked here."""

    type: str
    """DATE, TIMESTAMP, NUMERIC or JSON."""
    text: str


class Interval(Expression, frozen=True):
    """`INTERVAL n DAY`, or with `last_part`, `INTERVAL '1:30' HOUR TO MINUTE`."""

    value: Expression
    part: str
    last_part: str | None = None


class Parameter(Expression, frozen=True):
    name: str
    """Without the `@`."""


class Path(Expression, frozen=True):
    """A name, or names joined by dots."""

    names: tuple[str, ...]


class Field(Expression, frozen=True):
    """`.name` after anything but a bare name: `f(x).name`, `(a).name`."""

    operand: Expression
    name: str


class Subscript(Expression, frozen=True):
    operand: Expression
    index: Expression
    mode: str | None = None
    """OFFSET, SAFE_OFFSET, ORDINAL, SAFE_ORDINAL, KEY or SAFE_KEY; None for a bare `a[i]`."""


class Unary(Expression, frozen=True):
    operator: str
    """One of `+ - ~ NOT`."""
    operand: Expression


class Binary(Expression, frozen=True):
    operator: str
    """One of `* / || + - << >> & ^ | = != < <= > >=`."""
    left: Expression
    right: Expression


class Link(Node, frozen=True):
    operator: str
    operand: Expression


class Chain(Expression, frozen=True):
    """The rest of a long run of `+ - * / ||`, which as `Binary` nodes would be as deep as it is long."""

    first: Expression
    links: tuple[Link, ...]


class Logical(Expression, frozen=True):
    operator: str
    """AND or OR."""
    operands: tuple[Expression, ...]


class Is(Expression, frozen=True):
    """`IS [NOT] NULL`, `TRUE` or `FALSE`."""

    operand: Expression
    value: bool | None
    negated: bool = False


class IsDistinct(Expression, frozen=True):
    left: Expression
    right: Expression
    negated: bool = False


class Like(Expression, frozen=True):
    operand: Expression
    pattern: Expression
    negated: bool = False


class Between(Expression, frozen=True):
    operand: Expression
    low: Expression
    high: Expression
    negated: bool = False


class InList(Expression, frozen=True):
    operand: Expression
    values: tuple[Expression, ...]
    negated: bool = False


class InUnnest(Expression, frozen=True):
    operand: Expression
    array: Expression
    negated: bool = False


class InQuery(Expression, frozen=True):
    operand: Expression
    query: "Query"
    negated: bool = False
    hints: tuple[Hint, ...] = ()


class Subquery(Expression, frozen=True):
    kind: str
    """SCALAR, ARRAY or EXISTS."""
    query: "Query"
    hints: tuple[Hint, ...] = ()


class When(Node, frozen=True):
    condition: Expression
    result: Expression


class Case(Expression, frozen=True):
    operand: Expression | None
    whens: tuple[When, ...]
    otherwise: Expression | None = None


class Cast(Expression, frozen=True):
    operand: Expression
    type: TypeName
    safe: bool = False


class Extract(Expression, frozen=True):
    part: str
    """Such as `DAY` or `WEEK(MONDAY)`."""
    operand: Expression
    time_zone: Expression | None = None


class Collate(Expression, frozen=True):
    """`name COLLATE 'und:ci'`, which only ORDER BY allows."""

    operand: Expression
    collation: Expression


class Aliased(Node, frozen=True):
    """An expression and its `AS` name, if it has one."""

    expression: Expression
    alias: str | None = None


class ArrayConstructor(Expression, frozen=True):
    elements: tuple[Expression, ...]
    element_type: TypeName | None = None


class StructConstructor(Expression, frozen=True):
    """`STRUCT(1 AS a)`, `STRUCT<a INT64>(1)` or `(1, 2)`."""

    fields: tuple[Aliased, ...]
    type: StructType | None = None


class New(Expression, frozen=True):
    """`NEW p.Part(1 AS size)`, `NEW p.Part {size: 1}`, or without a type `{size: 1}`."""

    type: NamedType | None
    fields: tuple[Aliased, ...]


class Assignment(Node, frozen=True):
    target: Path
    value: Expression


class ReplaceFields(Expression, frozen=True):
    operand: Expression
    assignments: tuple[Assignment, ...]


class Let(Expression, frozen=True):
    """`WITH(a AS 1, b AS a + 1, a * b)`. Each binding has an alias, and sees those before it."""

    bindings: tuple[Aliased, ...]
    body: Expression


class Lambda(Expression, frozen=True):
    """`(e, i) -> e + i`, only ever an argument."""

    parameters: tuple[str, ...]
    body: Expression


class Sequence(Expression, frozen=True):
    """`SEQUENCE name`, only ever an argument."""

    path: tuple[str, ...]


class Default(Expression, frozen=True):
    """`DEFAULT`, only ever a whole value in VALUES or SET."""


class NamedArgument(Node, frozen=True):
    name: str
    value: Expression


class OrderItem(Node, frozen=True):
    expression: Expression
    descending: bool = False
    nulls_first: bool | None = None
    """None unless NULLS FIRST or NULLS LAST is written."""


class HavingModifier(Node, frozen=True):
    """`HAVING MAX x` or `HAVING MIN x` in an aggregate."""

    maximum: bool
    expression: Expression


class FrameBound(Node, frozen=True):
    kind: str
    """PRECEDING, FOLLOWING or CURRENT ROW."""
    distance: Expression | None = None
    """None for UNBOUNDED and CURRENT ROW."""


class Frame(Node, frozen=True):
    unit: str
    """ROWS or RANGE."""
    start: FrameBound
    end: FrameBound | None = None


class Window(Node, frozen=True):
    base: str | None = None
    """The named window that it refers to or extends."""
    partition_by: tuple[Expression, ...] = ()
    order_by: tuple[OrderItem, ...] = ()
    frame: Frame | None = None


class Call(Expression, frozen=True):
    """A function call. `CURRENT_DATE` without parentheses is a `Path`, as a column may have that name."""

    name: str
    """In upper case, with any dots, and without `SAFE.`: `NET.HOST`."""
    arguments: tuple[Expression, ...] = ()
    named: tuple[NamedArgument, ...] = ()
    safe: bool = False
    star: bool = False
    """`COUNT(*)`, which has no `arguments`."""
    distinct: bool = False
    ignore_nulls: bool | None = None
    """True for IGNORE NULLS, False for RESPECT NULLS."""
    having: HavingModifier | None = None
    order_by: tuple[OrderItem, ...] = ()
    limit: Expression | None = None
    over: Window | None = None
    hints: tuple[Hint, ...] = ()


# FROM


class Source(Node, frozen=True):
    pass


class Table(Source, frozen=True):
    """A table or CTE; or, if the path starts with an earlier alias, an array to unnest."""

    path: tuple[str, ...]
    alias: str | None = None
    arguments: tuple[NamedArgument, ...] = ()
    """Those of `t(with_history => TRUE)`."""
    hints: tuple[Hint, ...] = ()
    offset_alias: str | None = None
    """As in `Unnest`, and only valid if this is an array."""


class Unnest(Source, frozen=True):
    array: Expression
    alias: str | None = None
    offset_alias: str | None = None
    """None without WITH OFFSET, and 'offset' if that names none."""
    hints: tuple[Hint, ...] = ()


class DerivedTable(Source, frozen=True):
    query: "Query"
    alias: str | None = None


class TableFunction(Source, frozen=True):
    """A call in FROM, other than a `Table` with named arguments. `UNPACK((SELECT ...))` has one SCALAR `Subquery`."""

    name: str
    """In upper case, with any dots."""
    arguments: tuple[Expression, ...]
    named: tuple[NamedArgument, ...] = ()
    alias: str | None = None
    hints: tuple[Hint, ...] = ()


class Sample(Source, frozen=True):
    source: Source
    method: str
    """BERNOULLI or RESERVOIR."""
    size: Expression
    unit: str
    """PERCENT or ROWS."""


class Join(Source, frozen=True):
    kind: str
    """INNER, LEFT, RIGHT, FULL or CROSS; a comma is CROSS."""
    left: Source
    right: Source
    on: Expression | None = None
    using: tuple[Identifier, ...] = ()
    """A join other than CROSS may lack both this and `on`, which is valid only if the right side is an array."""
    hints: tuple[Hint, ...] = ()
    """`HASH JOIN` appears here, as `join_method=HASH_JOIN`."""


# Queries


class Star(Node, frozen=True):
    """`*`, or with `operand`, `operand.*`."""

    operand: Expression | None = None
    excepted: tuple[Identifier, ...] = ()
    replaced: tuple[Aliased, ...] = ()


SelectItem = Aliased | Star


class NamedWindow(Node, frozen=True):
    name: str
    window: Window


class Select(Node, frozen=True):
    items: tuple[SelectItem, ...]
    source: Source | None = None
    where: Expression | None = None
    group_by: tuple[Expression, ...] = ()
    having: Expression | None = None
    windows: tuple[NamedWindow, ...] = ()
    distinct: bool = False
    shape: str | NamedType | None = None
    """STRUCT, VALUE or a protocol buffer, for `SELECT AS`."""
    hints: tuple[Hint, ...] = ()
    """Those after SELECT and after GROUP."""
    pipe: str | None = None
    """The pipe operator that it stands for: SELECT, which may not aggregate, or AGGREGATE, which must."""


class SetOperation(Node, frozen=True):
    operator: str
    """UNION, INTERSECT or EXCEPT."""
    distinct: bool
    operands: tuple["QueryBody", ...]
    """Two or more, combined from the left."""
    hints: tuple[Hint, ...] = ()


class CommonTable(Node, frozen=True):
    name: str
    query: "Query"


class Query(Node, frozen=True):
    body: "QueryBody"
    """A `Query` only where parentheses matter: `(SELECT ... LIMIT 5) ORDER BY 1`."""
    ctes: tuple[CommonTable, ...] = ()
    order_by: tuple[OrderItem, ...] = ()
    limit: Expression | None = None
    offset: Expression | None = None
    for_update: bool = False
    hints: tuple[Hint, ...] = ()
    """The statement's hints, on the outermost query."""


# Pipe syntax


class PipeInput(Source, frozen=True):
    """The rows that reach a pipe operator, where standard syntax would have a table or a query."""


class PipeWhere(Node, frozen=True):
    condition: Expression


class PipeAlias(Node, frozen=True):
    name: str


class PipeExtend(Node, frozen=True):
    items: tuple[SelectItem, ...]


class ColumnEdit(Node, frozen=True):
    column: str
    value: Expression | None = None
    new_name: str | None = None


class PipeEdit(Node, frozen=True):
    operator: str
    """SET, DROP or RENAME."""
    edits: tuple[ColumnEdit, ...]


PipeStep = PipeWhere | PipeAlias | PipeExtend | PipeEdit | Select | SetOperation | Query | Source


class Pipeline(Node, frozen=True):
    first: "QueryBody | Source"
    steps: tuple[PipeStep, ...]


QueryBody = Select | SetOperation | Query | Pipeline | PipeInput


# DML


class Returning(Node, frozen=True):
    items: tuple[SelectItem, ...]
    action_alias: str | None = None
    """None without WITH ACTION, and 'ACTION' if that names none."""


class ValuesRow(Node, frozen=True):
    values: tuple[Expression, ...]


class OnConflict(Node, frozen=True):
    columns: tuple[Identifier, ...] = ()
    constraint: str | None = None
    assignments: tuple["SetItem", ...] = ()
    """Empty for DO NOTHING."""
    where: Expression | None = None


class Insert(Node, frozen=True):
    table: Table
    columns: tuple[Identifier, ...]
    """Empty if the statement lists none."""
    source: tuple[ValuesRow, ...] | Query
    mode: str | None = None
    """IGNORE or UPDATE."""
    on_conflict: OnConflict | None = None
    returning: Returning | None = None
    hints: tuple[Hint, ...] = ()
    expected_rows: Expression | None = None
    """ASSERT_ROWS_MODIFIED."""


class Update(Node, frozen=True):
    table: Table
    assignments: tuple["SetItem", ...]
    where: Expression
    returning: Returning | None = None
    hints: tuple[Hint, ...] = ()


class Delete(Node, frozen=True):
    table: Table
    where: Expression
    returning: Returning | None = None
    hints: tuple[Hint, ...] = ()


NestedChange = Insert | Update | Delete
"""In SET, a statement whose table is an array."""
SetItem = Assignment | NestedChange
Statement = Query | Insert | Update | Delete
