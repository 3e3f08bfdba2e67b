"""The calls of `DatabaseAdmin` that concern databases and their schemas."""

import heapq
from collections.abc import Iterator
from functools import partial

from placemat.rpc import paging
from placemat.rpc.call import Call
from placemat.rpc.messages import Message, protobuf, refuse_unbuilt
from placemat.rpc.operations import Operations, page_of_operations
from placemat.runtime.errors import InvalidArgument, NotFound
from placemat.spanner.admin import names
from placemat.spanner.admin.changes import Change
from placemat.spanner.admin.descriptions import admin, describe_database
from placemat.spanner.admin.records import DatabaseRecord
from placemat.spanner.admin.registry import Registry
from placemat.spanner.admin.restores import Restore
from placemat.spanner.api.requests import check_enums
from placemat.spanner.schema.bundles import descriptor_set
from placemat.spanner.schema.spelling import spelling
from placemat.sql.dialect import Dialect


class DatabaseAdmin:
    def __init__(self, registry: Registry, operations: Operations) -> None:
        self._registry = registry
        self._databases = registry.databases
        self._operations = operations

    def create_database(self, request: Message, call: Call) -> Message:
        refuse_unbuilt(request.encryption_config, "kms_key_name", "kms_key_names")
        check_enums(request)
        is_postgres = request.database_dialect == admin.DatabaseDialect.POSTGRESQL
        dialect = Dialect.POSTGRESQL if is_postgres else Dialect.SPANNER
        with self._registry.changes.begin() as change:
            record = self._databases.create(
                change,
                request.parent,
                request.create_statement,
                request.extra_statements,
                dialect,
                request.proto_descriptors,
            )
            return self._done(
                change, admin.CreateDatabaseMetadata(database=record.name), self._describe(change, record)
            )

    def get_database(self, request: Message, call: Call) -> Message:
        with self._registry.changes.begin() as change:
            restore = self._restore_of(request.name)
            return self._describe(change, restore.database if restore else self._databases.get(request.name))

    def list_databases(self, request: Message, call: Call) -> Message:
        def records_after(after: str) -> Iterator[tuple[str, DatabaseRecord]]:
            restoring = (each.database for each in self._registry.restores.into(request.parent))
            named = ((record.name, record) for record in restoring if record.name > after)
            return heapq.merge(self._databases.under(request.parent, after), named)

        with self._registry.changes.begin() as change:
            records, token = paging.page(request, records_after)
            databases = [self._describe(change, record) for record in records]
        return admin.ListDatabasesResponse(databases=databases, next_page_token=token)

    def update_database(self, request: Message, call: Call) -> Message:
        if list(request.update_mask.paths) != ["enable_drop_protection"]:
            raise InvalidArgument("update_mask must be enable_drop_protection, the only field that can be updated.")
        given = request.database
        metadata = admin.UpdateDatabaseMetadata(request=request, progress={"progress_percent": 100})
        with self._registry.changes.begin() as change:
            record = self._databases.set_drop_protection(change, given.name, given.enable_drop_protection)
            return self._done(change, metadata, self._describe(change, record))

    def drop_database(self, request: Message, call: Call) -> Message:
        if restore := self._restore_of(request.database):
            self._operations.cancel(restore.operation)
        self._registry.drop_database(request.database)
        return protobuf.Empty()

    def update_database_ddl(self, request: Message, call: Call) -> Message:
        name = self._databases.migrate(
            request.database, request.statements, request.operation_id, request.proto_descriptors
        )
        if operation := self._operations.find(name):
            return operation
        raise NotFound(f"Database {request.database} was dropped while its schema was being changed.")

    def get_database_ddl(self, request: Message, call: Call) -> Message:
        schema = self._databases.open(request.database).schema
        statements = spelling(schema).render(schema, names.short_id(request.database))
        descriptors = descriptor_set(schema.proto_files.values())
        return admin.GetDatabaseDdlResponse(statements=statements, proto_descriptors=descriptors)

    def list_database_roles(self, request: Message, call: Call) -> Message:
        roles = self._databases.open(request.parent).schema.roles.values()
        role_names = sorted(f"{request.parent}/databaseRoles/{role.name}" for role in roles)
        listed, token = paging.page(request, lambda after: ((name, name) for name in role_names if name > after))
        return admin.ListDatabaseRolesResponse(
            database_roles=[{"name": name} for name in listed], next_page_token=token
        )

    def list_database_operations(self, request: Message, call: Call) -> Message:
        prefix = f"{self._registry.instances.get(request.parent).name}/databases/"
        return admin.ListDatabaseOperationsResponse(
            **page_of_operations(request, partial(self._operations.under, prefix))
        )

    def _done(self, change: Change, metadata: Message, database: Message) -> Message:
        return self._operations.record(change.batch, self._operations.new_name(database.name), metadata, database)

    def _restore_of(self, name: str) -> Restore | None:
        restores = self._registry.restores.into(names.parent(names.check(name, names.DATABASE)))
        return next((each for each in restores if each.database.name == name), None)

    def _describe(self, change: Change, record: DatabaseRecord) -> Message:
        if record.restored_from and self._databases.is_reserved(record.name):
            unready = describe_database(
                record, self._registry.backups.schema_of(record.restored_from), record.create_micros
            )
            unready.state = admin.Database.CREATING
            return unready
        schema = self._databases.open_within(change, record.name).schema
        return describe_database(record, schema, self._databases.earliest_version_micros(record.name))
