from placemat.runtime import fibers
from tests.harness import on_fiber
from tests.spanner.rig import Rig


def rig_with_pets(count):
    rig = Rig()
    rig.ddl("ALTER TABLE Pet ADD COLUMN diet STRING(MAX)", "ALTER TABLE Pet ADD COLUMN toy STRING(MAX)")
    rig.put(*[("eu", n, "Rex", "carrots", "ball") for n in range(count)])
    return rig


@on_fiber
def test_values_go_once_no_read_can_see_them():
    rig = rig_with_pets(1500)
    rig.ddl("ALTER TABLE Pet DROP COLUMN diet")
    rig.database.reclaim()
    assert rig.europe.holds("carrots")

    rig.clock.advance(3000)
    then = rig.put(("default", 1, "Tom", "mouse"))
    rig.ddl("ALTER TABLE Pet DROP COLUMN toy")
    rig.clock.advance(1000)
    rig.reopen()
    rig.database.reclaim()
    assert not rig.europe.holds("carrots")
    assert rig.read("eu", at=then) == [("eu", n, "Rex", "ball") for n in range(1500)]


@on_fiber
def test_a_row_that_is_written_meanwhile_keeps_that_write():
    rig = rig_with_pets(3)
    rig.ddl("ALTER TABLE Pet DROP COLUMN diet")
    rig.clock.advance(4000)
    gate = rig.europe.gate = fibers.Future()
    reclaiming = fibers.start(rig.database.reclaim)
    rig.europe.is_held.wait()
    rig.europe.gate = None
    rig.put(("eu", 0, "Fido", "stick"))
    rig.delete("eu", 1)
    gate.set_result(None)
    reclaiming.wait()
    assert rig.read() == [("eu", 0, "Fido", "stick"), ("eu", 2, "Rex", "ball")]

    rig.clock.advance(4000)
    rig.database.reclaim()
    assert not rig.europe.holds("carrots")


@on_fiber
def test_a_dropped_index_leaves_nothing_in_memory():
    rig = Rig()
    for name in ("First", "Second"):
        rig.ddl(f"CREATE INDEX {name} ON Pet (name)")
        rig.put(("eu", 1, name))
        rig.delete("eu", 1)
        rig.ddl(f"DROP INDEX {name}")
    rig.clock.advance(4000)
    rig.database.reclaim()
    versions = rig.database._versions
    assert versions._pending == versions._last_write_micros == versions._last_delete_micros == {}
    assert not rig.database._locks._readers_and_writers
