"""Proto bundles, and columns of their types, through Google's client."""

import itertools
from base64 import b64decode, b64encode
from contextlib import nullcontext

import pytest
from google.api_core import exceptions
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from tests.spanner.schema.descriptors import descriptors
from tests.spanner.world import query, read, write

SCHEMA = [
    "CREATE PROTO BUNDLE (studio.Pot, `studio.Clay`)",
    """CREATE TABLE Shelf (clay studio.Clay, n INT64, pot studio.Pot, spares ARRAY<studio.Pot>,
       height INT64 AS (pot.height) STORED, CHECK (pot.height < 100)) PRIMARY KEY (clay, n)""",
    "CREATE INDEX ByHeight ON Shelf (height DESC)",
]
_numbers = itertools.count()


def pot(**fields):
    pool = descriptor_pool.DescriptorPool()
    for file in FileDescriptorSet.FromString(descriptors()).file:
        pool.Add(file)
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName("studio.Pot"))(**fields)
    return b64encode(message.SerializeToString())


def create(world, statements, files):
    instance = world.admin.client.instance("main")
    database = instance.database(f"protos-{next(_numbers)}", ddl_statements=statements, proto_descriptors=files)
    database.create().result()
    return database


@pytest.fixture
def shelf(world):
    database = create(world, SCHEMA, descriptors())
    write(database, "insert", "Shelf", "clay n pot spares", (1, 1, pot(height=7), [pot()]), (0, 2, pot(height=9), None))
    return database


def test_columns_keys_and_indexes(shelf):
    assert read(shelf, "Shelf", "clay n") == [(0, 2), (1, 1)]
    assert read(shelf, "Shelf", "height", index="ByHeight") == [(9,), (7,)]
    assert query(shelf, "SELECT s.pot.height, pot FROM Shelf s WHERE clay = 'WHITE'") == [(7, b64decode(pot(height=7)))]
    with pytest.raises(exceptions.OutOfRange, match="Check constraint"):
        write(shelf, "insert", "Shelf", "clay n pot", (0, 3, pot(height=100)))
    types = "SELECT spanner_type FROM information_schema.columns WHERE column_name IN ('clay', 'spares')"
    assert query(shelf, types) == [("ENUM<studio.Clay>",), ("ARRAY<PROTO<studio.Pot>>",)]


@pytest.mark.parametrize(
    ("row", "column"),
    [((2, 3, None, None), "clay"), ((0, 3, b64encode(b"\x08"), None), "pot"), ((0, 3, None, [None, "/w=="]), "spares")],
)
def test_a_value_must_be_one_that_the_bundle_defines(shelf, row, column):
    with pytest.raises(exceptions.FailedPrecondition, match=f"Invalid value for Shelf.{column}"):
        write(shelf, "insert", "Shelf", "clay n pot spares", row)


def test_the_ddl_and_its_descriptors_recreate_the_schema(world, shelf):
    shelf.reload()
    kept = FileDescriptorSet.FromString(shelf.proto_descriptors)
    assert {file.name for file in kept.file} == {"clay.proto", "pot.proto"}
    copy = create(world, shelf.ddl_statements, shelf.proto_descriptors)
    copy.reload()
    assert (copy.ddl_statements, copy.proto_descriptors) == (shelf.ddl_statements, shelf.proto_descriptors)


