"""Seeded random writes, mirrored in two dictionaries from which every table and index can be worked out afresh."""

import copy
import random
import threading

import grpc
import pytest

from tests.harness import ServerProcess
from tests.spanner.data.farms import HOMES, SCHEMA
from tests.spanner.world import Caller, World, deletion, mutation


def nulls_first(rows):
    return sorted(rows, key=lambda row: [(value is not None, value) for value in row])


class Model:
    """Some farms, with ids and brands that no other model uses."""

    def __init__(self, base=0):
        self.base = base
        self.farms = {}
        self.cows = {}

    def expected(self):
        farms = [(key, farm["brand"], farm["acres"], farm["home"]) for key, farm in sorted(self.farms.items())]
        cows = sorted(((*key, litres) for key, litres in self.cows.items()), key=lambda cow: (cow[0], -cow[1]))
        return {
            ("Farm", "", "id brand acres home"): farms,
            ("Farm", "GlobalBrand", "brand id acres"): sorted((b, i, a) for i, b, a, _ in farms if b is not None),
            ("Farm", "RemoteBrand", "home brand id"): nulls_first((h, b, i) for i, b, _, h in farms),
            ("Cow", "", "id n litres"): cows,
            ("Cow", "GlobalLitres", "id n litres"): sorted(cows, key=lambda cow: cow[2]),
            ("Cow", "LocalLitres", "id n litres"): sorted(cows, key=lambda cow: (cow[0], -cow[2])),
        }

    def actual(self, caller, transaction):
        found = {}
        for table, index, columns in self.expected():
            rows = caller.read(table, columns, index=index, transaction=transaction).rows
            at = columns.split().index("id")
            found[table, index, columns] = [row for row in rows if self.base <= row[at] < self.base + 100]
        return found

    def remove(self, key):
        self.farms.pop(key, None)
        self.cows = {cow: litres for cow, litres in self.cows.items() if cow[0] != key}

    def change(self, choose):
        """Make one valid change. Return it as a mutation, and as DML if it can share a transaction."""
        key, n, amount, home = (
            self.base + choose.randrange(8),
            choose.randrange(4),
            choose.randrange(5),
            choose.choice(HOMES),
        )
        taken = {farm["brand"] for farm in self.farms.values()}
        brand = choose.choice([None, *(b for b in range(self.base, self.base + 10) if b not in taken)])
        action = choose.choice(["set", "set", "set", "cow", "cow", "cow", "sell", "replace", "delete"])
        if key not in self.farms or action == "replace":
            kind = "replace" if key in self.farms else choose.choice(["insert", "insert_or_update", "replace"])
            self.remove(key)
            self.farms[key] = {"brand": brand, "acres": None, "home": home}
            return mutation(kind, "Farm", "id brand home", (key, brand, home)), None
        if action == "delete":
            self.remove(key)
            return deletion("Farm", [key]), None
        if action == "set":
            column, value = choose.choice([("brand", brand), ("acres", amount), ("home", home)])
            self.farms[key][column] = value
            sql = f"UPDATE Farm SET {column} = {'NULL' if value is None else repr(value)} WHERE id = {key}"
            return mutation("update", "Farm", f"id {column}", (key, value)), sql
        if action == "cow":
            self.cows[key, n] = amount
            sql = f"INSERT OR UPDATE Cow (id, n, litres) VALUES ({key}, {n}, {amount})"
            return mutation("insert_or_update", "Cow", "id n litres", (key, n, amount)), sql
        self.cows.pop((key, n), None)
        return deletion("Cow", [key, n]), f"DELETE Cow WHERE id = {key} AND n = {n}"

    def transact(self, caller, choose, after_statement=lambda transaction: None):
        """Make a few changes, the first as DML and the rest as mutations, and return the commit's timestamp."""
        transaction, mutations = caller.begin(), []
        for _ in range(choose.randint(1, 5)):
            change, sql = self.change(choose)
            if sql is None or mutations or choose.random() < 0.3:
                mutations.append(change)
            else:
                caller.sql(sql, transaction)
                after_statement(transaction)
        return caller.commit(*mutations, transaction=transaction).response.commit_timestamp


def check_queries(caller, model, transaction):
    cows = model.expected()["Cow", "", "id n litres"]
    backwards = "SELECT id, n, litres FROM Cow WHERE id BETWEEN 2 AND 6 ORDER BY id DESC, n LIMIT 5"
    assert caller.sql(backwards, transaction).rows == [cow for cow in reversed(cows) if 2 <= cow[0] <= 6][:5]
    by_brand = "SELECT id, home FROM Farm WHERE brand IN (1, 2, 3, 4) ORDER BY id"
    branded = [(key, farm["home"]) for key, farm in sorted(model.farms.items()) if farm["brand"] in (1, 2, 3, 4)]
    assert caller.sql(by_brand, transaction).rows == branded


@pytest.mark.parametrize("seed", range(2))
def test_every_statement_and_every_past_snapshot_matches_the_model(server, world, seed):
    caller, choose, model = Caller(server.address, world.database(*SCHEMA).name), random.Random(seed), Model()

    def check(model, transaction):
        assert model.actual(caller, transaction) == model.expected()
        check_queries(caller, model, transaction)

    history = []
    for _ in range(40):
        committed = model.transact(caller, choose, lambda transaction: check(model, transaction))
        history.append((committed, copy.deepcopy(model)))
    for committed, then in history:
        check(then, {"single_use": {"read_only": {"read_timestamp": committed}}})


def test_acknowledged_writes_and_their_indexes_survive_being_killed(tmp_path, monkeypatch):
    models, name = [Model(100 * n) for n in range(4)], None
    # For each writer: what it was told is committed, and that with the commit which it was last attempting.
    possible = [[model] for model in models]

    def write_until_killed(number, caller, choose, commits):
        try:
            while True:
                acknowledged = possible[number][0]
                possible[number] = [acknowledged, copy.deepcopy(acknowledged)]
                possible[number][1].transact(caller, choose)
                del possible[number][0]
                commits.release()
        except grpc.RpcError as error:
            codes.append(error.code())

    for life in range(4):
        (tmp_path / "ready.json").unlink(missing_ok=True)
        with ServerProcess(tmp_path) as process:
            monkeypatch.setenv("SPANNER_EMULATOR_HOST", process.address)
            name = name or World().database(*SCHEMA).name
            caller = Caller(process.address, name)
            for number, model in enumerate(models):
                found = model.actual(caller, None)
                possible[number] = [each for each in possible[number] if each.expected() == found][:1]
                assert possible[number], f"writer {number} lost a commit, or has part of one"
            if life == 3:
                break
            commits, codes = threading.Semaphore(0), []
            writers = [
                threading.Thread(target=write_until_killed, args=(n, caller, random.Random(life * 10 + n), commits))
                for n in range(len(models))
            ]
            for writer in writers:
                writer.start()
            assert all(commits.acquire(timeout=20) for _ in range(60))
            process.kill()
            for writer in writers:
                writer.join()
            assert codes == [grpc.StatusCode.UNAVAILABLE] * len(writers)
    assert all(each[0].farms for each in possible)
