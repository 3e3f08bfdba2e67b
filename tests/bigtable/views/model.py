"""Indexes of several shapes, each beside a naive evaluation of its query, and random changes to their table."""

from collections import defaultdict

from tests.bigtable.clients import contents
from tests.bigtable.query.helpers import select

TABLE_ID = "birds"
FAMILIES = ("tag", "ring", "seen")


def _by_colour(key, row):
    return [(row["tag"].get(b"colour"), key)]


def _by_weight(key, row):
    return [(int(row["tag"][b"grams"]) if b"grams" in row["tag"] else None, key, row["seen"])]


def _by_site(key, row):
    return [(site, key, count) for site, count in row["seen"].items() if count != b"0"]


# By id: the query, the number of key columns, and the outputs of one row.
INDEXES = {
    "by_colour": ("SELECT tag['colour'] AS colour, _key AS k FROM birds ORDER BY colour, k", 2, _by_colour),
    "by_weight": ("SELECT CAST(tag['grams'] AS INT64) AS grams, _key, seen FROM birds ORDER BY 1, 2", 2, _by_weight),
    "by_site": (
        "SELECT s.key AS site, _key, s.value AS n FROM birds, UNNEST(MAP_ENTRIES(seen)) s "
        "WHERE s.value != '0' ORDER BY site, _key",
        2,
        _by_site,
    ),
}


def check_indexes(clients, view_ids):
    """Compare settled indexes, and their skipped rows, with what ReadRows gives."""
    rows = {}
    for key, cells in contents(clients.table(TABLE_ID)).items():
        rows[key] = defaultdict(dict)
        for family, qualifier, _, value in cells:
            rows[key][family].setdefault(qualifier, value)
    for view_id in view_ids:
        _, key_width, evaluate = INDEXES[view_id]
        entries, skipped = [], []
        for key, row in rows.items():
            try:
                outputs = evaluate(key, row)
            except ValueError:
                outputs = [(None,)]
            if any(None in output[:key_width] for output in outputs):
                skipped.append((key,))
            else:
                entries += outputs
        assert select(clients, f"SELECT * FROM {view_id}") == sorted(entries, key=lambda entry: entry[:key_width])
        assert select(clients, f"SELECT _key FROM {view_id}(skipped_rows => TRUE)") == skipped


def random_cell(random, families=FAMILIES):
    """Return a family, a qualifier and a value. Now and then the value makes its row wide."""
    values = [b"0", b"7", b"-12", b"300", b"red", b"\x00", b"", b"%d" % (2**63 - 1), b"w" * 9000]
    [value] = random.choices(values, [5] * 7 + [3, 1])
    return random.choice(families), random.choice([b"colour", b"grams", b"\x00"]), value
