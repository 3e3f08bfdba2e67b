"""Where a target's data is, and where a call went to reach it."""

from msgspec import Struct
from msgspec.structs import replace
from starlette.responses import Response

from placemat.client.channel import Caller
from placemat.rpc.services import BIGTABLE_INSTANCE_ADMIN
from placemat.rpc.status_requests import CallTrace, DatabaseTopology, Hop, LastCall, Topology, Whereabouts
from placemat.web.console.formats import short_id
from placemat.web.console.visit import Visit
from placemat.web.console.world_map import Place, WorldMap, draw


class Journey(Struct, frozen=True):
    """The calls that one statement made."""

    summary: str
    region: str
    network_ms: float
    hops: list[Hop]
    picture: WorldMap


def show(visit: Visit) -> Response:
    places = places_of(visit)
    holders = list(dict.fromkeys(place.holder for place in places))
    if visit.target.dialect.is_spanner:
        objects = _topology(visit).objects
    else:
        with visit.session() as session:
            stored = [relation for relation in session.relations() if relation.kind != "view"]
        objects = [Whereabouts(relation.name, relation.kind, relation.name, holders) for relation in stored]
    traces = visit.caller.ask(LastCall(visit.target.name), CallTrace) if visit.identity.is_administrator else []
    journey = journey_of(traces, places)
    return visit.render(
        "regions",
        journey=journey,
        picture=journey.picture if journey else draw(places, None, []),
        holders={holder: [place for place in places if place.holder == holder] for holder in holders},
        objects=objects,
    )


def places_of(visit: Visit) -> list[Place]:
    """Each replica of each partition, or each cluster."""
    if not visit.target.dialect.is_spanner:
        clusters = clusters_of(visit.caller, visit.target.name)
        return [Place(region, short_id(name), "cluster") for name, region in clusters.items()]
    places = []
    for site in _topology(visit).sites:
        leader, *followers = site.read_write
        roles = {"leader": [leader], "read-write": followers, "read-only": site.read_only, "witness": site.witnesses}
        places += [Place(region, site.partition, role) for role, names in roles.items() for region in names]
    return list(dict.fromkeys(places))


def clusters_of(caller: Caller, instance_name: str) -> dict[str, str]:
    """The region of each cluster, by its full name."""
    clusters = caller.listing(BIGTABLE_INSTANCE_ADMIN, "ListClusters", "clusters", parent=instance_name)
    return {cluster.name: short_id(cluster.location).rpartition("-")[0] for cluster in clusters}


def journey_of(traces: list[CallTrace], places: list[Place]) -> Journey | None:
    if not traces:
        return None
    hops: list[Hop] = []
    total_ms = 0.0
    for trace in traces:
        hops += [replace(hop, start_ms=total_ms + hop.start_ms) for hop in trace.hops]
        total_ms += trace.network_ms
    return Journey(traces[0].summary, traces[0].region, total_ms, hops, draw(places, traces[0].region, hops))


def _topology(visit: Visit) -> DatabaseTopology:
    answers = visit.caller.ask(Topology(visit.target.name), DatabaseTopology)
    return answers[0] if answers else DatabaseTopology([], [])  # It has just been dropped.
