"""Logical views: their admin calls, and queries through them."""

import grpc
import pytest
from google.api_core import exceptions

from tests.bigtable.clients import INSTANCE
from tests.bigtable.query.helpers import create_index, select, select_quickly, write


def create(bigtable, view_id, query, **fields):
    view = {"query": query, **fields}
    return bigtable.instances.create_logical_view(parent=INSTANCE, logical_view_id=view_id, logical_view=view).result()


def update(bigtable, path, **view):
    return bigtable.instances.update_logical_view(logical_view=view, update_mask={"paths": [path]}).result()


def test_the_life_of_a_logical_view(bigtable, table):
    write(bigtable, table, {"r": {"a:q": "1", "b:q": "2"}})
    query, admin = f"SELECT a['q'] AS v FROM {table.table_id}", bigtable.instances
    view = create(bigtable, "lower", query, deletion_protection=True)
    upper = create(bigtable, "upper", "SELECT v || v AS vv FROM lower")
    assert admin.get_logical_view(name=view.name) == view
    assert list(admin.list_logical_views({"parent": INSTANCE, "page_size": 1})) == [view, upper]
    assert select(bigtable, "SELECT * FROM upper") == [(b"11",)]

    update(bigtable, "query", name=view.name, query=query.replace("a[", "b["), etag=view.etag)
    assert select(bigtable, "SELECT * FROM upper") == [(b"22",)]
    with pytest.raises(exceptions.Aborted):
        update(bigtable, "query", name=view.name, query=query, etag=view.etag)
    with pytest.raises(exceptions.InvalidArgument):
        update(bigtable, "query", name=view.name, query="SELECT vv AS v FROM upper")

    with pytest.raises(exceptions.FailedPrecondition, match="deletion protection"):
        admin.delete_logical_view(name=view.name)
    update(bigtable, "deletion_protection", name=view.name)
    for name in (upper.name, view.name):
        admin.delete_logical_view(name=name)
    with pytest.raises(exceptions.NotFound):
        admin.get_logical_view(name=view.name)
    with pytest.raises(exceptions.InvalidArgument, match="Table not found"):
        select(bigtable, "SELECT * FROM upper")


def test_view_parameters(bigtable, table):
    write(bigtable, table, {"ann#1": {"a:q": "1"}, "bob#1": {"a:q": "2"}})
    mine = f"SELECT _key FROM {table.table_id} WHERE STARTS_WITH(_key, CAST(VIEW_PARAMETERS('user') AS BYTES))"
    create(bigtable, "mine", mine)
    query = "SELECT * FROM mine"
    assert select_quickly(bigtable, query, view_parameters={"user": {"string_value": "bob"}}) == [(b"bob#1",)]
    for given, cause in [({}, "has no value"), ({"user": {"int_value": 1}}, "must be a string")]:
        with pytest.raises(grpc.RpcError, match=f"(?s)INVALID_ARGUMENT.*{cause}"):
            select_quickly(bigtable, query, view_parameters=given)


def test_what_is_refused(bigtable, table):
    table_id = table.table_id
    for query, cause in [
        (f"SELECT * FROM {table_id}", r"SELECT \* \[at 1:8\]"),
        (f"SELECT a['q'] FROM {table_id}", "needs a name"),
        (f"SELECT _key FROM {table_id} WHERE _key = @p", "parameter"),
        ("SELECT _key FROM absent", "Table not found"),
    ]:
        with pytest.raises(exceptions.InvalidArgument, match=cause):
            create(bigtable, "refused", query)
    create(bigtable, "taken", f"SELECT _key FROM {table_id}")
    for view_id in ("taken", table_id):
        with pytest.raises(exceptions.AlreadyExists):
            create(bigtable, view_id, "SELECT 1 AS one")
    with pytest.raises(exceptions.AlreadyExists):
        bigtable.create_table(table_id="taken")
    with pytest.raises(exceptions.InvalidArgument, match="another view"):
        create_index(bigtable, "SELECT _key FROM taken ORDER BY _key")


def test_a_prepared_query_expires_with_the_query_of_any_view_beneath_it(bigtable, table):
    query = f"SELECT a['q'] AS v FROM {table.table_id}"
    view = create(bigtable, "inner_one", query)
    outer = create(bigtable, "outer_one", "SELECT v FROM inner_one")
    prepared = bigtable.raw.prepare_query({"instance_name": INSTANCE, "query": "SELECT v FROM outer_one"})
    request = {"instance_name": INSTANCE, "prepared_query": prepared.prepared_query}
    update(bigtable, "deletion_protection", name=view.name)
    assert list(bigtable.raw.execute_query(request))
    update(bigtable, "query", name=view.name, query=query.replace("'q'", "'z'"))
    with pytest.raises(exceptions.FailedPrecondition, match="What it reads has changed"):
        list(bigtable.raw.execute_query(request))
    for name in (outer.name, view.name):
        bigtable.instances.delete_logical_view(name=name)
