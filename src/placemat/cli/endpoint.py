"""How a command names a running server, and something in it. `remote` makes the connection, and is slow to import."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from placemat.server.settings import DEFAULT_HOST, DEFAULT_PORTS, EMULATOR_VARIABLES

if TYPE_CHECKING:
    from placemat.testing.controls import Controls

DEFAULT_ENDPOINT = f"{DEFAULT_HOST}:{DEFAULT_PORTS[0]}"

Endpoint = Annotated[
    str, Option(metavar="HOST:PORT", envvar=["PLACEMAT_ENDPOINT", *EMULATOR_VARIABLES], help="The server to ask.")
]
Target = Annotated[
    str, Argument(help="A Spanner database or a Bigtable instance: its full name, or an unambiguous end of it.")
]


def connect(endpoint: str) -> "Controls":
    from placemat.cli.remote import Remote

    return Remote(endpoint)
