"""Short ways to write rows, run SQL and make indexes, and a view of what a server asks of its stores."""

import datetime
import itertools
import threading
from contextlib import contextmanager

import pytest
from google.cloud import bigtable_v2

import placemat
from placemat.runtime import fibers
from placemat.storage.sqlite.folder import DataFolder
from tests.bigtable.clients import INSTANCE, INSTANCE_ID, Clients

_index_numbers = itertools.count()


def write(clients, table, rows, timestamp=1000):
    """Write `{row key: {"family:qualifier": value}}` in one call. Keys and values are text or bytes."""
    request = bigtable_v2.MutateRowsRequest.pb()(table_name=table.table_name)
    for row_key, cells in rows.items():
        entry = request.entries.add(row_key=_bytes(row_key))
        for column, value in cells.items():
            cell = entry.mutations.add().set_cell
            cell.family_name, qualifier = column.split(":")
            cell.column_qualifier, cell.timestamp_micros, cell.value = qualifier.encode(), timestamp, _bytes(value)
    for response in clients.raw.mutate_rows(bigtable_v2.MutateRowsRequest.wrap(request)):
        assert not any(entry.status.code for entry in type(response).pb(response).entries)


def _bytes(text):
    return text if isinstance(text, bytes) else text.encode()


def select(clients, sql, types=None, **parameters):
    rows = clients.data.execute_query(sql, INSTANCE_ID, parameters=parameters, parameter_types=types)
    return [tuple(value for _, value in row.fields) for row in rows]


def select_quickly(clients, sql, **fields):
    """Like `select`, in one call, and without the client's costly wrappers. Every array is taken for a map."""
    request = bigtable_v2.ExecuteQueryRequest.pb()(instance_name=INSTANCE, query=sql, **fields)
    response_type = bigtable_v2.ExecuteQueryResponse.pb()
    call = clients.channel.unary_stream("/google.bigtable.v2.Bigtable/ExecuteQuery", None, response_type.FromString)
    first, *rest = call(request.SerializeToString())
    data = b"".join(response.results.proto_rows_batch.batch_data for response in rest)
    values = map(_plain, bigtable_v2.ProtoRows.pb().FromString(data).values)
    return list(zip(*[values] * len(first.metadata.proto_schema.columns), strict=True))


def _plain(value):
    match value.WhichOneof("kind"):
        case None:
            return None
        case "timestamp_value":
            return value.timestamp_value.ToDatetime(datetime.UTC)
        case "array_value":
            return dict(map(_plain, entry.array_value.values) for entry in value.array_value.values)
        case field:
            return getattr(value, field)


def start_index(clients, query, view_id=None, **fields):
    """Return a new index's id, and the operation that is creating it."""
    view_id = view_id or f"index{next(_index_numbers)}"
    operation = clients.instances.create_materialized_view(
        parent=INSTANCE, materialized_view_id=view_id, materialized_view={"query": query, **fields}
    )
    return view_id, operation


def create_index(clients, query, view_id=None, **fields):
    view_id, operation = start_index(clients, query, view_id, **fields)
    operation.result()
    return view_id


def view_name(view_id):
    return f"{INSTANCE}/materializedViews/{view_id}"


class Traffic:
    """What the clusters' stores were asked since `reset`. `before_commit` may wait, or raise."""

    def __init__(self):
        self.before_commit = lambda batch: None
        self.reset()

    def reset(self):
        self.entries_read = 0
        self.written = []

    @contextmanager
    def holding(self, matches):
        """Hold up the commits that `matches` picks. The event is set once one is waiting."""
        waiting, released = threading.Event(), threading.Event()

        def hold(batch):
            while matches(batch) and not released.is_set():
                waiting.set()
                fibers.sleep(0.002)

        self.before_commit = hold
        try:
            yield waiting
        finally:
            released.set()


class _WatchedStore:
    is_shared = False

    def __init__(self, store, traffic):
        self.name, self.is_shared, self.close = store.name, store.is_shared, store.close
        self._store, self._traffic = store, traffic

    def get(self, key):
        return self.get_many([key])[0]

    def get_many(self, keys):
        self._traffic.entries_read += len(keys)
        return self._store.get_many(keys)

    def scan(self, *arguments, **named):
        page = self._store.scan(*arguments, **named)
        self._traffic.entries_read += len(page.entries)
        return page

    def commit(self, batch):
        self._traffic.before_commit(batch)
        self._traffic.written += batch.writes
        self._store.commit(batch)


@contextmanager
def watched_server(folder=None):
    """Yield a server of its own, clients for it, and its `Traffic`."""
    traffic, plain_open = Traffic(), DataFolder.open

    def watched_open(stores, name):
        store = plain_open(stores, name)
        return _WatchedStore(store, traffic) if name.startswith("bigtable") else store

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DataFolder, "open", watched_open)
        with placemat.Server(folder) as server, Clients() as clients:
            yield server, clients, traffic
