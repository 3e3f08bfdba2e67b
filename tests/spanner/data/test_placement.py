"""Where rows live, and what reaching them costs from each region."""

import grpc
import pytest
from google.api_core import exceptions

import placemat
from tests.spanner.world import (
    AMERICA,
    ASIA,
    EUROPE,
    MANAGED_ROOT,
    PLACEMENTS,
    Caller,
    World,
    delete,
    deletion,
    failure,
    mutation,
    query,
    read,
    update,
    write,
)

# A rider's key does not say where it lives.
RIDERS = [
    *PLACEMENTS,
    MANAGED_ROOT,
    """CREATE TABLE Rider (
         id INT64 NOT NULL, phone STRING(MAX), nickname STRING(MAX), bio STRING(MAX), tier INT64,
         home STRING(MAX) NOT NULL PLACEMENT KEY
       ) PRIMARY KEY (id)""",
    """CREATE TABLE Trip (id INT64 NOT NULL, n INT64 NOT NULL, street STRING(MAX))
       PRIMARY KEY (id, n), INTERLEAVE IN PARENT Rider ON DELETE CASCADE""",
    "CREATE UNIQUE INDEX ByPhone ON Rider (phone)",
    "CREATE INDEX ByPhoneHere ON Rider (home, phone), INTERLEAVE IN Places",
    "CREATE INDEX ByNicknameHere ON Rider (home, nickname), INTERLEAVE IN Places",
    "CREATE INDEX ByTier ON Rider (tier)",
    "CREATE INDEX ByTierHere ON Rider (home, tier), INTERLEAVE IN Places",
    "CREATE INDEX ByStreet ON Trip (id, street), INTERLEAVE IN Rider",
]
RIDER = "id phone nickname bio tier home"
# A parcel's key begins with where it lives, and a shop's with something that only implies it.
DEPOTS = [
    *PLACEMENTS,
    "CREATE TABLE Depot (place STRING(MAX) NOT NULL PLACEMENT KEY) PRIMARY KEY (place)",
    """CREATE TABLE Parcel (place STRING(MAX) NOT NULL, id INT64 NOT NULL, label STRING(MAX), grams INT64)
       PRIMARY KEY (place, id), INTERLEAVE IN PARENT Depot""",
    "CREATE UNIQUE INDEX ById ON Parcel (id)",
    "CREATE UNIQUE INDEX ByLabel ON Parcel (label)",
    "CREATE INDEX ByLabelHere ON Parcel (place, label), INTERLEAVE IN Depot",
    "CREATE TABLE Country (code STRING(2) NOT NULL, place STRING(MAX) NOT NULL PLACEMENT KEY) PRIMARY KEY (code)",
    """CREATE TABLE Shop (code STRING(2) NOT NULL, id INT64 NOT NULL, vat STRING(MAX))
       PRIMARY KEY (code, id), INTERLEAVE IN PARENT Country""",
    "CREATE UNIQUE INDEX ByVat ON Shop (vat)",
    "CREATE INDEX ByVatHere ON Shop (code, vat), INTERLEAVE IN Country",
]
EVERYWHERE = "asia,default,europe"


def new_riders(world, *options):
    database = world.database(*options, *RIDERS)
    rows = [(1, "p1", "al", "b1", 7, "default"), (2, "p2", "bo", "b2", 8, "eu"), (3, "p3", "cy", "b3", 9, "apac")]
    write(database, "insert", "Rider", RIDER, *rows)
    write(database, "insert", "Trip", "id n street", (1, 1, "Elm"), (2, 1, "Rue"), (2, 2, "Weg"), (3, 1, "Lu"))
    return database


@pytest.fixture(scope="module")
def riders(world):
    return new_riders(world)


