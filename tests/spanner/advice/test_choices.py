"""For each kind of key and of query, the adviser picks the right index, and predicts its cost, in either dialect."""

import json
import re
from itertools import count
from typing import NamedTuple

import pytest

from tests.spanner.world import AMERICA, ASIA, EUROPE, PLACEMENTS, READ_WRITE, Caller, World, mutation, write

HOMES = {AMERICA: "default", EUROPE: "eu", ASIA: "apac"}
HOME = "home STRING(MAX) NOT NULL"
FIELDS = "id INT64 NOT NULL, email STRING(MAX), city STRING(MAX), name STRING(MAX)"
ENTITY = [f"CREATE TABLE Guest ({FIELDS}, {HOME} PLACEMENT KEY) PRIMARY KEY (id)"]
IN_ENTITY = [
    f"CREATE TABLE Host (host INT64 NOT NULL, {HOME} PLACEMENT KEY) PRIMARY KEY (host)",
    f"CREATE TABLE Guest (host INT64 NOT NULL, {FIELDS}) PRIMARY KEY (host, id), INTERLEAVE IN PARENT Host",
]
LOCATION = [
    f"CREATE TABLE Site ({HOME} PLACEMENT KEY) PRIMARY KEY (home)",
    f"CREATE TABLE Guest ({HOME}, {FIELDS}) PRIMARY KEY (home, id), INTERLEAVE IN PARENT Site",
]
IMPLIED = [
    f"CREATE TABLE Country (country STRING(2) NOT NULL, {HOME} PLACEMENT KEY) PRIMARY KEY (country)",
    f"CREATE TABLE Guest (country STRING(2) NOT NULL, {FIELDS}) PRIMARY KEY (country, id),"
    " INTERLEAVE IN PARENT Country",
]
LEASES = [f"ALTER DATABASE d SET OPTIONS (read_lease_regions = '{EUROPE},{ASIA}')"]
MODES = {
    "strong": None,
    "stale": {"single_use": {"read_only": {"max_staleness": {"seconds": 10}}}},
    "locking": {"begin": READ_WRITE},
}


class Case(NamedTuple):
    schema: list
    filtered: str
    choice: list
    unique: str = ""
    mode: str = "strong"
    budget_ms: int = 0
    has_replicas: bool = False


UNIQUE = "GLOBAL UNIQUE email"
CASES = {
    "entity, within one": Case(IN_ENTITY, "host city", ["LOCAL host,city"]),
    "entity, location given": Case(ENTITY, "home city", ["REMOTE home,city"]),
    "entity, unique": Case(ENTITY, "email", [UNIQUE, "REMOTE home,email"], "email"),
    "entity, unique, under a lease": Case(ENTITY + LEASES, "email", [UNIQUE], "email", has_replicas=True),
    "entity, unique, locking under a lease": Case(
        ENTITY + LEASES, "email", [UNIQUE, "REMOTE home,email"], "email", "locking", has_replicas=True
    ),
    "entity, not unique": Case(ENTITY, "city", ["GLOBAL city"]),
    "location, not unique": Case(LOCATION, "city", ["GLOBAL city"]),
    "location, latency is fine": Case(LOCATION, "email", [UNIQUE], "email", budget_ms=400),
    "location, only uniqueness": Case(LOCATION, "home id", [UNIQUE], "email"),
    "location, location given": Case(LOCATION, "home city", ["LOCAL home,city"]),
    "location, unique part of the key": Case(LOCATION, "id", ["GLOBAL UNIQUE id"], "id"),
    "location, unique": Case(LOCATION, "email", [UNIQUE, "LOCAL home,email"], "email"),
    "location, unique, stale by a replica": Case(LOCATION, "email", [UNIQUE], "email", "stale", has_replicas=True),
    "location, unique, strong by a replica": Case(
        LOCATION, "email", [UNIQUE, "LOCAL home,email"], "email", has_replicas=True
    ),
    "location, unique, under a lease": Case(LOCATION + LEASES, "email", [UNIQUE], "email", has_replicas=True),
    "implied, prefix given": Case(IMPLIED, "country city", ["LOCAL country,city"]),
    "implied, no prefix": Case(IMPLIED, "city", ["GLOBAL city"]),
    "implied, unique": Case(IMPLIED, "email", [UNIQUE], "email"),
}

_numbers = count(1)


@pytest.fixture(scope="module")
def replicated(server):
    """A world whose default partition has read-only replicas in Europe and Asia."""
    world = World()
    world.instance = world.admin.instance("wide", "nam-eur-asia1")
    world.admin.partition(world.instance, "europe", f"regional-{EUROPE}")
    world.admin.partition(world.instance, "asia", f"regional-{ASIA}")
    return world


