"""Fresh databases and instances for tests of the client."""

from contextlib import contextmanager
from itertools import count

from placemat.client.grpc_channel import GrpcChannel
from placemat.client.session import open_session
from placemat.client.statements import split_all
from placemat.client.targets import resolve
from placemat.rpc.services import TABLE_ADMIN
from placemat.sql.dialect import Dialect

_numbers = count()


@contextmanager
def new_session(server, dialect=Dialect.SPANNER, script=""):
    name = f"projects/tools/instances/target{next(_numbers)}"
    if dialect.is_spanner:
        name = f"projects/tools/instances/main/databases/{name.rpartition('/')[2]}"
    with GrpcChannel(server.address) as channel, open_session(channel, resolve(channel, name, dialect)) as session:
        for statement in split_all(script, dialect):
            session.execute(statement.text)
        yield session


def rows(session, sql):
    return list(session.execute(sql).rows)


def add_table(session, table_id, families, **fields):
    table = {"column_families": families, **fields}
    session.caller.call(TABLE_ADMIN, "CreateTable", parent=session.target.name, table_id=table_id, table=table)
    return f"{session.target.name}/tables/{table_id}"
