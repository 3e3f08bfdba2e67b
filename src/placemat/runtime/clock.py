"""Wall-clock time, handed to whatever needs it so that tests can move it."""

from time import time_ns

from mypy_extensions import mypyc_attr


@mypyc_attr(allow_interpreted_subclasses=True)
class Clock:
    """The system's clock, shifted by an adjustable offset. Like any wall clock, it may step backwards."""

    def __init__(self) -> None:
        self._offset_micros = 0

    def now_micros(self) -> int:
        return time_ns() // 1000 + self._offset_micros

    def advance(self, seconds: float) -> None:
        self._offset_micros += round(seconds * 1_000_000)
