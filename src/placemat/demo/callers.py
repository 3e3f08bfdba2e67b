"""A Spanner caller in some region, who learns what each call cost from the two trailers that Placemat adds."""

from typing import Any, NamedTuple

import grpc
from google.cloud import spanner_v1
from google.cloud.spanner_v1.services.spanner.transports import SpannerGrpcTransport


class Cost(NamedTuple):
    network_ms: float
    partitions: list[str]


class Caller:
    """Uses the generated client's stubs, because the usual client does not hand back a call's trailers."""

    def __init__(self, channel: grpc.Channel, database_name: str) -> None:
        self._stubs = SpannerGrpcTransport(channel=channel)
        request = spanner_v1.CreateSessionRequest(database=database_name, session={"multiplexed": True})
        self._session = spanner_v1.SpannerClient(transport=self._stubs).create_session(request).name

    def query(self, sql: str) -> tuple[list[list[str]], Cost]:
        result, cost = _call(self._stubs.execute_sql, spanner_v1.ExecuteSqlRequest(session=self._session, sql=sql))
        return [list(row) for row in result.rows], cost

    def update(self, table: str, **row: str | None) -> Cost:
        """Commit a change to one row, which is given as its key and its new values."""
        write = spanner_v1.Mutation.Write(table=table, columns=list(row))
        spanner_v1.Mutation.Write.pb(write).values.add().extend(row.values())
        request = spanner_v1.CommitRequest(
            session=self._session, single_use_transaction={"read_write": {}}, mutations=[{"update": write}]
        )
        return _call(self._stubs.commit, request)[1]


def _call(stub: Any, request: object) -> tuple[Any, Cost]:
    response, call = stub.with_call(request)
    trailers = dict(call.trailing_metadata())
    return response, Cost(float(trailers["placemat-network-ms"]), trailers["placemat-partitions"].split(","))
