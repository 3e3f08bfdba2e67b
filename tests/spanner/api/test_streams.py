"""Streams that break, and streams that nobody reads."""

from functools import partial
from time import monotonic

import pytest
from google.api_core import exceptions
from google.cloud.spanner_v1 import ExecuteSqlRequest, PartialResultSet, ReadRequest, ResultSet

from placemat.rpc.call import Call
from placemat.runtime import fibers
from placemat.spanner.advice.traffic import Traffic
from placemat.spanner.api.data import DataApi
from placemat.spanner.api.requests import READ
from placemat.spanner.api.scope import Services
from placemat.spanner.api.values import spanner
from placemat.spanner.faults import Faults
from tests.harness import on_fiber
from tests.spanner.rig import Rig
from tests.spanner.world import READ_WRITE, Caller, failure, query, write

ROWS = [(n, str(n % 10) * (1_500_000 if n == 3 else 100_000)) for n in range(20)]
EVERYTHING = "SELECT id, body FROM Page"


@pytest.fixture
def book(world):
    database = world.database("CREATE TABLE Page (id INT64 NOT NULL, body STRING(MAX)) PRIMARY KEY (id)")
    write(database, "insert", "Page", "id body", *ROWS)
    return database


def messages(caller, sql, transaction=None, **fields):
    stream = caller.stubs.execute_streaming_sql(caller.sql_request(sql, transaction, **fields))
    return list(map(PartialResultSet.pb, stream))


def test_every_token_leads_to_just_what_followed_it_whatever_is_written_meanwhile(server, book):
    caller = Caller(server.address, book.name)
    whole = messages(caller, EVERYTHING)
    assert len(whole) > 4
    write(book, "update", "Page", "id body", (0, "new"), (19, "new"))
    for position, message in enumerate(whole[:-1], 1):
        rest = messages(caller, EVERYTHING, resume_token=message.resume_token)
        assert [(m.values, m.chunked_value) for m in rest] == [(m.values, m.chunked_value) for m in whole[position:]]


@pytest.mark.parametrize("in_transaction", [False, True])
def test_the_client_carries_on_after_each_break(book, monkeypatch, in_transaction):
    real, tokens = book.spanner_api.execute_streaming_sql, []

    def breaking(request, **options):
        tokens.append(request.resume_token)
        stream = real(request=request, **options)
        yield next(stream)
        stream.cancel()
        raise exceptions.ServiceUnavailable("the connection broke")

    monkeypatch.setattr(book.spanner_api, "execute_streaming_sql", breaking)
    if in_transaction:
        assert book.run_in_transaction(lambda each: list(map(tuple, each.execute_sql(EVERYTHING)))) == ROWS
    else:
        assert query(book, EVERYTHING) == ROWS
    assert len(set(tokens)) == len(tokens) > 4


def test_a_stream_that_would_come_out_differently_is_not_resumed(server, book):
    caller, random = Caller(server.address, book.name), "SELECT GENERATE_UUID(), body FROM Page"
    for transaction, status in [(None, "FAILED_PRECONDITION"), (caller.begin(), "ABORTED")]:
        token = messages(caller, random, transaction)[0].resume_token
        for sql in (random, "SELECT 1"):
            assert failure(messages, caller, sql, transaction, resume_token=token).startswith(f"{status}: The stream")
    assert failure(messages, caller, random, resume_token=b"junk").startswith("INVALID_ARGUMENT: resume_token")


@pytest.mark.parametrize("is_query", [True, False])
def test_a_stream_is_not_resumed_after_later_dml(server, book, is_query):
    caller = Caller(server.address, book.name)
    transaction = caller.begin()

    def stream(token=b""):
        if is_query:
            return messages(caller, EVERYTHING, transaction, resume_token=token)
        page = {"table": "Page", "columns": ["body"], "key_set": {"all_": True}, "resume_token": token}
        request = ReadRequest(session=caller.session, transaction={"id": transaction}, **page)
        return list(caller.stubs.streaming_read(request))

    caller.sql("UPDATE Page SET body = 'earlier' WHERE id = 19", transaction)
    first, *rest = stream()
    assert len(stream(first.resume_token)) == len(rest)
    caller.sql("UPDATE Page SET body = 'later' WHERE id = 19", transaction)
    assert failure(stream, first.resume_token).startswith("ABORTED: The stream")
    assert failure(caller.commit, transaction=transaction).startswith("ABORTED")


def test_the_rows_that_dml_returns_are_resumed_after_later_dml(server, book):
    caller = Caller(server.address, book.name)
    returned = partial(messages, caller, "DELETE Page WHERE id > 0 THEN RETURN body", caller.begin(), seqno=1)
    first, *rest = returned()
    caller.sql("DELETE Page WHERE true", returned.args[-1])
    assert [m.values for m in returned(resume_token=first.resume_token)] == [m.values for m in rest]


def test_only_its_own_resumption_may_follow_a_query_marked_as_the_last(server, book):
    caller = Caller(server.address, book.name)
    transaction = caller.begin()
    last = partial(messages, caller, EVERYTHING, transaction, last_statement=True)
    first, *rest = last()
    assert len(last(resume_token=first.resume_token)) == len(last()) - 1 == len(rest)
    for sql in ("SELECT 1", "DELETE Page WHERE true"):
        assert failure(caller.sql, sql, transaction).startswith("FAILED_PRECONDITION")
    caller.commit(transaction=transaction)


@pytest.mark.parametrize(("method", "kind"), [("ExecuteSql", ResultSet), ("ExecuteStreamingSql", PartialResultSet)])
def test_no_message_relies_on_its_fields_being_merged(server, book, method, kind):
    """Node's client keeps only the last of a singular field that comes twice."""
    caller = Caller(server.address, book.name)
    call = caller.stubs.grpc_channel.unary_stream(f"/google.spanner.v1.Spanner/{method}", ExecuteSqlRequest.serialize)
    for mode in range(3):
        for raw in call(caller.sql_request(EVERYTHING, {"begin": READ_WRITE}, query_mode=mode)):
            assert len(raw) == kind.pb().FromString(raw).ByteSize()


@on_fiber
def test_a_transaction_whose_stream_nobody_reads_is_idle():
    rig = Rig()
    rig.put(*[("eu", n, "x" * 400_000) for n in range(4)])
    request = spanner.ReadRequest(
        session=f"db/sessions/{rig.database.sessions.create(1, True, {}, '')[0].id}",
        transaction={"begin": {"read_write": {}}},
        table="Pet",
        columns=["name"],
        key_set={"all": True},
    )
    stream = DataApi(Services(lambda _: rig.database, Faults(), Traffic(), None, False)).streaming_read(
        READ.parse(request.SerializeToString()), Call((), None)
    )
    next(stream)
    rig.clock.advance(11)
    fibers.current().deadline = monotonic() + 5
    fibers.start(partial(rig.put, ("eu", 1, "free"))).wait()
    assert rig.read("eu", 1) == [("eu", 1, "free")]
