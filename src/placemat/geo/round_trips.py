"""A user's own round-trip times, read from a TOML file of milliseconds by origin and destination.

[europe-west1]
us-east4 = 95
"""

import math
import tomllib
from pathlib import Path

from placemat.geo.regions import check_region
from placemat.runtime.errors import InvalidArgument


def read_round_trips(path: Path) -> dict[tuple[str, str], float]:
    """A time holds in both directions, unless the file gives the other too."""
    try:
        given = _pairs(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise InvalidArgument(f"Cannot read the round-trip table {path}: {error.strerror}.") from error
    except (ValueError, InvalidArgument) as error:
        raise InvalidArgument(f"The round-trip table {path} is invalid: {error}") from error
    return {(destination, origin): ms for (origin, destination), ms in given.items()} | given


def _pairs(table: dict[str, object]) -> dict[tuple[str, str], float]:
    pairs = {}
    for origin, row in table.items():
        if not isinstance(row, dict):
            raise InvalidArgument(f"{origin} must be under a heading that names a region, such as [europe-west1].")
        for destination, ms in row.items():
            if type(ms) not in (int, float) or not 0 <= ms < math.inf:
                raise InvalidArgument(f"{origin}.{destination} must be a number of milliseconds, 0 or more.")
            pairs[check_region(origin), check_region(destination)] = float(ms)
    return pairs
