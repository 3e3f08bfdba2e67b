"""Three server processes take increments, conditional writes and transfers while they and their engine fail.

PLACEMAT_FLEET_ROUNDS repeats the failures. With PLACEMAT_TEST_CITUS the run is also made on Citus, if
PLACEMAT_TEST_CITUS_WORKER (host:port) names a further worker to add meanwhile.
"""

import itertools
import os
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from random import Random

import pytest
from google.api_core.exceptions import Aborted, ServiceUnavailable

from placemat.cli.remote import Remote
from tests import postgres
from tests.harness import ServerProcess
from tests.server.fleet.rig import ONCE, Caller, until_available

ROUNDS = int(os.environ.get("PLACEMAT_FLEET_ROUNDS", "1"))
ACCOUNTS = 6
SCHEMA = [
    "CREATE TABLE Accounts (Id INT64, Home STRING(MAX) NOT NULL PLACEMENT KEY, Balance INT64) PRIMARY KEY (Id)",
    "CREATE INDEX ByBalance ON Accounts (Balance)",
    "CREATE TABLE Transfers (Id INT64 NOT NULL, Payer INT64, Payee INT64) PRIMARY KEY (Id)",
]


class Fleet(ExitStack):
    def __init__(self, folder, url):
        super().__init__()
        self._folder, self.url = folder, url
        self.servers, self.callers = {}, {}

    def start(self, number):
        options = ("--store", self.url, "--lease-seconds", "1.5")
        self.servers[number] = self.enter_context(ServerProcess(self._folder / str(number), *options))
        self.callers[number] = Caller(self.servers[number].address)
        self.callback(self.callers[number].channel.close)


