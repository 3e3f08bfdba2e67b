"""A database below its API: schema changes over rows, reclaiming, and commits caught half-way."""

import gc
import tracemalloc
from functools import partial

import pytest

from placemat.runtime import fibers
from placemat.runtime.errors import Cancelled, FailedPrecondition
from placemat.spanner.admin import migrations
from tests.harness import on_fiber
from tests.spanner.rig import REPLICAS, Rig


@on_fiber
def test_reading_the_present_costs_nothing_for_old_versions_or_descendants():
    rig = Rig()
    rig.ddl(
        "CREATE TABLE Meal (home STRING(MAX) NOT NULL, id INT64, n INT64) PRIMARY KEY (home, id, n), INTERLEAVE IN Pet"
    )
    rig.put(*[("eu", 0, n) for n in range(50)], table="Meal")
    for n in range(1, 30):
        rig.put(("eu", 0, f"v{n}"), ("eu", n, "gone"))
        rig.delete("eu", n)
    for prefix in [("eu", 0), ("eu",)]:
        rig.europe.records_read = 0
        assert rig.read(*prefix) == [("eu", 0, "v29")]
        assert rig.europe.records_read == 1


@on_fiber
def test_a_long_scan_of_the_past_crosses_pages_of_changed_and_deleted_rows():
    rig = Rig()
    rows = [("eu", n, "old") for n in range(3000)]
    then = rig.put(*rows)
    rig.delete("eu")
    rig.put(*[("eu", n, "new") for n in range(0, 3300, 2)])
    assert rig.read(at=then) == rows
    rig.reopen()
    assert rig.read(at=then) == rows


@on_fiber
def test_a_read_waits_for_a_half_applied_commit_only_if_it_reads_its_rows():
    rig = Rig()
    before = rig.put(("default", 1, "old"), ("eu", 1, "old"), ("eu", 2, "other"))
    rig.europe.gate, rig.europe.commits_before_gate = fibers.Future(), 1
    commit = fibers.start(partial(rig.put, ("default", 1, "new"), ("eu", 1, "new")))
    rig.europe.is_held.wait()
    assert rig.default.holds("new")
    reads = [fibers.start(partial(rig.read, *prefix)) for prefix in [(), ("default", 1), ("eu", 1)]]
    assert fibers.start(partial(rig.read, "eu", 2)).wait() == [("eu", 2, "other")]
    assert [name for *_, name in rig.read(at=before)] == ["old", "old", "other"]
    assert rig.read(at=rig.database.transactions.snapshot_since(0).micros) == rig.read(at=before)
    assert not any(each.done for each in (commit, *reads))
    rig.europe.gate.set_result(None)
    assert [[name for *_, name in each.wait()] for each in reads] == [["new", "new", "other"], ["new"], ["new"]]


@on_fiber
def test_columns_come_and_go_without_rewriting_and_the_past_keeps_its_schema():
    rig = Rig()
    first = rig.put(("eu", 1, "rex"))
    rig.ddl("ALTER TABLE Pet ADD COLUMN age INT64", "ALTER TABLE Pet DROP COLUMN name")
    last = rig.ddl("ALTER TABLE Pet ADD COLUMN name STRING(9)")
    rig.ddl("DROP TABLE Pet")
    for _ in range(2):
        assert rig.read(at=first) == [("eu", 1, "rex")]
        assert rig.read(at=last) == [("eu", 1, None, None)]
        assert not rig.database.schema.tables
        rig.reopen()


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("CREATE UNIQUE INDEX ByName ON Pet (name)", r"uniqueness violation .* \[twin\]"),
        ("ALTER TABLE Pet ALTER COLUMN name STRING(MAX) NOT NULL", "NOT NULL"),
        ("ALTER TABLE Pet ALTER COLUMN name STRING(3)", "limit of 3"),
        ("ALTER TABLE Toy SET INTERLEAVE IN PARENT Pet", r"\[eu, 9\] of Toy has no parent"),
        ("ALTER TABLE Toy ALTER COLUMN tag STRING(MAX)", "not UTF-8"),
        ("DROP PLACEMENT eu", "has rows"),
    ],
)
@on_fiber
def test_a_change_that_the_rows_do_not_allow_changes_nothing(statement, message):
    rig = Rig()
    rig.ddl(
        "CREATE TABLE Toy (home STRING(MAX) NOT NULL, id INT64, tag BYTES(9)) PRIMARY KEY (home, id), INTERLEAVE IN Pet"
    )
    rig.put(("default", 1, "twin"), ("default", 2, None), ("eu", 1, "twin"))
    rig.put(("eu", 9, b"\xff"), table="Toy")
    schema = rig.database.schema
    with pytest.raises(FailedPrecondition, match=message):
        rig.ddl(statement)
    assert rig.database.schema is schema
    rig.ddl("CREATE TABLE Next (id INT64 PRIMARY KEY)")
    assert rig.read(name="Next") == []


