"""The stores of a deployment: in its main engine, or in the engine that the settings give for their place."""

from collections.abc import Mapping

from placemat.runtime.errors import DataLoss, FailedPrecondition
from placemat.storage.postgres.engine import Engine
from placemat.storage.postgres.servers import Servers
from placemat.storage.postgres.store import PostgresStore
from placemat.storage.postgres.urls import connection_options
from placemat.storage.store import AFTER_EVERY_KEY, Store, delete_gradually

_MAIN = ""


class PostgresStores:
    """Joins the servers that use the engine at `url`, as the one at `address`, for one tenure.

    `place_urls` is by the full or the short name of a Bigtable cluster or a Spanner instance partition.
    """

    def __init__(self, url: str, place_urls: Mapping[str, str], address: str, lease_seconds: float) -> None:
        self._engines = {_MAIN: Engine("the store", connection_options(url, "the store"))}
        for place, place_url in place_urls.items():
            self._engines[place] = Engine(place, connection_options(place_url, f"the store of {place}"))
        self._open: dict[str, PostgresStore] = {}
        self._main = self._engines[_MAIN]
        deployment, self.tenure = self._main.join(address)
        for engine in self._engines.values():
            engine.open(deployment, self.tenure, lease_seconds)
        self.servers = Servers(self._main, self.tenure, lease_seconds)

    def names(self) -> list[str]:
        return sorted(name for (name,) in self._main.read("SELECT name FROM placemat.stores"))

    def sizes_bytes(self) -> dict[str, int]:
        return {place or "main": engine.size_bytes() for place, engine in self._engines.items()}

    def create(self, name: str, place: str = "") -> Store:
        settings = [setting for setting in self._engines if f"/{place}".endswith(f"/{setting}")]
        setting = max(settings, key=len, default=_MAIN)
        # Two servers that start on an empty engine both make the catalog, so a store that exists is no error.
        [(store_id,)] = self._main.write(
            "INSERT INTO placemat.stores (name, place, setting) VALUES ($1, $2, $3) "
            "ON CONFLICT (name) DO UPDATE SET place = excluded.place RETURNING id",
            name,
            place,
            setting,
        )
        self._engines[setting].write(
            "INSERT INTO placemat.stores VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING", store_id, name, place, setting
        )
        return self.open(name)

    def open(self, name: str) -> PostgresStore:
        if name not in self._open:
            engine = self._engine_of(name)
            rows = [] if engine is None else engine.read("SELECT id, place FROM placemat.stores WHERE name = $1", name)
            if engine is None or not rows:
                raise DataLoss(f"Store {name} is missing from the engine of {(engine or self._main).label}.")
            self._open.setdefault(name, PostgresStore(name, rows[0][0], rows[0][1], engine))
        return self._open[name]

    def remove(self, name: str) -> None:
        if (engine := self._engine_of(name)) is None:
            return
        if store := self._open.pop(name, None):
            store.close()
        for (store_id,) in engine.read("SELECT id FROM placemat.stores WHERE name = $1", name):
            delete_gradually(PostgresStore(name, store_id, "", engine), b"", AFTER_EVERY_KEY)
        for holder in dict.fromkeys([engine, self._main]):
            holder.write("DELETE FROM placemat.stores WHERE name = $1", name)

    def hang_up(self) -> None:
        for engine in self._engines.values():
            engine.hang_up()

    def close(self) -> None:
        for store in self._open.values():
            store.close()
        self.servers.leave()
        for engine in self._engines.values():
            engine.close()

    def _engine_of(self, name: str) -> Engine | None:
        """None if there is no such store."""
        rows = self._main.read("SELECT setting FROM placemat.stores WHERE name = $1", name)
        if not rows:
            return None
        [(setting,)] = rows
        if setting not in self._engines:
            raise FailedPrecondition(f"Store {name} is kept apart: give a URL for {setting!r} under [stores].")
        return self._engines[setting]
