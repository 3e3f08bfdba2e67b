"""Rows as the writer left them, handed to a view in memory so that it need not read them back.

The change log is the truth, and this only a shortcut beside it. What a hand-over lacks, after a restart, a drop or a
long pause, the view takes from the log.
"""

from collections import deque
from typing import Final, final

_OVERHEAD_BYTES_PER_ROW: Final = 100


@final
class Written:
    """The rows that one commit changed. A deleted row is stored as None."""

    def __init__(self) -> None:
        self.position = 0
        self.row_keys: list[bytes] = []
        self.stored: list[bytes | None] = []
        self.former_keys: list[bytes] = []
        """Those of the rows that were there before."""
        self.size_bytes = 0

    def add(self, row_key: bytes, before: bytes | None, after: bytes | None) -> None:
        self.row_keys.append(row_key)
        self.stored.append(after)
        if before is not None:
            self.former_keys.append(row_key)
        self.size_bytes += _OVERHEAD_BYTES_PER_ROW + len(row_key) + (0 if after is None else len(after))


class Handover:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._commits: deque[Written] = deque()
        self._size_bytes = 0

    def offer(self, written: Written) -> None:
        self._commits.append(written)
        self._size_bytes += written.size_bytes
        while self._size_bytes > self._max_bytes:
            self._pop()

    def take(self, position: int, last: int) -> list[Written]:
        """Return the commits after a position, up to the `last`, for as far as it has every one."""
        while self._commits and self._commits[0].position <= position:
            self._pop()
        taken: list[Written] = []
        while self._commits and self._commits[0].position == position + len(taken) + 1 <= last:
            taken.append(self._pop())
        return taken

    def clear(self) -> None:
        self._commits.clear()
        self._size_bytes = 0

    def _pop(self) -> Written:
        self._size_bytes -= self._commits[0].size_bytes
        return self._commits.popleft()
