"""The options of the commands that run a server, and the file `placemat.toml`.

An option is defined once, as a parameter of `serve`. Its variable and its key in the file follow from its name, and
the file is checked against its annotation. Typer gives a flag precedence over a variable, and both over the file.
"""

from pathlib import Path
from typing import Annotated, Any, get_type_hints

from typer import Context, Option

from placemat.rpc.limits import Limits
from placemat.server.settings import Latency

CONFIG_FILE = Path("placemat.toml")
FROM_VARIABLES: dict[str, Any] = {"auto_envvar_prefix": "PLACEMAT"}
_NOT_IN_FILE = ("context", "config", "return")


def _read_config(context: Context, given: Path | None) -> None:
    if context.resilient_parsing or (given is None and not CONFIG_FILE.exists()):
        return
    from placemat.cli.serve import serve
    from placemat.server.files import TomlFile

    kinds = {name.replace("_", "-"): kind for name, kind in get_type_hints(serve).items() if name not in _NOT_IN_FILE}
    file = TomlFile(given or CONFIG_FILE)
    settings = file.convert_table(kinds | {"stores": dict[str, str], "limits": Limits}, file.values)
    context.default_map = {key.replace("-", "_"): value for key, value in settings.items()}


def file_setting(context: Context, key: str) -> Any:
    """A setting that only the file can give."""
    return (context.default_map or {}).get(key)


Config = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        is_eager=True,
        callback=_read_config,
        help=f"Read settings from this file.  [default: ./{CONFIG_FILE}]",
    ),
]
Init = Annotated[
    list[Path] | None,
    Option(metavar="PATH", help="First apply this SQL file, TOML file or folder of them. May be repeated."),
]
LatencyOption = Annotated[Latency, Option(help="Only report each call's modelled network time, or spend it too.")]
RoundTrips = Annotated[Path | None, Option(metavar="FILE", help="Your own times between regions, in TOML.")]
Strict = Annotated[bool, Option(show_default=False, help="Be the service at its least forgiving.")]
Verbose = Annotated[bool, Option("--verbose/--quiet", "-v", show_default=False, help="Log each call.")]
