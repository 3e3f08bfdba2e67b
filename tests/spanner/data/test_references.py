"""Foreign keys across placements, against a model that looks at every row after every commit."""

from random import Random

import pytest

from placemat.runtime.errors import AlreadyExists, FailedPrecondition
from tests.harness import on_fiber
from tests.spanner.rig import Rig

NODE = """CREATE TABLE Node (
  id INT64 PRIMARY KEY, home STRING(MAX) NOT NULL PLACEMENT KEY, code INT64, up INT64, pin INT64,
  FOREIGN KEY (up) REFERENCES Node (id) ON DELETE CASCADE, FOREIGN KEY (pin) REFERENCES Node (code)
)"""


def is_valid(nodes):
    codes = [code for _, _, code, _, _ in nodes.values() if code is not None]
    has_targets = all(up in (None, *nodes) and pin in (None, *codes) for _, _, _, up, pin in nodes.values())
    return has_targets and len(set(codes)) == len(codes)


def without(nodes, doomed):
    kept = {id_: node for id_, node in nodes.items() if id_ not in doomed}
    below = {id_ for id_, node in kept.items() if node[3] in doomed}
    return without(kept, below) if below else kept


@pytest.mark.parametrize("seed", range(3))
@on_fiber
def test_a_commit_succeeds_exactly_if_it_leaves_every_reference_whole(seed):
    rig, random, nodes, outcomes = Rig(), Random(seed), {}, set()
    rig.ddl(NODE)

    def node():
        references = (random.choice([None, random.randrange(8)]) for _ in range(3))
        return random.randrange(8), random.choice(["default", "eu"]), *references

    for _ in range(300):
        rows, doomed = [node() for _ in range(random.randint(1, 3))], random.randrange(8)
        deletes = random.random() < 0.25
        proposed = without(nodes, {doomed}) if deletes else nodes | {row[0]: row for row in rows}
        try:
            rig.delete(doomed, table="Node") if deletes else rig.put(*rows, table="Node")
        except (AlreadyExists, FailedPrecondition):
            assert not is_valid(proposed)
        else:
            assert is_valid(proposed)
            nodes = proposed
        outcomes.add((deletes, nodes is proposed))
        assert rig.read(name="Node") == sorted(nodes.values())
    assert len(outcomes) == 4