@on_fiber
def test_changes_that_rewrite_rows_or_entries_leave_the_past_alone():
    rig = Rig()
    rig.ddl("CREATE INDEX ById ON Pet (id)")
    before = rig.put(("eu", 1, "é"))
    rig.ddl("ALTER TABLE Pet ALTER COLUMN name BYTES(MAX)", "ALTER INDEX ById ADD STORED COLUMN name")
    assert rig.read(name="ById") == [(1, "eu", "é".encode())]
    assert (rig.read(at=before), rig.read(name="ById", at=before)) == ([("eu", 1, "é")], [(1, "eu")])


@on_fiber
def test_a_backfill_holds_nobody_up_and_misses_no_row():
    rig = Rig()
    rig.put(("eu", 1, "a"))
    rig.default.gate, rig.default.commits_before_gate = fibers.Future(), 0
    build = fibers.start(partial(rig.ddl, "CREATE INDEX ByName ON Pet (name)"))
    rig.default.is_held.wait()
    rig.put(("eu", 2, "b"))
    assert rig.read() == [("eu", 1, "a"), ("eu", 2, "b")]
    rig.default.gate.set_result(None)
    build.wait()
    assert rig.read(name="ByName") == [("a", "eu", 1), ("b", "eu", 2)]


@on_fiber
def test_a_backfill_cut_short_leaves_the_old_schema_and_no_entries():
    rig = Rig()
    rig.put(*[("eu", n, "private") for n in range(2000)])
    rig.default.gate, rig.default.commits_before_gate = fibers.Future(), 1
    rig.default.gate.set_error(Cancelled("the server died"))
    with pytest.raises(Cancelled):
        rig.ddl("CREATE INDEX ByName ON Pet (name)")
    assert rig.default.holds("private")
    rig.default.gate = None
    rig.reopen()
    assert not rig.database.schema.indexes
    assert not rig.default.holds("private")


@on_fiber
def test_what_retention_no_longer_covers_is_reclaimed():
    rig = Rig()
    rig.ddl("CREATE INDEX ByName ON Pet (name)")
    expired = rig.put(("eu", 1, "overwritten"), ("eu", 2, "deleted"), ("eu", 3, "lasting"))
    rig.put(("eu", 1, "retained"))
    rig.delete("eu", 2)
    rig.ddl("DROP INDEX ByName")
    rig.database.reclaim()
    assert len(rig.read(name="ByName", at=expired)) == 3

    rig.clock.advance(3000)
    retained = rig.put(("eu", 4, "recent"))
    rig.put(("eu", 1, "latest"))
    rig.clock.advance(1000)
    rig.database.reclaim()
    while rig.default.holds("lasting"):
        fibers.checkpoint()
    assert not any(map(rig.europe.holds, ["overwritten", "deleted"]))

    rig.clock.advance(-4000)
    rig.reopen()
    assert [name for *_, name in rig.read(at=retained)] == ["retained", "lasting", "recent"]
    assert [name for *_, name in rig.read()] == ["latest", "lasting", "recent"]
    with pytest.raises(FailedPrecondition, match="version_retention_period"):
        rig.read(at=expired)


@on_fiber
def test_earlier_schemas_take_no_more_memory_for_being_large():
    def bytes_per_version(table_count):
        rig = Rig()
        tables = [f"CREATE TABLE Many{n} (id INT64 PRIMARY KEY)" for n in range(table_count)]
        *_, (_, schema) = migrations.try_out(rig.database.schema, tables, REPLICAS)
        rig.database.change_schema(schema)
        tracemalloc.start()
        rig.ddl(*(f"CREATE INDEX By{n} ON Many{n} (id)" for n in range(30)))
        gc.collect()
        kept_bytes, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return kept_bytes / 30

    assert bytes_per_version(300) < 2 * bytes_per_version(30)


@on_fiber
def test_every_earlier_schema_can_be_read():
    rig, moments = Rig(), []
    for n in range(12):
        moments.append(rig.ddl(f"CREATE TABLE Only{n} (id INT64 PRIMARY KEY)"))
        rig.ddl(f"DROP TABLE Only{n}")
    for _ in range(2):
        for n, micros in [*enumerate(moments)] * 2:
            schema = rig.database.transactions.snapshot_at(micros).layout.schema
            assert [table.name for table in schema.tables.values()] == ["Pet", f"Only{n}"]
        rig.reopen()
