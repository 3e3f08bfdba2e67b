"""This server as the only user of its stores, which are in a data folder or in memory."""

from contextlib import AbstractContextManager, nullcontext

from placemat.rpc.control import Control
from placemat.rpc.router import Router
from placemat.runtime.clock import Clock
from placemat.server.products import add_products
from placemat.server.settings import Settings
from placemat.storage.catalog import Catalog
from placemat.storage.sqlite.folder import DataFolder


class Alone:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.stores = DataFolder(settings.data, settings.sqlite_vfs)

    def serve(self, router: Router, clock: Clock, adopts_sessions: bool) -> Control:
        control, self._catalog = Control(router), Catalog(self.stores)
        add_products(self._settings, clock, None, router, control, self._catalog, adopts_sessions)
        return control

    def is_well(self) -> bool:
        return True

    def initialising(self) -> AbstractContextManager[Catalog]:
        return nullcontext(self._catalog)

    def close(self) -> None:
        self.stores.close()
