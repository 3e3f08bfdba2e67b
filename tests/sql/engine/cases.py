"""Runs one case of a SQL script."""

from ast import literal_eval

from placemat.sql.engine import Change
from placemat.sql.types import array_of, scalar_named


def type_named(text):
    return array_of(type_named(text[6:-1])) if text.startswith("ARRAY<") else scalar_named(text)


def show_range(span):
    low = span.low and f"{'>=' if span.low.inclusive else '>'} {span.low.value!r}"
    high = span.high and f"{'<=' if span.high.inclusive else '<'} {span.high.value!r}"
    return f"({', '.join([*map(repr, span.prefix), *filter(None, (low, high))])})"


def run_case(engine, catalog, text):
    lines = text.split("\n")
    types, values, options = {}, {}, set()
    while lines[0] in ("plan", "profile", "ranges", "types") or (lines[0].startswith("@") and lines[0][1] != "{"):
        name, *declaration = lines.pop(0).lstrip("@").split(" ", 2)
        if declaration:
            types[name], values[name] = type_named(declaration[0]), literal_eval(declaration[1])
        else:
            options.add(name)
    statement = engine.prepare("\n".join(lines), catalog, types)
    statement = statement.profiled() if "profile" in options else statement
    output = [str(statement.explain())] if "plan" in options else []
    if isinstance(statement, Change):
        assigned = ", ".join(statement.table.columns[column].name for column in statement.assigned)
        output.append(f"{statement.kind.value} {statement.table.name} ({assigned})")
    elif "types" in options:
        output.append(", ".join(f"{column.name} {column.type}".lstrip() for column in statement.columns))
    if "types" in options:
        output += (f"@{each.name} {each.type}" for each in statement.parameters)
    scans = []
    batches = list(statement.run([values[each.name] for each in statement.parameters], scans))
    assert all(batches)
    if "profile" in options:
        output.append(str(statement.explain()))
    if isinstance(statement, Change) and statement.conflict:
        inserts, updates = statement.conflict.split([row for batch in batches for row in batch])
        batches = [inserts, [("UPDATE", statement.conflict.updated, *row) for row in updates]]
    if "ranges" in options:
        output += (f"{table}: {' '.join(map(show_range, ranges))}" for table, ranges in scans)
    return "\n".join(output + [", ".join(map(repr, row)) for batch in batches for row in batch])
