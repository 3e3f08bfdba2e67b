"""Two ways to key a table of airports that is spread over the world, and the ways to index each."""

from typing import NamedTuple


class Index(NamedTuple):
    name: str
    ddl: str


class Design(NamedTuple):
    name: str
    idea: str
    indexes: tuple[Index, ...] = ()
    names_place: bool = False
    """Whether the query has to say where the airport is."""

    @property
    def is_unique(self) -> bool:
        return _GLOBAL in self.indexes

    @property
    def query(self) -> str:
        place = "place = 'europe' AND " if self.names_place else ""
        return f"SELECT name FROM Airport WHERE {place}iata = 'BRU'"


PLACEMENTS = [
    "CREATE PLACEMENT europe OPTIONS (instance_partition = 'europe')",
    "CREATE PLACEMENT asia OPTIONS (instance_partition = 'asia')",
]

KEYED_BY_PLACE = [
    """\
CREATE TABLE Place (place STRING(MAX) NOT NULL PLACEMENT KEY)
  PRIMARY KEY (place)""",
    """\
CREATE TABLE Airport (
  place STRING(MAX) NOT NULL, icao STRING(4) NOT NULL, iata STRING(3),
  name STRING(MAX), city STRING(MAX), country STRING(2)
) PRIMARY KEY (place, icao), INTERLEAVE IN PARENT Place""",
]

KEYED_BY_CODE = [
    """\
ALTER DATABASE by_code
  SET OPTIONS (auto_managed_root_placement_table_name = 'Roots')""",
    """\
CREATE TABLE Airport (
  icao STRING(4) NOT NULL, place STRING(MAX) NOT NULL PLACEMENT KEY,
  iata STRING(3), name STRING(MAX), city STRING(MAX), country STRING(2)
) PRIMARY KEY (icao)""",
]

# Most small airports have no IATA code, and a unique index would count their NULLs as duplicates.
_GLOBAL = Index("GlobalByIata", "CREATE UNIQUE NULL_FILTERED INDEX GlobalByIata ON Airport (iata)")
_LOCAL = Index("LocalByIata", "CREATE INDEX LocalByIata ON Airport (place, iata), INTERLEAVE IN Place")
_REMOTE = Index("RemoteByIata", "CREATE INDEX RemoteByIata ON Airport (place, iata), INTERLEAVE IN Roots")

NO_INDEX = Design("No index", "The airport could be anywhere, so the query scans every partition.")
GLOBAL = Design(
    "Global index", "One index covers the world and keeps the codes unique. It is in the default partition.", (_GLOBAL,)
)
LOCAL = Design(
    "Local index",
    "Each partition indexes its own rows. To use just one of them, the query names the place.",
    (_LOCAL,),
    names_place=True,
)
GLOBAL_AND_LOCAL = Design(
    "Global + local",
    "The global index makes each code unique, so a match in the caller's own partition is final. The query looks "
    "there first, and asks the global index only after a miss. It need not name the place.",
    (_GLOBAL, _LOCAL),
)
REMOTE = Design(
    "Remote index",
    "It is interleaved in Roots, where the server keeps one row for each place. So its entries stay in the same "
    "partition as their airports.",
    (_REMOTE,),
    names_place=True,
)
GLOBAL_AND_REMOTE = Design(
    "Global + remote", "As with global + local, the query tries the caller's own partition first.", (_GLOBAL, _REMOTE)
)
