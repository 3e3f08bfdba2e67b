"""Google Cloud's regions, and the network round-trip time between any two.

Times between 17 of the regions are measured. They are medians from Google Cloud's Performance Dashboard, captured on
2023-11-27 and published by the Caribou project (github.com/ubc-cirrus-lab/caribou, commit 84ed945b). They are times
between virtual machines, not the latencies of any database. Every other pair is an estimate from distance.
"""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import lru_cache
from math import asin, cos, radians, sin, sqrt
from typing import Any, TypeVar, cast

from placemat.runtime.errors import InvalidArgument

F = TypeVar("F", bound=Callable[..., Any])

# From the row's region to the column's, which come in the order of the rows. The two directions may differ.
_MEASURED_MS: dict[str, tuple[float, ...]] = {
    "us-central1":          (0.4, 8.9,  31,  23,  38,  46, 103, 110, 102, 124, 155, 144, 219, 205, 173, 136, 148),
    "us-central2":          (8.8, 0.2,  28,  28,  43,  37, 107, 114, 106, 129, 164, 136, 224, 196, 174, 136, 153),
    "us-east1":             ( 31,  28, 0.2,  11,  64,  59,  91,  98, 101, 113, 185, 158, 209, 218, 195, 119, 138),
    "us-east4":             ( 23,  28,  11, 0.3,  55,  63,  80,  87,  87, 102, 173, 143, 198, 213, 192, 114, 127),
    "us-west1":             ( 37,  43,  64,  55, 0.2,  24, 134, 145, 134, 157, 119,  88, 214, 156, 137, 169, 181),
    "us-west2":             ( 46,  37,  59,  63,  24, 0.4, 143, 150, 149, 165, 127, 100, 221, 159, 137, 159, 190),
    "europe-west1":         (103, 107,  91,  80, 134, 143, 0.3, 7.4, 7.1,  31, 213, 223, 124, 168, 256, 193,  53),
    "europe-west3":         (109, 114,  98,  87, 142, 150, 7.5, 0.4, 7.1,  33, 205, 229, 135, 160, 249, 200,  54),
    "europe-west4":         (102, 106,  98,  87, 134, 149, 7.7, 7.1, 0.2,  31, 212, 221, 141, 171, 257, 200,  59),
    "europe-north1":        (124, 129, 113, 102, 157, 165,  31,  33,  31, 0.2, 238, 245, 170, 190, 293, 216,  86),
    "asia-east1":           (155, 164, 185, 173, 119, 127, 213, 205, 213, 238, 0.2,  37, 108,  51, 130, 285, 197),
    "asia-northeast1":      (144, 136, 159, 143,  88, 100, 224, 229, 221, 245,  37, 0.3, 132,  73, 106, 257, 222),
    "asia-south1":          (219, 224, 209, 198, 214, 221, 124, 136, 141, 170, 108, 132, 0.2,  59, 151, 315,  91),
    "asia-southeast1":      (227, 196, 237, 212, 156, 159, 167, 159, 183, 190,  49,  73,  59, 0.2,  92, 319, 149),
    "australia-southeast1": (174, 174, 195, 192, 136, 137, 256, 249, 262, 293, 130, 106, 151,  92, 0.3, 294, 241),
    "southamerica-east1":   (136, 136, 119, 114, 169, 159, 193, 200, 200, 216, 285, 257, 314, 319, 294, 0.4, 242),
    "me-west1":             (148, 153, 138, 127, 181, 190,  53,  54,  59,  86, 197, 222,  91, 149, 241, 242, 0.4),
}  # fmt: skip

