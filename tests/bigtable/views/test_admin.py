"""The materialized view calls of the instance admin service."""

import pytest
from google.api_core import exceptions

from tests.bigtable.clients import INSTANCE, aggregate_family
from tests.bigtable.query.helpers import create_index, select, start_index, view_name, watched_server, write


def by_value(table):
    return f"SELECT a['q'] AS v, _key AS k FROM {table.table_id} ORDER BY v, k"


def update(bigtable, view_id, *paths, **fields):
    view = {"name": view_name(view_id), **fields}
    return bigtable.instances.update_materialized_view(materialized_view=view, update_mask={"paths": paths}).result()


def test_the_life_of_a_view(bigtable, table):
    write(bigtable, table, {"r": {"a:q": "1"}})
    view_id, operation = start_index(bigtable, by_value(table), deletion_protection=True)
    created, name = operation.result(), view_name(view_id)
    assert operation.metadata.original_request.materialized_view_id == view_id
    assert (created.name, created.query, created.deletion_protection) == (name, by_value(table), True)
    assert bigtable.instances.get_materialized_view(name=name) == created
    assert select(bigtable, f"SELECT * FROM {view_id}") == [(b"1", b"r")]

    with pytest.raises(exceptions.FailedPrecondition, match="deletion protection"):
        bigtable.instances.delete_materialized_view(name=name)
    with pytest.raises(exceptions.FailedPrecondition, match=view_id):
        bigtable.tables.delete_table(name=table.table_name)
    updated = update(bigtable, view_id, "deletion_protection", etag=created.etag)
    assert not updated.deletion_protection
    with pytest.raises(exceptions.Aborted):
        update(bigtable, view_id, "deletion_protection", etag=created.etag)
    with pytest.raises(exceptions.Aborted):
        bigtable.instances.delete_materialized_view({"name": name, "etag": created.etag})

    bigtable.instances.delete_materialized_view({"name": name, "etag": updated.etag})
    for call in (bigtable.instances.get_materialized_view, bigtable.instances.delete_materialized_view):
        with pytest.raises(exceptions.NotFound):
            call(name=name)
    with pytest.raises(exceptions.InvalidArgument, match="Table not found"):
        select(bigtable, f"SELECT * FROM {view_id}")
    bigtable.tables.delete_table(name=table.table_name)


def test_a_view_made_again_starts_afresh(bigtable, table):
    write(bigtable, table, {"r": {"a:q": "1", "b:q": "2"}})
    view_id = create_index(bigtable, by_value(table))
    assert select(bigtable, f"SELECT v FROM {view_id}") == [(b"1",)]
    bigtable.instances.delete_materialized_view(name=view_name(view_id))
    create_index(bigtable, by_value(table).replace("a['q']", "b['q']"), view_id)
    assert select(bigtable, f"SELECT v FROM {view_id}") == [(b"2",)]


def test_only_deletion_protection_can_change(bigtable, table):
    view_id = create_index(bigtable, by_value(table))
    assert update(bigtable, view_id, query=by_value(table), deletion_protection=True).deletion_protection
    with pytest.raises(exceptions.InvalidArgument, match="query cannot be changed"):
        update(bigtable, view_id, "query", query=by_value(table) + " ")
    with pytest.raises(exceptions.InvalidArgument, match="etag"):
        update(bigtable, view_id, "etag")


def test_tables_and_views_share_their_ids(bigtable, table):
    view_id = create_index(bigtable, by_value(table))
    for taken in (view_id, table.table_id):
        with pytest.raises(exceptions.AlreadyExists):
            create_index(bigtable, by_value(table), taken)
    with pytest.raises(exceptions.AlreadyExists):
        bigtable.create_table(table_id=view_id)
    with pytest.raises(exceptions.InvalidArgument, match="Invalid materialized view id"):
        create_index(bigtable, by_value(table), "a/b")


