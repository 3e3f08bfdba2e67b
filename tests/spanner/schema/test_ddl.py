"""Each case of a script is DDL. Its output is how that changed the text of GetDatabaseDdl, or the error."""

import msgspec
import pytest

from placemat.geo.replicas import CONFIGS
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, StatusError
from placemat.spanner.schema.apply import apply
from placemat.spanner.schema.model import IndexKind, Schema
from placemat.spanner.schema.render import render
from placemat.sql.syntax.ddl import parse_ddl
from tests.scripts import find_scripts, run_script

PARTITIONS = {"default": CONFIGS["nam6"], "europe": CONFIGS["eur3"], "asia": CONFIGS["regional-asia-east1"]}


def build(*statements, schema=Schema()):  # noqa: B008
    for statement in statements:
        schema = apply(schema, parse_ddl(statement), PARTITIONS)
    return schema


@pytest.mark.parametrize("path", find_scripts(__file__), ids=lambda path: path.stem)
def test_script(path):
    schema = Schema()

    def run(text):
        nonlocal schema
        previous = schema
        schema = build(*text.split(";\n"), schema=schema)
        before, after = render(previous, "my-db"), render(schema, "my-db")
        assert render(build(*after), "my-db") == after
        assert msgspec.msgpack.decode(msgspec.msgpack.encode(schema), type=Schema) == schema
        added = [statement for statement in after if statement not in before]
        gone = [f"gone: {statement.split('(')[0].strip()}" for statement in before if statement not in after]
        kinds = [f"-- {new.kind.value}" for id_, new in schema.indexes.items() if id_ not in previous.indexes]
        return "\n".join((added or gone) + kinds)

    run_script(path, run)


def test_every_truncation_of_a_statement_is_parsed_or_refused():
    for text in (
        "CREATE TABLE t (a STRING(9) NOT NULL PLACEMENT KEY OPTIONS (x = 1), b ARRAY<INT64>,) PRIMARY KEY (a DESC), "
        "INTERLEAVE IN PARENT p ON DELETE NO ACTION",
        "CREATE UNIQUE INDEX IF NOT EXISTS i ON t (a) STORING (b) WHERE a IS NOT NULL, INTERLEAVE IN p",
        "ALTER TABLE IF EXISTS t ALTER COLUMN c SET OPTIONS (allow_commit_timestamp = NULL)",
    ):
        outcomes = set()
        for length in range(len(text) + 1):
            try:
                outcomes.add(type(parse_ddl(text[:length])).__name__)
            except StatusError as error:
                outcomes.add(error.code.name)
        assert outcomes - {"INVALID_ARGUMENT", "UNIMPLEMENTED"} == {type(parse_ddl(text)).__name__}


def test_ids_are_never_reused():
    create = "CREATE TABLE t (k INT64 PRIMARY KEY, v INT64)"
    first = build(create)
    altered = build("ALTER TABLE t DROP COLUMN v", "ALTER TABLE t ADD COLUMN v BOOL", schema=first)
    assert altered.find_table("T").id == first.find_table("t").id
    assert altered.find_table("t").find_column("V").id > first.find_table("t").find_column("v").id
    assert build("DROP TABLE t", create, schema=altered).find_table("t").id > first.find_table("t").id


def test_a_statement_shares_what_it_does_not_touch():
    before = build("CREATE TABLE a (k INT64 PRIMARY KEY)", "CREATE TABLE b (k INT64 PRIMARY KEY)")
    after = build("ALTER TABLE a ADD COLUMN v DATE", schema=before)
    assert after.find_table("b") is before.find_table("b")
    assert (before.find_table("a").find_column("v"), after.version) == (None, before.version + 1)
    assert build("DROP INDEX IF EXISTS i", schema=after) is after


def test_derived_facts():
    schema = build(
        "CREATE TABLE Shop (id INT64, site STRING(MAX) NOT NULL PLACEMENT KEY) PRIMARY KEY (id)",
        "CREATE TABLE Sale (id INT64, n INT64, at_ DATE, x BOOL) PRIMARY KEY (id, n DESC), INTERLEAVE IN Shop",
        "CREATE TABLE Line (id INT64, n INT64, m INT64) PRIMARY KEY (id, n DESC, m), INTERLEAVE IN PARENT Sale",
        "CREATE NULL_FILTERED INDEX ByDay ON Sale (id, at_) STORING (x) WHERE x IS NOT NULL, INTERLEAVE IN Shop",
    )
    shop, sale, line = schema.tables.values()
    assert (schema.root(line), schema.parent(line), schema.children(shop)) == (shop, sale, [sale])
    assert (line.placed, line.placement_key, shop.placement_key.name) == (True, None, "site")
    [index] = schema.indexes_on(sale)
    assert index.kind is IndexKind.LOCAL
    assert [(part.column_id, part.descending) for part in index.entry_key] == [(1, False), (3, False), (2, True)]
    assert (index.column_ids, index.required_ids) == ((1, 3, 2, 4), {1, 3, 4})


def wide_table(columns, key_columns):
    definitions = ", ".join(f"c{n} INT64" for n in range(columns))
    return f"CREATE TABLE t ({definitions}) PRIMARY KEY ({', '.join(f'c{n}' for n in range(key_columns))})"


@pytest.mark.parametrize(
    ("allowed", "one_more", "error", "limit"),
    [
        ([wide_table(1024, 1)], "ALTER TABLE t ADD COLUMN x INT64", FailedPrecondition, 1024),
        ([wide_table(17, 16), "DROP TABLE t"], wide_table(17, 17), InvalidArgument, 16),
        ([wide_table(17, 16), "CREATE INDEX i ON t (c3)"], "CREATE INDEX j ON t (c16)", InvalidArgument, 16),
        (
            [wide_table(2, 1), *(f"CREATE INDEX i{n} ON t (c1)" for n in range(128))],
            "CREATE INDEX j ON t (c1)",
            FailedPrecondition,
            128,
        ),
        (
            [f"CREATE TABLE t{n} (k INT64 PRIMARY KEY)" + f", INTERLEAVE IN t{n - 1}" * bool(n) for n in range(7)],
            "CREATE TABLE u (k INT64 PRIMARY KEY), INTERLEAVE IN t6",
            FailedPrecondition,
            7,
        ),
        (
            [f"CREATE PLACEMENT p{n} OPTIONS (instance_partition = 'asia')" for n in range(50)],
            "CREATE PLACEMENT q OPTIONS (instance_partition = 'asia')",
            FailedPrecondition,
            50,
        ),
        (
            [f"CREATE TABLE t{n} () PRIMARY KEY ()" for n in range(5000)],
            "CREATE TABLE u () PRIMARY KEY ()",
            FailedPrecondition,
            5000,
        ),
    ],
    ids=["columns", "key columns", "index key columns", "indexes", "depth", "placements", "tables"],
)
def test_limits(allowed, one_more, error, limit):
    schema = build(*allowed)
    with pytest.raises(error, match=f"the limit is {limit}"):
        build(one_more, schema=schema)
