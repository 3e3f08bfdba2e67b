"""How the cells of aggregate families combine. Any order of the same inputs gives the same bytes."""

from collections.abc import Callable
from functools import cache
from typing import Final

from placemat.runtime.errors import InvalidArgument, OutOfRange, Unimplemented
from placemat.runtime.wire import LENGTH_DELIMITED, Reader
from placemat.sql.values.sketches import DEFAULT_PRECISION, Sketch

# The fields of a Value message that can be an input.
NO_INPUT: Final = 0
BYTES_VALUE: Final = 2
STRING_VALUE: Final = 3
INT_VALUE: Final = 6
RAW_VALUE: Final = 8

_INPUT_FIELDS: Final = {"int64": (INT_VALUE,), "bytes": (BYTES_VALUE, RAW_VALUE), "string": (STRING_VALUE,)}
_SKETCH_TAG: Final = 112 << 3 | LENGTH_DELIMITED
_PRECISION_TAGS: Final = (0x18, 0x20)
_VALUES_IN_DENSE_SKETCH: Final = 50_000


class Aggregate:
    """A state is what a cell holds. An integer input is given as a state is: 8 bytes, big-endian."""

    def __init__(self, input_type: str) -> None:
        self._input_type = input_type

    def state_to_add(self, field: int, value: bytes) -> bytes:
        """The state of a cell to which only this input has been added."""
        if field == NO_INPUT and self._input_type == "int64":
            return self._state_of(bytes(8))
        if field not in _INPUT_FIELDS[self._input_type]:
            wanted = {"int64": "int"}.get(self._input_type, self._input_type)
            raise InvalidArgument(f"add_to_cell.input must be a {wanted}_value, as the family's input_type says.")
        return self._state_of(value)

    def state_to_merge(self, field: int, value: bytes) -> bytes:
        if field not in _INPUT_FIELDS["bytes"]:
            raise InvalidArgument("merge_to_cell.input must be a bytes_value or a raw_value.")
        return self._checked(value)

    def combine(self, state: bytes, other: bytes) -> bytes:
        raise NotImplementedError

    def _state_of(self, value: bytes) -> bytes:
        return value

    def _checked(self, state: bytes) -> bytes:
        if len(state) != 8:
            raise InvalidArgument(f"merge_to_cell.input must be 8 big-endian bytes, not {len(state)}.")
        return state


class _Sum(Aggregate):
    """Wraps around on overflow, since an error would depend on the order in which adds reach a cluster."""

    def combine(self, state: bytes, other: bytes) -> bytes:
        return ((int.from_bytes(state, "big") + int.from_bytes(other, "big")) % (1 << 64)).to_bytes(8, "big")


class _Min(Aggregate):
    def combine(self, state: bytes, other: bytes) -> bytes:
        return min(state, other, key=_signed)


class _Max(Aggregate):
    def combine(self, state: bytes, other: bytes) -> bytes:
        return max(state, other, key=_signed)


class _UniqueCount(Aggregate):
    def combine(self, state: bytes, other: bytes) -> bytes:
        sketch = Sketch.from_bytes(state)
        sketch.merge(other)
        return sketch.to_bytes()

    def _state_of(self, value: bytes) -> bytes:
        counts_integers = self._input_type == "int64"
        sketch = Sketch.new(int if counts_integers else bytes)
        sketch.add(_signed(value) if counts_integers else value)
        return sketch.to_bytes()

    def _checked(self, state: bytes) -> bytes:
        """Some flaws show only in a merge, with a sparse sketch or with a dense one, which must not fail later."""
        sparse = self._state_of(bytes(8))
        try:
            self.combine(sparse, state)
            self.combine(_dense_sketch(self._input_type == "int64"), state)
        except OutOfRange as error:
            raise InvalidArgument(f"merge_to_cell.input is not a sketch for this family. {error.message}") from None
        if _precisions(state) != _precisions(sparse):  # Lowering a precision gives bytes that depend on the order.
            raise Unimplemented(
                f"Merging a sketch whose precision is not {DEFAULT_PRECISION}, with ZetaSketch's default sparse "
                "precision, is not implemented."
            )
        return state


KINDS: dict[str, Callable[[str], Aggregate]] = {"sum": _Sum, "min": _Min, "max": _Max, "hll": _UniqueCount}


def _signed(state: bytes) -> int:
    return int.from_bytes(state, "big", signed=True)


@cache
def _dense_sketch(counts_integers: bool) -> bytes:
    sketch = Sketch.new(int if counts_integers else bytes)
    for number in range(_VALUES_IN_DENSE_SKETCH):
        sketch.add(number if counts_integers else number.to_bytes(4, "big"))
    return sketch.to_bytes()


def _precisions(state: bytes) -> dict[int, int]:
    reader = Reader(state)
    end: int = len(state)
    found: dict[int, int] = {}
    is_inside = False
    while reader.position < end:
        tag = reader.varint(end)
        if tag == _SKETCH_TAG and not is_inside:
            end, is_inside = reader.span(end), True
        elif is_inside and tag in _PRECISION_TAGS:
            found[tag] = reader.varint(end)
        else:
            reader.skip(tag, end)
    return found
