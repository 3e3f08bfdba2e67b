"""Applies the init to Bigtable."""

import re
from functools import partial
from typing import Any

from placemat.client.bigtable import BigtableSession
from placemat.client.channel import Caller
from placemat.client.statements import tokens
from placemat.client.targets import Target
from placemat.rpc.messages import Message
from placemat.rpc.services import BIGTABLE_INSTANCE_ADMIN, TABLE_ADMIN
from placemat.runtime.errors import InvalidArgument, NotFound
from placemat.server.init.description import AppProfile, BigtableInstance, Family, Table
from placemat.server.init.journal import Journal, blaming, refuse_change
from placemat.server.init.reading import DataFile, Described, Origin
from placemat.sql.dialect import Dialect

_AGE = re.compile(r"(\d{1,9}) ?([smhd])")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_AGGREGATORS = {"sum": "sum", "min": "min", "max": "max", "hll": "hllpp_unique_count"}


def apply_bigtable(caller: Caller, journal: Journal, instance: Described[BigtableInstance]) -> None:
    details, origin, maker = instance.details, instance.origin, _Maker(caller, journal, instance.name)
    if details.clusters:
        with blaming(origin):
            maker.instance(details.clusters)
    for cluster_id, location in details.clusters.items():
        with blaming(origin.under("clusters", cluster_id)):
            maker.cluster(cluster_id, location)
    for profile_id, profile in details.app_profiles.items():
        with blaming(origin.under("app_profiles", profile_id)):
            maker.app_profile(profile_id, profile)
    for table_id, table in details.tables.items():
        maker.table(table_id, table, origin.under("tables", table_id))
    for view_id, query in details.materialized_views.items():
        with blaming(origin.under("materialized_views", view_id)):
            maker.materialized_view(view_id, query)
    for view_id, query in details.logical_views.items():
        with blaming(origin.under("logical_views", view_id)):
            maker.logical_view(view_id, query)


