"""DDL that is nearly right gets a status, or leads to a schema that can be stored and written out again."""

from contextlib import suppress

import msgspec
import pytest

from placemat.runtime.errors import Internal, StatusError
from placemat.spanner.schema.model import Schema
from placemat.spanner.schema.spelling import spelling
from placemat.sql.dialect import Dialect
from tests.scripts import find_scripts
from tests.spanner.schema.test_ddl import build
from tests.sql.mutants import COUNT, Mutants, cases_of


def fault_of(statement, schema):
    try:
        try:
            changed = build(statement, schema=schema)
        except StatusError as error:
            return repr(error) if isinstance(error, Internal) else None
        render = spelling(changed).render
        written = render(changed, "d")
        assert render(build(*written, schema=Schema(dialect=schema.dialect)), "d") == written
        assert msgspec.msgpack.decode(msgspec.msgpack.encode(changed), type=Schema) == changed
    except Exception as error:
        return repr(error)[:160]
    return None


@pytest.mark.parametrize(("folder", "dialect"), [("scripts", Dialect.SPANNER), ("postgres", Dialect.POSTGRESQL)])
def test_mutants(folder, dialect):
    scripts = [";\n".join(cases_of([path])).split(";\n") for path in find_scripts(__file__, folder)]
    everything = [statement for script in scripts for statement in script]
    mutants, faults = Mutants(everything), {}
    for script in scripts:
        schema = Schema(dialect=dialect)
        for statement in script:
            for _ in range(1 + COUNT // len(everything)):
                if fault := fault_of(mutant := mutants.of(statement), schema):
                    faults[fault] = mutant
            with suppress(StatusError):
                schema = build(statement, schema=schema)
    assert not faults, "\n".join(f"{fault}: {sql}" for fault, sql in faults.items())
