"""Short statements that ask for hours of work or for terabytes. The server has a cap on both, and must outlive them."""

import pytest

from placemat.rpc import framing
from placemat.rpc.services import BIGTABLE, SPANNER
from placemat.runtime.errors import Code, OutOfRange
from tests.fuzz.server import serialized
from tests.limits.attempts import MILLION_LETTERS, letters, listed
from tests.rpc.rig import BareClient

NUMBERS = "GENERATE_ARRAY(1, 16000)"
OBJECTS = f"TO_JSON(ARRAY_TRANSFORM({NUMBERS}, n -> STRUCT({{}} AS n)))"
CROSS_JOIN = f"SELECT COUNT(*) FROM {listed(f'UNNEST({NUMBERS}) n{{}}', 3)} WHERE n0 + n1 < n2"
ENDLESS = {
    "a cross join": CROSS_JOIN,
    "long values in each row": f"SELECT REPLACE({MILLION_LETTERS}, 'x', FORMAT('%099d', n)) "
    f"FROM UNNEST({NUMBERS}) n ORDER BY 1",
    "long values on the way": f"SELECT MAX(SHA512(SUBSTR({letters(20_000_000)}, n))) FROM UNNEST({NUMBERS}) n",
    "a search for each match": f"SELECT REGEXP_EXTRACT_ALL({MILLION_LETTERS}, 'x.*z|x')",
    "a search for each object": f"SELECT JSON_CONTAINS({OBJECTS.format('n')}, {OBJECTS.format(16000)})",
    "a search for each struct": f"SELECT COUNT(*) FROM UNNEST({NUMBERS}) n "
    f"WHERE (n, n) IN UNNEST(ARRAY_TRANSFORM({NUMBERS}, m -> (-m, NULL)))",
}


def start(client, service, sql, *headers):
    if service == SPANNER:
        client.new_spanner_instance()
        client.new_database()
        method, fields = "ExecuteSql", {"session": client.session, "sql": sql}
    else:
        client.new_bigtable_instance()
        method, fields = "ExecuteQuery", {"instance_name": client.instance, "query": sql}
    bare = BareClient(client.server.address, service=f"/{service}/".encode())
    return bare, bare.start(method.encode(), framing.frame(serialized(f"{service}/{method}", **fields)), *headers)


@pytest.mark.parametrize(("service", "name"), [(BIGTABLE, "a cross join"), *((SPANNER, name) for name in ENDLESS)])
def test_a_deadline_stops_the_work(client, service, name):
    """The server sends this status only once the work has ended."""
    bare, _ = start(client, service, ENDLESS[name], (b"grpc-timeout", b"200m"))
    with bare:
        assert bare.status()[0] == Code.DEADLINE_EXCEEDED


@pytest.mark.parametrize("service", [SPANNER, BIGTABLE])
@pytest.mark.parametrize("hangs_up", [False, True])
def test_cancelling_stops_the_work(client, service, hangs_up):
    def wait_for_calls(count):
        line = f"placemat_calls_in_flight {count + 1}.0"
        assert any(line in client.get("/metrics").text for _ in range(5000)), f"The metrics never showed {line}."

    bare, stream_id = start(client, service, CROSS_JOIN)
    with bare:
        bare.ping()
        wait_for_calls(1)
        if hangs_up:
            bare.socket.close()
        else:
            bare.http2.reset_stream(stream_id)
            bare.ping()
        wait_for_calls(0)


def test_lists_of_values_for_two_parts_of_a_key_are_not_multiplied(client):
    client.new_spanner_instance()
    client.new_database("CREATE TABLE T (a INT64, b INT64) PRIMARY KEY (a, b)")
    assert not client.query(f"SELECT 1 FROM T WHERE a IN UNNEST({NUMBERS}) AND b IN UNNEST({NUMBERS})")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT ('[' || repeat('1e4900,', 100000) || '1]')::jsonb",
        "SELECT repeat('x', 1000000) ~ repeat('(.?x){250}', 20)",
        "SELECT btrim(repeat('x', 1000000), repeat('y', 999999) || 'x')",
    ],
)
def test_one_call_that_would_cost_too_much_is_refused(client, sql):
    client.new_spanner_instance()
    with pytest.raises(OutOfRange, match="exceeds the"):
        client.query_postgresql(sql)
