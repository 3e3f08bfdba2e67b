"""Placement changes what a call costs, and never what it answers."""

import random
from collections import Counter

import grpc
import pytest

from tests.spanner.world import MANAGED_ROOT, PLACEMENTS, Caller, deletion, mutation

HOMES = ["default", "eu", "apac"]
QUERIES = [
    "SELECT * FROM Ship WHERE id = {id} ORDER BY home",
    "SELECT * FROM Ship WHERE sign = {sign}",
    "SELECT id, tons FROM Ship WHERE sign IN ({sign}, {n}, 7) ORDER BY id, tons",
    "SELECT id, sign FROM Ship WHERE home = '{home}' AND tons >= {n} ORDER BY tons DESC, id, sign LIMIT 3",
    "SELECT id, home FROM Ship WHERE home < '{home}' OR sign IS NULL ORDER BY id DESC, home",
    "SELECT home, berth FROM Ship WHERE berth = {sign} ORDER BY home",
    "SELECT home, COUNT(*), SUM(tons), MIN(sign) FROM Ship GROUP BY home ORDER BY home",
    "SELECT id, n, kilos FROM Crate WHERE id >= {id} ORDER BY id, n DESC, kilos LIMIT 4 OFFSET 1",
    "SELECT n, kilos FROM Crate WHERE id = {id} AND kilos > 0 ORDER BY kilos, n",
    "SELECT c.n, s.home FROM Ship s JOIN Crate c USING ({key}) WHERE s.sign = {sign} ORDER BY c.n",
    "SELECT s.sign, c.n FROM Crate c JOIN Ship s USING ({key}) WHERE c.kilos = {n} ORDER BY 1, 2",
    "SELECT f.id, s.id, s.tons FROM Fine f LEFT JOIN Ship s USING (sign) ORDER BY f.id",
    "SELECT id FROM Ship WHERE id NOT IN (SELECT id FROM Crate WHERE kilos < {n}) ORDER BY id",
]
STATEMENTS = [
    "INSERT Ship (id, sign, berth, tons, home) VALUES ({id}, {sign}, {n}, {n}, '{home}')",
    "INSERT Crate ({key}, n, kilos) SELECT {key}, {n}, tons FROM Ship WHERE sign = {sign}",
    "INSERT OR UPDATE Fine (id, sign) VALUES ({n}, {sign})",
    "UPDATE Ship SET sign = {sign} WHERE id = {id}",
    "UPDATE Ship SET tons = {n}, berth = {sign} WHERE sign = {sign}",
    "UPDATE Ship SET home = '{home}' WHERE id = {id} OR sign = {sign}",
    "UPDATE Crate SET kilos = {n} WHERE id = {id}",
    "DELETE Ship WHERE sign = {sign} AND tons < 2",
    "DELETE Crate WHERE kilos = {n} AND id > {id}",
]


def schema(key, is_placed):
    placed, remote = (" PLACEMENT KEY", ", INTERLEAVE IN Places") if is_placed else ("", "")
    home = "home STRING(MAX) NOT NULL"
    return [
        *([*PLACEMENTS, MANAGED_ROOT] if is_placed else []),
        f"""CREATE TABLE Ship (id INT64 NOT NULL, sign INT64, berth INT64, tons INT64, {home}{placed})
            PRIMARY KEY ({key})""",
        f"""CREATE TABLE Crate (id INT64 NOT NULL, n INT64 NOT NULL, kilos INT64, {home if "home" in key else ""})
            PRIMARY KEY ({key}, n DESC), INTERLEAVE IN PARENT Ship ON DELETE CASCADE""",
        "CREATE UNIQUE NULL_FILTERED INDEX BySign ON Ship (sign)",
        f"CREATE INDEX BySignHere ON Ship (home, sign){remote}",
        f"CREATE UNIQUE NULL_FILTERED INDEX ByBerth ON Ship (home, berth){remote}",
        "CREATE INDEX ByKilos ON Crate (kilos)",
        f"CREATE INDEX ByKilosHere ON Crate ({key}, kilos), INTERLEAVE IN Ship",
        """CREATE TABLE Fine (id INT64 NOT NULL, sign INT64,
           FOREIGN KEY (sign) REFERENCES Ship (sign) ON DELETE CASCADE) PRIMARY KEY (id)""",
    ]


