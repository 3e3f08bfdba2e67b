import pytest

from placemat.runtime.errors import OutOfRange
from placemat.sql.values.sketches import Sketch, merged


def state_of(values, value_type=int):
    sketch = Sketch.new(value_type)
    for value in values:
        sketch.add(value)
    return sketch.to_bytes()


def test_merged_sketches_count_shared_values_once():
    estimate = merged([state_of(range(60_000)), state_of(range(40_000, 100_000))]).estimate()
    assert estimate == pytest.approx(100_000, rel=0.02)


@pytest.mark.parametrize("other", [b"", b"junk", state_of([b"text"], bytes)], ids=["empty", "junk", "text"])
def test_a_bad_or_incompatible_state_is_refused(other):
    with pytest.raises(OutOfRange, match="HLL"):
        merged([state_of([1]), other])