def test_limits_and_listing():
    with watched_server() as (_, clients, _):
        tables = [clients.create_table("a") for _ in range(11)]
        names = [view_name(create_index(clients, by_value(table))) for table in tables[:10] for _ in range(5)]
        with pytest.raises(exceptions.ResourceExhausted, match="table may have at most 5"):
            create_index(clients, by_value(tables[0]))
        with pytest.raises(exceptions.ResourceExhausted, match="instance may have at most 50"):
            create_index(clients, by_value(tables[10]))
        listed = clients.instances.list_materialized_views({"parent": INSTANCE, "page_size": 7})
        assert [view.name for view in listed] == sorted(names)


@pytest.fixture(scope="module")
def _sources(bigtable):
    bigtable.create_table("a", table_id="t")
    bigtable.tables.create_table(parent=INSTANCE, table_id="fine", table={"granularity": "MICROS"})
    create_index(bigtable, "SELECT _key FROM t ORDER BY _key", "v")


@pytest.mark.usefixtures("_sources")
@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT ^* FROM t ORDER BY _key", r"SELECT \*"),
        ("^SELECT _key FROM t", "must have GROUP BY or ORDER BY"),
        ("SELECT _key FROM t ORDER BY ^_key DESC", "DESC"),
        ("SELECT _key FROM t ORDER BY _key, ^a['q']", "must also be selected"),
        ("SELECT _key FROM t ORDER BY 1, ^_key", "twice"),
        ("SELECT _key, a['q'] AS v FROM t ORDER BY ^v", "must include the source table's _key"),
        ("SELECT REVERSE(_key) AS k FROM t ORDER BY ^k", "unchanged"),
        ("SELECT _key FROM t ORDER BY _key LIMIT ^1", "LIMIT"),
        ("^SELECT DISTINCT _key FROM t ORDER BY _key", "DISTINCT"),
        ("^SELECT AS STRUCT _key FROM t ORDER BY _key", "AS STRUCT"),
        ("SELECT _key, ^RAND() AS r FROM t ORDER BY _key", "non-deterministic"),
        ("SELECT _key FROM t WHERE ^CURRENT_TIMESTAMP() IS NULL ORDER BY _key", "non-deterministic"),
        ("SELECT _key, ^a['q'] FROM t ORDER BY _key", "needs a name"),
        ("SELECT _key AS k, ^a AS K FROM t ORDER BY 1", "two columns named K"),
        ("SELECT _key, ^MAP_KEYS(a) AS qs FROM t ORDER BY _key", "ARRAY<BYTES>"),
        ("SELECT _key, ^DATE '2020-01-01' AS day FROM t ORDER BY _key", "DATE"),
        ("SELECT _key AS k, ^1 AS _key FROM t ORDER BY k", "must be BYTES"),
        ("SELECT _key, COUNT(*) AS n FROM t GROUP BY _key ORDER BY ^_key", "not both"),
        ("SELECT ^COUNT(*) AS n FROM t", "must have GROUP BY"),
        ("SELECT COUNT(*) AS n FROM t GROUP BY ^a['q']", "must also be selected"),
        ("SELECT _key, a['q'] AS v FROM t GROUP BY 1, ^2", "only by it and by _timestamp"),
        ("SELECT TIMESTAMP_SECONDS(1) AS _timestamp, ^MIN(_key) AS _key FROM t GROUP BY 1", "must be in its GROUP BY"),
        ("SELECT _key, ^1 AS _timestamp FROM t GROUP BY _key", "must be TIMESTAMP"),
        ("SELECT _key, ^COUNTIF(TRUE) AS n FROM t GROUP BY _key", "aggregate COUNTIF"),
        ("SELECT _key, ^COUNT(DISTINCT a['q']) AS n FROM t GROUP BY _key", "DISTINCT"),
        ("SELECT _key, ARRAY_LENGTH(^ARRAY_AGG(1)) AS n FROM t GROUP BY _key", "ARRAY_AGG"),
        ("SELECT _key, ^a FROM t(with_history => TRUE) ORDER BY _key", "ARRAY<STRUCT"),
        ("SELECT _key, ^RANK() OVER (ORDER BY _key) AS r FROM t ORDER BY _key", "window function"),
        ("SELECT k FROM (^SELECT _key AS k FROM t GROUP BY k) GROUP BY k", "in a subquery"),
        ("SELECT _key FROM t WHERE _key = ^@p ORDER BY _key", "p"),
        ("SELECT _key FROM ^t(as_of => CURRENT_TIMESTAMP()) ORDER BY _key", "as_of must be a constant"),
        ("SELECT _key FROM ^t(as_of => 5) ORDER BY _key", "as_of must be a TIMESTAMP"),
        ("SELECT _key FROM t ORDER BY ^_key NULLS LAST", "NULLS LAST"),
        ("SELECT _key, ^a AS `default` FROM t ORDER BY _key", "becomes a family"),
        ("SELECT _key FROM ^v ORDER BY _key", "another view"),
        ("SELECT _key FROM ^fine ORDER BY _key", "microsecond"),
        ("SELECT _key FROM ^absent ORDER BY _key", "Table not found"),
        ("^SELECT 1 AS one ORDER BY one", "must read a table"),
    ],
)
def test_a_refusal_gives_the_rule_and_the_position(bigtable, query, message):
    with pytest.raises(exceptions.InvalidArgument, match=rf"{message}.* \[at 1:{query.index('^') + 1}\]"):
        create_index(bigtable, query.replace("^", ""))


