"""Finding a row whose place is not known: what it costs, and the edges of the local-first lookup."""

import pytest

from tests.spanner.world import AMERICA, ASIA, EUROPE, MANAGED_ROOT, PLACEMENTS, Caller, mutation, write

GUEST = """CREATE TABLE Guest (id INT64 NOT NULL, a INT64, b INT64, vip BOOL, note STRING(MAX),
           home STRING(MAX) NOT NULL PLACEMENT KEY) PRIMARY KEY (id)"""
EVERYWHERE = "asia,default,europe"


def guests(world, *statements, options=()):
    database = world.database(*options, *PLACEMENTS, MANAGED_ROOT, GUEST, *statements)
    write(database, "insert", "Guest", "id a b vip home", (1, 1, 1, True, "default"), (2, 2, 2, True, "eu"))
    return database


def test_a_local_row_outside_a_filtered_unique_index_is_no_hit(server, world):
    database = guests(
        world,
        "CREATE UNIQUE INDEX Vips ON Guest (a) STORING (vip) WHERE vip IS NOT NULL",
        "CREATE INDEX Here ON Guest (home, a), INTERLEAVE IN Places",
    )
    write(database, "insert", "Guest", "id a home", (3, 1, "eu"))
    europe = Caller(server.regions[EUROPE], database.name)
    assert europe.sql("SELECT id FROM Guest WHERE a = 1 AND vip IS NOT NULL").rows == [(1,)]
    assert europe.sql("SELECT id FROM Guest WHERE a = 2 AND vip IS NOT NULL")[1:] == (0.3, "europe")


def test_lists_too_long_to_multiply_out_still_find_every_row(server, world):
    database = guests(
        world,
        "CREATE UNIQUE INDEX Pairs ON Guest (a, b)",
        "CREATE INDEX Here ON Guest (home, a, b), INTERLEAVE IN Places",
    )
    write(database, "insert", "Guest", "id a b home", (3, 2, 3, "apac"))
    sql = "SELECT id FROM Guest WHERE a IN UNNEST(@many) AND b IN UNNEST(@many) ORDER BY id"
    found = Caller(server.regions[EUROPE], database.name).sql(sql, params={"many": list(range(200))})
    assert found.rows == [(1,), (2,), (3,)]


@pytest.mark.parametrize(
    ("storing", "options", "cost"),
    [
        ("", [], (173.3, EVERYWHERE)),
        ("STORING (home)", [], (80.3, "default,europe")),
        ("", ["ALTER DATABASE d SET OPTIONS (per_placement_routing_metadata = false)"], (80.3, "default,europe")),
    ],
)
def test_the_way_from_a_global_index_to_a_far_row(server, world, storing, options, cost):
    database = guests(world, f"CREATE UNIQUE INDEX ByA ON Guest (a) {storing}", options=options)
    answer = Caller(server.regions[AMERICA], database.name).sql("SELECT b FROM Guest WHERE a = 2")
    assert (answer.rows, answer[1:]) == ([(2,)], cost)


def test_a_mutation_searches_for_its_row_and_then_commits_where_it_is(server, world):
    asia = Caller(server.regions[ASIA], guests(world, "CREATE INDEX ByA ON Guest (a)").name)
    # A miss nearby (0.2), the other two side by side (213), and then Europe's leader and quorum (213 + 1).
    assert asia.commit(mutation("update", "Guest", "id note", (2, "x")))[1:] == (427.2, EVERYWHERE)
    # With the index, the default partition coordinates (173 + 11) and Europe prepares (80 + 1).
    assert asia.commit(mutation("update", "Guest", "id a", (2, 7)))[1:] == (478.2, EVERYWHERE)
    # A new key needs no search. Every partition vouches for its absence, and so takes part.
    assert asia.commit(mutation("insert", "Guest", "id home", (5, "apac")))[1:] == (215.2, EVERYWHERE)


