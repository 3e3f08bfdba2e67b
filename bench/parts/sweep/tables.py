"""A Bigtable table, as the cases use it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from bench.parts.sweep.site import Site, batches, expect, scattered
from placemat.client.bigtable import BigtableSession
from placemat.client.targets import Target
from placemat.rpc.messages import Message
from placemat.rpc.services import BIGTABLE, BIGTABLE_INSTANCE_ADMIN, TABLE_ADMIN
from placemat.sql.dialect import Dialect

Mutation = dict[str, Any]

_SUM: dict[str, Any] = {"value_type": {"aggregate_type": {"input_type": {"int64_type": {}}, "sum": {}}}}
FAMILIES = {"f": {}, "newest": {"gc_rule": {"max_num_versions": 1}}, "sum": _SUM}
STREAMED: dict[str, Any] = {"change_stream_config": {"retention_period": {"seconds": 86_400}}}
_BATCH_ROWS = 1000
_BATCH_BYTES = 4 << 20


def key(number: int) -> bytes:
    return b"%016x" % number


def random_key(number: int) -> bytes:
    return key(scattered(number))


def cell(qualifier: bytes = b"q", value: bytes = b"0123456789", millis: int = 1, family: str = "f") -> Mutation:
    fields = {"family_name": family, "column_qualifier": qualifier, "value": value, "timestamp_micros": millis * 1000}
    return {"set_cell": fields}


def cluster(site: Site, region: str) -> dict[str, Any]:
    return {"location": f"{site.project}/locations/{region}-b", "serve_nodes": 1}


def new_instance(site: Site, regions: Sequence[str] = ("us-east4",)) -> str:
    """Each cluster has its region's name."""
    instance_id = site.new_id("instance")
    site.caller.complete(
        BIGTABLE_INSTANCE_ADMIN,
        "CreateInstance",
        parent=site.project,
        instance_id=instance_id,
        instance={"display_name": "Sweep"},
        clusters={region: cluster(site, region) for region in regions},
    )
    return f"{site.project}/instances/{instance_id}"


class Table:
    def __init__(self, site: Site, instance: str = "", table_id: str = "t", **fields: Any) -> None:
        self._caller = site.caller
        self.instance = instance or new_instance(site)
        self.name = f"{self.instance}/tables/{table_id}"
        table = {"column_families": FAMILIES, **fields}
        self.admin("CreateTable", parent=self.instance, table_id=table_id, table=table)

    def admin(self, method: str, **fields: Any) -> Message:
        return self._caller.call(TABLE_ADMIN, method, **fields)

    def call(self, method: str, **fields: Any) -> list[Message]:
        return list(self._caller.stream(BIGTABLE, method, table_name=self.name, **fields))

    def mutate(self, row_key: bytes, *mutations: Mutation) -> None:
        self.call("MutateRow", row_key=row_key, mutations=mutations)

    def write(self, rows: Iterable[tuple[bytes, list[Mutation]]], batch_rows: int = _BATCH_ROWS) -> "Table":
        for batch in batches(rows, batch_rows):
            entries = [{"row_key": row_key, "mutations": mutations} for row_key, mutations in batch]
            for response in self.call("MutateRows", entries=entries):
                expect([entry.status.message for entry in response.entries if entry.status.code], [])
        return self

    def fill(self, count: int, value_bytes: int = 10, key_of: Callable[[int], bytes] = key) -> "Table":
        """A row has one cell, whose value begins with the row's number."""
        rows = ((key_of(number), [cell(value=(b"%d" % number).ljust(value_bytes))]) for number in range(count))
        return self.write(rows, min(_BATCH_ROWS, _BATCH_BYTES // value_bytes + 1))

    def fill_row(self, mutations: Iterable[Mutation]) -> "Table":
        """The row is `key(0)`."""
        return self.write(((key(0), batch) for batch in batches(mutations, 10_000)), batch_rows=1)

    def read(self, **request: Any) -> int:
        """Return the number of rows."""
        responses = self._caller.stream(BIGTABLE, "ReadRows", table_name=self.name, **request)
        return sum(chunk.commit_row for response in responses for chunk in response.chunks)

    def read_row(self, row_key: bytes, **request: Any) -> None:
        expect(self.read(rows={"row_keys": [row_key]}, **request), 1)

    def sql(self, text: str) -> list[Any]:
        return list(BigtableSession(self._caller.channel, Target(self.instance, Dialect.BIGTABLE)).execute(text).rows)
