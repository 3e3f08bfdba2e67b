from placemat.spanner.data.latest import LatestRecords
from tests.harness import on_fiber
from tests.spanner.rig import Rig


@on_fiber
def test_an_update_reads_its_row_from_the_store_once():
    rig = Rig()
    rig.put(("eu", 1, "Rex"))
    before = rig.europe.records_read
    rig.put(("eu", 1, "Max"))
    assert rig.europe.records_read - before == 1
    assert rig.read() == [("eu", 1, "Max")]


def test_a_record_that_a_commit_overtakes_on_its_way_is_not_kept():
    latest, answers = LatestRecords(), [b"new", b"old"]

    class SlowStore:
        def get(self, key):
            if len(answers) == 2:
                latest.forget({key: b"new"})
            return answers.pop()

    assert [latest.get(SlowStore(), [b"key"]) for _ in range(3)] == [[b"old"], [b"new"], [b"new"]]