class Workload:
    """Notes what was acknowledged, and what may or may not have happened."""

    def __init__(self, fleet):
        self.fleet = fleet
        self.answering = list(fleet.servers)
        self.counts, self.doubtful_increments = {}, Counter()
        self.claims, self.doubtful_claims = [], set()
        self.transfers = {}
        self._numbers = itertools.count()
        self._progress, self._progressed = Counter(), threading.Condition()
        self._is_over = False
        # One server becomes the home of Bigtable's instance, and another of Spanner's.
        fleet.callers[0].create_table()
        fleet.callers[0].create_index()
        self.session = fleet.callers[1].create_database(*SCHEMA)
        rows = ", ".join(f"({number}, '{'eu' if number % 2 else 'default'}', 0)" for number in range(ACCOUNTS))
        fleet.callers[2].update(self.session, f"INSERT Accounts (Id, Home, Balance) VALUES {rows}")

    def __enter__(self):
        self._threads = ThreadPoolExecutor(16)
        tasks = [self._increment, self._claim, self._transfer] * 3 + [self._audit]
        self._runs = [self._threads.submit(self._repeat, task, Random(seed)) for seed, task in enumerate(tasks)]
        return self

    def __exit__(self, *exception):
        self._is_over = True
        for run in self._runs:
            run.result()

    def wait_for_progress(self):
        """Return once every kind of call has succeeded several more times."""
        with self._progressed:
            self._progress.clear()
            self._progressed.wait_for(
                lambda: (len(self._progress) == 4 and min(self._progress.values()) > 5) or self._is_over
            )

    def verify(self):
        caller = self.fleet.callers[0]
        stored = caller.latest()
        for key, counts in self.counts.items():
            assert len(set(counts)) == len(counts)
            assert max(counts) <= int.from_bytes(stored[key]) <= len(counts) + self.doubtful_increments[key]
        assert len(dict(self.claims)) == len(self.claims) > 0
        held = {claim for claim in stored.items() if claim[0].startswith(b"claim")}
        assert set(self.claims) <= held <= set(self.claims) | self.doubtful_claims
        rows = caller.query(self.session, "SELECT Id, Payer, Payee FROM Transfers")
        assert {int(number): (int(payer), int(payee)) for number, payer, payee in rows} == self.transfers
        payers, payees = (Counter(side) for side in zip(*self.transfers.values(), strict=True))
        balances = caller.query(self.session, "SELECT Balance FROM Accounts ORDER BY Id")
        assert balances == [[str(payees[number] - payers[number])] for number in range(ACCOUNTS)]
        checks = Remote(self.fleet.servers[2].address).check()
        assert len(checks) >= 2
        assert [check.subject for check in checks if check.difference_count] == []

    def _repeat(self, task, random):
        try:
            while not self._is_over:
                with suppress(ServiceUnavailable, Aborted):
                    task(random)
                    with self._progressed:
                        self._progress[task.__name__] += 1
                        self._progressed.notify_all()
        finally:
            with self._progressed:
                self._is_over = True
                self._progressed.notify_all()

    def _anyone(self, random):
        return self.fleet.callers[random.choice(self.answering)]

    def _increment(self, random):
        key = b"counter %d" % random.randrange(2)
        try:
            count = self._anyone(random).increment(key)
        except ServiceUnavailable:
            with self._progressed:
                self.doubtful_increments[key] += 1
            raise
        self.counts.setdefault(key, []).append(count)

    def _claim(self, random):
        number = next(self._numbers)
        claim = b"claim %d" % (number // 8), b"%d" % number
        try:
            if self._anyone(random).put_if_absent(*claim):
                self.claims.append(claim)
        except ServiceUnavailable:
            self.doubtful_claims.add(claim)
            raise

    def _transfer(self, random):
        number, (payer, payee) = next(self._numbers), random.sample(range(ACCOUNTS), 2)
        commit = self._anyone(random).prepare(
            self.session,
            f"UPDATE Accounts SET Balance = Balance - 1 WHERE Id = {payer}",
            f"UPDATE Accounts SET Balance = Balance + 1 WHERE Id = {payee}",
            f"INSERT Transfers (Id, Payer, Payee) VALUES ({number}, {payer}, {payee})",
        )
        # As Google's clients do, repeat a commit until some server knows how it ended.
        while number not in self.transfers:
            with suppress(ServiceUnavailable):
                self._anyone(random).spanner.commit(commit, **ONCE)
                self.transfers[number] = payer, payee

    def _audit(self, random):
        acknowledged = len(self.transfers)
        sql = "SELECT (SELECT SUM(Balance) FROM Accounts), (SELECT COUNT(*) FROM Transfers)"
        [[total, transfers]] = self._anyone(random).query(self.session, sql)
        assert int(total) == 0
        assert int(transfers) >= acknowledged


def kill_and_pause(fleet, workload, victims):
    killed, paused = victims
    fleet.servers[killed].kill()
    workload.wait_for_progress()
    fleet.start(killed)

    fleet.servers[paused].process.send_signal(signal.SIGSTOP)
    workload.answering = [number for number in fleet.servers if number != paused]
    # The calls that were sent to it stay stuck, so fresh ones must show that its instances have moved.
    for step in (lambda caller: caller.put(b"awake", b""), lambda caller: caller.query(workload.session, "SELECT 1")):
        until_available(step, fleet.callers[killed])
    while len(postgres.execute(fleet.url, "SELECT id FROM placemat.servers")) > 2:
        until_available(Caller.latest, fleet.callers[killed])
    fleet.servers[paused].process.send_signal(signal.SIGCONT)
    workload.answering = list(fleet.servers)
    until_available(Caller.latest, fleet.callers[paused])
    workload.wait_for_progress()


def victims():
    random = Random(0)
    return [(0, 1), *(random.sample(range(3), 2) for _ in range(ROUNDS - 1))]


def started(folder, url):
    fleet = Fleet(folder, url)
    with ThreadPoolExecutor() as threads:
        list(threads.map(fleet.start, range(3)))
    return fleet


def test_nothing_is_lost_or_doubled_when_servers_die_or_pause_and_the_primary_fails_over(tmp_path):
    with ExitStack() as clusters:
        primary = clusters.enter_context(postgres.Cluster())
        standbys = [clusters.enter_context(postgres.Cluster(primary, name)) for name in "ab"]
        for cluster in [primary, *standbys]:
            cluster.execute("ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (a, b)'")
            cluster.execute("SELECT pg_reload_conf()")
        hosts = ",".join(f"127.0.0.1:{cluster.port}" for cluster in [primary, *standbys])
        with started(tmp_path, f"postgresql://postgres@{hosts}/postgres") as fleet:
            with Workload(fleet) as workload:
                workload.wait_for_progress()
                for pair in victims():
                    kill_and_pause(fleet, workload, pair)
                primary.crash()
                fail_over(dict(zip("ab", standbys, strict=True)))
                workload.wait_for_progress()
            for caller in fleet.callers.values():
                until_available(Caller.latest, caller)
            workload.verify()


def test_a_request_to_every_server_leaves_out_no_instance_of_one_that_has_just_died(tmp_path, engine_url):
    with started(tmp_path, engine_url) as fleet:
        fleet.callers[0].create_table()
        fleet.callers[0].create_index()
        remote = Remote(fleet.servers[1].address)
        subjects = [check.subject for check in remote.check()]
        fleet.servers[0].kill()
        assert [check.subject for check in remote.check()] == subjects != []


def fail_over(standbys):
    """Promote the standby that has received the most, as a failover manager would, and have the other follow it."""
    received = "SELECT pg_last_wal_receive_lsn() - '0/0'"
    behind, ahead = sorted(standbys, key=lambda name: standbys[name].execute(received))
    standbys[ahead].execute("SELECT pg_promote()")
    source = f"{standbys[ahead].url}?application_name={behind}"
    standbys[behind].execute(f"ALTER SYSTEM SET primary_conninfo = '{source}'")
    standbys[behind].execute("SELECT pg_reload_conf()")


@pytest.mark.skipif("PLACEMAT_TEST_CITUS_WORKER" not in os.environ, reason="there is no Citus worker to add")
@pytest.mark.parametrize("engine_url", ["citus"], indirect=True)
def test_nothing_is_lost_or_doubled_on_citus_while_its_shards_are_rebalanced(tmp_path, engine_url):
    holders = """
        SELECT DISTINCT nodeport FROM pg_dist_shard_placement
        JOIN run_command_on_shards('placemat.entries', 'SELECT count(*) FROM %s') USING (shardid) WHERE result <> '0'
    """
    with started(tmp_path, engine_url) as fleet:
        with Workload(fleet) as workload:
            workload.wait_for_progress()
            for pair in victims():
                kill_and_pause(fleet, workload, pair)
            workers = len(postgres.execute(engine_url, holders))
            assert workers >= 2
            host, port = os.environ["PLACEMAT_TEST_CITUS_WORKER"].split(":")
            postgres.execute(engine_url, f"SELECT citus_add_node('{host}', {port})")
            postgres.execute(engine_url, "SELECT rebalance_table_shards(rebalance_strategy => 'by_shard_count')")
            workload.wait_for_progress()
            assert len(postgres.execute(engine_url, holders)) == workers + 1
        for caller in fleet.callers.values():
            until_available(Caller.latest, caller)
        workload.verify()
