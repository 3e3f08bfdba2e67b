"""`placemat migrate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context

from placemat.cli import options
from placemat.server.settings import StoreUrl


def migrate(
    context: Context,
    source: Annotated[str, Argument(help="A data folder, or a PostgreSQL URL.")],
    target: Annotated[str, Argument(help="An empty folder, or the URL of a database with no Placemat data.")],
    config: options.Config = None,
) -> None:
    """Copy everything from a data folder to a PostgreSQL database, or back, and verify the copy.

    Stop the servers first. The source is left as it is. The [stores] of placemat.toml apply.

    \b
    Example:
      placemat migrate placemat-data postgresql://placemat@localhost/placemat
    """
    from rich.console import Console
    from rich.filesize import decimal

    from placemat.server import migration

    place_stores = {place: StoreUrl(url) for place, url in (options.file_setting(context, "stores") or {}).items()}
    source_home, target_home = (StoreUrl(text) if "://" in text else Path(text) for text in (source, target))
    with Console(stderr=True).status("Starting") as status:
        copies = migration.migrate(
            source_home,
            target_home,
            place_stores,
            lambda action, store, size_bytes: status.update(f"{action} {store}: {decimal(size_bytes)}"),
        )
    for copy in copies:
        print(f"{copy.store}: {copy.entries:,} entries, {decimal(copy.size_bytes)}")
    print(f"Copied and verified {len(copies)} stores.")
