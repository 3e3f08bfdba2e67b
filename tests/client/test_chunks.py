from placemat.client.chunks import ChunkReader
from placemat.rpc.messages import Package

protos = Package("google.bigtable.v2")


def first(row_key, qualifier, **fields):
    return {"row_key": row_key, "family_name": {"value": "f"}, "qualifier": {"value": qualifier}, **fields}


def test_only_whole_rows_come_out_whatever_the_responses_cut_or_take_back():
    reader = ChunkReader()

    def cells(*chunks, **fields):
        response = protos.ReadRowsResponse(chunks=chunks, **fields).SerializeToString()
        return list(zip(*reader.whole_rows(response), strict=True))

    assert cells(
        first(b"a", b"", timestamp_micros=2, value=b"new", labels=["label"]),
        {"commit_row": True},
        first(b"b", b"q", timestamp_micros=7, value=b"sp", value_size=5),
    ) == [(b"a", "f", b"", 2, b"new"), (b"a", "f", b"", 0, b"")]
    assert cells({"value": b"lit"}, last_scanned_row_key=b"a") == []
    assert cells({"commit_row": True}, first(b"c", b"lost"), {"value": b"half", "value_size": 9}) == [
        (b"b", "f", b"q", 7, b"split"),
        (b"b", "f", b"q", 0, b""),
    ]
    assert cells({"reset_row": True}, first(b"c", b"q", commit_row=True)) == [(b"c", "f", b"q", 0, b"")]
