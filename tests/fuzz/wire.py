"""Requests as bytes, for all that reads protobuf by hand. The protobuf library is the referee.

A request that the library can read has a plain form: what the library writes for it, without unknown fields. The
server may refuse an odd form as invalid. If it does not, it must answer and store just what it does for the plain one.
"""

from collections import defaultdict
from contextlib import suppress
from functools import partial

from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from placemat.bigtable.api.write_requests import WriteRequest
from placemat.bigtable.writes.mutations import ADD_TO_CELL
from placemat.rpc.services import BIGTABLE, SPANNER
from placemat.runtime.errors import InvalidArgument, StatusError
from placemat.server.fleet.subjects import finder
from tests.bigtable.mutations import as_read, as_sent
from tests.fuzz.fuzzer import Part
from tests.fuzz.messages import is_map, mutate_message
from tests.fuzz.requests import NAMES, every_request
from tests.fuzz.server import on_server, request_class, serialized


def parts():
    seeds = defaultdict(list)
    for method, fields in every_request():
        seeds[method].append(serialized(method, **fields))
    return {
        method: Part(partial(_check, method), seeds[method], partial(mutate_message, request_class(method), NAMES))
        for method in seeds
    }


def _check(method, data):
    with suppress(InvalidArgument):
        finder(f"/{method}".encode())(data)
    effect = on_server(method, partial(_effect_of, method, data))
    try:
        request = request_class(method).FromString(data)
    except DecodeError:
        return
    if isinstance(effect, InvalidArgument) or not method.startswith((BIGTABLE, SPANNER)) or "Partition" in method:
        return
    if effect and method.endswith("/MutateRows"):
        _compare_entries(data, request)
    if _has_lost_entries(request):
        return
    request.DiscardUnknownFields()
    plain = request.SerializeToString(deterministic=True)
    if plain != data:
        expected = on_server(method, partial(_effect_of, method, plain))
        assert None in (effect, expected) or _comparable(effect) == _comparable(expected), (
            f"{effect!r:.300} is not {expected!r:.300}"
        )


def _has_lost_entries(message):
    """The library sets a map's entry aside, as unknown, if the entry has an unknown field. It is then no referee."""
    known = message.DESCRIPTOR.fields_by_number
    if any(is_map(known.get(unknown.field_number)) for unknown in UnknownFieldSet(message)):
        return True
    for field, value in message.ListFields():
        parts = value.values() if is_map(field) else value if field.is_repeated else [value]
        if any(_has_lost_entries(part) for part in parts if isinstance(part, Message)):
            return True
    return False


def _effect_of(method, data, server):
    """None if the run was too slow to be repeatable."""
    before = {name: dict(entries) for name, entries in server.disk.contents.items()}
    answer = server.answer(method, data)
    if server.disk.contents != before:
        server.verify()
    if server.disk.loop.has_followed_cpu:
        return None
    if isinstance(answer, StatusError):
        return answer
    stored = {
        (name, *entry)
        for name, entries in server.disk.contents.items()
        for entry in entries.items() - before.get(name, {}).items()
    }
    return [_essence(response) for response in answer], stored


def _essence(response):
    """Without times, and without the cause of a BatchWrite group's failure: it may name any one of several faults."""
    if response.DESCRIPTOR.name == "BatchWriteResponse" and response.status.code:
        response.ClearField("status")
    for name in {"request_stats", "stats", "heartbeat"} & set(response.DESCRIPTOR.fields_by_name):
        response.ClearField(name)
    return response.SerializeToString(deterministic=True)


def _comparable(effect):
    return effect.code if isinstance(effect, StatusError) else effect


def _compare_entries(data, request):
    walked = WriteRequest(data)
    walked.read_mutate_rows()
    for write, entry in zip(walked.writes, request.entries, strict=True):
        if all(0 < mutation.kind < ADD_TO_CELL for mutation in write.mutations):
            assert as_read(write) == as_sent(entry)
