"""Authorized views: their admin calls, and the reads and writes that go through them."""

import random

import pytest
from google.api_core import exceptions
from google.cloud.bigtable.data import (
    DeleteAllFromFamily,
    DeleteAllFromRow,
    DeleteRangeFromColumn,
    MutationsExceptionGroup,
    ReadRowsQuery,
    RowMutationEntry,
    RowRange,
    SetCell,
)
from google.cloud.bigtable.data import row_filters as f
from google.cloud.bigtable.data.read_modify_write_rules import AppendValueRule

import placemat
from tests.bigtable.access.views import SUBSET, create_view
from tests.bigtable.clients import INSTANCE, INSTANCE_ID, Clients, add_to_cell, aggregate_family, contents


def through(bigtable, table, subset=SUBSET, view_id="view"):
    create_view(bigtable, table.table_name, view_id, subset)
    return bigtable.data.get_authorized_view(INSTANCE_ID, table.table_id, view_id)


def chain(*filters):
    return f.RowFilterChain(list(filters))


@pytest.fixture
def table(bigtable):
    table = bigtable.create_table("a", "b", "c")
    for row_key in ("in1", "out"):
        table.mutate_row(row_key, [SetCell(*column, column, 1000) for column in ("ah", "ap", "aq", "cq")])
    table.mutate_row("in2", SetCell("a", "h", "ah", 1000))
    return table


@pytest.fixture
def view(bigtable, table):
    return through(bigtable, table)


def test_reads_leave_out_what_is_outside(view):
    assert contents(view) == {b"in1": [("a", b"p", 1000, b"ap"), ("a", b"q", 1000, b"aq")]}
    assert view.read_row("out") is None
    assert not view.row_exists("in2")
    assert contents(view, ReadRowsQuery(row_filter=f.ColumnRangeFilter("no_such_family"))) == {}


def test_statistics_count_only_what_is_inside(bigtable, view):
    request = {"authorized_view_name": view.authorized_view_name, "request_stats_view": "REQUEST_STATS_FULL"}
    counts = list(bigtable.raw.read_rows(request))[-1].request_stats.full_read_stats_view.read_iteration_stats
    assert (counts.rows_seen_count, counts.cells_seen_count) == (1, 2)


@pytest.mark.parametrize("seed", range(6))
def test_a_view_answers_as_a_table_that_holds_only_its_cells(bigtable, seed):
    rng = random.Random(seed)
    words = [bytes([x, y])[:length] for x in b"ab\xff" for y in b"ab\xff" for length in (1, 2)]
    rows = rng.sample([b"", *words], 3)
    families = {
        name: {"qualifiers": rng.sample(words, 2), "qualifier_prefixes": rng.sample([b"", *words], rng.randrange(3))}
        for name in "ab"
    }
    whole, part = bigtable.create_table("a", "b", "c"), bigtable.create_table("a", "b", "c")
    entries = {whole: [], part: []}
    for _ in range(200):
        row_key, family, qualifier = rng.choice(words), rng.choice("abc"), rng.choice(words)
        value = rng.choice([b"x", b"y", b"z" * 3000])  # Some rows grow wide.
        entry = RowMutationEntry(row_key, SetCell(family, qualifier, value, 1000 * len(entries[whole])))
        entries[whole].append(entry)
        columns = families.get(family, {"qualifiers": [], "qualifier_prefixes": []})
        if row_key.startswith(tuple(rows)) and (
            qualifier in columns["qualifiers"] or qualifier.startswith(tuple(columns["qualifier_prefixes"]))
        ):
            entries[part].append(entry)
    for table, of_table in entries.items():
        table.bulk_mutate_rows(of_table)
    view = through(bigtable, whole, {"row_prefixes": rows, "family_subsets": families})
    hidden = f.FamilyNameRegexFilter("[c]")
    for row_filter in [
        None,
        f.CellsRowLimitFilter(1),
        f.CellsRowOffsetFilter(2),
        f.ConditionalRowFilter(hidden, f.PassAllFilter(True), f.StripValueTransformerFilter(True)),
        f.ConditionalRowFilter(chain(f.CellsRowOffsetFilter(3), f.ValueRegexFilter("x")), f.PassAllFilter(True)),
        chain(f.RowFilterUnion([f.SinkFilter(True), hidden]), f.BlockAllFilter(True)),
    ]:
        ranges = [RowRange(*sorted(rng.sample(sorted(set(words)), 2))) for _ in range(rng.randrange(3))]
        query = ReadRowsQuery(row_ranges=ranges, limit=rng.choice([None, 2]), row_filter=row_filter)
        assert list(contents(view, query).items()) == list(contents(part, query).items())
        for row_key in rows:
            delete = DeleteRangeFromColumn("a", families["a"]["qualifiers"][0], 10**9)
            matched = [
                t.check_and_mutate_row(row_key + b"a", row_filter, true_case_mutations=delete) for t in (view, part)
            ]
            assert matched[0] == matched[1]
    backwards = bigtable.raw.read_rows({"authorized_view_name": view.authorized_view_name, "reversed": True})
    assert [c.row_key for response in backwards for c in response.chunks if c.row_key] == list(contents(part))[::-1]


