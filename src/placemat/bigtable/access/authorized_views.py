"""Authorized views: their records in the catalog, each of which is the AuthorizedView message itself."""

from collections.abc import Iterator
from functools import lru_cache

from placemat.bigtable import names
from placemat.bigtable.access.subset import Subset
from placemat.bigtable.tables import Table, Tables
from placemat.rpc.host import Host
from placemat.rpc.limits import check_room
from placemat.rpc.messages import Message, Package
from placemat.runtime.errors import AlreadyExists, FailedPrecondition, InvalidArgument, NotFound, Unavailable
from placemat.storage.store import Batch

admin = Package("google.bigtable.admin.v2")

COLLECTION = "authorizedViews"
MAX_VIEWS_PER_INSTANCE = 10_000


class AuthorizedViews:
    """Records change only under `tables.membership`."""

    def __init__(self, host: Host, tables: Tables) -> None:
        self._host = host
        self._tables = tables
        self._records = host.catalog.records("bigtable authorized view", bytes)
        self._subset = lru_cache(256)(self._new_subset)
        tables.deletion_guards.append(self._check_deletable)
        tables.dependents.append(self._delete_all)

    def open(self, name: str) -> tuple[Table, Subset]:
        """What a data call reaches through a view."""
        return self._tables.get(_table_name(name)), self._subset(self._stored(name))

    def check_free(self, name: str) -> None:
        """Raise unless a view of this name may be created."""
        if self._records.get(name) is not None:
            raise AlreadyExists(f"Authorized view already exists: {name}")
        instance_name = names.split_name(_table_name(name), "tables")[0]
        check_room(self._records.items(f"{instance_name}/"), MAX_VIEWS_PER_INSTANCE, "An instance", "authorized views")

    def get(self, name: str) -> Message:
        _table_name(name)
        return admin.AuthorizedView.FromString(self._stored(name))

    def inside(self, resource_name: str, after: str = "") -> Iterator[tuple[str, Message]]:
        """The views of a table, or of an instance."""
        for name, stored in self._records.items(f"{resource_name}/", after):
            yield name, admin.AuthorizedView.FromString(stored)

    def put(self, batch: Batch, view: Message) -> None:
        """Give a view a new etag, and add it to `batch`."""
        view.etag = str(self._host.catalog.new_id())
        self._records.put(batch, view.name, view.SerializeToString())

    def delete(self, batch: Batch, view: Message) -> None:
        _check_unprotected(view, view.name)
        self._records.delete(batch, view.name)
        self._host.operations.forget_under(batch, view.name)
        self._host.iam.forget(batch, view.name)

    def _check_deletable(self, resource_name: str) -> None:
        """A protected view protects its table and its instance too."""
        for _, view in self.inside(resource_name):
            _check_unprotected(view, resource_name)

    def _delete_all(self, batch: Batch, table_name: str) -> None:
        for name, _ in self.inside(table_name):
            self._records.delete(batch, name)

    def _stored(self, name: str) -> bytes:
        stored = self._records.get(name)
        if stored is None:
            raise NotFound(f"Authorized view not found: {name}")
        return stored

    def _new_subset(self, stored: bytes) -> Subset:
        view = admin.AuthorizedView.FromString(stored)

        def check_current() -> None:
            # Clients resume after UNAVAILABLE, and so get the rest of what the view now shows.
            if self._stored(view.name) != stored and self.get(view.name).subset_view != view.subset_view:
                raise Unavailable(f"Authorized view {view.name} has changed since the read began.")

        return Subset(view.subset_view, check_current)


def _table_name(view_name: str) -> str:
    table_name, _, view_id = view_name.rpartition(f"/{COLLECTION}/")
    if not table_name or not view_id or "/" in view_id:
        raise InvalidArgument(f"Invalid name {view_name[:200]!r}: expected a table's name, then /{COLLECTION}/ID.")
    names.split_name(table_name, "tables")
    return table_name


def _check_unprotected(view: Message, doomed_name: str) -> None:
    if view.deletion_protection:
        raise FailedPrecondition(
            f"{doomed_name} cannot be deleted: authorized view {view.name} has deletion protection."
        )
