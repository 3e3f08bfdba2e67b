"""The geometry of the regions' picture: land as dots, a marker and a label for each region, an arc for each hop.

The map is fitted around the regions in use. Each label takes the nearest spot that nothing else has taken.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from math import hypot

from msgspec import Struct

from placemat.geo.regions import LOCATIONS
from placemat.rpc.status_requests import Hop
from placemat.web.console.coastlines import OUTLINES

WIDTH, HEIGHT = 1000, 340

_DOT_SPACING = 7
_COLOURS = 5
# A degree of latitude is drawn this much longer than one of longitude, which is about true where most regions are.
_STRETCH = 1.25
_MAX_PIXELS_PER_DEGREE = 7.0
_MARGIN_X, _MARGIN_Y = 150, 80
_CHARACTER_WIDTH, _LABEL_HEIGHT = 7.2, 30
_SHORTEST_LABELLED_ARC = 110
_ARC_STEPS = 24

_Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""


class Place(Struct, frozen=True):
    region: str
    holder: str
    """The partition or cluster that has a copy there."""
    role: str


class Marker(Struct, frozen=True):
    region: str
    x: float
    y: float
    role: str
    """Empty where there is only the caller."""
    colour: int
    is_caller: bool
    caption: str
    label_x: float
    label_y: float
    label_anchor: str
    """As SVG's `text-anchor`: a label is aligned towards its marker."""


class Arc(Struct, frozen=True):
    path: str
    middle_x: float
    middle_y: float
    label: str
    points: list[tuple[float, float]]
    """Some along its length, for labels to keep clear of."""


class WorldMap(Struct, frozen=True):
    land: str
    """An SVG path of dots."""
    markers: list[Marker]
    arcs: list[Arc]
    colours: dict[str, int]
    """Of each partition or cluster."""
    width: int = WIDTH
    height: int = HEIGHT


class _View(Struct, frozen=True):
    """What is at the centre of the picture, and how large it is drawn."""

    east: float
    north: float
    pixels_per_degree: float

    def point(self, east: float, north: float) -> tuple[float, float]:
        x, y = (east - self.east) * self.pixels_per_degree, (self.north - north) * self.pixels_per_degree * _STRETCH
        return round(WIDTH / 2 + x, 1), round(HEIGHT / 2 + y, 1)


def draw(places: list[Place], caller: str | None, hops: list[Hop]) -> WorldMap:
    named = [
        *(place.region for place in places),
        caller,
        *(end for hop in hops for end in (hop.origin, hop.destination)),
    ]
    locations = {region: LOCATIONS[region] for region in named if region in LOCATIONS}
    view = _fit(list(locations.values()) or list(LOCATIONS.values()))
    points = {region: view.point(east, north) for region, (north, east) in locations.items()}
    trips = {(hop.origin, hop.destination): hop.milliseconds for hop in hops if hop.origin != hop.destination}
    arcs = [_arc(points[origin], points[destination], ms) for (origin, destination), ms in trips.items()]
    colours = {holder: at % _COLOURS for at, holder in enumerate(dict.fromkeys(place.holder for place in places))}

    taken: list[_Box] = [(x - 10, y - 10, x + 10, y + 10) for x, y in points.values()]
    taken += [(arc.middle_x - 34, arc.middle_y - 11, arc.middle_x + 34, arc.middle_y + 11) for arc in arcs if arc.label]
    taken += [(x - 2, y - 2, x + 2, y + 2) for arc in arcs for x, y in arc.points]
    markers = []
    for region, (x, y) in points.items():
        here = [place for place in places if place.region == region]
        caption = ", ".join(["caller"] * (region == caller) + [f"{place.holder} {place.role}" for place in here[:2]])
        box = _free_box(x, y, max(len(region), len(caption) * 0.82) * _CHARACTER_WIDTH, taken)
        taken.append(box)
        role, colour = (here[0].role, colours[here[0].holder]) if here else ("", 0)
        label_x, anchor = (box[0], "start") if box[0] > x else (box[2], "end") if box[2] < x else (x, "middle")
        markers.append(Marker(region, x, y, role, colour, region == caller, caption, label_x, box[1], anchor))
    return WorldMap(_land(view), markers, arcs, colours)


