"""The logical view calls of the `google.bigtable.admin.v2.BigtableInstanceAdmin` service."""

from msgspec.structs import replace

from placemat.bigtable import names
from placemat.bigtable.admin.descriptions import admin
from placemat.bigtable.api.admin.updates import paths_to_update
from placemat.bigtable.query.logical_views import LogicalViews
from placemat.bigtable.query.plans import Planner
from placemat.bigtable.views.records import LOGICAL_COLLECTION, LogicalViewRecord, logical_view_name
from placemat.rpc import paging
from placemat.rpc.call import Call
from placemat.rpc.messages import Message, protobuf, timestamp
from placemat.rpc.operations import Operations
from placemat.runtime.clock import Clock
from placemat.storage.store import Batch


class LogicalViewAdminApi:
    def __init__(self, views: LogicalViews, planner: Planner, operations: Operations, clock: Clock) -> None:
        self._views = views
        self._planner = planner
        self._operations = operations
        self._clock = clock

    def create_logical_view(self, request: Message, call: Call) -> Message:
        given, view_id = request.logical_view, request.logical_view_id
        name = logical_view_name(request.parent, view_id)
        operation = self._operations.new_name(name)

        def finish(batch: Batch, record: LogicalViewRecord) -> LogicalViewRecord:
            self._planner.check_logical_view(request.parent, view_id, record.query)
            self._report(batch, operation, admin.CreateLogicalViewMetadata(original_request=request), name, record)
            return record

        self._views.create(request.parent, view_id, given.query, given.deletion_protection, finish)
        return self._operations.find(operation)

    def get_logical_view(self, request: Message, call: Call) -> Message:
        return _describe(request.name, self._views.get(request.name))

    def list_logical_views(self, request: Message, call: Call) -> Message:
        views, token = paging.page(
            request,
            lambda after: (
                (name, _describe(name, view)) for name, view in self._views.of_instance(request.parent, after)
            ),
        )
        return admin.ListLogicalViewsResponse(logical_views=views, next_page_token=token)

    def update_logical_view(self, request: Message, call: Call) -> Message:
        given = request.logical_view
        paths = paths_to_update(request, given)
        operation = self._operations.new_name(given.name)

        def finish(batch: Batch, record: LogicalViewRecord) -> LogicalViewRecord:
            if "query" in paths:
                self._planner.check_logical_view(*names.split_name(given.name, LOGICAL_COLLECTION), given.query)
            record = replace(record, **{path: getattr(given, path) for path in paths})
            self._report(
                batch, operation, admin.UpdateLogicalViewMetadata(original_request=request), given.name, record
            )
            return record

        self._views.update(given.name, given.etag, finish)
        return self._operations.find(operation)

    def delete_logical_view(self, request: Message, call: Call) -> Message:
        self._views.delete(request.name, request.etag)
        return protobuf.Empty()

    def _report(self, batch: Batch, operation: str, metadata: Message, name: str, record: LogicalViewRecord) -> None:
        for time in (metadata.start_time, metadata.end_time):
            time.CopyFrom(timestamp(self._clock.now_micros()))
        self._operations.record(batch, operation, metadata, _describe(name, record))


def _describe(name: str, record: LogicalViewRecord) -> Message:
    return admin.LogicalView(
        name=name, query=record.query, etag=record.etag, deletion_protection=record.deletion_protection
    )
