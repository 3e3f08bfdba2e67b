"""Ordered keys, the service's ordered code, and the tokens that clients hand back."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from decimal import Decimal
from functools import partial
from itertools import pairwise
from math import inf, isnan, nan
from zlib import crc32

import msgspec
from msgspec import msgpack

from placemat.bigtable.query import ordered_code, row_key_schema
from placemat.rpc.messages import Package
from placemat.rpc.services import BIGTABLE, DATABASE_ADMIN, SPANNER, SPANNER_INSTANCE_ADMIN, TABLE_ADMIN
from placemat.runtime.errors import DataLoss, OutOfRange
from placemat.sql.catalog import Bound, KeyRange
from placemat.storage import keys
from tests.fuzz.fuzzer import Part, mutate_bytes, mutate_list
from tests.fuzz.messages import INTEGERS, TEXTS
from tests.fuzz.requests import CHANGES_QUERY, READ, READ_WRITE
from tests.fuzz.server import NOW_SECONDS, TABLE, on_server, serialized, session_of, set_cell
from tests.simulation import bigtable_work, spanner_work

_VALUES = [None, False, True, 0, -1, 255, -256, 2**63, 0.0, -1.5, nan, inf, Decimal("-0.5"), "", "é\0", b"", b"\0\xff"]
_NUMBERS = {"int64_type": {"encoding": {"ordered_code_bytes": {}}}}
_FIELD_TYPES = [
    {"string_type": {"encoding": {"utf8_bytes": {}}}},
    _NUMBERS,
    {"bytes_type": {"encoding": {"raw": {}}}},
    {"timestamp_type": {"encoding": {"unix_micros_int64": {"big_endian_bytes": {}}}}},
]
_ROW_KEY_ENCODINGS = {
    "ordered": ({"ordered_code_bytes": {}}, ordered_code.SEPARATOR, ordered_code.escape),
    "delimited": ({"delimited_bytes": {"delimiter": b"#"}}, b"#", bytes),
}
# Between the keys of an input that holds several.
_GAP = b"<>"


def parts():
    def several(check, seeds):
        return Part(lambda data: check(data.split(_GAP)), [_GAP.join(each) for each in seeds], _mutate_several)

    pairs = [
        [keys.encode(pair, [is_descending] * 2)] * 2 for pair in pairwise(_VALUES) for is_descending in (False, True)
    ]
    found = {
        "keys": several(_check_keys, pairs),
        "ordered code": several(
            _check_ordered_code, [map(ordered_code.encode_int, each) for each in pairwise(INTEGERS)]
        ),
    }
    for name, (encoding, separator, escape) in _ROW_KEY_ENCODINGS.items():
        fields = [{"field_name": f"f{place}", "type": type_} for place, type_ in enumerate(_FIELD_TYPES)]
        message = Package("google.bigtable.admin.v2").Type.Struct(fields=fields, encoding=encoding)
        row_keys = [
            separator.join(map(escape, [text, ordered_code.encode_int(number), b"x", (1000).to_bytes(8)]))
            for text in (b"a", b"a b")
            for number in INTEGERS[:8]
        ]
        check = partial(_check_row_keys, row_key_schema.parse(message.SerializeToString()))
        found[f"{name} row keys"] = several(check, pairwise(row_keys))
    for product, tokens in _TOKENS.items():
        for token in tokens:
            seed = on_server(product, lambda server, token=token: next(token(server)))
            found[token.__name__[1:]] = Part(partial(_check_token, product, token), [seed], _mutate_token)
    return found


def _mutate_several(data, random):
    items = data.split(_GAP)
    return _GAP.join(mutate_list(items, random, lambda item: mutate_bytes(item, random), lambda: random.choice(items)))


def _check_keys(candidates):
    """Any bytes are a key or are reported as damaged. The values of keys survive a round trip, and keep their order."""
    rows = []
    for data in candidates:
        try:
            rows.append(keys.decode(data))
        except DataLoss:
            continue
    for is_descending in (False, True):
        encoded = [keys.encode(row, [is_descending] * len(row)) for row in rows]
        assert [list(map(_rank, keys.decode(key))) for key in encoded] == [list(map(_rank, row)) for row in rows]
        for (first, first_key), (second, second_key) in pairwise(zip(rows, encoded, strict=True)):
            if list(map(type, first)) == list(map(type, second)):
                low, high = (second, first) if is_descending else (first, second)
                assert (first_key < second_key) == (list(map(_rank, low)) < list(map(_rank, high)))


def _rank(value):
    return (0,) if value is None else (1,) if isinstance(value, float) and isnan(value) else (2, value)


def _check_ordered_code(candidates):
    numbers = sorted(int.from_bytes(data[:8], signed=True) for data in candidates)
    codes = [ordered_code.encode_int(number) for number in numbers]
    assert codes == sorted(codes)
    assert [ordered_code.decode_int(code) for code in codes] == numbers
    assert [ordered_code.int_size(code + b"\xff") for code in codes] == [len(code) for code in codes]
    escaped = [ordered_code.escape(data) + ordered_code.SEPARATOR for data in sorted(candidates)]
    assert escaped == sorted(escaped)
    assert [ordered_code.unescape(data.removesuffix(ordered_code.SEPARATOR)) for data in escaped] == sorted(candidates)


def _check_row_keys(schema, candidates):
    """A row key that fits the schema lies in the span of every range that its fields are in."""
    rows = {}
    for row_key in sorted(candidates):
        try:
            rows[row_key] = schema.decode(row_key)
        except OutOfRange:
            continue
    assert not schema.is_sorted or list(rows.values()) == sorted(rows.values())
    for row_key, row in rows.items():
        for place, value in enumerate(row):
            others = [other[place] for other in rows.values()]
            low, high = Bound(min(others), True), Bound(max(others), True)
            for wanted in (KeyRange((*row[:place], value)), KeyRange(tuple(row[:place]), low, high)):
                start, end = schema.span_of(wanted)
                assert start <= row_key < end


def _check_token(product, token, data):
    def run(server):
        steps = token(server)
        next(steps)
        for method, fields in steps.send(data):
            server.answer(method, serialized(method, **fields))

    on_server(product, run)


def _mutate_token(data, random):
    """Most tokens are MessagePack, and some hold others."""

    def new():
        return random.choice([*INTEGERS, *TEXTS, 2**64 - 1, None, True, 0.5, [], {}, {0: 0}, b"", b"\xff" * 9])

    def mutate(value):
        if random.random() < 0.1:
            return new()
        match value:
            case list():
                return mutate_list(value, random, mutate, new)
            case dict() if value:
                key = random.choice(list(value))
                return {**value, random.choice([key, key, -1, "p"]): mutate(value[key])}
            case bytes():
                return _mutate_token(value, random)
            case int() if random.random() < 0.5:
                return max(-(2**63), min(value + random.choice([-1, 1]) * 10 ** random.randrange(13), 2**63))
        return new()

    try:
        return msgpack.encode(mutate(msgpack.decode(data)))
    except (msgspec.DecodeError, ValueError, TypeError, RecursionError):
        return mutate_bytes(data, random)


# Each of these gets a real token from the server and yields it, without its wrapping. It is then sent another, and
# yields the calls that hand that one back.


def _spanner(method, **fields):
    return f"{SPANNER}/{method}", {"session": session_of(), **fields}


def _begin(server, options):
    return server.call(SPANNER, "BeginTransaction", session=session_of(), options=options).id


def _uses_of_transaction(given):
    retry = {"read_write": {"multiplexed_session_previous_transaction_id": given}}
    yield _spanner("Read", **READ, transaction={"id": given})
    yield _spanner("ExecuteSql", sql="DELETE Posting WHERE TRUE", transaction={"id": given}, seqno=1)
    yield _spanner("PartitionRead", **READ, transaction={"id": given})
    yield _spanner("Read", **READ, transaction={"begin": retry})
    yield _spanner("Commit", transaction_id=given, precommit_token={"precommit_token": given})
    yield _spanner("Rollback", transaction_id=given)


def _read_write_id(server):
    yield _uses_of_transaction((yield _begin(server, READ_WRITE)))


def _read_only_id(server):
    yield _uses_of_transaction((yield _begin(server, {"read_only": {"exact_staleness": {"seconds": 1}}})))


def _resume_token(server):
    given = yield next(server.stream(SPANNER, "StreamingRead", session=session_of(), **READ)).resume_token
    queries = [_spanner("ExecuteStreamingSql", sql=sql, resume_token=given) for sql in ("SELECT 1", CHANGES_QUERY)]
    yield [_spanner("StreamingRead", **READ, resume_token=given), *queries]


def _partition_token(server):
    fields = {**READ, "transaction": {"id": _begin(server, {"read_only": {}})}}
    given = yield server.call(SPANNER, "PartitionRead", session=session_of(), **fields).partitions[0].partition_token
    yield [_spanner("StreamingRead", **fields, partition_token=given)]


def _prepared_query(server):
    instance = {"instance_name": bigtable_work.INSTANCE}
    type_ = {"array_type": {"element_type": {"bytes_type": {}}}}
    sql = "SELECT m FROM readings WHERE _key IN UNNEST(@p)"
    given = yield server.call(BIGTABLE, "PrepareQuery", **instance, query=sql, param_types={"p": type_}).prepared_query[
        :-4
    ]
    fields = {**instance, "params": {"p": {"type": type_}}, "prepared_query": given + crc32(given).to_bytes(4)}
    yield [(f"{BIGTABLE}/ExecuteQuery", fields)]


def _query_resume_token(server):
    sql = "SELECT _key, REPEAT('x', 300000) FROM readings"
    fields = {"instance_name": bigtable_work.INSTANCE, "query": sql}
    tokens = [response.results.resume_token for response in server.stream(BIGTABLE, "ExecuteQuery", **fields)]
    yield [(f"{BIGTABLE}/ExecuteQuery", {**fields, "resume_token": (yield max(tokens, key=len))})]


def _continuation_token(server):
    start = {"seconds": NOW_SECONDS}
    fields = {"table_name": TABLE, "end_time": {"seconds": NOW_SECONDS + 1}}
    server.call(BIGTABLE, "MutateRow", table_name=TABLE, row_key=b"k", mutations=[set_cell(b"q", b"v")])
    change = next(server.stream(BIGTABLE, "ReadChangeStream", **fields, start_time=start)).data_change
    given = urlsafe_b64encode((yield urlsafe_b64decode(change.token)))
    yield [(f"{BIGTABLE}/ReadChangeStream", {**fields, "continuation_tokens": {"tokens": [{"token": given}]}})]


def _consistency_token(server):
    token = server.call(TABLE_ADMIN, "GenerateConsistencyToken", name=TABLE).consistency_token
    given = urlsafe_b64encode((yield urlsafe_b64decode(token)))
    yield [(f"{TABLE_ADMIN}/CheckConsistency", {"name": TABLE, "consistency_token": given})]


def _listings(given):
    instance, database = spanner_work.INSTANCE, spanner_work.DATABASE
    for method, fields in {
        f"{DATABASE_ADMIN}/ListDatabases": {"parent": instance},
        f"{DATABASE_ADMIN}/ListBackups": {"parent": instance},
        f"{DATABASE_ADMIN}/ListDatabaseOperations": {"parent": instance},
        f"{DATABASE_ADMIN}/ListBackupSchedules": {"parent": database},
        f"{SPANNER_INSTANCE_ADMIN}/ListInstances": {"parent": spanner_work.PROJECT},
        f"{SPANNER_INSTANCE_ADMIN}/ListInstancePartitions": {"parent": instance},
        f"{SPANNER}/ListSessions": {"database": database},
        "google.longrunning.Operations/ListOperations": {"name": instance},
    }.items():
        yield method, {**fields, "page_size": 1, "page_token": urlsafe_b64encode(given)}


def _page_token(server):
    page = server.call(DATABASE_ADMIN, "ListDatabases", parent=spanner_work.INSTANCE, page_size=1)
    yield _listings((yield urlsafe_b64decode(page.next_page_token)))


def _sorted_page_token(server):
    yield _listings(b"after:" + (yield b'[1800000000000000,"first"]'))


_TOKENS = {
    "spanner": [_read_write_id, _read_only_id, _resume_token, _partition_token, _page_token, _sorted_page_token],
    "bigtable": [_prepared_query, _query_resume_token, _continuation_token, _consistency_token],
}
