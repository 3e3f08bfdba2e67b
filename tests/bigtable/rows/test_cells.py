"""The shortcuts in encoding and ordering cells, against protobuf and against tuples."""

from itertools import product

from placemat.bigtable.rows.cells import Cell, decode, encode
from placemat.rpc.messages import Package

bigtable = Package("google.bigtable.v2")


def test_timestamps_and_names_of_every_length_encode_as_protobuf_reads_them():
    timestamps = [(1 << bits) - less for bits in range(63) for less in (0, 1)] + [(1 << 63) - 1, 1_700_000_000_123_000]
    for timestamp, length in product(timestamps, [0, 1, 125, 126, 127, 128, 16384]):
        encoded = encode(b"key", [Cell(b"a", b"q" * length, timestamp, b"v")])
        [chunk], [cell] = bigtable.ReadRowsResponse.FromString(encoded).chunks, decode(encoded)
        assert (chunk.qualifier.value, chunk.timestamp_micros, chunk.value) == (b"q" * length, timestamp, b"v")
        assert (cell.qualifier, cell.timestamp) == (b"q" * length, timestamp)


def test_cells_precede_as_their_positions_sort():
    qualifiers = [stem + tail for stem in (b"", b"q" * 11, b"q" * 12) for tail in (b"", b"\x00", b"\x7f", b"\xff\x00")]
    cells = [Cell(*position) for position in product([b"a", b"ab"], qualifiers, [0, 1])]
    for cell, other in product(cells, repeat=2):
        assert cell.precedes(other) == (cell.position() < other.position())
