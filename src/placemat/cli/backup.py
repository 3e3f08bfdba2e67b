"""`placemat backup` and `placemat restore`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from placemat.cli.endpoint import DEFAULT_ENDPOINT, Endpoint


def backup(
    file: Annotated[Path, Argument(help="The file to write, which must not exist.")],
    endpoint: Endpoint = DEFAULT_ENDPOINT,
) -> None:
    """Copy everything that a running server holds, as it is at one moment, into a file.

    \b
    Example:
      placemat backup monday.placemat
    """
    from rich.filesize import decimal

    from placemat.cli.remote import channel_to
    from placemat.server.backup import BACKUP_PATH
    from placemat.server.backup_files import save

    with channel_to(endpoint) as channel:
        store_count = save(channel.call(BACKUP_PATH, b"", {}), file)
    print(f"Backed up {store_count} stores to {file}: {decimal(file.stat().st_size)}.")


def restore(
    file: Annotated[Path, Argument(help="A file that `placemat backup` wrote.")],
    folder: Annotated[Path, Argument(help="The data folder to make, which must be new or empty.")],
) -> None:
    """Make a data folder from a backup, and verify it. No server need be running.

    \b
    Example:
      placemat restore monday.placemat placemat-data
    """
    from placemat.server import backup_files

    print(f"Restored and verified {len(backup_files.restore(file, folder))} stores in {folder}.")