def _fit(locations: list[tuple[float, float]]) -> _View:
    norths, easts = zip(*locations, strict=True)
    fitting_width = (WIDTH - 2 * _MARGIN_X) / (max(easts) - min(easts) + 1)
    fitting_height = (HEIGHT - 2 * _MARGIN_Y) / (max(norths) - min(norths) + 1) / _STRETCH
    scale = min(fitting_width, fitting_height, _MAX_PIXELS_PER_DEGREE)
    return _View((max(easts) + min(easts)) / 2, (max(norths) + min(norths)) / 2, scale)


@lru_cache(32)
def _land(view: _View) -> str:
    """Along each line of dots, land lies between one crossing of a coast and the next."""
    outlines = [[view.point(east, north) for east, north in outline] for outline in OUTLINES]
    coasts = [edge for outline in outlines for edge in pairwise([*outline, outline[0]])]
    dots = []
    for y in range(_DOT_SPACING // 2, HEIGHT, _DOT_SPACING):
        crossings = [x1 + (y - y1) * (x2 - x1) / (y2 - y1) for (x1, y1), (x2, y2) in coasts if (y1 <= y) != (y2 <= y)]
        columns = range(_DOT_SPACING // 2, WIDTH, _DOT_SPACING)
        dots += [f"M{x} {y}h0" for x in columns if sum(crossing < x for crossing in crossings) % 2]
    return "".join(dots)


def _arc(start: tuple[float, float], end: tuple[float, float], milliseconds: float) -> Arc:
    (x1, y1), (x2, y2) = start, end
    length = hypot(x2 - x1, y2 - y1) or 1.0
    # It bows sideways, and always towards the top of the picture.
    bow = min(length * 0.3 + 8, 110) / length * (1 if x2 >= x1 else -1)
    control_x, control_y = (x1 + x2) / 2 + (y2 - y1) * bow, (y1 + y2) / 2 - (x2 - x1) * bow
    points = [
        (
            (1 - t) ** 2 * x1 + 2 * t * (1 - t) * control_x + t**2 * x2,
            (1 - t) ** 2 * y1 + 2 * t * (1 - t) * control_y + t**2 * y2,
        )
        for t in (step / _ARC_STEPS for step in range(_ARC_STEPS + 1))
    ]
    middle_x, middle_y = map(round, points[_ARC_STEPS // 2])
    label = f"{milliseconds:g} ms" if length >= _SHORTEST_LABELLED_ARC else ""
    return Arc(f"M{x1} {y1}Q{control_x:.1f} {control_y:.1f} {x2} {y2}", middle_x, middle_y, label, points)


def _free_box(x: float, y: float, width: float, taken: list[_Box]) -> _Box:
    def clashes(box: _Box) -> int:
        is_outside = box[0] < 0 or box[1] < 0 or box[2] > WIDTH or box[3] > HEIGHT
        return is_outside + sum(box[0] < o[2] and o[0] < box[2] and box[1] < o[3] and o[1] < box[3] for o in taken)

    return min(_boxes_around(x, y, width), key=clashes)


def _boxes_around(x: float, y: float, width: float) -> Iterator[_Box]:
    for gap in (14, 30, 46):
        lefts = {0: x - width / 2, 1: x + gap, -1: x - gap - width}
        for across, down in ((0, 1), (1, 0), (-1, 0), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1)):
            top = y - _LABEL_HEIGHT / 2 + down * (gap if across else gap + _LABEL_HEIGHT / 2 - 2)
            yield lefts[across], top, lefts[across] + width, top + _LABEL_HEIGHT
