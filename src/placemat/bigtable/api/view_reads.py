"""ReadRows and SampleRowKeys on a materialized view."""

from collections.abc import Iterator

from placemat.bigtable.api.data import bigtable, row_span, row_spans, with_statistics
from placemat.bigtable.api.filters import FilterCompiler
from placemat.bigtable.api.routing import route
from placemat.bigtable.api.row_stream import RowStream
from placemat.bigtable.views.as_rows import ViewRows
from placemat.bigtable.views.registry import Views
from placemat.rpc.call import Call
from placemat.rpc.messages import Message
from placemat.runtime.errors import NotFound


class ViewReadsApi:
    def __init__(self, views: Views, filters: FilterCompiler) -> None:
        self._views = views
        self._filters = filters

    def read_rows(self, request: Message, call: Call) -> Iterator[bytes]:
        view = self._views.get(request.materialized_view_name)
        replica = route(view.table, call, request.app_profile_id)
        rows = ViewRows(view, replica)
        compiled = self._filters.compile(request.filter)
        for family in compiled.families:
            if family.encode() not in rows.families:
                raise NotFound(f"Requested column family not found: {family!r}.")
        stream = RowStream(replica, row_spans(request.rows), request.reversed, request.rows_limit, call)
        stream.read = rows.read
        if request.request_stats_view == request.REQUEST_STATS_FULL:
            return with_statistics(stream, compiled.filter)
        return stream.filtered(compiled.filter)

    def sample_row_keys(self, request: Message, call: Call) -> Iterator[Message]:
        view = self._views.get(request.materialized_view_name)
        rows = ViewRows(view, route(view.table, call, request.app_profile_id))
        span = row_span(request.row_range)
        end_key = request.row_range.end_key_open or request.row_range.end_key_closed
        for row_key, offset_bytes in rows.sample(span):
            yield bigtable.SampleRowKeysResponse(
                row_key=end_key if row_key == span[1] else row_key, offset_bytes=offset_bytes
            )
