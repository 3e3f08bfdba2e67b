"""Callers who give up, dawdle or vanish, and those who come in by other ways than the two gRPC APIs."""

import json
from base64 import b64encode
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection

from placemat.client.channel import Caller
from placemat.rpc.services import BIGTABLE, SPANNER
from placemat.runtime import fibers
from placemat.runtime.errors import Aborted, DeadlineExceeded
from placemat.server.backup import BACKUP_PATH
from placemat.storage.archive import from_frames
from tests.simulation.bigtable_work import TABLE, on_row
from tests.simulation.spanner_work import read
from tests.soak.bigtable_load import BLOBS, CLUSTERS, EVENTS, item_cells, item_key
from tests.soak.callers import Connection, role, within

_ENDLESS_QUERY = "SELECT SUM(a.id * b.id * c.id) FROM Account a, Account b, Account c"


class Nuisances:
    def __init__(self, server, spanner):
        self._server = server
        self._spanner = spanner

    def verify(self, caller):
        """They leave nothing of their own."""

    @role(6, 4)
    def cancel_a_call(self, caller, random):
        with suppress(DeadlineExceeded), within(random.random() * 0.01):
            self._call_at_length(caller, random)

    @role(6, 4)
    def miss_a_deadline(self, caller, random):
        timeout = b"grpc-timeout", b"%dm" % random.randrange(1, 10)
        with closing(Connection(self._server.address, [timeout])) as connection, suppress(DeadlineExceeded):
            self._call_at_length(Caller(connection), random)

    @role(4, 20)
    def read_slowly_then_vanish(self, caller, random):
        with closing(Connection(self._server.address)) as connection:
            responses = Caller(connection).stream(BIGTABLE, "ReadRows", table_name=BLOBS)
            for _ in zip(range(random.randrange(1, 4)), responses, strict=False):
                fibers.sleep(random.random() * 0.4)

    @role(6, 3)
    def abandon_a_stream(self, caller, random):
        fields = {"table_name": EVENTS, "app_profile_id": CLUSTERS[1], "heartbeat_duration": {"nanos": 100_000_000}}
        with closing(Connection(self._server.address)) as connection:
            responses = Caller(connection).stream(BIGTABLE, "ReadChangeStream", **fields)
            next(responses)
            fibers.sleep(random.random() * 0.3)

    @role(4, 4, Aborted)
    def abandon_a_transaction(self, caller, random):
        """It holds a lock that nobody wants, so only its age can end it."""
        session, transaction = self._spanner.begin(
            caller, read_write={}, isolation_level=random.choice(["SERIALIZABLE", "REPEATABLE_READ"])
        )
        read(caller, session, "Tally", "n", -1, transaction=transaction)

    @role(12, 3)
    def use_rest(self, caller, random):
        row = {"rows": {"rowKeys": [b64encode(item_key(random)).decode()]}}
        requests = [
            (200, "POST", f"/v2/{TABLE}:readRows", row),
            (200, "POST", f"/v1/{self._spanner.session}:executeSql", {"sql": "SELECT SUM(n) FROM Tally"}),
            (404, "GET", f"/v2/{TABLE}{random.getrandbits(40)}", None),
            (404, "POST", f"/v1/projects/p/instances/i{random.getrandbits(40)}/databases/none/sessions", {}),
            (200, "GET", random.choice(["/metrics", "/healthz", "/"]), None),
        ]
        expected, *request = random.choice(requests)
        status, body = fibers.in_thread(partial(self._send_http, *request))
        assert status == expected, f"{status} {body[:300]}"

    @role(1, 60)
    def back_up_the_server(self, caller, random):
        """Half of the backups are read to their checksum, and the others dropped part of the way."""
        reads_all = random.random() < 0.5
        with closing(caller.channel.call(BACKUP_PATH, b"", {})) as frames:
            for source in from_frames(frames, "The backup"):
                assert sum(map(len, source.pages)) or source.name != "catalog"
                if not reads_all:
                    break

    def _call_at_length(self, caller, random):
        kind = random.randrange(3)
        if kind == 0:
            caller.call(SPANNER, "ExecuteSql", session=self._spanner.session, sql=_ENDLESS_QUERY)
        elif kind == 1:
            list(caller.stream(BIGTABLE, "ReadRows", table_name=TABLE))
        else:
            on_row(caller, "MutateRow", CLUSTERS[0], item_key(random), mutations=item_cells(random))

    def _send_http(self, verb, path, body):
        with closing(HTTPConnection(self._server.http.removeprefix("http://"), timeout=60)) as connection:
            connection.request(verb, path, None if body is None else json.dumps(body))
            response = connection.getresponse()
            return response.status, response.read()