def test_samples_are_clipped_and_measure_only_what_is_inside(bigtable):
    splits = [{"key": key} for key in (b"idea", b"ink", b"inn", b"jam")]
    families = {"column_families": {"a": {}}}
    bigtable.tables.create_table({"parent": INSTANCE, "table_id": "split", "table": families, "initial_splits": splits})
    table = bigtable.table("split")
    view = through(bigtable, table)
    table.mutate_row("in", SetCell("a", "hidden", "x" * 1000))
    assert view.sample_row_keys() == [(b"ink", 0), (b"inn", 0), (b"io", 0)]
    table.mutate_row("inky", SetCell("a", "q", "x" * 1000))
    assert [size > 1000 for _, size in view.sample_row_keys()] == [False, True, True]
    assert through(bigtable, table, {"row_prefixes": [b""]}, "all").sample_row_keys()[-1] == (b"", 0)


def test_writes_land_in_the_table(table, view):
    view.mutate_row("in3", [SetCell("a", "p1", "x", 0), SetCell("b", "any", "y", 0)])
    assert view.read_modify_write_row("in3", AppendValueRule("a", "q", "z"))[0].value == b"z"
    assert view.check_and_mutate_row("in3", f.ValueRegexFilter("z"), true_case_mutations=DeleteAllFromFamily("b"))
    view.bulk_mutate_rows([RowMutationEntry("in3", DeleteRangeFromColumn("a", b"q"))])
    assert contents(table)[b"in3"] == [("a", b"p1", 0, b"x")]


@pytest.mark.parametrize(
    ("row_key", "mutation"),
    [
        ("out", SetCell("a", "q", "x")),
        ("in1", SetCell("a", "qq", "x")),
        ("in1", SetCell("c", "q", "x")),
        ("in1", SetCell("no_such_family", "q", "x")),
        ("in1", DeleteRangeFromColumn("a", b"h")),
        ("in1", DeleteAllFromFamily("a")),
        ("in1", DeleteAllFromRow()),
    ],
)
def test_a_write_that_reaches_outside_is_refused_whole(table, view, row_key, mutation):
    before, mutations = contents(table), [SetCell("b", "q", "x"), mutation]
    for write in (
        lambda: view.mutate_row(row_key, mutations),
        lambda: view.check_and_mutate_row(row_key, None, true_case_mutations=mutations),
        lambda: view.check_and_mutate_row(row_key, None, false_case_mutations=mutations),
    ):
        with pytest.raises(exceptions.PermissionDenied, match="outside the Authorized View"):
            write()
    with pytest.raises(MutationsExceptionGroup) as group:
        view.bulk_mutate_rows(
            [RowMutationEntry("in9", SetCell("b", "q", "x", 0)), RowMutationEntry(row_key, mutations)]
        )
    [failure] = group.value.exceptions
    assert failure.index == 1
    assert isinstance(failure.__cause__, exceptions.PermissionDenied)
    assert contents(table) == before | {b"in9": [("b", b"q", 0, b"x")]}


