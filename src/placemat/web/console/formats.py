"""The templates, and how they write names, links and figures. They escape every value; none is ever marked safe."""

import re
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from placemat.client.targets import Target
from placemat.client.wording import UNPRINTABLE, counted, printable
from placemat.sql.dialect import Dialect

_ESCAPES = re.compile(rf"((?:\\x[0-9a-f]{{2}}|{UNPRINTABLE.pattern})+)")
_PRODUCTS = {
    Dialect.SPANNER: "Spanner database · GoogleSQL",
    Dialect.POSTGRESQL: "Spanner database · PostgreSQL",
    Dialect.BIGTABLE: "Bigtable instance",
}


def link(target: Target, page: str = "", **query: Any) -> str:
    path = quote(f"/console/{target.name}/{page}".rstrip("/"))
    return f"{path}?{urlencode(query)}" if query else path


def short_id(name: str) -> str:
    return name.rpartition("/")[2]


def _owners(name: str) -> list[str]:
    """The ids of what a resource is in, from its project inwards."""
    return name.split("/")[1:-2:2]


def _size(size_bytes: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size_bytes < 1024:
            return f"{size_bytes:,.{0 if unit == 'B' else 1}f} {unit}"
        size_bytes /= 1024
    return f"{size_bytes:,.1f} GiB"


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"


def _pieces(text: str) -> list[str]:
    """Alternately text and escapes, so that the two can look different. What a browser would act on is escaped too."""
    return [printable(piece) for piece in _ESCAPES.split(text)]


templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.globals["link"] = link
templates.filters.update(
    id=short_id,
    owners=_owners,
    product=lambda target: _PRODUCTS[target.dialect],
    number="{:,}".format,
    ms="{:,.1f} ms".format,
    counted=counted,
    size=_size,
    duration=_duration,
    pieces=_pieces,
    printable=printable,
)
