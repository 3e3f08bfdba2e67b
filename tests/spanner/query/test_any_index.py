"""Random joins, subqueries and groupings give SQLite's rows, with any of the indexes and any statistics."""

import os
import re
from contextlib import suppress
from random import Random

import apsw
import pytest

from placemat.geo.ledger import Ledger
from placemat.runtime.errors import InvalidArgument
from placemat.spanner.query.statements import run_query
from placemat.spanner.query.statistics import NO_STATISTICS, Edition, Survey
from placemat.spanner.query.tables import catalog_for
from tests.harness import on_fiber
from tests.spanner.rig import Rig
from tests.sql.engine.queries import Queries

INDEXES = {
    "t1": "INDEX t1 ON t (a)",
    "t2": "NULL_FILTERED INDEX t2 ON t (b DESC, a)",
    "t3": "INDEX t3 ON t (a DESC) STORING (b) WHERE b IS NOT NULL",
    "t4": "INDEX t4 ON t (home, b), INTERLEAVE IN Places",
    "u1": "UNIQUE NULL_FILTERED INDEX u1 ON u (a DESC)",
    "u2": "INDEX u2 ON u (b, a DESC)",
}


def paths_in(node):
    return {node.path.name} if node.path else set().union(*map(paths_in, node.children))


def forcing(index, sql, random):
    """Return the statement with the index forced on one use of its table, for each use, and last as it is."""
    ends = [found.end() for found in re.finditer(rf"\b{index[0]}(?= AS )", sql)]
    return [*(f"{sql[:end]}@{{force_index={index}}}{sql[end:]}" for end in random.sample(ends, len(ends))), sql]


def prepare(engine, catalog, texts):
    """A filtered index is refused where the query needs the rows that it lacks."""
    for text in texts[:-1]:
        with suppress(InvalidArgument):
            return engine.prepare(text, catalog)
    return engine.prepare(texts[-1], catalog)


@pytest.mark.parametrize("seed", range(int(os.environ.get("PLACEMAT_SEEDS", 2))))
@on_fiber
def test_no_index_changes_the_rows(seed):
    random, rig, referee = Random(seed), Rig(), apsw.Connection(":memory:")
    rig.ddl(
        "ALTER DATABASE d SET OPTIONS (auto_managed_root_placement_table_name = 'Places')",
        "CREATE TABLE t (id INT64, a INT64, b INT64, home STRING(MAX) NOT NULL PLACEMENT KEY) PRIMARY KEY (id)",
        "CREATE TABLE u (id INT64, a INT64, b INT64) PRIMARY KEY (id DESC)",
    )
    values = [None, 0, 1, 2, 3]
    rows = {
        "t": [(n, random.choice(values), random.choice(values), random.choice(["eu", "default"])) for n in range(9)],
        "u": [(n, a, random.choice(values)) for n, a in zip(values, random.sample([None, *values], 5), strict=True)],
    }
    surveys = {}
    for name, some in rows.items():
        rig.put(*some, table=name)
        referee.execute(f"CREATE TABLE {name} (id, a, b)")
        referee.executemany(f"INSERT INTO {name} VALUES (?, ?, ?)", [row[:3] for row in some])
        claimed = {column_id: [random.randrange(10**5) for _ in range(50)] for column_id in (1, 2, 3)}
        surveys[rig.database.schema.find_table(name).id] = Survey({"eu": 10**5}, claimed)

    snapshots = {"none": rig.database.transactions.strong_snapshot()}
    for name, index in INDEXES.items():
        rig.ddl(f"CREATE {index}")
        snapshots[name] = rig.database.transactions.strong_snapshot()
        rig.ddl(f"DROP INDEX {name}")
    rig.ddl(*(f"CREATE {index}" for index in INDEXES.values()))
    snapshots["all"] = rig.database.transactions.strong_snapshot()

    used = set()
    for turn in range(60):
        if turn >= 12 and len(used & INDEXES.keys()) >= 4:  # Few statements can use a filtered index.
            break
        sql = f"WITH w AS (SELECT id, a, b + 1 AS b FROM t WHERE id > 2) {Queries(random).select(1)}"
        expected = sorted(referee.execute(sql), key=repr)
        for name, snapshot in snapshots.items():
            edition = random.choice((NO_STATISTICS, Edition(1, surveys), Edition(1, surveys)))
            catalog = catalog_for(snapshot.layout, "us-east4", statistics=edition)
            query = prepare(rig.database.engine, catalog, forcing(name, sql, random) if name in INDEXES else [sql])
            found = [row for batch in run_query(query, [], snapshot, Ledger("us-east4")) for row in batch]
            assert sorted(found, key=repr) == expected, (name, sql)
            used |= paths_in(query.explain())
    assert len(used & INDEXES.keys()) >= 4