@pytest.mark.parametrize(("row_key", "family", "qualifier"), [("out", "a", "q"), ("in1", "a", "h"), ("in1", "c", "q")])
def test_a_read_modify_write_stays_inside(view, row_key, family, qualifier):
    with pytest.raises(exceptions.PermissionDenied):
        view.read_modify_write_row(row_key, [AppendValueRule("a", "q", ""), AppendValueRule(family, qualifier, "")])


def test_aggregates_stay_inside(bigtable):
    families = {"a": aggregate_family("sum"), "c": aggregate_family("sum")}
    table = bigtable.tables.create_table(parent=INSTANCE, table_id="sums", table={"column_families": families})
    request = {"authorized_view_name": create_view(bigtable, table.name).name, "row_key": b"in"}
    bigtable.raw.mutate_row({**request, "mutations": [add_to_cell("a", int_value=2)]})
    with pytest.raises(exceptions.PermissionDenied):
        bigtable.raw.mutate_row({**request, "mutations": [add_to_cell("c", int_value=2)]})
    assert [int(cell) for cell in bigtable.table("sums").read_row("in")] == [2]


@pytest.mark.parametrize(
    ("predicate", "matched"),
    [
        (f.FamilyNameRegexFilter("c"), None),
        (chain(f.ColumnQualifierRegexFilter("h"), f.FamilyNameRegexFilter("a")), None),
        (chain(f.FamilyNameRegexFilter("a"), f.RowFilterUnion([f.ColumnQualifierRegexFilter(q) for q in "qh"])), None),
        (f.ConditionalRowFilter(f.FamilyNameRegexFilter("c"), f.PassAllFilter(True)), None),
        (f.ColumnRangeFilter("a", b"h", b"q"), None),
        (f.ColumnRangeFilter("a", b"q", b"q"), True),
        (f.ColumnRangeFilter("a", b"p", b"pz"), True),
        (chain(f.FamilyNameRegexFilter("a"), f.ColumnQualifierRegexFilter("q")), True),
        (f.ColumnQualifierRegexFilter("h"), False),  # It is inside, in family b.
        (f.ValueRegexFilter("ah"), False),
    ],
)
def test_a_predicate_may_not_name_what_is_outside_and_cannot_see_it(view, predicate, matched):
    def check():
        return view.check_and_mutate_row("in1", predicate, true_case_mutations=SetCell("b", "q", "x"))

    if matched is None:
        with pytest.raises(exceptions.PermissionDenied):
            check()
    else:
        assert check() == matched


def test_a_request_names_one_view_that_exists(bigtable, table, view):
    name = view.authorized_view_name
    for target, error in [
        ({"authorized_view_name": name, "table_name": table.table_name}, exceptions.InvalidArgument),
        ({"authorized_view_name": table.table_name}, exceptions.InvalidArgument),
        ({"authorized_view_name": f"{name}2"}, exceptions.NotFound),
    ]:
        with pytest.raises(error):
            list(bigtable.raw.read_rows(target))
        with pytest.raises(error):
            bigtable.raw.mutate_row({**target, "row_key": b"in", "mutations": [{"delete_from_row": {}}]})


