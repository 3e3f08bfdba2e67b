"""The difference between two trials, as advice: its DDL, its costs, and its reason."""

import re
from typing import Final

from msgspec.structs import replace

from placemat.geo.ledger import ReadMode
from placemat.rpc.control_requests import Advice, AdviceKind, Cost
from placemat.runtime import fibers
from placemat.spanner.advice.rehearsal import Price
from placemat.spanner.advice.trials import Trial
from placemat.spanner.advice.workload import Calls, Shape, UniqueColumns
from placemat.spanner.query.paths import Path, Reach
from placemat.spanner.schema.model import Index, IndexKind, Schema, Table
from placemat.spanner.schema.spelling import spelling

_PLACES: Final = {
    Reach.DEFAULT: "in the default placement",
    Reach.GIVEN: "in the given placement",
    Reach.ROUTED: "in the entity's placement",
    Reach.NEARBY: "in the caller's own placement",
    Reach.ALL: "in every placement",
}


def new_indexes(before: Trial, after: Trial, database_id: str) -> Advice:
    return _change("create", before, after, database_id, _gain(before, after, "is declared unique"))


def if_unique(before: Trial, after: Trial, unique: UniqueColumns, rows: int, is_all: bool, database_id: str) -> Advice:
    columns = named(after.design.schema.tables[unique.table_id], unique)
    checked = f"Its {rows:,} values are distinct today." if rows else "It has no values to check yet."
    if not is_all:
        checked = f"The first {rows:,} of its values are distinct today. Creating the index checks the rest."
    reason = f"{_gain(before, after, 'must be unique')} {checked}"
    return replace(_change("if_unique", before, after, database_id, reason), depends_on_unique=columns)


def dropped(before: Trial, after: Trial, index: Index, is_unused: bool, database_id: str) -> Advice:
    verdict = "makes no call of this workload cheaper" if is_unused else "saves this workload less than it costs"
    return _change("drop", before, after, database_id, f"{index.name} {verdict}, and writes pay to keep it.")


def replicas(before: Trial, after: Trial, database_id: str, instead: bool) -> Advice:
    old, new = (trial.design.layout.default_home.site.replicas for trial in (before, after))
    means = [
        f"{what} in {', '.join(regions)}{needs}"
        for what, regions, needs in (
            ("a read-only replica", new.read_only[len(old.read_only) :], " (by a custom instance config)"),
            ("a read lease", new.leases[len(old.leases) :], ""),
        )
        if regions
    ]
    effect = "a global index does as well as the advice above" if instead else "these reads stay in their region"
    price = ", but each write there waits for the leases" if new.leases != old.leases else ""
    reason = f"If the default placement has {' and '.join(means)}, {effect}{price}."
    return _change("alternative", before, after, database_id, reason)


def not_unique(table: Table, unique: UniqueColumns) -> Advice:
    return _note(
        f"{named(table, unique)} is declared unique, but two rows have the same value. No advice relies on it."
    )


def over_budget(calls: Calls, price: Price) -> Advice:
    reason = f"From {calls.region} this still takes {price.network_ms} ms, over its budget of {calls.budget_ms:g} ms."
    return _note(reason, calls)


def unpriced(calls: Calls, cause: str) -> Advice:
    if "?" in calls.shape.text:  # The cause may quote the literal that the `?` hides.
        cause = "They do not fit the present schema."
    return _note(f"These calls from {calls.region} are left out, as they cannot be priced. {cause}", calls)


def unrecorded(call_count: int) -> Advice:
    return _note(f"{call_count:,} rare or very long calls are not in the record. They may need an index that it drops.")


def restricted_filters(trial: Trial) -> list[Advice]:
    """Google's pages disagree on whether the service allows these."""
    reason = (
        "This filters a placement table by a column outside its primary key, in a read-write transaction. "
        "One page of Spanner's documentation forbids that."
    )
    found = {
        calls.shape: _note(reason, calls)
        for calls, price in trial.prices.items()
        if (calls.mode is ReadMode.LOCKING or price.entries_written) and any(map(_filters_outside_key, price.paths))
    }
    return list(found.values())


def named(table: Table, unique: UniqueColumns) -> str:
    return f"{table.name}({', '.join(table.column(column_id).name for column_id in unique.column_ids)})"


def _filters_outside_key(path: Path) -> bool:
    table = path.visit.keyspace.table
    return table.placement_key_id is not None and any(
        table.columns[position] not in table.key_columns for position in path.request.constraints
    )


def _gain(before: Trial, after: Trial, why_unique: str) -> str:
    schema = after.design.schema
    first = next(index for index in schema.indexes.values() if index.id > before.design.schema.last_id)
    table, sentences = schema.tables[first.table_id], []
    for calls in after.cheaper_than(before)[:1]:
        old, new = ([_reading(path) for path in trial.prices[calls].paths] for trial in (before, after))
        if (was := [each for each in old if each not in new]) and (now := [each for each in new if each not in old]):
            sentences.append(f"From {calls.region}, {now[0]} replaces {was[0]}.")
    if first.unique:
        columns = named(table, UniqueColumns(table.id, tuple(part.column_id for part in first.key)))
        sentences.append(f"{columns} {why_unique}, which takes a global index.")
    if table.placed and first.kind is IndexKind.GLOBAL:
        copied = ", ".join(table.column(column_id).name for column_id in first.column_ids)
        sentences.append(f"{first.name} copies {copied} to the default placement.")
    return " ".join(sentences) or f"{first.name} lowers the cost of the workload."


def _reading(path: Path) -> str:
    visit = path.visit
    # Picking a placement is no seek within it.
    action = "a seek" if visit.seekable_parts > (visit.reach is Reach.GIVEN) else "a scan"
    return f"{action} of {visit.keyspace.name} {_PLACES[visit.reach]}"


def _change(kind: AdviceKind, before: Trial, after: Trial, database_id: str, reason: str) -> Advice:
    old, new = (_statements(trial.design.schema, database_id) for trial in (before, after))
    schema = before.design.schema
    gone = [index for index in schema.indexes.values() if index.id not in after.design.schema.indexes]
    ddl = [re.sub(r"\n *", "", statement.replace(",\n", ", \n")) for statement in new if statement not in old]
    ddl += [f"DROP INDEX {spelling(schema).name(index.name)}" for index in gone]
    helped = after.cheaper_than(before)
    shown: dict[Shape, list[Calls]] = {calls.shape: [] for calls in (*helped, *before.cheaper_than(after))}
    for calls in before.prices:
        shown.get(calls.shape, []).append(calls)
    costs = [_cost(calls, before.prices[calls], after.prices[calls]) for group in shown.values() for calls in group]
    statement = helped[0].shape.text if helped else ""
    executions = sum(cost.calls for cost in costs if cost.statement == statement)
    return Advice(statement, executions, reason, "\n".join(f"{each};" for each in ddl), kind, ddl, costs)


def _statements(schema: Schema, database_id: str) -> dict[str, None]:
    fibers.checkpoint()
    return dict.fromkeys(spelling(schema).render(schema, database_id))


def _cost(calls: Calls, before: Price, after: Price) -> Cost:
    mode = "write" if before.entries_written else "directed" if calls.directions else calls.mode.name.lower()
    rows = round(before.rows_scanned), round(after.rows_scanned)
    return Cost(calls.shape.text, calls.region, mode, calls.count, before.network_ms, after.network_ms, *rows)


def _note(reason: str, calls: Calls | None = None) -> Advice:
    return Advice(calls.shape.text if calls else "", calls.count if calls else 0, reason, "", "note")
