"""Golden scripts. A case is a statement, after any of these lines:

@name TYPE value    a parameter, as a Python literal; the type `?` is inferred
plan                show the plan too
profile             show the plan after the run, with its counts
ranges              show what each scan was asked for
types               show the types of the columns and parameters
"""

import pytest

from placemat.runtime.clock import Clock
from placemat.sql.dialect import Dialect
from placemat.sql.engine import Engine
from tests.scripts import find_scripts, run_script
from tests.sql.engine.cases import run_case
from tests.sql.engine.memory import library, sensors


@pytest.mark.parametrize("path", find_scripts(__file__, "spanner"), ids=lambda path: path.stem)
def test_spanner(path):
    engine, catalog = Engine(Dialect.SPANNER, Clock()), library()
    run_script(path, lambda text: run_case(engine, catalog, text))


@pytest.mark.parametrize("path", find_scripts(__file__, "postgres"), ids=lambda path: path.stem)
def test_postgres(path):
    engine, catalog = Engine(Dialect.POSTGRESQL, Clock()), library()
    run_script(path, lambda text: run_case(engine, catalog, text))


@pytest.mark.parametrize("path", find_scripts(__file__, "bigtable"), ids=lambda path: path.stem)
def test_bigtable(path):
    engine, catalog = Engine(Dialect.BIGTABLE, Clock()), sensors()
    run_script(path, lambda text: run_case(engine, catalog, text))
