"""Spanner: place airports by continent, then see what one read and one write cost under each kind of index."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import grpc
from google.cloud import spanner
from google.cloud.spanner_v1.database import Database
from google.cloud.spanner_v1.instance import Instance

from placemat.demo import designs, screen
from placemat.demo.callers import Caller, Cost
from placemat.demo.clients import PROJECT, QUICK_POLLING
from placemat.demo.datasets import Airport, read_airports
from placemat.demo.designs import Design
from placemat.demo.server import RunningServer
from placemat.runtime.errors import DataLoss


class Partition(NamedTuple):
    config: str
    leader: str
    holds: str


# Each partition has one placement, of the same name.
PARTITIONS = {
    "default": Partition("nam3", "us-east4", "the Americas"),
    "europe": Partition("regional-europe-west1", "europe-west1", "Europe and Africa"),
    "asia": Partition("regional-asia-east1", "asia-east1", "Asia and Oceania"),
}
REGIONS = [partition.leader for partition in PARTITIONS.values()]
EUROPE = PARTITIONS["europe"].leader
BRUSSELS = "EBBR"

_BATCH_ROWS = 2000
_UNUSED_IATA = "BR2"

# By whether the European caller's read, and then its write, touched no other partition.
_VERDICTS = {
    (True, True): "From Europe, neither the read nor the write leaves the continent.",
    (True, False): "From Europe, the read stays local, but the write has to cross an ocean.",
    (False, True): "From Europe, the write stays local, but the read has to cross an ocean.",
    (False, False): "From Europe, both the read and the write cross an ocean, though the row is next door.",
}


class Costs(NamedTuple):
    read: Cost
    write: Cost


class World(NamedTuple):
    """A database, and a caller in each region."""

    database: Database
    callers: dict[str, Caller]


def show(server: RunningServer, limit: int | None) -> None:
    screen.chapter("Spanner: indexes across continents")
    airports = read_airports(limit, first_icao=BRUSSELS)
    brussels = airports[0]
    instance = _create_instance()

    screen.say(
        "One database can span several partitions, each with its own storage in its own part of the world. Here "
        "there are three, and an airport's place column decides which of them holds it:"
    )
    screen.code(*designs.PLACEMENTS, *designs.KEYED_BY_PLACE)
    with _world(server, instance, "by_place", designs.KEYED_BY_PLACE) as world:
        with world.database.batch() as batch:
            batch.insert("Place", ["place"], [[place] for place in PARTITIONS])
        _load(world.database, airports)
        _show_placement(world.callers[EUROPE], server.data, brussels)
        screen.step("What does a lookup cost?")
        screen.say(
            f"A caller in each of those regions looks up {brussels.name} by its code, {brussels.iata} (a read), "
            "and changes that code (a write). The server reports what each call cost and which partitions it touched."
        )
        screen.say(
            "The placement is real, but the distance is modelled. These times estimate the network trips between "
            "regions. They are good for comparing designs, and are not Google's latencies."
        )
        tried = [designs.NO_INDEX, designs.GLOBAL, designs.LOCAL, designs.GLOBAL_AND_LOCAL]
        from_europe = _try_designs(world, tried, brussels)

    screen.step("When the key does not start with the place")
    screen.say(
        "A second database keys the same airports by their ICAO code alone. That leaves no parent table to hold a "
        "local index, so a remote index does its job. To find a row by this key, a caller tries its own partition "
        "and then the others."
    )
    screen.code(*designs.KEYED_BY_CODE)
    with _world(server, instance, "by_code", designs.KEYED_BY_CODE) as world:
        _load(world.database, airports)
        from_europe |= _try_designs(world, [designs.REMOTE, designs.GLOBAL_AND_REMOTE], brussels)

    _compare(from_europe)


def _create_instance() -> Instance:
    client = spanner.Client(project=PROJECT)
    configs = {name: f"{client.project_name}/instanceConfigs/{each.config}" for name, each in PARTITIONS.items()}
    instance: Instance = client.instance("world", configs.pop("default"))
    instance.create().result(polling=QUICK_POLLING)
    for name, config in configs.items():
        partition = {"config": config, "node_count": 1}
        client.instance_admin_api.create_instance_partition(
            parent=instance.name, instance_partition_id=name, instance_partition=partition
        ).result(polling=QUICK_POLLING)
    return instance


@contextmanager
def _world(server: RunningServer, instance: Instance, database_id: str, schema: list[str]) -> Iterator[World]:
    database = instance.database(database_id, ddl_statements=[*designs.PLACEMENTS, *schema])
    database.create().result(polling=QUICK_POLLING)
    with closing(database), ExitStack() as channels:
        callers = {
            region: Caller(channels.enter_context(grpc.insecure_channel(address)), database.name)
            for region, address in server.regions.items()
        }
        yield World(database, callers)


def _load(database: Database, airports: Sequence[Airport]) -> None:
    with screen.progress_bar("Loading airports", len(airports)) as advance:
        for start in range(0, len(airports), _BATCH_ROWS):
            rows = airports[start : start + _BATCH_ROWS]
            with database.batch() as batch:
                batch.insert("Airport", Airport._fields, rows)
            advance(len(rows))


def _show_placement(caller: Caller, data: Path, airport: Airport) -> None:
    rows = []
    for place, partition in PARTITIONS.items():
        [[count]], _ = caller.query(f"SELECT COUNT(*) FROM Airport WHERE place = '{place}'")
        rows.append((place, partition.leader, partition.holds, f"{int(count):,}"))
    screen.table(["Partition", "Led from", "Holds", ">Airports"], rows)

    # A store is a SQLite file and its log, whose names differ only in the suffix.
    stores = {file.stem for file in data.iterdir() if airport.name.encode() in file.read_bytes()}
    screen.takeaway(f'On disk, the text "{airport.name}" is only in the files of {" and ".join(sorted(stores))}.')


def _try_designs(world: World, tried: list[Design], airport: Airport) -> dict[Design, Costs]:
    """The last design's indexes are left in place, for the console to show."""
    from_europe = {}
    for design in tried:
        from_europe[design] = _try_design(world, design, airport)
        if design is not tried[-1]:
            _migrate(world.database, [f"DROP INDEX {index.name}" for index in design.indexes])
    return from_europe


