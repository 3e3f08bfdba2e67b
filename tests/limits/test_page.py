"""Tries each limit in the tables of docs/limits.md, by the value that the page gives, and expects its status."""

import os
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

import placemat
from placemat.rpc.limits import Limits
from placemat.runtime.errors import StatusError
from placemat.spanner.transactions.registry import MAX_OPEN_TRANSACTIONS
from tests.limits.attempts import BIGTABLE_ATTEMPTS, SPANNER_ATTEMPTS
from tests.limits.client import Client

PAGE = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
UNITS = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
ROWS = {
    name: (int(number.replace(",", "")) * UNITS[unit], status)
    for name, number, unit, status in re.findall(r"^\| (.+) \| ([\d,]+) ?(\w*) \| ([A-Z_]+) \|$", PAGE, re.MULTILINE)
}
ATTEMPTS = SPANNER_ATTEMPTS | BIGTABLE_ATTEMPTS
TRIES_ALL = os.environ.get("PLACEMAT_LIMITS") == "all"

# The limit also counts what surrounds the part that the attempt sizes, so these are tried 2% to either side.
ROUGH = {
    "Memory of a window, an array subquery or one group's values",
    "A read or a query request",
    "A commit request",
    "A result that is not streamed",
    "A ReadRows request",
    "A row filter",
    "A row that is read whole",
    "Bytes in a garbage collection rule",
}
# Reaching these takes seconds. Unless all are asked for, each that has a constant here is tried with that lowered.
COSTLY = {
    "`databases`": None,
    "A commit request": None,
    "Partitions of an instance": None,
    "A row that is read whole": None,
    "Cells that an interleave filter holds at once": None,
    "Memory of a window, an array subquery or one group's values": "sql.execution.memory.MAX_HELD_BYTES",
    "Sessions in a database": "spanner.sessions.MAX_SESSIONS",
    "Tables in a database": "spanner.schema.ddl.tables.MAX_TABLES",
    "Indexes in a database": "spanner.schema.ddl.indexes.MAX_INDEXES",
    "Views in a database": "spanner.schema.ddl.views.MAX_VIEWS",
    "Functions in a database": "spanner.schema.ddl.functions.MAX_FUNCTIONS",
    "Tables in an instance": "bigtable.tables.MAX_TABLES_PER_INSTANCE",
    "App profiles in an instance": "bigtable.api.admin.app_profiles.MAX_PROFILES",
    "Logical views in an instance": "bigtable.query.logical_views.MAX_LOGICAL_VIEWS_PER_INSTANCE",
    "Materialized views in an instance": "bigtable.views.registry.MAX_VIEWS_PER_INSTANCE",
    "Authorized views in an instance": "bigtable.access.authorized_views.MAX_VIEWS_PER_INSTANCE",
    "Standard backups of a table on a cluster": "bigtable.admin.backups.MAX_STANDARD_BACKUPS",
}
# Unless all are asked for, a limit above this is tried only just past it.
LARGE = 50_000
MAX_BYTES_TO_SEND = 300 << 20
# Objects that are made one by one never get far past their limit.
SIZES = [name for name in ATTEMPTS if not re.search(r"`databases`| (in|of) an? (database|instance|table)", name)]
DEPTHS = [name for name in ATTEMPTS if re.match("Nest|Levels", name)]


def attempt(client, name, size):
    if name in SPANNER_ATTEMPTS:
        client.new_spanner_instance()
        client.new_database()
    else:
        client.new_bigtable_instance()
        client.new_table()
    ATTEMPTS[name](client, size)


def assert_refused(client, name, size):
    with pytest.raises(
        StatusError,
        match=r"limit|at most|more than|larger than|exceed|too (large|many|deep)|maximum|nested|over |may have",
    ) as raised:
        attempt(client, name, size)
    assert raised.value.code.name == ROWS[name][1], raised.value.message[:200]


@pytest.mark.parametrize("name", [name for name in ATTEMPTS if TRIES_ALL or name not in COSTLY])
def test_a_limit_is_where_the_page_says(client, name):
    limit = ROWS[name][0]
    margin = limit // 50 if name in ROUGH else 0
    client.server.allow(120 if name in COSTLY else 20)
    assert_refused(client, name, limit + margin + 1)
    if TRIES_ALL or limit < LARGE:
        attempt(client, name, limit - margin)


@pytest.mark.parametrize("name", SIZES if TRIES_ALL else DEPTHS)
def test_far_past_a_limit_the_refusal_is_still_quick_and_clear(client, name):
    """It may be that of another limit."""
    limit = ROWS[name][0]
    client.server.allow(120 if name in COSTLY else 10)
    with pytest.raises(StatusError) as raised:
        attempt(client, name, min(limit * 10, max(limit * 2, MAX_BYTES_TO_SEND)))
    assert raised.value.code.name in (ROWS[name][1], "INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"), raised.value.message
    assert "too little memory" not in raised.value.message


@pytest.fixture(scope="module")
def client_in_process():
    with placemat.Server() as server, Client(server) as opened:
        yield opened


@pytest.mark.parametrize("name", [name for name, constant in COSTLY.items() if constant])
def test_going_past_a_lowered_limit_is_refused(client_in_process, monkeypatch, name):
    assert resolve_name(f"placemat.{COSTLY[name]}") == ROWS[name][0]
    monkeypatch.setattr(f"placemat.{COSTLY[name]}", 2)
    assert_refused(client_in_process, name, 16 << 20 if name.startswith("Memory") else 3)


def test_every_other_limit_on_the_page_is_one_that_other_tests_pass():
    """Those are the two test_overload.py, security/test_quotas.py and spanner/transactions/test_limits.py."""
    others = {f"`{field}`": getattr(Limits(), field) for field in Limits.__struct_fields__}
    others["Open read-write transactions in a database"] = MAX_OPEN_TRANSACTIONS
    assert {name: value for name, (value, _) in ROWS.items() if name not in ATTEMPTS or name in others} == others
    assert len(ROWS) == PAGE.count(" |\n") - 2 * PAGE.count("| Limit |")