@pytest.fixture(scope="module")
def depots(world):
    database = world.database(*DEPOTS)
    write(database, "insert", "Depot", "place", ["default"], ["eu"], ["apac"])
    write(database, "insert", "Parcel", "place id label grams", ("default", 1, "a", 10), ("eu", 2, "b", 20))
    write(database, "insert", "Country", "code place", ("FR", "eu"))
    write(database, "insert", "Shop", "code id vat", ("FR", 1, "v1"))
    return database


@pytest.mark.parametrize(
    ("region", "sql", "rows", "network_ms", "partitions"),
    [
        (EUROPE, "SELECT bio FROM Rider WHERE id = 2", [("b2",)], 0.3, "europe"),
        (EUROPE, "SELECT bio FROM Rider WHERE id = 1", [("b1",)], 213.3, EVERYWHERE),
        (AMERICA, "SELECT bio FROM Rider WHERE id = 1", [("b1",)], 0.3, "default"),
        (EUROPE, "SELECT n FROM Trip WHERE id = 2", [(1,), (2,)], 0.3, "europe"),
        (EUROPE, "SELECT n FROM Trip WHERE id = 2 AND street = 'Weg'", [(2,)], 0.3, "europe"),
        (EUROPE, "SELECT n FROM Trip WHERE id = 2 AND n = 9", [], 0.3, "europe"),
        # With the location, whether or not an index leads with it.
        (EUROPE, "SELECT bio FROM Rider WHERE home = 'eu' AND nickname = 'bo'", [("b2",)], 0.3, "europe"),
        (EUROPE, "SELECT id FROM Rider WHERE home = 'eu' AND bio = 'b2'", [(2,)], 0.3, "europe"),
        (EUROPE, "SELECT id FROM Rider WHERE home = 'eu' AND phone = 'p1'", [], 0.3, "europe"),
        (AMERICA, "SELECT bio FROM Rider WHERE home = 'eu' AND id = 2", [("b2",)], 80, "europe"),
        (EUROPE, "SELECT id FROM Rider WHERE home = 'nowhere'", [], 0, ""),
        # Local first.
        (EUROPE, "SELECT bio FROM Rider WHERE phone = 'p2'", [("b2",)], 0.3, "europe"),
        (ASIA, "SELECT bio FROM Rider WHERE phone = 'p3'", [("b3",)], 0.2, "asia"),
        (EUROPE, "SELECT bio FROM Rider WHERE phone = 'p1'", [("b1",)], 80.3, "default,europe"),
        (EUROPE, "SELECT bio FROM Rider WHERE phone = 'none'", [], 80.3, "default,europe"),
        (EUROPE, "SELECT id FROM Rider WHERE phone IN ('p1', 'p2') ORDER BY id", [(1,), (2,)], 80.3, "default,europe"),
        (EUROPE, "SELECT id FROM Rider@{force_index=ByPhone} WHERE phone = 'p2'", [(2,)], 80, "default"),
        (EUROPE, "SELECT n FROM Rider JOIN Trip USING (id) WHERE phone = 'p2' ORDER BY n", [(1,), (2,)], 0.3, "europe"),
        # Never local first without uniqueness.
        (EUROPE, "SELECT id FROM Rider WHERE tier = 8", [(2,)], 80, "default"),
        # A fan-out costs its slowest branch.
        (EUROPE, "SELECT id FROM Rider WHERE nickname = 'bo'", [(2,)], 213, EVERYWHERE),
        (EUROPE, "SELECT id FROM Rider WHERE bio > 'b' ORDER BY id DESC", [(3,), (2,), (1,)], 213, EVERYWHERE),
    ],
)
def test_queries_on_entities(server, riders, region, sql, rows, network_ms, partitions):
    answer = Caller(server.regions[region], riders.name).sql(sql)
    assert (answer.rows, answer.network_ms, answer.partitions) == (rows, network_ms, partitions)