def guest(home):
    number = next(_numbers)
    owner = {"home": home, "host": len(home), "country": home[:2]}
    return {"id": number, "email": f"{number}@example.com", "city": f"{home} town", "name": "Ann", **owner}


def columns_of(statement):
    return re.findall(r"(\w+) (?:INT64|STRING)", statement)


def in_postgres(statement):
    for pattern, replacement in [
        (r"\) (PRIMARY KEY \(.*?\)),?", r", \1)"),
        (r"SET OPTIONS \((.*)\)", r"SET spanner.\1"),
        ("OPTIONS", "WITH"),
        (r"STRING\(\w+\)", "text"),
        ("INT64", "bigint"),
    ]:
        statement = re.sub(pattern, replacement, statement)
    return statement


def described(statement):
    unique, key = re.match(r"CREATE (UNIQUE )?INDEX \w+ ON [Gg]uest ?\((.*?)\)", statement).groups()
    parent = re.search(r"INTERLEAVE IN (\w+)", statement)
    kind = "GLOBAL" if parent is None else "REMOTE" if parent[1] in ("PlacementRoot", "placement_root") else "LOCAL"
    return f"{kind} {unique or ''}{key.replace(' ', '')}"


@pytest.mark.parametrize("is_postgres", [False, True], ids=["GoogleSQL", "PostgreSQL"])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_choice_and_its_predicted_cost(server, world, replicated, tmp_path, case, is_postgres):
    world, name = replicated if case.has_replicas else world, f"case-{next(_numbers)}"
    statements, fields = [*PLACEMENTS, *case.schema], {}
    if is_postgres:
        statements = map(in_postgres, statements)
        fields = {"create_statement": f'CREATE DATABASE "{name}"', "database_dialect": "POSTGRESQL"}
    created = world.admin.database(world.instance, name, **fields)
    world.admin.migrate(created, *statements).result()
    database = world.admin.client.instance(world.instance.name.rpartition("/")[2]).database(name)
    guests = {home: [guest(home) for _ in range(3)] for home in HOMES.values()}
    for statement in (each for each in case.schema if each.startswith("CREATE TABLE")):
        table, columns = statement.split()[2], columns_of(statement)
        rows = {tuple(row[column] for column in columns) for some in guests.values() for row in some}
        write(database, "insert", table, " ".join(columns), *rows)

    filtered = dict(enumerate(case.filtered.split(), 1))
    marker = "$" if is_postgres else "@p"
    sql = "SELECT name FROM Guest WHERE " + " AND ".join(f"{column} = {marker}{n}" for n, column in filtered.items())
    reads, writes = (", ".join(f"{region} = {calls}" for region in HOMES) for calls in (1000, 20))
    lines = ["[[statement]]", f"sql = '{sql}'", f"mode = '{case.mode}'", f"calls = {{{reads}}}"]
    lines += [f"budget_ms = {case.budget_ms}"] if case.budget_ms else []
    lines += ["[[mutation]]", "kind = 'insert'", "table = 'Guest'", f"calls = {{{writes}}}"]
    lines += ["[[unique]]", "table = 'Guest'", f"columns = {json.dumps([case.unique])}"] if case.unique else []
    (tmp_path / "workload.toml").write_text("\n".join(lines))

    def measured_ms(cost):
        caller, home = Caller(server.regions[cost.region], created.name), HOMES[cost.region]
        if cost.mode == "write":
            row = guest(home)
            return caller.commit(mutation("insert", table, " ".join(columns), [row[c] for c in columns])).network_ms
        answer = caller.sql(sql, MODES[case.mode], {f"p{n}": guests[home][0][column] for n, column in filtered.items()})
        if case.mode == "locking":
            caller.rollback(answer.response.metadata.transaction.id)
        assert answer.rows
        return answer.network_ms

    [advice] = [each for each in server.advise(name, tmp_path / "workload.toml") if each.kind in ("create", "drop")]
    assert [described(statement) for statement in advice.ddl if statement.startswith("CREATE")] == case.choice
    assert {cost.region for cost in advice.costs} == {*HOMES}
    assert list(map(measured_ms, advice.costs)) == pytest.approx([cost.before_ms for cost in advice.costs], rel=0.1)
    world.admin.migrate(created, *advice.ddl).result()
    assert list(map(measured_ms, advice.costs)) == pytest.approx([cost.after_ms for cost in advice.costs], rel=0.1)
    assert not [each for each in server.advise(name, tmp_path / "workload.toml") if each.kind in ("create", "drop")]
