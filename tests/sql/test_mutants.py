"""A statement that is nearly right runs, or gets a status. PLACEMAT_MUTANTS=20000 tries more of them."""

import re

import pytest

from placemat.runtime.clock import Clock
from placemat.runtime.errors import Internal, StatusError
from placemat.sql.dialect import Dialect
from placemat.sql.engine import Engine
from tests.scripts import find_scripts
from tests.sql.engine.memory import library, sensors
from tests.sql.mutants import COUNT, Mutants, cases_of
from tests.sql.protos.shop import shop

_DIRECTIVES = re.compile(r"(?:(?:plan|profile|ranges|types|@\w.*)\n)*")


def texts_in(folder):
    cases = cases_of(find_scripts(__file__, folder))
    if folder.startswith("functions"):
        return [f"SELECT {line}" for case in cases for line in case.split("\n")]
    return [_DIRECTIVES.sub("", case, count=1) for case in cases]


@pytest.mark.parametrize(
    ("folder", "dialect", "make_catalog"),
    [
        ("engine/spanner", Dialect.SPANNER, library),
        ("functions/spanner", Dialect.SPANNER, library),
        ("protos/scripts", Dialect.SPANNER, shop),
        ("engine/postgres", Dialect.POSTGRESQL, library),
        ("engine/bigtable", Dialect.BIGTABLE, sensors),
        ("functions/bigtable", Dialect.BIGTABLE, sensors),
    ],
)
def test_mutants(folder, dialect, make_catalog):
    engine, catalog, mutants = Engine(dialect, Clock()), make_catalog(), Mutants(texts_in(folder))
    ran, faults = 0, {}
    for _ in range(COUNT):
        sql = mutants.any()
        try:
            statement = engine.prepare(sql, catalog, infer_missing=True)
            list(statement.run([None] * len(statement.parameters), []))
            ran += 1
        except Exception as error:
            if isinstance(error, Internal) or not isinstance(error, StatusError):
                faults[repr(error)[:60]] = sql
    assert not faults, "\n".join(f"{fault}: {sql}" for fault, sql in faults.items())
    assert ran > COUNT // 50
