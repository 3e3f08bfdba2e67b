"""The HLL_COUNT functions, which count distinct values approximately."""

from typing import Any

from placemat.runtime.errors import InvalidArgument
from placemat.sql.functions.coercion import VARIES
from placemat.sql.functions.signatures import BIGTABLE, Accumulator, Family, Site
from placemat.sql.values.sketches import DEFAULT_PRECISION, PRECISIONS, Sketch

family = Family()


def _add(sketch: Sketch | None, value: Any, precision: int | None = DEFAULT_PRECISION) -> Sketch:
    sketch = sketch or Sketch.new(type(value), precision or 0)
    sketch.add(value)
    return sketch


def _merge(sketch: Sketch | None, state: bytes) -> Sketch:
    if sketch is None:
        return Sketch.from_bytes(state)
    sketch.merge(state)
    return sketch


def _state(sketch: Sketch | None) -> bytes | None:
    return sketch.to_bytes() if sketch else None


@family.builder("HLL_COUNT.INIT", "INT64, [INT64] -> BYTES", only=BIGTABLE, is_aggregate=True)
@family.builder("HLL_COUNT.INIT", "TEXT, [INT64] -> BYTES", only=BIGTABLE, is_aggregate=True)
def _init(site: Site) -> Accumulator:
    if any(value is not VARIES and value not in PRECISIONS for value in site.values[1:]):
        raise InvalidArgument(f"The precision of HLL_COUNT.INIT must be from {PRECISIONS[0]} to {PRECISIONS[-1]}")
    return Accumulator(lambda: None, _add, _state)


_MERGE = Accumulator(lambda: None, _merge, lambda sketch: sketch.estimate() if sketch else 0)
_MERGE_PARTIAL = Accumulator(lambda: None, _merge, _state)
family.add_builder("HLL_COUNT.MERGE", "BYTES -> INT64", lambda _: _MERGE, only=BIGTABLE, is_aggregate=True)
family.add_builder(
    "HLL_COUNT.MERGE_PARTIAL", "BYTES -> BYTES", lambda _: _MERGE_PARTIAL, only=BIGTABLE, is_aggregate=True
)


@family.function("HLL_COUNT.EXTRACT", "BYTES -> INT64", only=BIGTABLE, strict=False)
def _extract(state: bytes | None) -> int:
    return 0 if state is None else Sketch.from_bytes(state).estimate()
