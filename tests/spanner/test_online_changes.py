"""Schema changes with writes landing between their rounds, and row deletion policies."""

from functools import partial
from random import Random
from types import SimpleNamespace

import pytest

from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition, OutOfRange, StatusError
from placemat.spanner import database
from placemat.spanner.data import migration
from placemat.spanner.expiry import expire_rows
from tests.harness import on_fiber
from tests.spanner.rig import Rig

HOMES = ("default", "eu")
OWNER = "CREATE TABLE Owner (name STRING(MAX)) PRIMARY KEY (name)"
OWNED = "ALTER TABLE Pet ADD FOREIGN KEY (name) REFERENCES Owner (name)"


def between_rounds(monkeypatch, *actions):
    """Run an action after each round takes its snapshot, and keep the rounds going until all have run."""
    waiting, plan = list(actions), migration.Migration._plan

    def act(_):
        if waiting:
            waiting.pop(0)()
        monkeypatch.setattr(migration, "_FEW_KEYS", 0 if waiting else 1024)

    def plan_with_action(self):
        self._tasks.append(act)
        plan(self)

    monkeypatch.setattr(migration.Migration, "_plan", plan_with_action)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("statement", "name", "expected"),
    [
        ("CREATE UNIQUE INDEX Built ON Pet (name)", "Built", lambda home, id_, name: (name, home, id_)),
        ("CREATE INDEX Built ON Pet (home, id, name), INTERLEAVE IN Pet", "Built", lambda *row: row),
        ("ALTER INDEX ById ADD STORED COLUMN name", "ById", lambda home, id_, name: (id_, home, name)),
        ("ALTER TABLE Pet ADD loud STRING(MAX) AS (UPPER(name)) STORED", "Pet", lambda *row: (*row, row[2].upper())),
        ("ALTER TABLE Pet ADD legs INT64 NOT NULL DEFAULT (4)", "Pet", lambda *row: (*row, 4)),
        ("ALTER TABLE Pet ALTER name BYTES(MAX)", "Pet", lambda home, id_, name: (home, id_, name.encode())),
    ],
    ids=["unique", "local", "stored", "generated", "default", "converted"],
)
@on_fiber
def test_a_change_ends_up_with_the_rows_as_writers_left_them(monkeypatch, seed, statement, name, expected):
    rig, random, model = Rig(), Random(seed), {}
    rig.ddl("CREATE INDEX ById ON Pet (id)")

    def churn():
        """Names pass from row to row, but no two rows ever hold one at once."""
        for _ in range(25):
            key = random.choice(HOMES), random.randrange(12)
            if random.random() < 0.3:
                rig.delete(*key)
                model.pop(key, None)
            else:
                model[key] = random.choice([f"n{n}" for n in range(25) if f"n{n}" not in model.values()])
                rig.put((*key, model[key]))

    churn()
    between_rounds(monkeypatch, churn, churn, churn)
    rig.ddl(statement)
    assert sorted(rig.read(name=name)) == sorted(expected(*key, value) for key, value in model.items())


@pytest.mark.parametrize(
    ("statement", "spoil", "error"),
    [
        ("CREATE UNIQUE INDEX Built ON Pet (name)", lambda rig: rig.put(("default", 2, "rex")), FailedPrecondition),
        ("ALTER TABLE Pet ALTER name STRING(3)", lambda rig: rig.put(("default", 2, "long")), FailedPrecondition),
        ("ALTER TABLE Pet ADD CHECK (name != 'bad')", lambda rig: rig.put(("eu", 1, "bad")), OutOfRange),
        (OWNED, lambda rig: rig.put(("eu", 2, "stray")), FailedPrecondition),
        (OWNED, lambda rig: rig.delete("rex", table="Owner"), FailedPrecondition),
    ],
)
@on_fiber
def test_a_write_during_a_validation_is_validated_too(monkeypatch, statement, spoil, error):
    rig = Rig()
    rig.ddl(OWNER)
    rig.put(("rex",), table="Owner")
    rig.put(("eu", 1, "rex"))
    schema = rig.database.schema
    between_rounds(monkeypatch, partial(spoil, rig))
    with pytest.raises(error):
        rig.ddl(statement)
    assert rig.database.schema is schema


@on_fiber
def test_a_writer_held_by_the_last_round_runs_again_under_the_new_schema(monkeypatch):
    rig, late = Rig(), []
    rig.put(("eu", 1, "a"))

    def write_late():
        late.append(fibers.start(partial(rig.put, ("eu", 2, "b"))))
        assert fibers.start(rig.read).wait() == [("eu", 1, "a")]

    between_rounds(monkeypatch, lambda: None, write_late)
    monkeypatch.setattr(migration, "_MAX_ROUNDS", 2)
    assert rig.ddl("CREATE INDEX ByName ON Pet (name)") < late[0].wait()
    assert rig.read(name="ByName") == [("a", "eu", 1), ("b", "eu", 2)]


