"""A geo-partitioned schema with every kind of index."""

from tests.spanner.world import MANAGED_ROOT, PLACEMENTS

SCHEMA = [
    *PLACEMENTS,
    MANAGED_ROOT,
    """CREATE TABLE Farm (id INT64 NOT NULL, brand INT64, acres INT64, home STRING(MAX) NOT NULL PLACEMENT KEY)
       PRIMARY KEY (id)""",
    """CREATE TABLE Cow (id INT64 NOT NULL, n INT64 NOT NULL, litres INT64)
       PRIMARY KEY (id, n DESC), INTERLEAVE IN PARENT Farm ON DELETE CASCADE""",
    "CREATE UNIQUE NULL_FILTERED INDEX GlobalBrand ON Farm (brand) STORING (acres)",
    "CREATE INDEX RemoteBrand ON Farm (home, brand), INTERLEAVE IN Places",
    "CREATE INDEX GlobalLitres ON Cow (litres)",
    "CREATE INDEX LocalLitres ON Cow (id, litres DESC), INTERLEAVE IN Farm",
]
HOMES = ["default", "eu", "apac"]
