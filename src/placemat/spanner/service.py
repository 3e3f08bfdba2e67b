"""Wires the product together, and registers its services."""

from functools import partial

from placemat.rpc.operations import Operations
from placemat.rpc.router import Router
from placemat.runtime.clock import Clock
from placemat.spanner.admin.registry import Registry
from placemat.spanner.api.data import add_data_service
from placemat.spanner.api.database_admin import DatabaseAdmin, report_migration
from placemat.spanner.api.instance_admin import InstanceAdmin
from placemat.storage.catalog import Catalog


class Spanner:
    def __init__(self, router: Router, catalog: Catalog, operations: Operations, clock: Clock) -> None:
        self.registry = Registry(catalog, operations, clock, partial(report_migration, operations))
        InstanceAdmin(router, self.registry, operations)
        DatabaseAdmin(router, self.registry, operations)
        add_data_service(router, self.registry.databases.open)
