"""The tokens of PartitionRead and PartitionQuery. Each holds all that its part needs: the server keeps nothing."""

from collections.abc import Callable
from functools import partial
from typing import Final
from zlib import crc32

from msgspec import Struct, msgpack

from placemat.rpc.messages import Message
from placemat.runtime.errors import InvalidArgument, PermissionDenied
from placemat.spanner.api.requests import Request
from placemat.spanner.api.scope import Scope
from placemat.spanner.api.tokens import parse_token
from placemat.spanner.api.values import spanner
from placemat.spanner.data.layout import Keyspace
from placemat.spanner.data.reader import Reader
from placemat.spanner.data.spans import AFTER, Span
from placemat.spanner.query.partitions import Part, split, within_part
from placemat.spanner.transactions.snapshot import Snapshot

_MAX_PARTS: Final = 10_000


class _Token(Struct, frozen=True, array_like=True):
    fingerprint: int
    part: Part | None
    """None is the whole."""


def partition(request: Request, scope: Scope, run: Callable[[Reader], object]) -> Message:
    """Answer a request for partitions. If `run` asks its reader for nothing, there is just one."""
    options = request.form.message.partition_options
    if min(options.max_partitions, options.partition_size_bytes) < 0:
        raise InvalidArgument("partition_options must not be negative.")
    is_named = request.transaction.WhichOneof("selector") in ("id", "begin")
    snapshot = scope.select(request) if is_named else None
    if not isinstance(snapshot, Snapshot):
        raise InvalidArgument("Only a read-only transaction that is not single-use can be partitioned.")
    found: list[Part] = []

    def divide(reader: Reader, keyspace: Keyspace, wanted: list[Span]) -> list[Span]:
        """A token holds the keys at which its part was cut, so nothing is cut for a role that cannot read them."""
        max_parts = min(options.max_partitions or _MAX_PARTS, _MAX_PARTS) if _sees_keys(scope, keyspace) else 1
        return split(found, max_parts, reader, keyspace, wanted)

    run(Reader(snapshot, scope.ledger, narrow=divide))
    fingerprint, response = _fingerprint(request.whole(), snapshot), spanner.PartitionResponse()
    if scope.announcement:
        response.transaction.MergeFromString(scope.announcement)
    parts: list[Part | None] = [*found]
    for part in parts or [None]:
        response.partitions.add(partition_token=msgpack.encode(_Token(fingerprint, part)))
    return response


def part_reader(request: Request, transaction: object, scope: Scope) -> Reader:
    """Return the reader for a request that has a `partition_token`."""
    token = parse_token(request.form.partition_token, _Token, "partition_token")
    if not isinstance(transaction, Snapshot) or token.fingerprint != _fingerprint(request.whole(), transaction):
        raise InvalidArgument("partition_token was given out for another transaction, or for a different request.")
    return Reader(transaction, scope.ledger, narrow=None if token.part is None else partial(_narrow, scope, token.part))


def _narrow(scope: Scope, part: Part, reader: Reader, keyspace: Keyspace, wanted: list[Span]) -> list[Span]:
    """Anyone can make up a token, and one that is cut at a key tests the key's columns."""
    if (part.start, part.end) != (b"", AFTER) and not _sees_keys(scope, keyspace):
        raise PermissionDenied("partition_token was given out to a caller who may read the key, as this role may not.")
    return within_part(part, reader, keyspace, wanted)


def _sees_keys(scope: Scope, keyspace: Keyspace) -> bool:
    key_ids = [part.column_id for part in keyspace.key]
    return scope.rights is None or scope.rights.allows("SELECT", keyspace.table, key_ids)


def _fingerprint(request: Message, snapshot: Snapshot) -> int:
    if "sql" in request.DESCRIPTOR.fields_by_name:
        names, values = request.sql, request.params
    else:
        names, values = " ".join([request.table, request.index, *request.columns]), request.key_set
    return crc32(f"{snapshot.micros} {names}".encode() + values.SerializeToString(deterministic=True))
