"""What it costs to read and to write one European row: by schema design, index, caller's region and kind of call.

A route is worked out by hand from the manual's rules. D, E and A are the partitions default (nam3), europe and asia.
Steps in sequence are separated by spaces, and the letters of one step are visited side by side. The last step of a
write is its commit, and any before it are the search for the row.
"""

import grpc
import pytest

from tests.spanner.world import AMERICA, ASIA, EUROPE, MANAGED_ROOT, PLACEMENTS, Caller, mutation

FOLLOWER = "us-east1"  # It has a replica of the default partition, and leads nothing.
REGIONS = (EUROPE, AMERICA, ASIA, FOLLOWER)
PARTITIONS = {"A": "asia", "D": "default", "E": "europe"}

# Milliseconds from each of REGIONS, by the round-trip table. The default partition is led from us-east4.
LOCKING_MS = {"D": (80, 0.3, 173, 11), "E": (0.3, 80, 213, 91), "A": (213, 173, 0.2, 185)}
READ_MS = {
    "stale": {**LOCKING_MS, "D": (80, 0.3, 173, 0.2)},
    "strong": {**LOCKING_MS, "D": (80, 0.3, 173, 0.2 + 11)},
    "locking": LOCKING_MS,
}
# A quorum takes 11 in nam3 and 1 in a regional config, and the two leaders are 80 apart.
COMMIT_MS = {
    "D": (80 + 11, 0.3 + 11, 173 + 11, 11 + 11),
    "E": (0.3 + 1, 80 + 1, 213 + 1, 91 + 1),
    "DE": (0.3 + 1 + 80 + 11, 0.3 + 11 + 80 + 1, 173 + 11 + 80 + 1, 11 + 11 + 80 + 1),
}

ITEM = "CREATE TABLE Item (id INT64 NOT NULL, code INT64, note STRING(MAX), home STRING(MAX) NOT NULL"
ENTITY = f"{ITEM} PLACEMENT KEY) PRIMARY KEY (id)"
CHILD = f"{ITEM}) PRIMARY KEY (home, id), INTERLEAVE IN PARENT Parent"
DESIGNS = {
    "unplaced": [f"{ITEM}) PRIMARY KEY (id)"],
    "location in the key": [f"{ITEM} PLACEMENT KEY) PRIMARY KEY (home, id)"],
    "child of a location": ["CREATE TABLE Parent (home STRING(MAX) NOT NULL PLACEMENT KEY) PRIMARY KEY (home)", CHILD],
    "entity": [ENTITY],
    "centrally routed entity": [ENTITY],
    # Here `home` is only the name of an entity, as a country code might be.
    "child of an entity": [
        "CREATE TABLE Parent (home STRING(MAX) NOT NULL, place STRING(MAX) NOT NULL PLACEMENT KEY) PRIMARY KEY (home)",
        CHILD,
    ],
}
INDEXES = {
    "global": "CREATE INDEX Everywhere ON Item (code)",
    "covering": "CREATE INDEX Everywhere ON Item (code) STORING (note)",
    "locating": "CREATE INDEX Everywhere ON Item (code) STORING (home)",
    "unique": "CREATE UNIQUE INDEX Everywhere ON Item (code)",
    "unique-id": "CREATE UNIQUE INDEX Everywhere ON Item (id)",
    "local": "CREATE INDEX Here ON Item (home, code), INTERLEAVE IN Parent",
    "remote": "CREATE INDEX Here ON Item (home, code), INTERLEAVE IN Places",
}
CONDITIONS = {"id": "id = 2", "code": "code = 20", "home": "home = 'eu'"}

# Where callers differ, there is a route for each of REGIONS.
SEARCH = "E | D EA | A DE | DEA"
INDEX_THEN_SEARCH = "D E | D EA | D A E | D EA"
SEARCH_THEN_E = "E | D EA E | A DE E | DEA E"
SEARCH_THEN_DE = "DE | D EA DE | A DE DE | DEA DE"
LOCAL_FIRST = "E | D E | A D E | D E"
CASES = [
    # design                     indexes          query gives  read                        write of `code`
    ("unplaced",                 "",              "id",        "D",                        "D"),
    ("unplaced",                 "global",        "code",      "D",                        "D"),
    ("location in the key",      "",              "home id",   "E",                        "E"),
    ("location in the key",      "",              "id",        "DEA",                      "E"),
    ("location in the key",      "global",        "code",      "D E",                      "DE"),
    ("location in the key",      "covering",      "code",      "D",                        "DE"),
    ("location in the key",      "remote",        "home code", "E",                        "E"),
    ("location in the key",      "remote",        "code",      "DEA",                      "E"),
    ("location in the key",      "unique remote", "code",      LOCAL_FIRST,                "DE"),
    ("location in the key",      "unique-id",     "id",        LOCAL_FIRST,                "E"),
    ("child of a location",      "",              "home id",   "E",                        "E"),
    ("child of a location",      "global",        "code",      "D E",                      "DE"),
    ("child of a location",      "local",         "home code", "E",                        "E"),
    ("child of a location",      "local",         "code",      "DEA",                      "E"),
    ("child of a location",      "global local",  "code",      "D E",                      "DE"),
    ("child of a location",      "unique local",  "code",      LOCAL_FIRST,                "DE"),
    ("entity",                   "",              "id",        SEARCH,                     SEARCH_THEN_E),
    ("entity",                   "",              "home id",   "E",                        SEARCH_THEN_E),
    ("entity",                   "global",        "code",      INDEX_THEN_SEARCH,          SEARCH_THEN_DE),
    ("entity",                   "covering",      "code",      "D",                        SEARCH_THEN_DE),
    ("entity",                   "locating",      "code",      "D E",                      SEARCH_THEN_DE),
    ("entity",                   "remote",        "home code", "E",                        SEARCH_THEN_E),
    ("entity",                   "remote",        "code",      "DEA",                      SEARCH_THEN_E),
    ("entity",                   "unique remote", "code",      "E | D EA | A D E | D EA",  SEARCH_THEN_DE),
    ("centrally routed entity",  "",              "id",        "D E",                      "D E"),
    ("centrally routed entity",  "global",        "code",      "D E",                      "D DE"),
    ("centrally routed entity",  "remote",        "home code", "E",                        "D E"),
    ("centrally routed entity",  "unique remote", "code",      LOCAL_FIRST,                "D DE"),
    ("child of an entity",       "",              "home id",   SEARCH,                     SEARCH_THEN_E),
    ("child of an entity",       "local",         "home code", SEARCH,                     SEARCH_THEN_E),
    ("child of an entity",       "local",         "code",      "DEA",                      SEARCH_THEN_E),
    ("child of an entity",       "unique local",  "code",      INDEX_THEN_SEARCH,          SEARCH_THEN_DE),
]  # fmt: skip


