"""The materialized view calls of the `google.bigtable.admin.v2.BigtableInstanceAdmin` service."""

from collections.abc import Callable

from msgspec.structs import replace

from placemat.bigtable.admin.descriptions import admin
from placemat.bigtable.api.admin.updates import paths_to_update
from placemat.bigtable.views.records import Creation, ViewRecord, view_name
from placemat.bigtable.views.registry import Views
from placemat.rpc import paging
from placemat.rpc.call import Call
from placemat.rpc.messages import Message, protobuf, timestamp
from placemat.rpc.operations import Operations
from placemat.runtime.clock import Clock
from placemat.runtime.errors import InvalidArgument, StatusError
from placemat.storage.store import Batch


class ViewAdminApi:
    def __init__(self, views: Views, operations: Operations, clock: Clock) -> None:
        self._views = views
        self._operations = operations
        self._clock = clock

    def create_materialized_view(self, request: Message, call: Call) -> Message:
        given, view_id = request.materialized_view, request.materialized_view_id
        operation = self._operations.new_name(view_name(request.parent, view_id))
        creation = Creation(operation, request.SerializeToString(), self._clock.now_micros())
        self._views.create(request.parent, view_id, given.query, given.deletion_protection, creation)
        return self._operations.wait_briefly(operation)

    def get_materialized_view(self, request: Message, call: Call) -> Message:
        return _describe(request.name, self._views.record(request.name))

    def list_materialized_views(self, request: Message, call: Call) -> Message:
        views, token = paging.page(
            request,
            lambda after: ((name, _describe(name, view)) for name, view in self._views.records(request.parent, after)),
        )
        return admin.ListMaterializedViewsResponse(materialized_views=views, next_page_token=token)

    def update_materialized_view(self, request: Message, call: Call) -> Message:
        given = request.materialized_view
        paths = paths_to_update(request, given)
        operation = self._operations.new_name(given.name)
        now = timestamp(self._clock.now_micros())

        def change(batch: Batch, record: ViewRecord) -> ViewRecord:
            if "query" in paths and given.query != record.query:
                raise InvalidArgument("A materialized view's query cannot be changed. Create another view instead.")
            if "deletion_protection" in paths:
                record = replace(record, deletion_protection=given.deletion_protection)
            metadata = admin.UpdateMaterializedViewMetadata(original_request=request, start_time=now, end_time=now)
            self._operations.record(batch, operation, metadata, _describe(given.name, record))
            return record

        self._views.update(given.name, given.etag, change)
        return self._operations.find(operation)

    def delete_materialized_view(self, request: Message, call: Call) -> Message:
        self._views.delete(request.name, request.etag)
        return protobuf.Empty()


class ViewCreations:
    """The metadata of a creation has no field for progress, so the control service reports that instead."""

    def __init__(self, operations: Operations, clock: Clock) -> None:
        self._operations = operations
        self._clock = clock

    def report(self, batch: Batch, name: str, record: ViewRecord, outcome: bool | StatusError) -> None:
        creation = record.creation
        assert creation is not None
        metadata = admin.CreateMaterializedViewMetadata(start_time=timestamp(creation.start_micros))
        metadata.original_request.ParseFromString(creation.request)
        if outcome:
            metadata.end_time.CopyFrom(timestamp(self._clock.now_micros()))
        result = _describe(name, record) if outcome is True else outcome or None
        self._operations.record(batch, creation.operation, metadata, result)

    def on_cancel(self, creation: Creation, cancel: Callable[[], None]) -> None:
        self._operations.on_cancel(creation.operation, cancel)


def _describe(name: str, record: ViewRecord) -> Message:
    return admin.MaterializedView(
        name=name, query=record.query, etag=record.etag, deletion_protection=record.deletion_protection
    )