@pytest.mark.usefixtures("_sources")
def test_a_view_cannot_be_written(bigtable):
    with pytest.raises(exceptions.NotFound, match="materialized view of that id, which cannot be written"):
        write(bigtable, bigtable.table("v"), {"r": {"a:q": "1"}})


def remake(bigtable, table, family, **given):
    modifications = [{"id": family, "drop": True}, {"id": family, "create": given}]
    bigtable.tables.modify_column_families(name=table.table_name, modifications=modifications)


def set_key_fields(bigtable, table, *names):
    fields = [{"field_name": name, "type_": {"string_type": {"encoding": {"utf8_bytes": {}}}}} for name in names]
    schema = {"fields": fields, "encoding": {"delimited_bytes": {"delimiter": b"#"}}} if names else None
    given = {"name": table.table_name, "row_key_schema": schema}
    bigtable.tables.update_table(
        {"table": given, "update_mask": {"paths": ["row_key_schema"]}, "ignore_warnings": True}
    )


def test_a_family_that_a_view_reads_cannot_come_back_with_another_type(bigtable, table):
    view_id = create_index(bigtable, by_value(table))
    with pytest.raises(exceptions.FailedPrecondition, match=f"{view_id} reads column family 'a'"):
        remake(bigtable, table, "a", **aggregate_family("sum"))
    remake(bigtable, table, "a")
    remake(bigtable, table, "b", **aggregate_family("sum"))
    counts = create_index(bigtable, by_value(table).replace("a['q']", "b['q']"))
    remake(bigtable, table, "b", **aggregate_family("max"))
    bigtable.tables.modify_column_families(name=table.table_name, modifications=[{"id": "b", "drop": True}])
    with pytest.raises(exceptions.FailedPrecondition, match=counts):
        bigtable.tables.modify_column_families(name=table.table_name, modifications=[{"id": "b", "create": {}}])


def test_a_row_key_schema_that_a_view_reads_cannot_be_replaced(bigtable, table):
    set_key_fields(bigtable, table, "x", "y")
    create_index(bigtable, by_value(table))
    view_id = create_index(bigtable, f"SELECT y, _key FROM {table.table_id} ORDER BY y, _key")
    set_key_fields(bigtable, table)
    with pytest.raises(exceptions.FailedPrecondition, match=f"{view_id} reads the row key field 'y'"):
        set_key_fields(bigtable, table, "y", "x")
    set_key_fields(bigtable, table, "x", "y")
    set_key_fields(bigtable, table)
    bigtable.instances.delete_materialized_view(name=view_name(view_id))
    set_key_fields(bigtable, table, "y", "x")
