"""The manual's table of costs is what the command prints, and what real calls cost."""

from itertools import count

import pytest
from typer.testing import CliRunner

from placemat.cli import app
from placemat.geo.replicas import CONFIGS
from placemat.spanner.advice.comparison import DESIGNS, FIND, FIND_AT, compare
from tests.manual import ROOT, blocks
from tests.spanner.world import AMERICA, ASIA, EUROPE, PLACEMENTS, Caller, mutation, write

NAMES = ["nam3", f"regional-{EUROPE}", f"regional-{ASIA}"]
HOMES = {AMERICA: "default", EUROPE: "eu", ASIA: "apac"}


def test_the_manual_has_the_table_that_the_command_prints():
    page = blocks(ROOT / "docs" / "spanner-adviser.md")
    at = next(at for at, block in enumerate(page) if block.text.startswith("placemat costs"))
    assert CliRunner().invoke(app, page[at].text.split()[1:], catch_exceptions=False).output == page[at + 1].text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nam"], "Unknown instance config 'nam'"),
        (["emulator-config"] * 30, "Too many"),
        (["regional-us-east4", "regional-europe-west1"], "Only an instance with a multi-region config"),
        (["nam3", "dual-region-japan1"], "cannot have the dual-region config"),
        (["nam3", "eur3", "eur3"], "no two may share one"),
    ],
)
def test_bad_configs_are_refused(arguments, cause):
    result = CliRunner().invoke(app, ["costs", *arguments])
    assert (result.exit_code, cause in result.output) == (2, True)


def test_real_calls_cost_what_the_table_says(server, world):
    table = {tuple(names): costs for *names, costs in compare([CONFIGS[name] for name in NAMES], list(HOMES))}
    numbers = count(100)
    for (key, kind), statements in DESIGNS.items():
        database = world.database(*PLACEMENTS, *statements)
        if key == "location":
            write(database, "insert", "Site", "home", *[(home,) for home in HOMES.values()])
        write(database, "insert", "Guest", "id email home", *[(len(home), home, home) for home in HOMES.values()])
        callers = {region: Caller(server.regions[region], database.name) for region in HOMES}
        spent = {}
        for region, home in HOMES.items():
            found = {each: callers[region].sql(FIND, params={"email": each}).network_ms for each in HOMES.values()}
            located = callers[region].sql(FIND_AT, params={"email": home, "home": home})
            spent[region] = [located.network_ms, found[home], max(found.values())]
        for region, home in HOMES.items():
            for verb, number in (("update", len(home)), ("insert", next(numbers))):
                change = mutation(verb, "Guest", "id email home", (number, f"{number}@example.com", home))
                spent[region].append(callers[region].commit(change).network_ms)
            assert spent[region] == table[key, kind, region], (key, kind, region)