@pytest.mark.parametrize(
    ("sql", "rows", "network_ms", "partitions"),
    [
        ("SELECT grams FROM Parcel WHERE place = 'eu' AND label = 'b'", [(20,)], 0.3, "europe"),
        ("SELECT grams FROM Parcel WHERE place = 'eu' AND id = 2", [(20,)], 0.3, "europe"),
        ("SELECT grams FROM Parcel WHERE label = 'b'", [(20,)], 0.3, "europe"),
        ("SELECT grams FROM Parcel WHERE id = 2", [(20,)], 0.3, "europe"),
        ("SELECT grams FROM Parcel WHERE id = 1", [(10,)], 80.3, "default,europe"),
        ("SELECT id FROM Shop WHERE vat = 'v1'", [(1,)], 80, "default"),
        ("SELECT id FROM Shop WHERE code = 'FR' AND vat = 'v1'", [(1,)], 0.3, "europe"),
    ],
)
def test_queries_from_europe_on_keys_that_lead_with_a_place(server, depots, sql, rows, network_ms, partitions):
    answer = Caller(server.regions[EUROPE], depots.name).sql(sql)
    assert (answer.rows, answer.network_ms, answer.partitions) == (rows, network_ms, partitions)


def test_a_caller_with_no_region_is_beside_the_default_leader(server, riders):
    answer = Caller(server.address, riders.name).read("Rider", "bio", [1])
    assert (answer.rows, answer.network_ms, answer.partitions) == ([("b1",)], 0.3, "default")


def test_query_statistics_repeat_the_trailers(server, riders):
    answer = Caller(server.regions[EUROPE], riders.name).sql("SELECT bio FROM Rider WHERE phone = 'p1'", query_mode=2)
    stats = answer.response.stats.query_stats
    assert (stats["network_ms"], stats["partitions"], stats["rows_returned"]) == ("80.3", "default,europe", "1")


def test_what_writes_cost_from_europe(server, world):
    europe = Caller(server.regions[EUROPE], new_riders(world).name)

    def cost(*mutations):
        return europe.commit(*mutations)[1:]

    assert cost(mutation("update", "Rider", "id bio", (2, "new"))) == (1.3, "europe")
    assert cost(mutation("update", "Rider", "id nickname", (2, "new"))) == (1.3, "europe")
    assert cost(mutation("insert", "Trip", "id n street", (2, 3, "Via"))) == (1.3, "europe")
    assert cost(mutation("update", "Rider", "id phone", (2, "p2"))) == (1.3, "europe")
    # Europe's leader and quorum, then 80 to the default's leader and 11 for its quorum.
    assert cost(mutation("update", "Rider", "id phone", (2, "new"))) == (92.3, "default,europe")
    assert cost(mutation("insert", "Rider", "id phone home", (4, "p4", "eu"))) == (215.3, EVERYWHERE)
    assert cost(deletion("Rider", [4])) == (92.3, "default,europe")

    transaction = europe.begin()
    assert europe.sql("UPDATE Rider SET bio = 'x' WHERE phone = 'new'", transaction)[1:] == (0.3, "europe")
    assert europe.commit(transaction=transaction)[1:] == (1.3, "europe")


def test_routing_entries_can_be_kept_in_the_default_partition(server, world):
    database = new_riders(world, "ALTER DATABASE d SET OPTIONS (per_placement_routing_metadata = false)")
    europe = Caller(server.regions[EUROPE], database.name)
    answer = europe.read("Rider", "bio", [2])
    assert (answer.rows, answer.network_ms, answer.partitions) == ([("b2",)], 80.3, "default,europe")
    assert europe.read("Rider", "bio", [9])[1:] == (80, "default")
    write(database, "update", "Rider", "id home", (2, "apac"))
    assert europe.read("Trip", "street", [2, 1])[1:] == (293, "asia,default")


def test_an_entity_key_is_unique_across_placements(riders):
    with pytest.raises(exceptions.AlreadyExists, match=r"Row \[3\] in table Rider"):
        write(riders, "insert", "Rider", "id phone home", (3, "other", "eu"))
    with pytest.raises(exceptions.InvalidArgument, match="Unknown placement 'mars'"):
        write(riders, "insert", "Rider", "id phone home", (9, "other", "mars"))