def _try_design(world: World, design: Design, airport: Airport) -> Costs:
    """Show what a design costs from each region, and return its costs from Europe."""
    screen.step(design.name)
    screen.say(design.idea)
    ddl = [index.ddl for index in design.indexes]
    screen.code(*ddl, design.query)
    _migrate(world.database, ddl)
    costs = {region: _measure(caller, design.query, airport) for region, caller in world.callers.items()}

    screen.table(
        ["Caller in", ">Read", "Touches", ">Write", "Touches"],
        [(region, *_cells(read), *_cells(write)) for region, (read, write) in costs.items()],
    )
    read, write = costs[EUROPE]
    screen.takeaway(_VERDICTS[read.partitions == ["europe"], write.partitions == ["europe"]])
    return costs[EUROPE]


def _migrate(database: Database, statements: list[str]) -> None:
    if statements:
        with screen.waiting("Changing the indexes"):
            database.update_ddl(statements).result(polling=QUICK_POLLING)


def _measure(caller: Caller, query: str, airport: Airport) -> Costs:
    rows, read = caller.query(query)
    if rows != [[airport.name]]:
        raise DataLoss(f"{query} should find {airport.name}, but found {rows}.")
    write = caller.update("Airport", place=airport.place, icao=airport.icao, iata=_UNUSED_IATA)
    caller.update("Airport", place=airport.place, icao=airport.icao, iata=airport.iata)
    return Costs(read, write)


def _compare(from_europe: dict[Design, Costs]) -> None:
    screen.step("Side by side, from Europe")
    screen.table(
        ["Design", ">Read", ">Write", "Query names the place", "Unique codes"],
        [
            (design.name, _ms(read), _ms(write), _yes_or_no(design.names_place), _yes_or_no(design.is_unique))
            for design, (read, write) in from_europe.items()
        ],
    )
    for names_place, lead in ((True, "Naming the place"), (False, "Without naming it")):
        choices = [design for design in from_europe if design.names_place == names_place]
        best = min(choices, key=lambda design: from_europe[design].read.network_ms)
        read, write = from_europe[best]
        screen.takeaway(f'{lead}, nothing beats "{best.name}" on reads ({_ms(read)}). A write costs {_ms(write)}.')


def _cells(cost: Cost) -> tuple[str, str]:
    return _ms(cost), "all three" if set(cost.partitions) == set(PARTITIONS) else ", ".join(cost.partitions)


def _ms(cost: Cost) -> str:
    return f"{cost.network_ms:.1f} ms"


def _yes_or_no(answer: bool) -> str:
    return "yes" if answer else "no"
