from concurrent.futures import ThreadPoolExecutor

import pytest
from google.api_core import exceptions
from google.cloud.bigtable.data import DeleteAllFromRow, RowMutationEntry, SetCell, row_filters
from google.cloud.bigtable.data.exceptions import MutationsExceptionGroup
from google.cloud.bigtable.data.read_modify_write_rules import AppendValueRule, IncrementRule
from google.cloud.bigtable_v2 import types

from tests.bigtable.clients import INSTANCE, contents


def set_cell(**fields):
    return {"set_cell": {"family_name": "a", "column_qualifier": b"q", "value": b"v", **fields}}


def mutate(bigtable, table, *mutations, row_key=b"row"):
    bigtable.raw.mutate_row(table_name=table.table_name, row_key=row_key, mutations=list(mutations))


def many_cells(count):
    return [types.Mutation(set_cell(column_qualifier=b"%06d" % (n * 7919 % count))) for n in range(count)]


def test_mutations_apply_in_order(table):
    table.mutate_row(
        "row", [SetCell("a", "gone", "1", 0), DeleteAllFromRow(), SetCell("b", "", "2", 0), SetCell("b", "", "3", 0)]
    )
    assert contents(table) == {b"row": [("b", b"", 0, b"3")]}


def test_server_time_is_one_whole_millisecond_for_the_whole_request(bigtable, table):
    entries = [{"row_key": b"%d" % n, "mutations": [set_cell(timestamp_micros=-1)]} for n in range(2000)]
    list(bigtable.raw.mutate_rows(table_name=table.table_name, entries=entries))
    (timestamp,) = {cell[2] for cells in contents(table).values() for cell in cells}
    assert timestamp > 0
    assert timestamp % 1000 == 0


def test_a_timestamp_that_the_client_library_chose_is_rounded_down(bigtable, table):
    mutate(bigtable, table, {**set_cell(timestamp_micros=1234567), "timestamp_origin": "CLIENT_AUTO_GENERATED"})
    assert contents(table)[b"row"][0][2] == 1234000


def test_a_table_may_keep_microseconds(bigtable):
    bigtable.tables.create_table(
        parent=INSTANCE, table_id="fine", table={"granularity": "MICROS", "column_families": {"a": {}}}
    )
    mutate(bigtable, bigtable.table("fine"), set_cell(timestamp_micros=1234567))
    assert contents(bigtable.table("fine"))[b"row"][0][2] == 1234567


def time_range(start, end):
    bounds = {"start_timestamp_micros": start, "end_timestamp_micros": end}
    return {"delete_from_column": {"family_name": "a", "time_range": bounds}}


@pytest.mark.parametrize(
    ("bad", "error", "cause"),
    [
        (set_cell(timestamp_micros=1500), exceptions.InvalidArgument, "Timestamp granularity mismatch"),
        (set_cell(timestamp_micros=-1000), exceptions.InvalidArgument, "must not be negative"),
        (set_cell(family_name="c"), exceptions.NotFound, "Requested column family not found: 'c'"),
        (set_cell(family_name="c" * 5_000_000), exceptions.NotFound, r"not found: 'c{64}'\."),
        (set_cell(column_qualifier=bytes(16385)), exceptions.InvalidArgument, "qualifier of 16385 bytes"),
        ({"delete_from_family": {"family_name": "c"}}, exceptions.NotFound, "family not found"),
        (time_range(2000, 1000), exceptions.InvalidArgument, "inverted"),
        (time_range(0, 1), exceptions.InvalidArgument, "granularity"),
        ({}, exceptions.InvalidArgument, "A mutation must set"),
        ({"add_to_cell": {"family_name": "a"}}, exceptions.InvalidArgument, "type mismatch"),
    ],
)
def test_one_bad_mutation_refuses_the_whole_row(bigtable, table, bad, error, cause):
    with pytest.raises(error, match=cause):
        mutate(bigtable, table, set_cell(), bad)
    assert contents(table) == {}


def test_a_write_needs_a_table_a_key_and_a_mutation(bigtable, table):
    with pytest.raises(exceptions.NotFound, match="tables/absent"):
        mutate(bigtable, bigtable.table("absent"), set_cell())
    with pytest.raises(exceptions.InvalidArgument, match="Row keys must be non-empty"):
        mutate(bigtable, table, set_cell(), row_key=b"")
    with pytest.raises(exceptions.InvalidArgument, match="row key of 4097 bytes"):
        mutate(bigtable, table, set_cell(), row_key=bytes(4097))
    with pytest.raises(exceptions.InvalidArgument, match="No mutations provided"):
        mutate(bigtable, table)
    with pytest.raises(exceptions.InvalidArgument, match="No mutations provided"):
        bigtable.raw.check_and_mutate_row(table_name=table.table_name, row_key=b"row")
    mutate(bigtable, table, set_cell(), row_key=b"\xff" * 4096)
    assert list(contents(table)) == [b"\xff" * 4096]