# Degrees north and east.
LOCATIONS = {
    "africa-south1": (-26.2, 28.0),
    "asia-east1": (24.1, 120.5),
    "asia-east2": (22.3, 114.2),
    "asia-northeast1": (35.7, 139.7),
    "asia-northeast2": (34.7, 135.5),
    "asia-northeast3": (37.6, 127.0),
    "asia-south1": (19.1, 72.9),
    "asia-south2": (28.6, 77.2),
    "asia-southeast1": (1.3, 103.7),
    "asia-southeast2": (-6.2, 106.8),
    "asia-southeast3": (13.8, 100.5),
    "australia-southeast1": (-33.9, 151.2),
    "australia-southeast2": (-37.8, 145.0),
    "europe-central2": (52.2, 21.0),
    "europe-north1": (60.6, 27.2),
    "europe-north2": (59.3, 18.1),
    "europe-southwest1": (40.4, -3.7),
    "europe-west1": (50.5, 3.8),
    "europe-west2": (51.5, -0.1),
    "europe-west3": (50.1, 8.7),
    "europe-west4": (53.4, 6.8),
    "europe-west6": (47.4, 8.5),
    "europe-west8": (45.5, 9.2),
    "europe-west9": (48.9, 2.4),
    "europe-west10": (52.5, 13.4),
    "europe-west12": (45.1, 7.7),
    "me-central1": (25.3, 51.5),
    "me-central2": (26.4, 50.1),
    "me-west1": (32.1, 34.8),
    "northamerica-northeast1": (45.5, -73.6),
    "northamerica-northeast2": (43.7, -79.4),
    "northamerica-south1": (20.6, -100.4),
    "southamerica-east1": (-23.5, -46.8),
    "southamerica-west1": (-33.4, -70.7),
    "us-central1": (41.3, -95.9),
    "us-central2": (36.2, -95.3),
    "us-east1": (33.2, -80.0),
    "us-east4": (39.0, -77.5),
    "us-east5": (40.0, -83.0),
    "us-south1": (32.8, -96.8),
    "us-west1": (45.6, -121.2),
    "us-west2": (34.1, -118.2),
    "us-west3": (40.8, -111.9),
    "us-west4": (36.2, -115.1),
}

REGIONS = tuple(LOCATIONS)

_EARTH_RADIUS_KM = 6371
_WITHIN_REGION_MS = 0.3
# A line that fits the measured pairs which have a direct cable.
_LEAVING_REGION_MS = 2.0
_MS_PER_KM = 0.014

_given_ms: dict[tuple[str, str], float] = {}
_cache_clearers: list[Callable[[], None]] = []


def check_region(name: str) -> str:
    """Return `name` if it is a region."""
    if name not in LOCATIONS:
        similar = get_close_matches(name[:64].lower(), REGIONS, n=1)
        hint = f"Did you mean {similar[0]}?" if similar else "Use a Google Cloud region, such as europe-west1."
        raise InvalidArgument(f"Unknown region {name[:64]!r}. {hint}")
    return name


def is_estimated(origin: str, destination: str) -> bool:
    """Whether the time between these regions comes from their distance rather than from a measurement."""
    return origin not in _MEASURED_MS or destination not in _MEASURED_MS


def use_round_trips(times_ms: Mapping[tuple[str, str], float]) -> None:
    """Replace some pairs' times for this whole process. The others go back to the built-in ones."""
    _given_ms.clear()
    _given_ms.update(times_ms)
    for clear in _cache_clearers:
        clear()


def cost_cache(size: int | None) -> Callable[[F], F]:
    """An `lru_cache` for what follows from round-trip times, which is emptied when they change."""

    def decorate(function: F) -> F:
        cached = lru_cache(size)(function)
        _cache_clearers.append(cached.cache_clear)
        return cast(F, cached)

    return decorate


@cost_cache(None)
def round_trip_ms(origin: str, destination: str) -> float:
    if (origin, destination) in _given_ms:
        return _given_ms[origin, destination]
    if is_estimated(check_region(origin), check_region(destination)):
        return _estimate_ms(origin, destination)
    return float(_MEASURED_MS[origin][list(_MEASURED_MS).index(destination)])


def _estimate_ms(origin: str, destination: str) -> float:
    """Cables make detours, so start from the nearest measured pair and correct for the difference in distance."""
    if origin == destination:
        return _WITHIN_REGION_MS
    near_origin, near_destination = _nearest_measured(origin), _nearest_measured(destination)
    distance_km = _distance_km(origin, destination)
    extra_km = distance_km - _distance_km(near_origin, near_destination)
    by_analogy_ms = round_trip_ms(near_origin, near_destination) + extra_km * _MS_PER_KM
    return round(max(by_analogy_ms, _LEAVING_REGION_MS + distance_km * _MS_PER_KM), 1)


def _nearest_measured(region: str) -> str:
    return min(_MEASURED_MS, key=lambda measured: _distance_km(region, measured))


def _distance_km(origin: str, destination: str) -> float:
    north_a, east_a, north_b, east_b = map(radians, (*LOCATIONS[origin], *LOCATIONS[destination]))
    haversine = sin((north_b - north_a) / 2) ** 2 + cos(north_a) * cos(north_b) * sin((east_b - east_a) / 2) ** 2
    return 2 * _EARTH_RADIUS_KM * asin(sqrt(haversine))
