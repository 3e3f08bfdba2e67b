"""Each case in `filters/` is a RowFilter in protobuf's text format, and what it leaves of the rows below."""

import pytest
from google.api_core import exceptions
from google.cloud.bigtable.data import ReadRowsQuery, RowMutationEntry, SetCell
from google.cloud.bigtable.data.row_filters import RowFilter, RowSampleFilter
from google.cloud.bigtable_v2 import types
from google.protobuf import text_format

from tests.bigtable.clients import contents
from tests.scripts import find_scripts, run_script

ROWS = {
    "ant": [("a", "x", 3, b"new"), ("a", "x", 1, b"old"), ("a", "y", 2, b"\x80"), ("b", "", 2, b"two\nlines")],
    "bee": [("b", "x", 1, b"\x0f\xf0")],
}


class TextFilter(RowFilter):
    def __init__(self, text):
        self._message = types.RowFilter.wrap(text_format.Parse(text, types.RowFilter.pb()()))

    def _to_pb(self):
        return self._message

    def _to_dict(self):
        return types.RowFilter.to_dict(self._message)


@pytest.fixture(scope="module")
def insects(bigtable):
    table = bigtable.create_table("a", "b")
    for key, cells in ROWS.items():
        table.mutate_row(key, [SetCell(family, qualifier, value, ms * 1000) for family, qualifier, ms, value in cells])
    return table


@pytest.mark.parametrize("script", find_scripts(__file__, "filters"))
def test_filter_scripts(insects, script):
    def read(text):
        try:
            rows = insects.read_rows(ReadRowsQuery(row_filter=TextFilter(text)))
        except exceptions.GoogleAPICallError as error:
            return f"{error.grpc_status_code.name}: {error.message}"
        lines = [
            f"{cell.row_key.decode()} {cell.family}:{cell.qualifier.decode()} @{cell.timestamp_micros // 1000} "
            f"{repr(cell.value)[1:]} {' '.join(cell.labels)}".rstrip()
            for row in rows
            for cell in row
        ]
        return "\n".join(lines) or "no rows"

    run_script(script, read)


def test_sampling_keeps_about_the_share_asked_for(table):
    table.bulk_mutate_rows([RowMutationEntry(str(n), SetCell("a", "q", "v", 0)) for n in range(2000)])
    assert 300 < len(contents(table, ReadRowsQuery(row_filter=RowSampleFilter(0.25)))) < 700


def test_a_filter_past_the_limits_is_refused(insects):
    def nested(depth):
        return "condition { predicate_filter {" * (depth - 1) + "} }" * (depth - 1)

    assert contents(insects, ReadRowsQuery(row_filter=TextFilter(nested(20)))) == {}
    with pytest.raises(exceptions.InvalidArgument, match="more than 20 deep"):
        contents(insects, ReadRowsQuery(row_filter=TextFilter(nested(21))))
    with pytest.raises(exceptions.InvalidArgument, match="limit of 20480"):
        contents(insects, ReadRowsQuery(row_filter=TextFilter(f"value_regex_filter: '{'x' * 20480}'")))
