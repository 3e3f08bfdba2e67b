"""Where a database's tables and indexes are kept, and where its latest call went."""

from msgspec.structs import astuple, replace

from placemat.rpc.control import Control
from placemat.rpc.status_requests import (
    CallTrace,
    DatabaseTopology,
    Hop,
    LastCall,
    PlacementSite,
    Topology,
    Whereabouts,
)
from placemat.spanner.admin.databases import Databases
from placemat.spanner.data.layout import Home, Keyspace


def add_whereabouts(control: Control, databases: Databases) -> None:
    control.on(Topology, lambda request: _topology(databases, request.database))
    control.on(LastCall, lambda request: _last_call(databases, request))


def _topology(databases: Databases, name: str) -> DatabaseTopology | None:
    if name not in databases.names():
        return None
    layout = databases.open(name).transactions.strong_snapshot().layout
    objects = []
    for table in layout.schema.tables.values():
        objects.append(_whereabouts(layout.rows(table), "placed table" if table.placed else "table"))
        for index in layout.schema.indexes_on(table):
            kind = "foreign-key" if index.managed else index.kind.value.lower()
            objects.append(_whereabouts(layout.entries(index), f"{kind} index"))
    return DatabaseTopology(list(map(_site, layout.homes)), objects)


def _site(home: Home) -> PlacementSite:
    replicas = home.site.replicas
    roles = map(list, (replicas.read_write, replicas.witnesses, replicas.read_only))
    return PlacementSite(home.name, home.site.partition, *roles)


def _whereabouts(keyspace: Keyspace, kind: str) -> Whereabouts:
    return Whereabouts(keyspace.name, kind, keyspace.table.name, [home.site.partition for home in keyspace.shards])


def _last_call(databases: Databases, request: LastCall) -> CallTrace | None:
    last_call = next((each.last_call for each in databases.opened() if each.name == request.target), None)
    if last_call is None or not request.means(last_call[2]):
        return None
    ledger, subject, _ = last_call
    hops = [
        Hop(*astuple(replace(trip, start_ms=start_ms + trip.start_ms)))
        for start_ms, route in ledger.routes
        for trip in route.trips
    ]
    summary = subject if isinstance(subject, str) else subject.text or "commit"
    return CallTrace(summary, ledger.region, ledger.network_ms, hops)
