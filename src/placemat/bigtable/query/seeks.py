"""What in a query an index could serve: tests of values, tests of qualifiers, and an order."""

from collections.abc import Hashable

from msgspec import Struct

from placemat.bigtable.query.fragments import TableQuery, paths_in
from placemat.sql.syntax import tree

_WILD = ("", "%", "_", b"", b"%", b"_")


class QualifierTest(Struct, frozen=True):
    """A condition that holds for the rows that have a column."""

    condition: tree.Expression
    family: tree.Path
    qualifier: tree.Expression


def qualifiers_form(query: TableQuery, family: tree.Path) -> Hashable:
    """Stands for a family's qualifiers, one at a time."""
    return "qualifier", query.form(family)


def tested(query: TableQuery, condition: tree.Expression) -> tuple[tree.Expression, bool] | None:
    """What a seek on this condition would need as its key, and whether the condition pins that to points."""
    match condition:
        case tree.Binary(operator="=" | "<" | "<=" | ">" | ">=", left=left, right=right):
            subject, others = (left, [right]) if any(paths_in(left)) else (right, [left])
        case tree.Logical(operator="OR", operands=operands):
            tests = [tested(query, operand) for operand in operands]
            if not tests[0] or any(not test or query.form(test[0]) != query.form(tests[0][0]) for test in tests):
                return None
            return tests[0][0], all(test and test[1] for test in tests)
        case tree.InList(negated=False):
            subject, others = condition.operand, list(condition.values)
        case tree.InUnnest(negated=False):
            subject, others = condition.operand, [condition.array]
        case tree.Between(negated=False):
            subject, others = condition.operand, [condition.low, condition.high]
        case tree.Like(negated=False, pattern=tree.Literal(value=str(text) | bytes(text))) if text[:1] not in _WILD:
            subject, others = condition.operand, []
        case tree.Call(name="STARTS_WITH", arguments=(subject, prefix)):
            others = [prefix]
        case _:
            return None
    if not any(paths_in(subject)) or any(any(paths_in(other)) for other in others):
        return None
    return subject, isinstance(condition, tree.InList | tree.InUnnest) or getattr(condition, "operator", "") == "="


def qualifier_test(query: TableQuery) -> QualifierTest | None:
    for condition in query.conditions():
        match condition:
            case (
                tree.Call(name="MAP_CONTAINS_KEY", arguments=(tree.Path() as family, qualifier))
                | tree.InUnnest(
                    negated=False,
                    operand=qualifier,
                    array=tree.Call(name="MAP_KEYS", arguments=(tree.Path() as family,)),
                )
                | tree.Is(
                    negated=True, value=None, operand=tree.Subscript(operand=tree.Path() as family, index=qualifier)
                )
            ) if not any(paths_in(qualifier)):
                return QualifierTest(condition, family, qualifier)
    return None


def ordering(query: TableQuery) -> list[tree.Expression]:
    """The leading expressions of ORDER BY, as far as the row key, that one scan of an index could give in order."""
    select, found = query.select, []
    selected = [item for item in select.items if isinstance(item, tree.Aliased)]
    aliases = {item.alias.lower(): item.expression for item in selected if item.alias}
    for item in () if select.group_by or select.distinct else query.query.order_by:
        match expression := item.expression:
            case tree.Literal(value=int(position)) if len(selected) == len(select.items) >= position > 0:
                expression = selected[position - 1].expression
            case tree.Path(names=(name,)) if name.lower() in aliases:
                expression = aliases[name.lower()]
        is_same_way = item.descending == query.query.order_by[0].descending
        if not is_same_way or query.form(expression) == ("_key",) or not any(paths_in(expression)):
            break
        found.append(expression)
    return found
