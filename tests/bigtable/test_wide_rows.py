"""What wide rows and heavy filters cost, counted below gRPC in bytes read from the store and in turns given up."""

from random import Random
from unittest.mock import patch

import pytest
from google.cloud.bigtable_v2 import BigtableClient, types

from placemat.bigtable.access.subset import Subset
from placemat.bigtable.admin.descriptions import admin
from placemat.bigtable.api import row_stream
from placemat.bigtable.api.filters import FilterCompiler
from placemat.bigtable.rows.cells import Cell
from placemat.bigtable.rows.filters import Filter
from placemat.bigtable.rows.layout import WHOLE_TABLE, stored_bytes
from placemat.bigtable.schema import GcTerm
from placemat.bigtable.writes.mutations import CheckAndMutate, Mutate
from placemat.runtime import fibers
from placemat.runtime.errors import Cancelled, FailedPrecondition, InvalidArgument, NotFound
from tests.bigtable.access.views import create_view
from tests.bigtable.clients import contents
from tests.bigtable.query.helpers import watched_server, write
from tests.bigtable.wide_rows import PIECE_BYTES, Table, many_columns, mutation, protos, set_cell
from tests.harness import on_fiber

MIB = 1 << 20
CENTURY_MICROS = 100 * 365 * 86_400 * 10**6


def compiled(fields):
    return FilterCompiler(Random(0)).compile(protos.RowFilter(**fields)).filter


def chain(*members):
    return {"chain": {"filters": members}}


def interleave(*members):
    return {"interleave": {"filters": members}}


def columns(family, first, last):
    bounds = {"start_qualifier_closed": first, "end_qualifier_closed": last}
    return {"column_range_filter": {"family_name": family, **bounds}}


@pytest.fixture
def merged_by_client(bigtable):
    """Gives the cells that Google's client makes of some messages."""

    def merge(messages):
        responses = [types.ReadRowsResponse.deserialize(message) for message in messages]
        with patch.object(BigtableClient, "read_rows", return_value=responses):
            rows = contents(bigtable.table("any")).values()
        return [(family, qualifier, micros // 1000, value) for row in rows for family, qualifier, micros, value in row]

    return merge


@pytest.mark.parametrize(
    ("fields", "qualifiers"),
    [
        (columns("a", b"02500", b"02500"), [b"02500"]),
        (chain({"cells_per_column_limit_filter": 1}, columns("a", b"02500", b"02501")), [b"02500", b"02501"]),
        (chain({"family_name_regex_filter": "[a]"}, {"column_qualifier_regex_filter": b"02500"}), [b"02500"]),
        (interleave(columns("a", b"04999", b"9"), columns("a", b"", b"00000")), [b"00000", b"04999"]),
        ({"family_name_regex_filter": "b"}, []),
    ],
)
@on_fiber
def test_a_filter_that_names_columns_loads_only_their_pieces(merged_by_client, fields, qualifiers):
    table = Table()
    table.set(many_columns(5000))

    assert [cell[1] for cell in merged_by_client(table.stream().filtered(compiled(fields)))] == qualifiers
    assert table.store.scanned_bytes < 2 * PIECE_BYTES

    check = table.write(CheckAndMutate(b"row", compiled(fields), [set_cell("a", b"02500", 2, b"")], []))
    assert check.matched == bool(qualifiers)
    assert table.store.scanned_bytes < 3 * PIECE_BYTES


NEWEST = {"cells_per_column_limit_filter": 1}
HISTORIES = [(family, name, ms, b"v" * 100) for family in "ab" for name in (b"p", b"q") for ms in range(2000, 0, -1)]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (NEWEST, HISTORIES[::2000]),
        (chain(columns("b", b"p", b"p"), {"cells_per_column_limit_filter": 100}), HISTORIES[4000:4100]),
        ({"cells_per_row_limit_filter": 3}, HISTORIES[:3]),
        (chain({"cells_per_row_offset_filter": 100}, {"cells_per_row_limit_filter": 2}), HISTORIES[100:102]),
        (chain({"family_name_regex_filter": "b"}, NEWEST, {"cells_per_row_limit_filter": 1}), [HISTORIES[4000]]),
    ],
)
@on_fiber
def test_a_limit_on_cells_leaves_the_rest_unloaded(merged_by_client, fields, expected):
    table = Table()
    table.set(HISTORIES)
    assert merged_by_client(table.stream().filtered(compiled(fields))) == expected
    assert table.store.scanned_bytes < 12 * PIECE_BYTES