def draw(choose, key):
    numbers = {"id": choose.randrange(8), "sign": choose.randrange(12), "n": choose.randrange(5)}
    return {**numbers, "home": choose.choice(HOMES), "key": key}


def random_mutation(choose, key):
    drawn = draw(choose, key)
    columns, ship = key.replace(",", ""), [drawn[column] for column in key.split(", ")]
    kind = choose.choice(["insert", "update", "replace", "insert_or_update", "insert_or_update"])
    sign, berth = (choose.choice([None, choose.randrange(12), choose.randrange(12)]) for _ in range(2))
    writes = [
        mutation(kind, "Ship", "id sign berth tons home", (drawn["id"], sign, berth, drawn["n"], drawn["home"])),
        mutation(kind, "Crate", f"{columns} n kilos", (*ship, drawn["n"], choose.randrange(5))),
        mutation("update", "Ship", "id home", (drawn["id"], drawn["home"])),
        deletion("Ship", ship),
    ]
    return choose.choices(writes, [5, 5, 2, 1])[0]


def play(callers, spy, choose, key):
    """Make one transaction and a few queries, from anywhere. Return what they answered."""
    caller, answers = choose.choice(callers), []
    statement = choose.choice(STATEMENTS).format(**draw(choose, key)) if choose.random() < 0.5 else ""
    mutations = [random_mutation(choose, key) for _ in range(choose.randint(0 if statement else 1, 2))]
    locking, *queries = (sql.format(**draw(choose, key)) for sql in choose.sample(QUERIES, 4))
    transaction = caller.begin()
    try:
        if statement:
            answers.append(spy.watch(caller.sql, statement, transaction).response.stats.row_count_exact)
        # These two must be alone in their transaction, but only on a placement table.
        if not statement.startswith(("INSERT Ship", "DELETE Ship")):
            answers.append(spy.watch(caller.sql, locking, transaction).rows)
        spy.watch(caller.commit, *mutations, transaction=transaction)
        outcome = "OK"
    except grpc.RpcError as error:
        outcome = error.code().name
        caller.rollback(transaction)
    answers += [spy.watch(choose.choice(callers).sql, sql).rows for sql in queries]
    return outcome, answers, statement, locking, queries


@pytest.mark.parametrize(("key", "per_placement_routing"), [("id", True), ("id", False), ("home, id", True)])
def test_a_random_workload_gets_the_answers_and_refusals_of_a_plain_database(
    server, world, spy, key, per_placement_routing
):
    routing = f"ALTER DATABASE d SET OPTIONS (per_placement_routing_metadata = {per_placement_routing})"
    names = world.database(*schema(key, False)).name, world.database(routing, *schema(key, True)).name
    plain, placed = ([Caller(address, name) for address in server.regions.values()] for name in names)
    ships = [(id_, id_, 1, HOMES[id_ % 3]) for id_ in range(8)]
    if "home" in key:
        ships += [(id_, None, 2, HOMES[(id_ + shift) % 3]) for id_ in range(8) for shift in (1, 2)]
    for callers in (plain, placed):
        callers[0].commit(mutation("insert", "Ship", "id sign tons home", *ships))
    outcomes = Counter()
    for seed in range(100):
        expected = play(plain, spy, random.Random(seed), key)
        assert play(placed, spy, random.Random(seed), key) == expected
        outcomes[expected[0]] += 1
    assert outcomes["OK"] > 40
    assert {"ALREADY_EXISTS", "NOT_FOUND"} <= set(outcomes)
    assert [report.differences for report in server.check() if report.difference_count] == []