class _Maker:
    """Makes the parts of one instance."""

    def __init__(self, caller: Caller, journal: Journal, instance: str) -> None:
        self._caller = caller
        self._journal = journal
        self._instance = instance
        self._project, _, self._instance_id = instance.partition("/instances/")
        self._call = partial(caller.call, BIGTABLE_INSTANCE_ADMIN)
        self._complete = partial(caller.complete, BIGTABLE_INSTANCE_ADMIN)

    def instance(self, locations: dict[str, str]) -> None:
        try:
            self._call("GetInstance", name=self._instance)
        except NotFound:
            self._complete(
                "CreateInstance",
                parent=self._project,
                instance_id=self._instance_id,
                instance={"display_name": self._instance_id[:30].ljust(4)},
                clusters={cluster_id: self._cluster(location) for cluster_id, location in locations.items()},
            )

    def cluster(self, cluster_id: str, location: str) -> None:
        name, cluster = f"{self._instance}/clusters/{cluster_id}", self._cluster(location)
        self._journal.ensure(
            name,
            cluster,
            partial(self._call, "GetCluster", name=name),
            partial(self._complete, "CreateCluster", parent=self._instance, cluster_id=cluster_id, cluster=cluster),
            lambda present: refuse_change("location", present.location, cluster["location"]),
        )

    def app_profile(self, profile_id: str, profile: AppProfile) -> None:
        name, routing = f"{self._instance}/appProfiles/{profile_id}", _routing(profile)
        request = {"app_profile": {"name": name, **routing}, "ignore_warnings": True}
        self._journal.ensure(
            name,
            profile,
            partial(self._call, "GetAppProfile", name=name),
            partial(self._call, "CreateAppProfile", parent=self._instance, app_profile_id=profile_id, **request),
            lambda _: self._complete("UpdateAppProfile", update_mask={"paths": list(routing)}, **request),
        )

    def table(self, table_id: str, table: Table, origin: Origin) -> None:
        name, call = f"{self._instance}/tables/{table_id}", partial(self._caller.call, TABLE_ADMIN)
        with blaming(origin):
            create = partial(call, "CreateTable", parent=self._instance, table_id=table_id)
            self._journal.ensure(name, None, partial(call, "GetTable", name=name), create, lambda _: None)
        for family_id, family in table.families.items():
            with blaming(origin.under("families", family_id)):
                self._family(name, family_id, family)
        with (
            blaming(origin.under("load")),
            BigtableSession(self._caller.channel, Target(self._instance, Dialect.BIGTABLE)) as session,
        ):
            for load in table.load:
                self._journal.load(name, session, DataFile(table_id, load.file, origin), tuple(load.key), load.family)

    def materialized_view(self, view_id: str, query: str) -> None:
        name = f"{self._instance}/materializedViews/{view_id}"
        request = {"materialized_view_id": view_id, "materialized_view": {"query": query}}
        self._journal.ensure(
            name,
            _spaced(query),
            partial(self._call, "GetMaterializedView", name=name),
            partial(self._complete, "CreateMaterializedView", parent=self._instance, **request),
            lambda present: refuse_change("query", _spaced(present.query), _spaced(query)),
        )

    def logical_view(self, view_id: str, query: str) -> None:
        name = f"{self._instance}/logicalViews/{view_id}"
        view = {"name": name, "query": query}
        self._journal.ensure(
            name,
            _spaced(query),
            partial(self._call, "GetLogicalView", name=name),
            partial(
                self._complete, "CreateLogicalView", parent=self._instance, logical_view_id=view_id, logical_view=view
            ),
            lambda _: self._complete("UpdateLogicalView", logical_view=view, update_mask={"paths": ["query"]}),
        )

    def _family(self, table: str, family_id: str, family: Family) -> None:
        call, described = partial(self._caller.call, TABLE_ADMIN), _column_family(family)

        def get() -> Message:
            families = call("GetTable", name=table).column_families
            if family_id not in families:
                raise NotFound(f"Column family not found: {family_id}")
            return families[family_id]

        def modify(**modification: Any) -> None:
            call("ModifyColumnFamilies", name=table, modifications=[{"id": family_id, **modification}])

        def reconcile(present: Message) -> None:
            aggregator = present.value_type.aggregate_type.WhichOneof("aggregator")
            refuse_change("aggregate", aggregator, _AGGREGATORS.get(family.aggregate or ""))
            modify(update=described)

        self._journal.ensure(f"{table}/{family_id}", family, get, partial(modify, create=described), reconcile)

    def _cluster(self, location: str) -> dict[str, str]:
        zone = location if re.search("-[a-z]$", location) else f"{location}-b"
        return {"location": f"{self._project}/locations/{zone}"}


def _routing(profile: AppProfile) -> dict[str, Any]:
    if profile.cluster is None:
        if profile.transactions:
            raise InvalidArgument("transactions needs a single cluster.")
        return {"multi_cluster_routing_use_any": {"cluster_ids": profile.clusters}}
    if profile.clusters:
        raise InvalidArgument("Give cluster or clusters, not both.")
    return {
        "single_cluster_routing": {"cluster_id": profile.cluster, "allow_transactional_writes": profile.transactions}
    }


def _column_family(family: Family) -> dict[str, Any]:
    rules: list[dict[str, Any]] = [{"max_num_versions": family.max_versions}] if family.max_versions else []
    if family.max_age is not None:
        if not (age := _AGE.fullmatch(family.max_age)):
            raise InvalidArgument(f"max_age must be such as 90s, 30m, 12h or 7d, not {family.max_age!r}.")
        rules.append({"max_age": {"seconds": int(age[1]) * _UNIT_SECONDS[age[2]]}})
    combined = {"union" if family.collect == "either" else "intersection": {"rules": rules}}
    described: dict[str, Any] = {"gc_rule": combined if len(rules) > 1 else rules[0]} if rules else {}
    if family.aggregate:
        input_type: dict[str, Any] = {"int64_type": {"encoding": {"big_endian_bytes": {}}}}
        described["value_type"] = {"aggregate_type": {"input_type": input_type, _AGGREGATORS[family.aggregate]: {}}}
    return described


def _spaced(query: str) -> str:
    """The same whatever its layout and comments."""
    return " ".join(each.text for each in tokens(query, Dialect.BIGTABLE))