def steps_from(routes, at):
    return (routes.split("|")[at] if "|" in routes else routes).split()


def expected(mode, at, steps, commit=""):
    network_ms = sum(max(READ_MS[mode][letter][at] for letter in step) for step in steps)
    network_ms += COMMIT_MS[commit][at] if commit else 0
    return round(network_ms, 1), ",".join(PARTITIONS[letter] for letter in sorted({*"".join(steps), *commit}))


def create(server, world, design, indexes):
    """Return a database with an item in each placement, and the time at which they were written."""
    routing = f"ALTER DATABASE d SET OPTIONS (per_placement_routing_metadata = {'centrally' not in design})"
    name = world.database(routing, *PLACEMENTS, MANAGED_ROOT, *DESIGNS[design], *map(INDEXES.get, indexes.split())).name
    homes = ["default", "eu", "apac"]
    parents = {
        "child of a location": [mutation("insert", "Parent", "home", *zip(homes))],
        "child of an entity": [mutation("insert", "Parent", "home place", *zip(homes, homes, strict=True))],
    }
    items = mutation("insert", "Item", "id code note home", *zip([1, 2, 3], [10, 20, 30], "abc", homes, strict=True))
    return name, Caller(server.address, name).commit(*parents.get(design, []), items).response.commit_timestamp


@pytest.mark.parametrize(("design", "indexes", "given", "read", "write"), CASES)
def test_the_ledger_and_the_stores_follow_the_route(server, world, spy, design, indexes, given, read, write):
    name, written_at = create(server, world, design, indexes)
    callers = [Caller(server.regions[region], name) for region in REGIONS]
    sql = f"SELECT note FROM Item WHERE {' AND '.join(map(CONDITIONS.get, given.split()))}"

    def watch(*call):
        answer = spy.watch(*call)
        assert ",".join(sorted(spy.partitions)) == answer.partitions
        return answer

    for at, caller in enumerate(callers):
        stale, locking = {"single_use": {"read_only": {"read_timestamp": written_at}}}, caller.begin()
        for mode, transaction in {"stale": stale, "strong": None, "locking": locking}.items():
            answer = watch(caller.sql, sql, transaction)
            assert (answer.rows, answer[1:]) == ([("b",)], expected(mode, at, steps_from(read, at))), (
                REGIONS[at],
                mode,
            )
        caller.rollback(locking)

    for at, caller in enumerate(callers):
        *search, commit = steps_from(write, at)
        answer = watch(caller.commit, mutation("update", "Item", "id home code", (2, "eu", 21 + at)))
        assert answer[1:] == expected("locking", at, search, commit), REGIONS[at]


@pytest.mark.parametrize(("design", "indexes", "given", "read", "write"), CASES)
def test_just_the_calls_that_need_a_partition_fail_while_it_is_down(
    request, server, world, spy, design, indexes, given, read, write
):
    """A caller beside the row searches nowhere, so its route is what all need. Only it can spare the global index."""
    request.addfinalizer(server.clear_faults)
    name, _ = create(server, world, design, indexes)
    sql = f"SELECT note FROM Item WHERE {' AND '.join(map(CONDITIONS.get, given.split()))}"

    def succeeds(partition, *call):
        try:
            spy.watch(*call)
        except grpc.RpcError as error:
            if error.code() is not grpc.StatusCode.UNAVAILABLE:
                raise
            return False
        finally:
            assert partition not in spy.partitions
        return True

    for letter, partition in PARTITIONS.items():
        server.down(partition)
        for at, region in enumerate((EUROPE, ASIA)):
            caller = Caller(server.regions[region], name)
            needed = steps_from(read, 0) + ["D"] * (at and "unique" in indexes and "home" not in given)
            for transaction in (None, locking := caller.begin()):
                assert succeeds(partition, caller.sql, sql, transaction) == (letter not in "".join(needed))
            caller.rollback(locking)
            is_written = succeeds(partition, caller.commit, mutation("update", "Item", "id home code", (2, "eu", 21)))
            assert is_written == (letter not in "".join(steps_from(write, 0)))
            if is_written:
                caller.commit(mutation("update", "Item", "id home code", (2, "eu", 20)))
        server.clear_faults()
