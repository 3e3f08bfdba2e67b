"""Aggregate families and idempotency tokens, on one cluster."""

import pytest
from google.api_core import exceptions
from google.cloud.bigtable.data import AddToCell, DeleteAllFromRow
from google.cloud.bigtable.data.read_modify_write_rules import IncrementRule
from zetasketch_py import HyperLogLogPlusPlus

import placemat
from tests.bigtable.clients import Clients, add_to_cell, aggregate_family, contents

FAMILIES = {
    "sum": aggregate_family("sum"),
    "min": aggregate_family("min"),
    "max": aggregate_family("max"),
    "hll": aggregate_family("hllpp_unique_count", "bytes_type"),
    "plain": {},
}
TOKEN = {"token": b"12345678"}


def create(clients):
    instance = clients.create_instance(only="us-east1")
    instance.create_table(**FAMILIES)
    return instance


@pytest.fixture
def instance(bigtable):
    return create(bigtable)


def mutate(instance, *mutations, **fields):
    request = {"table_name": instance.table_name, "row_key": b"row", "mutations": mutations, **fields}
    instance.clients.raw.mutate_row(request)


def merge_to_cell(family, **value):
    return {"merge_to_cell": add_to_cell(family, **value)["add_to_cell"]}


def numbers(instance):
    cells = contents(instance.table()).get(b"row", [])
    return {(family, timestamp): int.from_bytes(value, signed=True) for family, _, timestamp, value in cells}


def sketch_of(*values, value_type=bytes, precision=15):
    sketch = HyperLogLogPlusPlus(value_type, precision, precision + 5)
    for value in values:
        sketch.add(value)
    return sketch.to_bytes()


def test_inputs_with_the_same_timestamp_combine_and_a_delete_starts_afresh(instance):
    table = instance.table()
    for number in (5, -7, 3):
        table.mutate_row(b"row", [AddToCell(family, b"q", number, 0) for family in ("sum", "min", "max")])
    table.mutate_row(b"row", AddToCell("sum", b"q", 40, 1000))
    assert numbers(instance) == {("sum", 0): 1, ("min", 0): -7, ("max", 0): 5, ("sum", 1000): 40}

    table.mutate_row(b"row", [DeleteAllFromRow(), AddToCell("max", b"q", -2, 0)])
    assert numbers(instance) == {("max", 0): -2}


def test_states_merge_a_sum_wraps_and_a_missing_input_adds_nothing(instance):
    largest = (2**63 - 1).to_bytes(8)
    mutate(instance, merge_to_cell("sum", bytes_value=largest), merge_to_cell("sum", raw_value=(1).to_bytes(8)))
    mutate(instance, add_to_cell("min"), merge_to_cell("max"))
    assert numbers(instance) == {("sum", 0): -(2**63), ("min", 0): 0}


def test_a_sketch_has_the_bytes_that_zetasketch_gives(instance):
    mutate(instance, *(add_to_cell("hll", bytes_value=name) for name in (b"ann", b"bob", b"ann")))
    mutate(instance, merge_to_cell("hll", bytes_value=sketch_of(b"bob", b"cy")))
    [(_, _, _, state)] = contents(instance.table())[b"row"]
    assert state == sketch_of(b"ann", b"bob", b"ann", b"bob", b"cy")
    assert HyperLogLogPlusPlus.from_bytes(state).result() == 3


def altered(**fields):
    return {"add_to_cell": add_to_cell("sum", int_value=1)["add_to_cell"] | fields}


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"set_cell": {"family_name": "sum"}}, "type mismatch"),
        (add_to_cell("plain", int_value=1), "type mismatch"),
        (add_to_cell("sum", float_value=1.0), "int_value"),
        (add_to_cell("hll", int_value=1), "bytes_value"),
        (add_to_cell("sum", 1, int_value=1), "granularity"),
        (add_to_cell("sum", -1, int_value=1), "negative"),
        (altered(column_qualifier={"string_value": "q"}), "column_qualifier"),
        (altered(timestamp={"int_value": 0}), "raw_timestamp_micros"),
        (merge_to_cell("sum", int_value=1), "bytes_value"),
        (merge_to_cell("sum", bytes_value=b"short"), "8 big-endian bytes"),
        (merge_to_cell("hll", bytes_value=b"junk"), "not a sketch"),
        (merge_to_cell("hll", bytes_value=sketch_of(1, value_type=int)), "not a sketch"),
    ],
)
def test_a_bad_aggregation_is_refused_and_changes_nothing(instance, bad, message):
    with pytest.raises(exceptions.InvalidArgument, match=message):
        mutate(instance, add_to_cell("sum", int_value=1), bad)
    assert numbers(instance) == {}


def test_other_precisions_and_increments_are_refused(instance):
    with pytest.raises(exceptions.MethodNotImplemented, match="precision"):
        mutate(instance, merge_to_cell("hll", bytes_value=sketch_of(b"a", precision=12)))
    with pytest.raises(exceptions.InvalidArgument, match="type mismatch"):
        instance.table().read_modify_write_row(b"row", IncrementRule("sum", b"q", 1))


def test_a_family_keeps_its_type(bigtable, instance):
    def modify(**modification):
        return bigtable.tables.modify_column_families(name=instance.table_name, modifications=[modification])

    family = modify(id="sum", update={"gc_rule": {"max_num_versions": 1}}).column_families["sum"]
    assert "sum" in family.value_type.aggregate_type
    assert "int64_type" in family.value_type.aggregate_type.state_type
    mutate(instance, add_to_cell("sum", 0, int_value=1), add_to_cell("sum", 1000, int_value=2))
    assert numbers(instance) == {("sum", 1000): 2}
    with pytest.raises(exceptions.InvalidArgument, match="cannot be changed"):
        modify(id="sum", update=aggregate_family("max"))
    with pytest.raises(exceptions.InvalidArgument, match="must be Int64"):
        modify(id="new", create=aggregate_family("sum", "bytes_type"))


def test_a_token_is_checked_and_a_retry_that_comes_too_late_is_refused(instance):
    with pytest.raises(exceptions.InvalidArgument, match=r"idempotency\.token"):
        mutate(instance, add_to_cell("sum", int_value=1), idempotency={"token": b"x"})
    with pytest.raises(exceptions.InvalidArgument, match=r"idempotency\.token"):
        mutate(instance, add_to_cell("sum", int_value=1), idempotency={"start_time": {"seconds": 1}})
    with pytest.raises(exceptions.FailedPrecondition, match="start_time"):
        mutate(instance, add_to_cell("sum", int_value=1), idempotency={**TOKEN, "start_time": {"seconds": 1}})
    assert numbers(instance) == {}


def test_a_token_counts_once_across_a_restart_until_it_is_reclaimed(tmp_path):
    with placemat.Server(tmp_path), Clients() as clients:
        instance = create(clients)
        entry = {"row_key": b"row", "mutations": [add_to_cell("sum", int_value=1)], "idempotency": TOKEN}
        list(clients.raw.mutate_rows(table_name=instance.table_name, entries=[entry, entry]))
    with placemat.Server(tmp_path) as server, Clients() as instance.clients:
        for seconds, expected in ((14 * 60, 1), (2 * 60, 2)):
            server.advance_clock(seconds)
            server.settle()
            mutate(instance, add_to_cell("sum", int_value=1), idempotency=TOKEN)
            assert numbers(instance) == {("sum", 0): expected}
