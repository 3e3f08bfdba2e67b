"""What each kind of index costs on some instance partitions, rehearsed on a made-up table of guests."""

from collections.abc import Iterator, Sequence
from typing import Final

from placemat.geo.ledger import ReadMode
from placemat.geo.replicas import ReplicaSet
from placemat.spanner.admin.migrations import try_out
from placemat.spanner.advice.rehearsal import Design
from placemat.spanner.advice.workload import Calls, CommitShape, MutationShape, Shape, SqlShape
from placemat.spanner.schema.model import DEFAULT_PARTITION, Schema

_FIELDS: Final = "id INT64 NOT NULL, email STRING(MAX) NOT NULL, name STRING(MAX), home STRING(MAX) NOT NULL"
_TABLES: Final = {
    "entity": [
        "ALTER DATABASE d SET OPTIONS (auto_managed_root_placement_table_name = 'Site')",
        f"CREATE TABLE Guest ({_FIELDS} PLACEMENT KEY) PRIMARY KEY (id)",
    ],
    "location": [
        "CREATE TABLE Site (home STRING(MAX) NOT NULL PLACEMENT KEY) PRIMARY KEY (home)",
        f"CREATE TABLE Guest ({_FIELDS}) PRIMARY KEY (home, id), INTERLEAVE IN PARENT Site",
    ],
}
_GLOBAL: Final = "CREATE INDEX Everywhere ON Guest (email)"
_UNIQUE: Final = "CREATE UNIQUE INDEX Everywhere ON Guest (email)"
_PLACED: Final = "CREATE INDEX Here ON Guest (home, email), INTERLEAVE IN Site"

DESIGNS: Final = {
    (key, kind): [*_TABLES[key], *indexes]
    for key, placed in (("entity", "remote"), ("location", "local"))
    for kind, indexes in (
        ("global", [_GLOBAL]),
        ("global, storing", [f"{_GLOBAL} STORING (name)"]),
        (placed, [_PLACED]),
        (f"global unique + {placed}", [_UNIQUE, _PLACED]),
    )
}
"""The DDL, by what the table's key begins with and by the kind of index."""
FIND: Final = "SELECT name FROM Guest WHERE email = @email"
FIND_AT: Final = f"{FIND} AND home = @home"
CALLS: Final = ("located", "unlocated", "far row", "update", "insert")


def compare(configs: Sequence[ReplicaSet], regions: Sequence[str]) -> Iterator[tuple[str, str, str, list[float]]]:
    """Yield a design, a caller's region and the milliseconds of each of `CALLS`. The first config is the default's."""
    partitions = {f"p{number}" if number else DEFAULT_PARTITION: each for number, each in enumerate(configs)}
    placements = [f"CREATE PLACEMENT {name} OPTIONS (instance_partition = '{name}')" for name in [*partitions][1:]]
    for (key, kind), statements in DESIGNS.items():
        *_, (_, schema) = try_out(Schema(), [*placements, *statements], partitions)
        design = Design.imagined(schema, partitions)
        for region in regions:
            yield key, kind, region, _costs_ms(design, region)


def _costs_ms(design: Design, region: str) -> list[float]:
    def cost_ms(shape: Shape, placement: str | None = None) -> float:
        return design.price(Calls(shape, region, ReadMode.STRONG, 1, placement)).network_ms

    find = SqlShape(FIND, FIND)
    return [
        cost_ms(SqlShape(FIND_AT, FIND_AT)),
        cost_ms(find),
        max(cost_ms(find, home.name) for home in design.layout.homes),
        cost_ms(CommitShape((MutationShape("update", "Guest", ("email",)),))),
        cost_ms(CommitShape((MutationShape("insert", "Guest"),))),
    ]
