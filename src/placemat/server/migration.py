"""Moves a deployment between a data folder and an engine, while no server uses either."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

import uvloop

from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition
from placemat.server.settings import Settings, StoreUrl
from placemat.storage.moving import Copied, Progress, copy_stores, finish_copy
from placemat.storage.sqlite.folder import DataFolder
from placemat.storage.stores import Stores

Home = Path | StoreUrl


def migrate(source: Home, target: Home, place_stores: Mapping[str, StoreUrl], progress: Progress) -> list[Copied]:
    """`place_stores` belongs to the target if that is an engine, and otherwise to the source."""
    if isinstance(source, Path) and not source.is_dir():
        raise FailedPrecondition(f"There is no data folder at {source}.")

    def run() -> list[Copied]:
        with ExitStack() as at_end:
            checks: list[Callable[[], None]] = []

            def enter(home: Home, places: Mapping[str, StoreUrl]) -> Stores:
                if isinstance(home, Path):
                    return at_end.enter_context(closing(DataFolder(home)))
                from placemat.server.fleet.member import open_engines
                from placemat.storage.postgres.servers import SERVES_NOTHING

                settings = Settings(data=None, store=home, place_stores=places)
                engines = at_end.enter_context(closing(open_engines(settings, SERVES_NOTHING)))
                checks.append(engines.servers.sole_use())
                return engines

            origin = enter(source, place_stores if isinstance(target, Path) else {})
            destination = enter(target, place_stores)
            copies = copy_stores(origin, destination, progress)
            for check in checks:
                check()
            finish_copy(destination)
            return copies

    with closing(uvloop.new_event_loop()) as loop:
        return fibers.run(loop, run)