def test_a_request_may_hold_100_000_mutations_and_no_more(bigtable, table):
    mutations = many_cells(100_000)
    entries = [{"row_key": b"x", "mutations": mutations}, {"row_key": b"y", "mutations": mutations[:1]}]
    with pytest.raises(exceptions.InvalidArgument, match="at most 100,000"):
        list(bigtable.raw.mutate_rows(table_name=table.table_name, entries=entries))
    mutate(bigtable, table, *mutations)
    assert [cell[1] for cells in contents(table).values() for cell in cells] == [b"%06d" % n for n in range(100_000)]


def test_a_value_over_100_mib_is_refused(bigtable, table):
    with pytest.raises(exceptions.InvalidArgument, match="100 MiB"):
        mutate(bigtable, table, set_cell(value=bytes((100 << 20) + 1)))


def test_a_bad_entry_fails_alone(table):
    entries = [
        RowMutationEntry(key, SetCell(family, "q", "v", 0)) for key, family in [("x", "a"), ("y", "c"), ("z", "a")]
    ]
    with pytest.raises(MutationsExceptionGroup) as raised:
        table.bulk_mutate_rows(entries)
    (failure,) = raised.value.exceptions
    assert failure.index == 1
    assert isinstance(failure.__cause__, exceptions.NotFound)
    assert list(contents(table)) == [b"x", b"z"]


def test_every_entry_gets_a_status_in_messages_that_a_client_accepts(bigtable, table):
    entries = [{"row_key": b"row", "mutations": [set_cell(family_name="c" * 500)]}] * 10_000
    responses = list(bigtable.raw.mutate_rows(table_name=table.table_name, entries=entries))
    assert [(e.index, e.status.code) for r in responses for e in r.entries] == [(n, 5) for n in range(10_000)]


def test_a_conditional_write_takes_one_branch(table):
    def check(predicate):
        branches = {
            "true_case_mutations": SetCell("a", "q", "yes", 0),
            "false_case_mutations": SetCell("a", "q", "no", 0),
        }
        return table.check_and_mutate_row("row", predicate, **branches), contents(table)[b"row"][0][3]

    assert check(None) == (False, b"no")
    assert check(row_filters.ValueRegexFilter(b"y.*")) == (False, b"no")
    assert check(row_filters.ValueRegexFilter(b"n.*")) == (True, b"yes")
    assert check(None) == (True, b"yes")


def test_later_rules_see_earlier_results(table):
    table.mutate_row("row", [SetCell("a", "empty", b"", 0), SetCell("b", "future", b"x", 9 * 10**15)])
    rules = [
        AppendValueRule("b", "future", b"y"),
        IncrementRule("a", "count", -5),
        IncrementRule("a", "empty", 2**63 - 1),
        IncrementRule("a", "count", 7),
        IncrementRule("a", "empty", 1),
    ]
    count, wrapped, future = table.read_modify_write_row("row", rules)
    assert (int(count), int(wrapped)) == (2, -(2**63))
    assert (future.value, future.timestamp_micros) == (b"xy", 9 * 10**15)


def test_a_request_may_append_to_one_column_100_000_times(bigtable, table):
    rule = types.ReadModifyWriteRule(family_name="a", column_qualifier=b"q", append_value=bytes(30))
    response = bigtable.raw.read_modify_write_row(table_name=table.table_name, row_key=b"row", rules=[rule] * 100_000)
    assert [cell.value for cell in response.row.families[0].columns[0].cells] == [bytes(3_000_000)]


def test_a_short_idempotency_token_is_refused(bigtable, table):
    request = {"table_name": table.table_name, "row_key": b"row", "mutations": [set_cell()]}
    with pytest.raises(exceptions.InvalidArgument, match="token must have from 8"):
        bigtable.raw.mutate_row({**request, "idempotency": {"token": b"t"}})


def test_incrementing_something_else_changes_nothing(table):
    table.mutate_row("row", SetCell("a", "text", b"abc", 0))
    with pytest.raises(exceptions.FailedPrecondition, match="3 bytes"):
        table.read_modify_write_row("row", [AppendValueRule("a", "other", b"x"), IncrementRule("a", "text", 1)])
    assert contents(table) == {b"row": [("a", b"text", 0, b"abc")]}


def test_concurrent_increments_and_claims_are_atomic(table):
    def increment(_):
        return int(table.read_modify_write_row("counter", IncrementRule("a", "n", 1))[0])

    def claim(number):
        return not table.check_and_mutate_row("seat", None, false_case_mutations=SetCell("a", "owner", str(number)))

    with ThreadPoolExecutor(16) as pool:
        assert sorted(pool.map(increment, range(300))) == list(range(1, 301))
        assert sum(pool.map(claim, range(50))) == 1
