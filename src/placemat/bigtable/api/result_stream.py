"""The messages of an ExecuteQuery stream, and its resume tokens.

A client holds rows back until a token arrives, and after a failure asks for what follows its last token. Nothing of a
stream is kept here, and rows may change in between, so a token can only be a place in the order of keys.

That suffices for a query that turns each scanned row into its results by itself. Its token is the last key scanned:
a resumed stream reads only later keys, so no row is repeated or lost. Any other query (a sort, a count, a LIMIT) sends
one token, at its end, and a failed stream starts again from nothing.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import google_crc32c

from placemat.bigtable.api.result_rows import ResultRows
from placemat.bigtable.query.plans import signature
from placemat.bigtable.query.sources import Execution
from placemat.rpc.call import TARGET_RESPONSE_BYTES
from placemat.rpc.messages import Message, Package
from placemat.runtime.errors import InvalidArgument

if TYPE_CHECKING:
    from placemat.sql.engine import Query

bigtable = Package("google.bigtable.v2")

_FINAL_TOKEN = b"end"
_ROW_BY_ROW_OPERATORS = ("Filter", "Compute", "Unnest")
# A token can only fall between two of the scan's batches, so the wait for one starts before a message is full.
_TOKEN_EVERY_BYTES = TARGET_RESPONSE_BYTES // 4


class ResultStream:
    def __init__(self, sql: str, query: "Query", values: Sequence[Any]) -> None:
        self._sql = sql
        self._query = query
        self._values = values
        self._is_first = True

    def messages(self, execution: Execution, token: bytes) -> Iterator[Message]:
        if token == _FINAL_TOKEN:
            yield from self._batch(b"", token)
            return
        if token and not (self._is_resumable and token.startswith(self._token_prefix)):
            raise InvalidArgument("resume_token was not issued for this query and these parameters.")
        if token:
            execution.resume_after = execution.consumed_through = token.removeprefix(self._token_prefix)
        gathered = ResultRows([column.type for column in self._query.columns])
        position, bytes_since_token = execution.consumed_through, 0
        for rows in self._query.run(self._values, execution):
            # If the scan has moved on, the rows before these are exactly the results up to its position.
            if execution.consumed_through not in (position, None):
                position = execution.consumed_through
                if bytes_since_token + gathered.size_bytes() >= _TOKEN_EVERY_BYTES and self._is_resumable:
                    yield from self._batch(gathered.take(), self._token_prefix + (position or b""))
                    bytes_since_token = 0
            start = 0
            while (start := gathered.add(rows, start, TARGET_RESPONSE_BYTES)) < len(rows):
                bytes_since_token += gathered.size_bytes()
                yield from self._batch(gathered.take(), b"")
        yield from self._batch(gathered.take(), _FINAL_TOKEN)

    def _batch(self, data: bytes, token: bytes) -> Iterator[Message]:
        """Send whole rows, in several messages if they are large. The checksum goes with the last piece."""
        for start in range(0, len(data) or 1, 2 * TARGET_RESPONSE_BYTES):
            end = start + 2 * TARGET_RESPONSE_BYTES
            response = bigtable.ExecuteQueryResponse()
            results = response.results
            results.reset, self._is_first = self._is_first, False
            if data:
                results.proto_rows_batch.batch_data = data[start:end]
            if end >= len(data):
                results.resume_token = token
                if data:
                    results.batch_checksum = google_crc32c.value(data)
            yield response

    @cached_property
    def _is_resumable(self) -> bool:
        node = self._query.explain()
        while node.name in _ROW_BY_ROW_OPERATORS and len(node.children) == 1:
            node = node.children[0]
        return node.name == "Scan" and not node.children

    @cached_property
    def _token_prefix(self) -> bytes:
        return blake2b(repr((self._sql, self._values, signature(self._query))).encode(), digest_size=8).digest()
