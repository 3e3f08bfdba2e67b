"""Bigtable's rows with every version of their cells, from the chunks of a ReadRows stream."""

from collections.abc import Generator
from contextlib import closing
from typing import Any

from placemat.client.channel import BIGTABLE, Caller

Cell = tuple[str, bytes, int, bytes]
"""Family, qualifier, timestamp in microseconds, and value."""


def read_rows(caller: Caller, **request: Any) -> Generator[tuple[bytes, list[Cell]], None, None]:
    """Yield each row's key and cells. `request` has the fields of a ReadRowsRequest."""
    key, family, qualifier, micros = b"", "", b"", 0
    cells: list[Cell] = []
    pieces: list[bytes] = []
    with closing(caller.stream(BIGTABLE, "ReadRows", **request)) as responses:
        for response in responses:
            for chunk in response.chunks:
                if not pieces:
                    if not cells:
                        key = chunk.row_key
                    if chunk.HasField("qualifier"):
                        qualifier = chunk.qualifier.value
                        if chunk.HasField("family_name"):
                            family = chunk.family_name.value
                    micros = chunk.timestamp_micros
                if chunk.value_size:
                    pieces.append(chunk.value)
                    continue
                if chunk.reset_row:
                    cells, pieces = [], []
                    continue
                value = chunk.value
                if pieces:
                    value, pieces = b"".join([*pieces, value]), []
                cells.append((family, qualifier, micros, value))
                if chunk.commit_row:
                    yield key, cells
                    cells = []