def test_a_mutation_asks_a_central_routing_entry_before_it_commits(server, world):
    database = guests(world, options=["ALTER DATABASE d SET OPTIONS (per_placement_routing_metadata = false)"])
    europe = Caller(server.regions[EUROPE], database.name)
    assert europe.commit(mutation("update", "Guest", "id note", (2, "x")))[1:] == (81.3, "default,europe")
    assert europe.commit(mutation("update", "Guest", "id note", (1, "x")))[1:] == (91, "default")


@pytest.mark.parametrize("shops", [6, 1200], ids=["without statistics", "with them"])
def test_a_join_that_gives_the_location_stays_there(server, world, shops):
    database = world.database(
        *PLACEMENTS,
        "CREATE TABLE Shop (shop INT64 NOT NULL, home STRING(MAX) NOT NULL PLACEMENT KEY) PRIMARY KEY (shop)",
        """CREATE TABLE Sale (shop INT64 NOT NULL, sale INT64 NOT NULL, kind INT64) PRIMARY KEY (shop, sale),
           INTERLEAVE IN PARENT Shop""",
        """CREATE TABLE Part (shop INT64 NOT NULL, sale INT64 NOT NULL, part INT64 NOT NULL)
           PRIMARY KEY (shop, sale, part), INTERLEAVE IN PARENT Sale""",
        "CREATE INDEX ByKind ON Sale (kind)",
    )
    caller, numbers = Caller(server.regions[EUROPE], database.name), range(shops)
    caller.commit(
        mutation("insert", "Shop", "shop home", *[(n, ["default", "eu", "apac"][n % 3]) for n in numbers]),
        mutation("insert", "Sale", "shop sale kind", *[(n, 1, n % 2) for n in numbers]),
        mutation("insert", "Part", "shop sale part", *[(n, 1, 1) for n in numbers]),
    )
    server.settle()
    for rest, count in [
        ("JOIN Sale USING (shop) WHERE home = 'eu'", shops // 3),
        ("LEFT JOIN Sale USING (shop) WHERE home = 'eu'", shops // 3),
        ("JOIN Sale USING (shop) JOIN Part USING (shop, sale) WHERE home = 'eu'", shops // 3),
        ("WHERE home = 'eu' AND EXISTS (SELECT 1 FROM Sale WHERE Sale.shop = s.shop AND kind = 1)", shops // 6),
    ]:
        answer = caller.sql(f"SELECT COUNT(*) FROM Shop AS s {rest}")
        assert (answer.rows, answer.partitions) == ([(count,)], "europe"), rest


def test_a_location_in_one_tables_key_holds_for_those_joined_on_it(server, world):
    child = "CREATE TABLE {} (home STRING(MAX) NOT NULL, id INT64 NOT NULL, n INT64) PRIMARY KEY (home, id), {}"
    database = world.database(
        *PLACEMENTS,
        "CREATE TABLE Area (home STRING(MAX) NOT NULL PLACEMENT KEY) PRIMARY KEY (home)",
        *[child.format(name, "INTERLEAVE IN PARENT Area") for name in "AB"],
    )
    caller, rows = Caller(server.regions[EUROPE], database.name), [("eu", 1, 5), ("apac", 1, 5)]
    children = [mutation("insert", name, "home id n", *rows) for name in "AB"]
    caller.commit(mutation("insert", "Area", "home", ("eu",), ("apac",)), *children)
    for rest in [
        "A JOIN B USING (home, n) WHERE B.home = @home",
        "A LEFT JOIN B USING (home, n) WHERE A.home IN ('eu')",
        "Area, A, B WHERE Area.home = 'eu' AND A.home = Area.home AND B.home = A.home",
        "Area, A, B WHERE B.home = 'eu' AND A.home = Area.home AND B.home = A.home",
        "A WHERE home = 'eu' AND NOT EXISTS (SELECT 1 FROM B WHERE B.home = A.home AND B.n = A.id)",
    ]:
        answer = caller.sql(f"@{{join_method=hash_join}} SELECT COUNT(*) FROM {rest}", params={"home": "eu"})
        assert (answer.rows, answer.partitions) == ([(1,)], "europe"), rest
