"""HyperLogLog++ sketches in the format of Google's ZetaSketch, so that they merge with those made elsewhere.

A sketch counts either integers or text; a STRING counts as its UTF-8 bytes. A bad state is OutOfRange.
"""

from collections.abc import Callable, Iterable
from typing import Any

from placemat.runtime.errors import OutOfRange

DEFAULT_PRECISION = 15
PRECISIONS = range(10, 25)
_EXTRA_SPARSE_PRECISION = 5
_MAX_SPARSE_PRECISION = 25


class Sketch:
    def __init__(self, state: Any) -> None:
        self._state = state

    @staticmethod
    def new(value_type: type = bytes, precision: int = DEFAULT_PRECISION) -> "Sketch":
        """`value_type` is int, bytes or str."""
        if precision not in PRECISIONS:
            raise OutOfRange(f"The precision of a sketch must be from {PRECISIONS[0]} to {PRECISIONS[-1]}")
        sparse_precision = min(precision + _EXTRA_SPARSE_PRECISION, _MAX_SPARSE_PRECISION)
        return Sketch(_library()(value_type, precision, sparse_precision))

    @staticmethod
    def from_bytes(data: bytes) -> "Sketch":
        return Sketch(_checked(_library().from_bytes, data))

    def add(self, value: int | bytes | str) -> None:
        _checked(self._state.add, value)

    def merge(self, other: "Sketch | bytes") -> None:
        """Count the other's values too. The result has the lower of the two precisions."""
        _checked(self._state.merge, other._state if isinstance(other, Sketch) else other)

    def estimate(self) -> int:
        return int(_checked(self._state.result))

    def to_bytes(self) -> bytes:
        return bytes(_checked(self._state.to_bytes))


def merged(states: Iterable[bytes]) -> Sketch:
    """Merge one or more stored sketches."""
    first, *rest = states
    sketch = Sketch.from_bytes(first)
    for state in rest:
        sketch.merge(state)
    return sketch


def _library() -> Any:
    from zetasketch_py import HyperLogLogPlusPlus

    return HyperLogLogPlusPlus


def _checked(operation: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return operation(*arguments)
    except BaseException as error:
        # Some corrupt states make the library panic, which is no Exception and has no importable class.
        if isinstance(error, RuntimeError | TypeError | ValueError) or type(error).__name__ == "PanicException":
            raise OutOfRange(f"Invalid or incompatible HLL++ sketch: {error}") from None
        raise
