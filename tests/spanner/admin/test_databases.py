from concurrent.futures import ThreadPoolExecutor

import pytest
from google.api_core import exceptions


def table(name):
    return f"CREATE TABLE {name} (id INT64 PRIMARY KEY, label STRING(MAX))"


@pytest.fixture
def instance(admin):
    return admin.instance()


def test_life_of_a_database(admin, instance):
    database = admin.client.instance("main").database("my-shop", [table("Item")])
    assert not database.exists()
    assert database.create().result().state.name == "READY"
    with pytest.raises(exceptions.AlreadyExists):
        database.create()

    options = "ALTER DATABASE `my-shop` SET OPTIONS (version_retention_period = '2d', default_leader = 'us-east1')"
    database.update_ddl([options, "CREATE INDEX ByLabel ON Item (label)"]).result()
    database.reload()
    assert (database.version_retention_period, database.default_leader) == ("2d", "us-east1")
    assert database.create_time <= database.earliest_version_time
    assert admin.ddl(database) == [
        "ALTER DATABASE `my-shop` SET OPTIONS",
        "CREATE TABLE Item",
        "CREATE INDEX ByLabel ON Item",
    ]

    database.drop()
    assert not database.exists()
    assert not list(admin.databases.list_database_operations(parent=instance.name))
    database.drop()
    assert admin.ddl(admin.database(instance, "my-shop")) == []


@pytest.mark.parametrize(
    ("arguments", "fields", "error", "cause"),
    [
        (["Shop"], {}, exceptions.InvalidArgument, "database id"),
        (["a" * 31], {}, exceptions.InvalidArgument, "database id"),
        (["shop"], {"create_statement": table("t")}, exceptions.InvalidArgument, "CREATE DATABASE"),
        (["shop", table("a"), table("A")], {}, exceptions.FailedPrecondition, "statement 2: Duplicate name"),
        (["shop", table("a"), "CREATE TABEL"], {}, exceptions.InvalidArgument, "statement 2: Syntax error"),
        (["shop", "CREATE MODEL m"], {}, exceptions.MethodNotImplemented, "CREATE MODEL"),
        (["shop"], {"database_dialect": "POSTGRESQL"}, exceptions.InvalidArgument, "double quotes"),
        (["shop"], {"encryption_config": {"kms_key_name": "k"}}, exceptions.MethodNotImplemented, "kms_key_name"),
    ],
)
def test_a_database_is_created_whole_or_not_at_all(admin, instance, arguments, fields, error, cause):
    with pytest.raises(error, match=cause):
        admin.database(instance, *arguments, **fields)
    assert not list(admin.databases.list_databases(parent=instance.name))


def test_a_database_needs_its_instance(admin):
    with pytest.raises(exceptions.NotFound, match="Instance not found"):
        admin.client.instance("missing").database("shop").create()


def test_drop_protection_guards_the_database_and_its_instance(admin, instance):
    other, database = admin.database(instance, "other"), admin.database(instance, "shop")

    def protect(enabled):
        changed = {"name": database.name, "enable_drop_protection": enabled}
        operation = admin.databases.update_database(database=changed, update_mask={"paths": ["enable_drop_protection"]})
        assert operation.result().enable_drop_protection == enabled

    protect(True)
    with pytest.raises(exceptions.FailedPrecondition, match="enable_drop_protection"):
        admin.databases.drop_database(database=database.name)
    with pytest.raises(exceptions.FailedPrecondition, match="enable_drop_protection"):
        admin.instances.delete_instance(name=instance.name)
    listed = admin.databases.list_databases({"parent": instance.name, "page_size": 1})
    assert [each.name for each in listed] == [other.name, database.name]

    protect(False)
    admin.instances.delete_instance(name=instance.name)
    assert not list(admin.databases.list_databases(parent=admin.instance().name))


def test_a_statement_that_could_never_run_fails_the_whole_call(admin, instance):
    database = admin.database(instance)
    with pytest.raises(exceptions.NotFound, match="statement 2: Table not found: b"):
        admin.migrate(database, table("a"), "DROP TABLE b")
    assert admin.ddl(database) == []


def test_the_operation_reports_each_statement(admin, instance):
    database = admin.database(instance, "shop", table("old"))
    statements = [table("new_"), "CREATE INDEX i ON new_ (label)", "CREATE INDEX j ON old (label)", "DROP INDEX i"]
    operation = admin.migrate(database, *statements, operation_id="first")
    operation.result()
    assert (operation.operation.name, operation.metadata.statements) == (
        f"{database.name}/operations/first",
        statements,
    )
    first, second, third, fourth = operation.metadata.commit_timestamps
    assert first == second < third < fourth
    assert admin.databases.get_operation({"name": operation.operation.name}) == operation.operation

    with pytest.raises(exceptions.AlreadyExists):
        admin.migrate(database, table("c"), operation_id="first")
    with pytest.raises(exceptions.InvalidArgument, match="operation id"):
        admin.migrate(database, table("c"), operation_id="_auto")
    assert len(list(admin.databases.list_database_operations(parent=instance.name))) == 2


def test_statements_with_nothing_to_do_succeed(admin, instance):
    operation = admin.migrate(admin.database(instance), "DROP TABLE IF EXISTS a", "DROP INDEX IF EXISTS i")
    operation.result()
    assert len(operation.metadata.commit_timestamps) == 2


def test_concurrent_migrations_all_apply(admin, instance):
    database = admin.database(instance)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda number: admin.migrate(database, table(f"t{number}")).result(), range(24)))
    assert sorted(admin.ddl(database)) == sorted(f"CREATE TABLE t{number}" for number in range(24))


def test_only_one_of_concurrent_creations_wins(admin, instance):
    with ThreadPoolExecutor(8) as threads:
        attempts = [threads.submit(admin.database, instance, "shop", table(f"t{number}")) for number in range(8)]
    [(number, winner)] = [(number, each.result()) for number, each in enumerate(attempts) if not each.exception()]
    assert admin.ddl(winner) == [f"CREATE TABLE t{number}"]