@pytest.mark.parametrize(("value", "is_matched"), [(b"new", True), (b"v+", False)])
@on_fiber
def test_a_predicate_on_the_newest_cell_leaves_its_history_unloaded(value, is_matched):
    table = Table()
    table.set([*HISTORIES, ("a", b"q", 3000, b"new")])
    predicate = compiled(chain(columns("a", b"q", b"q"), NEWEST, {"value_regex_filter": value}))
    assert table.write(CheckAndMutate(b"row", predicate, [set_cell("a", b"q", 3001, b"")], [])).matched == is_matched
    assert table.store.scanned_bytes < 3 * PIECE_BYTES


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (NEWEST, HISTORIES[4000::2000]),
        (chain({"column_qualifier_regex_filter": b"q"}, {"cells_per_row_limit_filter": 2}), HISTORIES[6000:6002]),
    ],
)
@on_fiber
def test_a_filter_spares_as_much_through_an_authorized_view(fields, expected):
    table, row_filter = Table(), compiled(fields)
    table.set(HISTORIES)
    view = admin.AuthorizedView.SubsetView(row_prefixes=[b""], family_subsets={"b": {"qualifier_prefixes": [b""]}})
    [(_, loaded)], *_ = Subset(view, lambda: None).read(table.replica, [WHOLE_TABLE], meant_for=row_filter)
    found = [(c.family.decode(), c.qualifier, c.timestamp // 1000, c.value) for c in row_filter.run(b"row", loaded)]
    assert found == expected
    assert table.store.scanned_bytes < 6 * PIECE_BYTES


def test_read_rows_gives_its_filter_to_an_authorized_view():
    with watched_server() as (_, clients, traffic):
        table = clients.create_table("a", "b")
        write(clients, table, {"in": {f"b:{number:04}": "v" * 1000 for number in range(500)}})
        view = create_view(clients, table.table_name)
        traffic.reset()
        [response] = clients.raw.read_rows(
            {"authorized_view_name": view.name, "filter": columns("b", b"0250", b"0250")}
        )
        assert [chunk.qualifier for chunk in response.chunks] == [b"0250"]
        assert traffic.entries_read < 10


@on_fiber
def test_a_check_without_a_predicate_stops_at_a_visible_cell():
    table = Table(GcTerm(age_micros=1))
    harmless = [mutation(delete_from_column={"family_name": "b", "column_qualifier": b"absent"})]
    table.set(many_columns(5000))
    assert not table.write(CheckAndMutate(b"row", Filter(), harmless, [])).matched
    table.set([("b", b"q", 1, b"after the garbage")])
    assert table.write(CheckAndMutate(b"row", Filter(), harmless, [])).matched

    table = Table()
    table.set(many_columns(5000))
    assert table.write(CheckAndMutate(b"row", compiled({}), harmless, [])).matched
    assert table.store.scanned_bytes < 4 * PIECE_BYTES


def random_filter(random, depth=0, may_sink=True):
    qualifier = lambda: b"%d" % random.randrange(10)  # noqa: E731
    kind = random.choice(["chain", "chain", "interleave", "condition"] if depth < random.randint(1, 3) else ["simple"])
    if kind == "condition":
        parts = ["predicate_filter", "true_filter", "false_filter"][: random.randint(2, 3)]
        return {kind: {part: random_filter(random, depth + 1, False) for part in parts}}
    if kind != "simple":
        return {kind: {"filters": [random_filter(random, depth + 1, may_sink) for _ in range(random.randint(2, 3))]}}
    return random.choice(
        [
            *(columns(family, *sorted([qualifier(), qualifier()])) for family in "aab"),
            {"column_range_filter": {"family_name": "a", "start_qualifier_open": qualifier()}},
            {"column_qualifier_regex_filter": random.choice([qualifier(), b"[2-6]"])},
            {"family_name_regex_filter": random.choice(["a", "b|c"])},
            {"cells_per_row_limit_filter": random.randint(1, 30)},
            {"cells_per_row_offset_filter": random.randint(1, 30)},
            *({"cells_per_column_limit_filter": count} for count in (1, 2)),
            {"timestamp_range_filter": {"end_timestamp_micros": 3000}},
            {"strip_value_transformer": True},
            {"block_all_filter": True},
            {"sink" if may_sink else "pass_all_filter": True},
        ]
    )


@pytest.mark.parametrize("value_bytes", [2500, 8000])
@on_fiber
def test_leaving_cells_unloaded_never_changes_what_a_filter_gives(value_bytes):
    random, table = Random(value_bytes), Table(GcTerm(newer_versions=3, age_micros=1))
    positions = [(family, b"%d" % column, ms) for family in "ab" for column in range(10) for ms in range(5)]
    table.set([(*position, random.randbytes(random.randrange(value_bytes))) for position in positions])
    [(_, whole)], *_ = table.replica.read([WHOLE_TABLE])
    shown = lambda cells: [(*cell.position(), cell.value) for cell in cells]  # noqa: E731
    for _ in range(500):
        fields = random_filter(random)
        row_filter = compiled(fields)
        expected = row_filter.run(b"row", whole)
        loaded = [c for rows in table.replica.read([WHOLE_TABLE], meant_for=row_filter) for _, cs in rows for c in cs]
        assert shown(row_filter.run(b"row", loaded)) == shown(expected), fields
        harmless = [mutation(delete_from_column={"family_name": "b", "column_qualifier": b"absent"})]
        assert table.write(CheckAndMutate(b"row", row_filter, harmless, [])).matched == bool(expected), fields


@pytest.mark.parametrize("gc_terms", [(), (GcTerm(age_micros=CENTURY_MICROS),)])
@on_fiber
def test_a_wide_row_is_read_as_the_client_takes_it(merged_by_client, gc_terms):
    table, cells = Table(*gc_terms), many_columns(2000, b"v" * 4000)
    table.set(cells)
    messages = table.stream().as_stored()
    first = next(messages)
    assert table.store.scanned_bytes < 3 * MIB
    assert merged_by_client([first, *messages]) == cells


@on_fiber
def test_versions_are_counted_across_the_pieces_of_a_column(merged_by_client):
    table = Table(GcTerm(newer_versions=7, age_micros=1))
    cells = [("a", qualifier, ms, b"v" * 1300) for qualifier in (b"p", b"q") for ms in range(20, 0, -1)]
    table.set(cells)
    assert merged_by_client(table.stream().as_stored()) == cells[:7] + cells[20:27]


@pytest.mark.parametrize("is_deleted", [False, True])
@on_fiber
def test_a_row_that_is_written_while_it_is_sent_arrives_as_it_was_at_one_moment(merged_by_client, is_deleted):
    table, cells, other = Table(), many_columns(1000, b"v" * 4000), ("b", b"q", 1, b"other")
    table.set(cells)
    for row_key in (b"earlier", b"second"):
        table.set([other], row_key)
    messages = table.stream(rows_limit=2).as_stored()
    first = [next(messages), next(messages)]
    if is_deleted:
        table.write(Mutate(b"row", [mutation(delete_from_row={})]))
    else:
        cells[0], cells[-1] = (*cells[0][:3], b"new"), (*cells[-1][:3], b"new")
        table.set([cells[0], cells[-1]])
    assert merged_by_client([*first, *messages]) == [other, *([other] if is_deleted else cells)]


@on_fiber
def test_the_marker_keeps_the_size_of_the_pieces():
    random, table = Random(2), Table()
    table.set(many_columns(500))
    rows = table.replica.rows
    for _ in range(200):
        qualifier = b"%05d" % random.randrange(500)
        if random.random() < 0.5:
            table.set([("a", qualifier, 1, bytes(random.choice([0, 100, 9000])))])
        else:
            table.write(
                Mutate(b"row", [mutation(delete_from_column={"family_name": "a", "column_qualifier": qualifier})])
            )
        pieces_bytes = sum(len(piece) for _, piece in rows.pieces(b"row"))
        assert stored_bytes(table.store.get(rows.store_key(b"row"))) == pieces_bytes


@on_fiber
def test_a_row_too_large_to_read_is_refused_unread_and_a_part_of_it_is_not(merged_by_client):
    table, row_key, value = Table(), b"k" * 4096, bytes(MIB)
    for number in range(row_stream.MAX_ROW_BYTES // MIB + 1):
        table.set([("a", b"%05d" % number, 1, value)], row_key)
    with pytest.raises(FailedPrecondition, match="larger than 256 MiB") as refusal:
        next(table.stream().as_stored())
    assert table.store.scanned_bytes < PIECE_BYTES
    assert len(refusal.value.message) < 200
    part = table.stream().filtered(compiled(columns("a", b"00007", b"00007")))
    assert merged_by_client(part) == [("a", b"00007", 1, value)]


@pytest.mark.parametrize("is_wide", [False, True])
@on_fiber
def test_a_read_of_a_table_that_is_deleted_meanwhile_fails(is_wide):
    table = Table()
    for number in range(1 if is_wide else 1500):
        table.set(many_columns(1000 if is_wide else 1, b"v" * 4000), b"%04d" % number)
    messages = table.stream(rows_limit=1400).as_stored()
    next(messages)
    table.replica.rows.gone = NotFound("deleted")
    with pytest.raises(NotFound):
        list(messages)


@on_fiber
def test_a_large_cell_is_read_once_however_many_neighbours_are_written():
    table = Table()
    table.set([("a", b"", 1, bytes(MIB))])
    table.set(many_columns(200))
    assert table.store.scanned_bytes < 2 * MIB


@on_fiber
def test_a_write_leaves_the_versions_alone_if_only_age_can_condemn_them():
    table = Table(GcTerm(newer_versions=1, age_micros=CENTURY_MICROS))
    table.set([("a", b"q", ms, b"v" * 100) for ms in range(5000)])
    table.set([("a", b"q", 5000, b"newest")])
    assert table.store.scanned_bytes < 2 * PIECE_BYTES


@pytest.mark.parametrize(
    ("fields", "cell_count"),
    [
        ({"value_regex_filter": b"x.*"}, 1000),
        (interleave(*({"value_regex_filter": b"%d.*" % number} for number in range(100))), 10),
        (chain(*[{"strip_value_transformer": True}] * 1000), 100),
    ],
)
@on_fiber
def test_a_filter_has_checkpoints_within_one_row(fields, cell_count):
    row_filter, cells = compiled(fields), [Cell(b"a", b"%05d" % number, 0, b"v") for number in range(cell_count)]
    fibers.current().cancel()
    with pytest.raises(Cancelled):
        row_filter.run(b"row", cells)


def test_interleaves_cannot_multiply_a_row_without_bound():
    doubling = interleave({"pass_all_filter": True}, {"pass_all_filter": True})
    with pytest.raises(InvalidArgument, match="yields over 2,000,000 cells"):
        compiled(chain(*[doubling] * 40)).run(b"row", [Cell(b"a", b"q", 0)])
