"""`placemat costs`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from placemat.runtime.errors import StatusError


def costs(
    configs: Annotated[
        list[str],
        Argument(metavar="CONFIG...", help="The instance's config, and then that of each further instance partition."),
    ],
    region: Annotated[
        list[str] | None, Option(metavar="NAME", help="Where callers are. By default, each config's leader.")
    ] = None,
    round_trips: Annotated[
        Path | None,
        Option(metavar="FILE", help="A TOML file of round-trip times to use in place of the built-in ones."),
    ] = None,
) -> None:
    """Compare the kinds of Spanner index by their network time, in milliseconds. It needs no server."""
    from placemat.geo.regions import check_region, use_round_trips
    from placemat.geo.replicas import CONFIGS
    from placemat.geo.round_trips import read_round_trips
    from placemat.spanner.advice.comparison import CALLS, compare

    _check_configs(configs)
    if round_trips is not None:
        use_round_trips(read_round_trips(round_trips))
    replicas = [CONFIGS[name] for name in configs]
    regions = [*dict.fromkeys(map(check_region, region or [each.leader for each in replicas]))]
    line = f"{{:<10}}{{:<24}}{{:<{max(map(len, regions)) + 1}}}{'{:>11}' * len(CALLS)}".format
    print(line("key", "index", "caller", *CALLS))
    for key, kind, caller, costs_ms in compare(replicas, regions):
        print(line(*((key, kind) if caller == regions[0] else ("", "")), caller, *costs_ms))


def _check_configs(names: list[str]) -> None:
    """Refuse a set-up that the server would. The further partitions are numbered from 1."""
    from placemat.geo.replicas import CONFIGS
    from placemat.spanner.admin.configs import Config
    from placemat.spanner.admin.instances import check_fits
    from placemat.spanner.schema.model import DEFAULT_PARTITION

    if unknown := [name for name in names if name not in CONFIGS]:
        raise BadParameter(f"Unknown instance config {unknown[0]!r}. Use one such as nam3 or regional-europe-west1.")
    own, *further = (Config(name, name, name) for name in names)
    partitions = {DEFAULT_PARTITION: own}
    for number, config in enumerate(further, 1):
        try:
            check_fits(config, partitions)
        except StatusError as error:
            raise BadParameter(error.message) from None
        partitions[str(number)] = config
