"""The authorized view calls of the `google.bigtable.admin.v2.BigtableTableAdmin` service."""

from placemat.bigtable import names
from placemat.bigtable.access.authorized_views import COLLECTION, AuthorizedViews
from placemat.bigtable.admin.descriptions import admin
from placemat.bigtable.api.admin.updates import merge
from placemat.bigtable.tables import Tables
from placemat.rpc import paging
from placemat.rpc.call import Call
from placemat.rpc.host import Host
from placemat.rpc.messages import Message, protobuf, timestamp
from placemat.runtime.errors import InvalidArgument
from placemat.storage.store import Batch

MAX_QUALIFIER_PREFIXES = 10
MAX_SUBSET_BYTES = 256 << 10

_UPDATABLE = ("subset_view", "deletion_protection")


class AuthorizedViewAdminApi:
    def __init__(self, host: Host, tables: Tables, views: AuthorizedViews) -> None:
        self._host = host
        self._tables = tables
        self._views = views

    def create_authorized_view(self, request: Message, call: Call) -> Message:
        view_id = names.check_id("authorized view", request.authorized_view_id)
        view = admin.AuthorizedView(name=f"{request.parent}/{COLLECTION}/{view_id}")
        merge(request.authorized_view, view, _UPDATABLE, _UPDATABLE)
        with self._tables.membership:
            self._tables.get(request.parent)
            self._views.check_free(view.name)
            return self._save(view, admin.CreateAuthorizedViewMetadata, request)

    def get_authorized_view(self, request: Message, call: Call) -> Message:
        # The API's comments make BASIC the default, but Java's client asks for no view and needs the subset.
        return _describe(self._views.get(request.name), _response_view(request) or admin.AuthorizedView.FULL)

    def list_authorized_views(self, request: Message, call: Call) -> Message:
        response_view = _response_view(request) or admin.AuthorizedView.NAME_ONLY
        table = self._tables.get(request.parent)
        views, token = paging.page(request, lambda after: self._views.inside(table.name, after))
        return admin.ListAuthorizedViewsResponse(
            authorized_views=[_describe(view, response_view) for view in views], next_page_token=token
        )

    def update_authorized_view(self, request: Message, call: Call) -> Message:
        given = request.authorized_view
        paths = request.update_mask.paths or [field.name for field, _ in given.ListFields() if field.name in _UPDATABLE]
        with self._tables.membership:
            view = self._unchanged(given.name, given.etag)
            if paths:
                merge(given, view, _UPDATABLE if "*" in paths else paths, _UPDATABLE)
            return self._save(view, admin.UpdateAuthorizedViewMetadata, request)

    def delete_authorized_view(self, request: Message, call: Call) -> Message:
        with self._tables.membership:
            batch = Batch()
            self._views.delete(batch, self._unchanged(request.name, request.etag))
            self._host.catalog.commit(batch)
        return protobuf.Empty()

    def _unchanged(self, name: str, etag: str) -> Message:
        view = self._views.get(name)
        names.check_etag(name, etag, view.etag)
        return view

    def _save(self, view: Message, metadata_type: Message, request: Message) -> Message:
        _check_subset(view)
        now = timestamp(self._host.clock.now_micros())
        metadata = metadata_type(original_request=request, request_time=now, finish_time=now)
        batch = Batch()
        self._views.put(batch, view)
        operation = self._host.operations.record(batch, self._host.operations.new_name(view.name), metadata, view)
        self._host.catalog.commit(batch)
        return operation


def _check_subset(view: Message) -> None:
    if not view.HasField("subset_view"):
        raise InvalidArgument("authorized_view.subset_view must be set.")
    if view.subset_view.ByteSize() > MAX_SUBSET_BYTES:
        raise InvalidArgument(f"authorized_view.subset_view may be at most {MAX_SUBSET_BYTES >> 10} KiB.")
    families = view.subset_view.family_subsets.values()
    if sum(len(family.qualifier_prefixes) for family in families) > MAX_QUALIFIER_PREFIXES:
        raise InvalidArgument(f"An authorized view may have at most {MAX_QUALIFIER_PREFIXES} qualifier_prefixes.")


def _response_view(request: Message) -> int:
    if request.view not in admin.AuthorizedView.ResponseView.values():
        raise InvalidArgument(f"view {request.view} is none of NAME_ONLY, BASIC and FULL.")
    return int(request.view)


def _describe(view: Message, response_view: int) -> Message:
    if response_view == admin.AuthorizedView.NAME_ONLY:
        return admin.AuthorizedView(name=view.name)
    if response_view == admin.AuthorizedView.BASIC:
        view.ClearField("subset_view")
    return view
