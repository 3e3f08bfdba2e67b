"""The server's side of `placemat backup`. It streams the copy to its caller, and writes nothing itself."""

from collections.abc import Iterator
from functools import partial

from placemat.rpc.call import Call
from placemat.rpc.control_requests import CONTROL_SERVICE
from placemat.rpc.router import Method, Router
from placemat.runtime.errors import Unimplemented
from placemat.storage.archive import to_frames
from placemat.storage.catalog import places_of_stores
from placemat.storage.moving import Source
from placemat.storage.sqlite.folder import DataFolder
from placemat.storage.stores import Stores

BACKUP_PATH = f"/{CONTROL_SERVICE}/Backup"


def add_backup(router: Router, stores: Stores) -> None:
    router.methods[BACKUP_PATH.encode()] = Method(partial(_back_up, stores), None, True)


def _back_up(stores: Stores, request: bytes, call: Call) -> Iterator[bytes]:
    if not isinstance(stores, DataFolder):
        raise Unimplemented(
            "Backing up a server on PostgreSQL is not implemented. Use PostgreSQL's own backups, such as pg_dump."
        )
    with stores.frozen() as frozen:
        # Only a store that has since been dropped can lack its place, and no store ever changes it.
        places = places_of_stores(stores)
        yield from to_frames([Source(store.name, places.get(store.name, ""), store.pages()) for store in frozen])