@on_fiber
def test_a_rewrite_goes_in_batches_and_keeps_the_past_until_it_is_reclaimed():
    rig = Rig()
    rig.ddl("CREATE TABLE Tag (id INT64 PRIMARY KEY, home STRING(MAX) NOT NULL PLACEMENT KEY, word STRING(MAX))")
    before = rig.put(*((id_, "eu", "original") for id_ in range(3000)), table="Tag")
    rig.europe.commits_before_gate = 0
    rig.ddl("ALTER TABLE Tag ALTER word BYTES(MAX)")
    assert -rig.europe.commits_before_gate >= 3
    default = "DEFAULT (PENDING_COMMIT_TIMESTAMP()) OPTIONS (allow_commit_timestamp = true)"
    stamped = rig.ddl(f"ALTER TABLE Tag ADD seen TIMESTAMP {default}")
    [(*values, seen)] = rig.read(2999, name="Tag")
    assert (values, before * 1000 <= seen <= stamped * 1000) == ([2999, "eu", b"original"], True)
    assert rig.read(2999, name="Tag", at=before) == [(2999, "eu", "original")]
    rig.delete(table="Tag")
    rig.clock.advance(4000)
    rig.database.reclaim()
    while rig.catalog.is_reclaiming():
        fibers.checkpoint()
    assert not rig.europe.holds("original")


@on_fiber
def test_a_failed_build_clears_up_whatever_its_error():
    rig = Rig()
    rig.ddl(OWNER)
    rig.put(("eu", 1, "private"))
    for statement in (OWNED, "ALTER TABLE Pet ADD n INT64 AS (DIV(1, id - 1)) STORED"):
        with pytest.raises(StatusError):
            rig.ddl(statement)
    assert not rig.default.holds("private")


@on_fiber
def test_a_value_that_a_global_index_stops_storing_leaves_the_default_partition():
    rig = Rig()
    rig.ddl("CREATE INDEX ById ON Pet (id) STORING (name)")
    rig.put(("eu", 1, "private"))
    rig.ddl("ALTER INDEX ById DROP STORED COLUMN name")
    rig.clock.advance(4000)
    rig.database.reclaim()
    while rig.catalog.is_reclaiming():
        fibers.checkpoint()
    assert not rig.default.holds("private")


@on_fiber
def test_a_sequence_gives_no_value_twice_across_fibers_and_restarts():
    rig, drawn = Rig(), []
    rig.ddl("CREATE SEQUENCE s BIT_REVERSED_POSITIVE")

    def draw():
        counter = rig.database.transactions.strong_snapshot().layout.find_sequence(("s",))
        drawn.extend(counter.next_value() for _ in range(3000))

    for _ in range(2):
        fibers.gather([draw] * 3)
        rig.reopen()
    assert len(set(drawn)) == 18_000


DAY_NANOS = 86_400 * 10**9
EXPIRING = [
    "ALTER TABLE Pet ADD seen TIMESTAMP",
    "ALTER TABLE Pet ADD ROW DELETION POLICY (OLDER_THAN(seen, INTERVAL 2 DAY))",
    "CREATE TABLE Toy (home STRING(MAX), id INT64, FOREIGN KEY (home, id) REFERENCES Pet (home, id) ON DELETE CASCADE)"
    " PRIMARY KEY (id)",
]


@on_fiber
def test_the_housekeeper_expires_old_rows_with_what_they_cascade_to(monkeypatch):
    monkeypatch.setattr(database, "_HOUSEKEEPING_SECONDS", 0.001)
    rig = Rig()
    rig.ddl(*EXPIRING)
    now = rig.clock.now_micros() * 1000
    rig.put(("eu", 1, "old", now - DAY_NANOS), ("default", 2, "new", now), ("eu", 3, "timeless", None))
    rig.put(("eu", 1), ("default", 2), table="Toy")
    rig.clock.advance(1.5 * 86_400)
    while len(rig.read()) == 3:
        fibers.checkpoint()
    assert [id_ for _, id_, _, _ in rig.read()] == [2, 3]
    assert rig.read(name="Toy") == [("default", 2)]


@on_fiber
def test_rows_in_a_partition_that_is_down_do_not_expire():
    rig = Rig()
    rig.ddl(*EXPIRING)
    rig.put(("eu", 1, "out of reach", 0), ("default", 2, "old", 0))
    expire_rows(rig.database.transactions, rig.database.schema.find_table("Pet").id, {"europe"})
    assert [name for _, _, name, _ in rig.read()] == ["out of reach"]


@on_fiber
def test_a_row_renewed_after_the_search_does_not_expire():
    rig = Rig()
    rig.ddl(*EXPIRING)
    rig.put(("eu", 1, "renewed", 0), ("eu", 2, "old", 0))
    stale = rig.database.transactions.strong_snapshot()
    rig.put(("eu", 1, "renewed", rig.clock.now_micros() * 1000))
    searching_the_past = SimpleNamespace(strong_snapshot=lambda: stale, run=rig.database.transactions.run)
    expire_rows(searching_the_past, rig.database.schema.find_table("Pet").id)
    assert [name for _, _, name, _ in rig.read()] == ["renewed"]