@pytest.mark.parametrize(
    ("columns", "refused"),
    [
        ("n INT64", {"renumber"}),
        ("pot studio.Pot", {"renumber"}),
        ("clays ARRAY<studio.Clay>", {"renumber", "remove"}),
        ("clay studio.Clay, name STRING(MAX) AS (CAST(clay AS STRING))", {"renumber", "remove", "rename"}),
        ("pot studio.Pot, CHECK (CAST(pot.clay AS STRING) != 'BLUE')", {"renumber", "remove", "rename"}),
    ],
)
@pytest.mark.parametrize("edit", ["add", "rename", "remove", "renumber"])
def test_an_enum_keeps_the_values_that_rows_depend_on(world, columns, refused, edit):
    white, black = 'value { name: "WHITE" number: 1 }', 'value { name: "BLACK" number: 2 }'
    values = {
        "add": white + black,
        "rename": white.replace("WHITE", "PALE"),
        "remove": "",
        "renumber": white.replace("1", "2") + black.replace("2", "1"),
    }
    database = create(world, [SCHEMA[0], f"CREATE TABLE Bin (id INT64 PRIMARY KEY, {columns})"], descriptors())
    refusal = pytest.raises(exceptions.FailedPrecondition, match=r"WHITE of studio\.Clay")
    with refusal if edit in refused else nullcontext():
        files = descriptors(white, values[edit])
        database.update_ddl(["ALTER PROTO BUNDLE UPDATE (studio.Clay)"], proto_descriptors=files).result()


def test_the_first_value_of_an_enum_is_the_default_of_its_fields(shelf):
    files = descriptors('value { name: "RED"', 'value { name: "BLACK" number: 2 } value { name: "RED"')
    with pytest.raises(exceptions.FailedPrecondition, match=r"studio\.Pot\.clay cannot change"):
        shelf.update_ddl(["ALTER PROTO BUNDLE UPDATE (studio.Clay)"], proto_descriptors=files).result()


def test_an_update_changes_how_stored_values_are_read(shelf):
    shelf.update_ddl(["ALTER PROTO BUNDLE UPDATE (studio.Pot)"], proto_descriptors=descriptors("mark", "sign")).result()
    assert query(shelf, "SELECT COUNT(*) FROM Shelf s WHERE s.pot.sign = ''") == [(2,)]
    shelf.update_ddl(["ALTER TABLE Shelf ALTER COLUMN spares ARRAY<BYTES(MAX)>"]).result()
    assert query(shelf, "SELECT LENGTH(spares[0]) FROM Shelf WHERE n = 1") == [(0,)]
    shelf.update_ddl(["DROP INDEX ByHeight", "DROP TABLE Shelf", "DROP PROTO BUNDLE"]).result()
    shelf.reload()
    assert (shelf.ddl_statements, shelf.proto_descriptors) == ((), b"")


@pytest.mark.parametrize(
    ("statement", "files", "error", "message"),
    [
        (SCHEMA[0], descriptors(), exceptions.FailedPrecondition, "already has a proto bundle"),
        ("ALTER PROTO BUNDLE INSERT (studio.Unused)", b"", exceptions.InvalidArgument, "needs proto_descriptors"),
        ("ALTER PROTO BUNDLE INSERT (studio.Unused)", b"junk", exceptions.InvalidArgument, "FileDescriptorSet"),
        ("ALTER PROTO BUNDLE INSERT (studio.Cup)", descriptors(), exceptions.InvalidArgument, "studio.Cup"),
        ("ALTER PROTO BUNDLE DELETE (studio.Cup)", b"", exceptions.NotFound, "studio.Cup"),
        ("DROP PROTO BUNDLE", b"", exceptions.FailedPrecondition, "break table Shelf"),
        ("ALTER PROTO BUNDLE UPDATE (studio.Pot)", descriptors("height", "h"), exceptions.FailedPrecondition, "break"),
        ("ALTER PROTO BUNDLE UPDATE (studio.Pot)", descriptors("INT", "SINT"), exceptions.FailedPrecondition, "type"),
        ("ALTER TABLE Shelf ADD COLUMN u studio.Unused", b"", exceptions.InvalidArgument, "Type not found"),
        ("CREATE INDEX ByPot ON Shelf (pot)", b"", exceptions.InvalidArgument, "cannot be in the key"),
    ],
    ids=range(10),
)
def test_refusals(shelf, statement, files, error, message):
    with pytest.raises(error, match=message):
        shelf.update_ddl([statement], proto_descriptors=files).result()
