"""Bigtable's rows with every version of their cells."""

from collections.abc import Generator
from contextlib import closing
from itertools import groupby, islice
from typing import Any

from placemat.client.channel import Caller, request_bytes
from placemat.client.chunks import ChunkReader, Columns
from placemat.rpc.services import BIGTABLE

Cell = tuple[str, bytes, int, bytes]
"""Family, qualifier, timestamp in microseconds, and value."""


def read_columns(caller: Caller, **request: Any) -> Generator[Columns, None, None]:
    """Yield the cells of some whole rows at a time. `request` has the fields of a ReadRowsRequest."""
    reader = ChunkReader()
    with closing(caller.exchange(BIGTABLE, "ReadRows", request_bytes(BIGTABLE, "ReadRows", **request))) as responses:
        for response in responses:
            if (columns := reader.whole_rows(response))[0]:
                yield columns


def read_rows(caller: Caller, **request: Any) -> Generator[tuple[bytes, list[Cell]], None, None]:
    """Yield each row's key and cells."""
    with closing(read_columns(caller, **request)) as blocks:
        for keys, families, qualifiers, micros, values in blocks:
            cells = zip(families, qualifiers, micros, values, strict=True)
            for key, repeats in groupby(keys):
                yield key, list(islice(cells, len(list(repeats))))
