"""A short, seeded run of each fuzzer, and the inputs on which longer runs have found faults."""

from functools import cache
from random import Random

import pytest
from msgspec import msgpack

from placemat.rpc.services import BIGTABLE
from tests.fuzz.framing import script
from tests.fuzz.fuzzer import NAMES, Fuzzer
from tests.fuzz.messages import respell
from tests.fuzz.server import TABLE, request_class, serialized
from tests.fuzz.watch import watching
from tests.simulation.bigtable_work import INSTANCE

RUNS = {"sql": 800, "framing": 50, "wire": 60, "keys": 150}
READ = f"{BIGTABLE}/ReadRows"
MASK, EMPTY_MASK = (serialized(READ, filter={"value_bitmask_filter": mask}) for mask in ({"mask": b"\x01\x01"}, {}))
STEPS_TO_A_PROTOCOL_ERROR = [(letter, 0, b"") for letter in (b"M", b"E", b"F", b"H")]
FOUND = [
    ("framing", b"script\n" + script([(b"H", 0, b":path /test/flood"), *STEPS_TO_A_PROTOCOL_ERROR])),
    *(("keys", b"keys\n" + key) for key in (b"\x50\xfe\x00\x01", b"\x40\x01", b"\x41", b"\x41\x50a\x00\x01")),
    ("wire", f"{READ}\n".encode() + serialized(READ, table_name=TABLE) + MASK + EMPTY_MASK),
    ("wire", f"{READ}\n".encode() + serialized(READ, table_name=TABLE) + b"\x1a\x06\x60\x80\x80\x80\x80\x10"),
    ("sql", b"spanner\nSELECT ERROR('')"),
    ("keys", b"prepared_query\n\x01"),
    ("keys", b"prepared_query\n" + msgpack.encode([INSTANCE, "SELECT @p", {"p": {"kind": "ARRAY"}}, 0, 2**62])),
]

fuzzer_named = cache(Fuzzer)


def assert_no_fault(name, inputs):
    with watching() as fault_of:
        for data in inputs:
            if fault := fault_of(fuzzer_named(name).target, data):
                fault.add_note(f"on the input {data!r}")
                raise fault


@pytest.mark.parametrize("name", NAMES)
def test_near_misses_get_an_answer_or_a_status(name):
    fuzzer, random = fuzzer_named(name), Random(0)
    assert_no_fault(name, [fuzzer.mutate(random.choice(fuzzer.seeds), random) for _ in range(RUNS[name])])


def test_requests_mean_the_same_however_they_are_spelled():
    random, respelled = Random(0), []
    for seed in fuzzer_named("wire").seeds:
        method, _, data = seed.partition(b"\n")
        if method.endswith((b"/MutateRows", b"/BatchWrite", b"/ExecuteSql")):
            descriptor = request_class(method.decode()).DESCRIPTOR
            respelled += [method + b"\n" + respell(descriptor, data, random) for _ in range(6)]
    assert_no_fault("wire", respelled)


def test_an_empty_transaction_id_overrides_a_single_use_transaction_before_it():
    commit = next(seed for seed in fuzzer_named("wire").seeds if b"/Commit\n" in seed)
    assert_no_fault("wire", [commit + b"\x12\x00"])


@pytest.mark.parametrize(("name", "data"), FOUND, ids=range(len(FOUND)))
def test_what_was_found_stays_mended(name, data):
    assert_no_fault(name, [data])
