"""What the console, the shell and the metrics are told of instances, links and the latest call."""

from functools import partial

from placemat.bigtable.instances import Instances
from placemat.bigtable.replication.link import Link
from placemat.bigtable.tables import Tables
from placemat.geo.regions import round_trip_ms
from placemat.rpc.control import Control
from placemat.rpc.control_requests import ListTargets, Target
from placemat.rpc.status_requests import CallTrace, Hop, LastCall, LinkStatus, ListLinks


def add_status(control: Control, instances: Instances, tables: Tables) -> None:
    control.on(ListTargets, lambda _: [Target(instance.name, "bigtable") for instance in instances.all()])
    control.on(ListLinks, lambda _: _list_links(instances, tables))
    control.on(LastCall, partial(_last_call, instances))


def _list_links(instances: Instances, tables: Tables) -> list[LinkStatus]:
    return [
        _link_status(table.name, link)
        for instance in list(instances.all())
        if len(instance.record.clusters) > 1
        for name, _ in list(tables.schemas(instance.name))
        if (table := tables.find(instance.name, name.rpartition("/")[2]))
        for link in table.replication.links
    ]


def _link_status(table_name: str, link: Link) -> LinkStatus:
    now_micros = link.source.clock.now_micros()
    since_micros = link.unsent_since_micros(now_micros)
    lag_seconds = (now_micros - since_micros) / 1e6 if since_micros else None
    return LinkStatus(table_name, link.source.cluster.id, link.target.cluster.id, link.is_cut, lag_seconds)


def _last_call(instances: Instances, request: LastCall) -> CallTrace | None:
    instance = next((one for one in instances.all(request.target) if one.name == request.target), None)
    if instance is None or instance.last_call is None:
        return None
    call, cluster = instance.last_call
    if not request.means(call):
        return None
    region = call.region or instance.record.clusters[0].region
    milliseconds = round_trip_ms(region, cluster.region)
    method = (call.header(b":path") or b"").rpartition(b"/")[2].decode()
    return CallTrace(method, region, milliseconds, [Hop(0, region, cluster.region, milliseconds, "call", cluster.id)])