def test_moving_a_row_takes_its_descendants_and_index_entries(server, world):
    database = new_riders(world)
    before = write(database, "update", "Rider", "id bio", (2, "b2"))
    assert update(database, "UPDATE Rider SET home = 'apac', nickname = 'moved' WHERE id = 2") == 1
    asia, europe = (Caller(server.regions[region], database.name) for region in (ASIA, EUROPE))
    for sql, rows in [
        ("SELECT nickname, bio FROM Rider WHERE phone = 'p2'", [("moved", "b2")]),
        ("SELECT n FROM Trip@{force_index=ByStreet} WHERE id = 2", [(1,), (2,)]),
        ("SELECT street FROM Trip@{force_index=_base_table} WHERE id = 2", [("Rue",), ("Weg",)]),
    ]:
        answer = asia.sql(sql)
        assert (answer.rows, answer.partitions) == (rows, "asia")
    assert europe.sql("SELECT id FROM Rider WHERE home = 'eu'").rows == []
    assert read(database, "Rider", "home id", index="ByPhoneHere") == [("apac", 2), ("apac", 3), ("default", 1)]
    past = europe.sql("SELECT n FROM Trip WHERE id = 2", {"single_use": {"read_only": {"read_timestamp": before}}})
    assert (past.rows, past.partitions) == ([(1,), (2,)], "europe")


def test_a_local_hit_holds_off_whoever_would_take_its_value(server, world):
    database = new_riders(world)
    europe = Caller(server.regions[EUROPE], database.name)
    transaction = europe.begin()
    lookup = "SELECT id FROM Rider WHERE phone = 'p2'"
    assert europe.sql(lookup, transaction).partitions == "europe"
    swap = europe.start_commit(mutation("update", "Rider", "id phone", (1, "p2"), (2, "p1")))
    assert europe.sql(lookup, transaction).rows == [(2,)]
    read_at = europe.commit(transaction=transaction).response.commit_timestamp
    assert swap.result().commit_timestamp > read_at
    assert europe.sql(lookup).rows == [(1,)]


def test_insert_or_delete_on_a_placement_table_stands_alone(server, world):
    caller = Caller(server.address, new_riders(world).name)
    insert, child = "INSERT Rider (id, phone, home) VALUES (9, 'p9', 'eu')", "INSERT Trip (id, n) VALUES (1, 9)"
    for first, second in [(insert, child), (child, "DELETE Rider WHERE id = 3"), ("SELECT 1", insert)]:
        transaction = caller.begin()
        caller.sql(first, transaction)
        assert failure(caller.sql, second, transaction).startswith("FAILED_PRECONDITION: This statement cannot run")
        caller.rollback(transaction)
    transaction = caller.begin()
    caller.sql(insert, transaction)
    caller.commit(mutation("insert", "Trip", "id n", (9, 1)), transaction=transaction)
    assert caller.sql("SELECT n FROM Trip WHERE id = 9").rows == [(1,)]


def test_the_managed_root_table_follows_the_placements(world):
    database = new_riders(world)
    assert read(database, "Places", "location") == [("apac",), ("default",), ("eu",)]
    with pytest.raises(exceptions.FailedPrecondition, match="managed root"):
        write(database, "insert", "Places", "location", ["mars"])
    with pytest.raises(exceptions.FailedPrecondition, match="table Rider has rows"):
        database.update_ddl(["DROP PLACEMENT apac"]).result()
    delete(database, "Rider", [3])
    database.update_ddl(["DROP PLACEMENT apac", "CREATE PLACEMENT uk OPTIONS (instance_partition = 'europe')"]).result()
    assert query(database, "SELECT location FROM Places ORDER BY 1") == [("default",), ("eu",), ("uk",)]