def test_get_and_list_have_response_views_and_pages(bigtable, table):
    created = [create_view(bigtable, table.table_name, view_id) for view_id in "xyz"]
    create_view(bigtable, bigtable.create_table(table_id=f"{table.table_id}-2").table_name)
    assert bigtable.tables.get_authorized_view(name=created[0].name) == created[0]
    basic = bigtable.tables.get_authorized_view({"name": created[0].name, "view": "BASIC"})
    assert (basic.etag, "subset_view" in basic) == (created[0].etag, False)
    pages = bigtable.tables.list_authorized_views({"parent": table.table_name, "page_size": 2, "view": "FULL"}).pages
    assert [list(page.authorized_views) for page in pages] == [created[:2], created[2:]]
    listed = bigtable.tables.list_authorized_views(parent=table.table_name)
    assert [(view.name, view.etag) for view in listed] == [(view.name, "") for view in created]


def test_an_update_follows_its_mask_and_etag_and_applies_at_once(bigtable, view):
    def update(*paths, **fields):
        given = {"name": view.authorized_view_name, **fields}
        return bigtable.tables.update_authorized_view(authorized_view=given, update_mask={"paths": paths}).result()

    protected = update(deletion_protection=True)
    assert protected.subset_view.row_prefixes == [b"in"]
    moved = update("subset_view.row_prefixes", subset_view={"row_prefixes": [b"o"]}, etag=protected.etag)
    assert moved.deletion_protection
    assert list(contents(view)) == [b"out"]
    with pytest.raises(exceptions.Aborted):
        update(deletion_protection=True, etag=protected.etag)
    with pytest.raises(exceptions.Aborted):
        bigtable.tables.delete_authorized_view({"name": moved.name, "etag": protected.etag})
    with pytest.raises(exceptions.InvalidArgument, match="update_mask"):
        update("name")
    assert not update("*", subset_view={"row_prefixes": [b""]}).deletion_protection
    assert contents(view) == {}
    bigtable.tables.delete_authorized_view(name=moved.name)
    with pytest.raises(exceptions.NotFound):
        contents(view)


def test_a_bad_view_is_refused(bigtable, table, view):
    many = {"family_subsets": {name: {"qualifier_prefixes": [b"%d" % n for n in range(6)]} for name in "ab"}}
    for arguments, error in [
        ((table.table_name, "view"), exceptions.AlreadyExists),
        ((table.table_name, "a/b"), exceptions.InvalidArgument),
        ((table.table_name, "new", None), exceptions.InvalidArgument),
        ((table.table_name, "new", {"row_prefixes": [b"x" * 4000] * 100}), exceptions.InvalidArgument),
        ((table.table_name, "new", many), exceptions.InvalidArgument),
        ((f"{INSTANCE}/tables/missing",), exceptions.NotFound),
    ]:
        with pytest.raises(error):
            create_view(bigtable, *arguments)
    with pytest.raises(exceptions.InvalidArgument, match="view 9"):
        bigtable.tables.get_authorized_view({"name": view.authorized_view_name, "view": 9})


def test_protection_outlasts_a_restart_and_guards_the_table_and_instance(tmp_path):
    with placemat.Server(tmp_path), Clients() as bigtable:
        bigtable.create_table(table_id="first")
        table_name = bigtable.create_table("a", table_id="guarded").table_name
        view = create_view(bigtable, table_name, deletion_protection=True)
    with placemat.Server(tmp_path), Clients() as bigtable:
        for delete, name in [
            (bigtable.tables.delete_authorized_view, view.name),
            (bigtable.tables.delete_table, table_name),
            (bigtable.instances.delete_instance, INSTANCE),
        ]:
            with pytest.raises(exceptions.FailedPrecondition, match="deletion protection"):
                delete(name=name)
        assert len(list(bigtable.tables.list_tables(parent=INSTANCE))) == 2
        bigtable.tables.update_authorized_view(
            authorized_view={"name": view.name}, update_mask={"paths": ["deletion_protection"]}
        )
        bigtable.tables.delete_table(name=table_name)
        bigtable.create_table("a", table_id="guarded")
        assert list(bigtable.tables.list_authorized_views(parent=table_name)) == []
