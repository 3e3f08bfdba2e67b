"""Engines that plan in different ways, random tables, and running a statement on them."""

from io import BytesIO

from placemat.runtime.clock import Clock
from placemat.sql.catalog import Column
from placemat.sql.dialect import Dialect
from placemat.sql.engine import Engine, Memory
from placemat.sql.planning.access import choose_paths, scan_everything
from placemat.sql.planning.planner import PASSES
from placemat.sql.types import BYTES, FLOAT64, INT64, STRING
from tests.sql.engine.memory import MemoryTable

NAIVE = Engine(Dialect.SPANNER, Clock(), passes=[scan_everything])
FULL = Engine(Dialect.SPANNER, Clock())
LESS_ONE_PASS = [
    Engine(Dialect.SPANNER, Clock(), passes=[each for each in PASSES if each is not omitted])
    for omitted in PASSES
    if omitted is not choose_paths
]

SPILLING = Engine(Dialect.SPANNER, Clock(), memory=Memory(1, BytesIO))

DOMAINS = {
    "a": (INT64, [None, 0, 1, 2, 3]),
    "b": (INT64, [None, 0, 1, 2, 3]),
    "s": (STRING, [None, "", "a", "a%", "ab", "b", "\ud7ff", "\ue000", "\U0010ffff", "\U0010ffffa"]),
    "y": (BYTES, [None, b"", b"a", b"a\xff", b"a\xff\x00", b"b", b"\xff", b"\xff\xff"]),
    "f": (FLOAT64, [None, float("nan"), float("-inf"), -1.5, 0.0, 2.0, float("inf")]),
}


def random_table(random, name, names, size):
    columns = [Column("id", INT64, nullable=False), *(Column(each, DOMAINS[each][0]) for each in names)]
    rows = [(number, *(random.choice(DOMAINS[each][1]) for each in names)) for number in range(size)]
    keys = {"pk": "id"}
    for index in range(3):
        keys[f"i{index}"] = " ".join(random.choice(("", "-")) + each for each in [*random.sample(names, 3), "id"])
    return MemoryTable(name, columns, keys, rows, batch_rows=random.choice((1, 7, 100)))


def run(engine, sql, catalog, parameters=None):
    parameters = parameters or {}
    statement = engine.prepare(sql, catalog, {name: type_ for name, (type_, _) in parameters.items()})
    batches = statement.run([parameters[each.name][1] for each in statement.parameters])
    return [row for batch in batches for row in batch]


def nest(template, core, times):
    for _ in range(times):
        core = template.format(core)
    return core