@pytest.mark.parametrize("action", ["", "ON DELETE CASCADE"])
def test_a_placement_stays_while_a_foreign_key_refers_to_its_location(world, action):
    key = f"FOREIGN KEY (at_) REFERENCES Places (location) {action}"
    office = f"CREATE TABLE Office (id INT64 PRIMARY KEY, at_ STRING(MAX), {key})"
    database = world.database(*PLACEMENTS, MANAGED_ROOT, office)
    write(database, "insert", "Office", "id at_", (1, "apac"), (2, "eu"))
    with pytest.raises(exceptions.FailedPrecondition, match="Foreign key constraint"):
        database.update_ddl(["DROP PLACEMENT apac"]).result()
    delete(database, "Office", [1])
    database.update_ddl(["DROP PLACEMENT apac"]).result()
    assert read(database, "Office", "at_") == [("eu",)]


def test_no_read_goes_back_to_when_a_deleted_partition_was_in_use(tmp_path):
    def ids_at(time):
        selector = {"single_use": {"read_only": {"read_timestamp": time}}}
        return sorted(Caller(server.address, database.name).sql("SELECT id FROM Rider", selector).rows)

    def check():
        with pytest.raises(grpc.RpcError, match="deleted partition"):
            ids_at(in_use)
        assert ids_at(later) == [(1,), (2,), (4,)]

    with placemat.Server(tmp_path) as server:
        world = World()
        database, columns = world.database(*RIDERS), "id home phone"
        in_use = write(database, "insert", "Rider", columns, (1, "default", "1"), (2, "eu", "2"), (3, "apac", "3"))
        delete(database, "Rider", [3])
        database.update_ddl(["DROP PLACEMENT apac"]).result()
        later = write(database, "insert", "Rider", columns, (4, "eu", "4"))
        assert ids_at(in_use) == [(1,), (2,), (3,)]
        world.admin.instances.delete_instance_partition(name=f"{world.instance.name}/instancePartitions/asia")
        check()
        database.reload()
        assert in_use < database.earliest_version_time < later
        world.admin.partition(world.instance, "asia", f"regional-{ASIA}")
    with placemat.Server(tmp_path) as server:
        check()


def test_a_loose_child_of_an_entity_needs_the_entity_to_place_it(world):
    database = new_riders(world)
    database.update_ddl(["CREATE TABLE Memo (id INT64 NOT NULL) PRIMARY KEY (id), INTERLEAVE IN Rider"]).result()
    write(database, "insert", "Memo", "id", [2])
    with pytest.raises(exceptions.MethodNotImplemented, match="Rows of Memo"):
        write(database, "insert", "Memo", "id", [9])
    with pytest.raises(exceptions.MethodNotImplemented, match="Rows of Memo"):
        delete(database, "Rider", [2])


def test_a_european_rows_values_are_in_no_other_stores_files(tmp_path):
    def stores_holding(text):
        files = [path for path in tmp_path.iterdir() if text.encode() in path.read_bytes()]
        return {
            partition for partition in ("default", "europe", "asia", "catalog") for f in files if partition in f.name
        }

    with placemat.Server(tmp_path):
        database = new_riders(World())
        with database.batch() as batch:
            batch.insert("Rider", RIDER.split(), [(7, "indexed-phone", "secret-nickname", "secret-bio", 1, "eu")])
            batch.insert("Trip", ["id", "n", "street"], [(7, 1, "secret-street"), (3, 2, "asian-street")])
        update(database, "UPDATE Rider SET bio = 'secret-update', tier = 2 WHERE id = 7")
        database.update_ddl(["CREATE INDEX Late ON Rider (tier, phone)"]).result()
        for secret in ("nickname", "bio", "street", "update"):
            assert stores_holding(f"secret-{secret}") == {"europe"}
        assert stores_holding("indexed-phone") == {"default", "europe"}
        assert stores_holding("asian-street") == {"asia"}
