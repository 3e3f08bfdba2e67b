"""`placemat costs`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option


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
    from placemat.spanner.admin.instances import MAX_PARTITIONS
    from placemat.spanner.advice.comparison import CALLS, compare

    if unknown := [name for name in configs if name not in CONFIGS]:
        raise BadParameter(f"Unknown instance config {unknown[0]!r}. Use one such as nam3 or regional-europe-west1.")
    if len(configs) > MAX_PARTITIONS:
        raise BadParameter(f"An instance has at most {MAX_PARTITIONS} partitions.")
    if round_trips is not None:
        use_round_trips(read_round_trips(round_trips))
    replicas = [CONFIGS[name] for name in configs]
    regions = [*dict.fromkeys(map(check_region, region or [each.leader for each in replicas]))]
    line = f"{{:<10}}{{:<24}}{{:<{max(map(len, regions)) + 1}}}{'{:>11}' * len(CALLS)}".format
    print(line("key", "index", "caller", *CALLS))
    for key, kind, caller, costs_ms in compare(replicas, regions):
        print(line(*((key, kind) if caller == regions[0] else ("", "")), caller, *costs_ms))
