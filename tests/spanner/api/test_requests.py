"""A request means what the message classes make of it, however its client has laid out the fields."""

from itertools import permutations
from random import Random

import pytest

from placemat.rpc.call import Call
from placemat.runtime.errors import InvalidArgument, StatusError
from placemat.spanner.advice.traffic import Traffic
from placemat.spanner.api import requests
from placemat.spanner.api.data import DataApi
from placemat.spanner.api.fields import field
from placemat.spanner.api.mutations import mutations_from
from placemat.spanner.api.scope import Services
from placemat.spanner.api.values import spanner
from placemat.spanner.faults import Faults
from tests.harness import on_fiber
from tests.spanner.rig import Rig

UNKNOWN_FIELD = b"\xf8\x01\x07"
Write = spanner.Mutation.Write


def strings(*texts):
    return {"values": [{"string_value": each} for each in texts]}


def pieces(message_class, *fields):
    return [message_class(**each).SerializeToString() for each in fields]


class Served:
    def __init__(self):
        self.rig = Rig()
        self.rig.put(("eu", 1, "one"), ("eu", 2, "two"))
        self.session = f"db/sessions/{self.rig.database.sessions.create(1, True, {}, '')[0].id}"
        self._api = DataApi(Services(lambda _: self.rig.database, Faults(), Traffic(), None, False))

    def call(self, method, kind, data):
        return getattr(self._api, method)(kind.parse(data), Call((), None))

    def fields_of_read(self):
        return pieces(
            spanner.ReadRequest,
            {"session": self.session},
            {"transaction": {"single_use": {"read_only": {}}}},
            {"transaction": {"single_use": {"read_only": {"strong": True}}}},
            {"table": "Pet"},
            {"columns": ["name"]},
            {"columns": ["id"]},
            {"key_set": {"keys": [strings("eu", "2")]}},
            {"key_set": {"keys": [strings("eu", "1")]}},
            {"limit": 1},
            {"limit": 5},
        )

    def fields_of_query(self):
        return pieces(
            spanner.ExecuteSqlRequest,
            {"session": self.session},
            {"sql": "SELECT @a, @b, @c"},
            {"params": {"a": "1", "b": None}},
            {"params": {"a": "2", "c": True}},
            {"param_types": {"a": {"code": "INT64"}, "b": {"code": "DATE"}}},
            {"seqno": 3},
        )


@pytest.mark.parametrize(
    ("method", "kind", "fields_of"),
    [("read", requests.READ, Served.fields_of_read), ("execute_sql", requests.SQL, Served.fields_of_query)],
)
@on_fiber
def test_fields_may_come_in_any_order_and_more_than_once(method, kind, fields_of):
    served, random, answers = Served(), Random(1), set()
    fields = [*fields_of(served), UNKNOWN_FIELD]
    for _ in range(40):
        random.shuffle(fields)
        data = b"".join(fields)
        answer = served.call(method, kind, data)
        assert answer == served.call(method, kind, kind.message_class.FromString(data).SerializeToString())
        answers.add(answer)
    assert len(answers) > 1


@on_fiber
def test_the_fields_of_a_mutation_may_come_in_any_order():
    layout = Rig().database.layout
    fields = pieces(
        Write, {"table": "Pet"}, {"columns": ["name"]}, {"columns": ["id"]}, {"values": [strings("7", "8")]}
    )
    plain = field(0x22, field(0x12, b"".join(fields)))

    def read(data):
        writes = mutations_from(data, 0x22, layout, {})
        return [(each.kind, each.columns, row) for each in writes for row in each.values]

    for order in permutations([*fields, UNKNOWN_FIELD]):
        write = b"".join(order)
        with_long_tag = write.replace(fields[-1], b"\x9a\x00" + fields[-1][1:])
        after_another = field(0x0A, b"") + field(0x12, write) + UNKNOWN_FIELD
        for mutation in (field(0x12, write), field(0x12, with_long_tag), after_another):
            data = plain + field(0x22, mutation)
            assert read(data) == read(spanner.CommitRequest.FromString(data).SerializeToString())


@on_fiber
def test_a_damaged_request_is_answered_or_refused():
    served, random, refusals = Served(), Random(2), set()
    commit = spanner.CommitRequest(
        session=served.session,
        single_use_transaction={"read_write": {}},
        mutations=[
            {"insert_or_update": {"table": "Pet", "columns": ["home", "id"], "values": [strings("eu", "3")]}},
            {"delete": {"table": "Pet", "key_set": {"keys": [strings("eu", "4")]}}},
        ],
    )
    for method, kind, whole in [
        ("read", requests.READ, b"".join(served.fields_of_read())),
        ("execute_sql", requests.SQL, b"".join(served.fields_of_query())),
        ("commit", requests.COMMIT, commit.SerializeToString()),
    ]:
        served.call(method, kind, whole)
        for position in range(len(served.session), len(whole)):
            for byte in (0, 0xFF, random.randrange(0x40)):
                try:
                    served.call(method, kind, whole[:position] + bytes([byte]) + whole[position + 1 :])
                except StatusError as error:
                    refusals.add(error.message)
    assert "The request is not a valid protocol buffer." in refusals


@on_fiber
def test_a_commit_cannot_both_name_a_transaction_and_be_single_use():
    served = Served()
    fields = {"session": served.session}, {"transaction_id": b"id"}, {"single_use_transaction": {"read_write": {}}}
    with pytest.raises(InvalidArgument, match="transaction_id or a single_use_transaction"):
        served.call("commit", requests.COMMIT, b"".join(pieces(spanner.CommitRequest, *fields)))
