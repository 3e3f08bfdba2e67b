"""Random concurrent transactions, and a checker that trusts nothing but what their clients saw.

Each row is a list, and a write appends the writer's name to the list that it has just read. So the final lists give the
order of each row's writes, and every read says which of them it came after and before. An absent row is the empty list,
which makes a phantom a stale read like any other. The history is strictly serializable exactly when these orders, with
that of real time, form no cycle. Commit timestamps play no part.
"""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import grpc

from tests.spanner.world import MANAGED_ROOT, PLACEMENTS, mutation

SCHEMA = [
    *PLACEMENTS,
    MANAGED_ROOT,
    """CREATE TABLE List (id INT64 NOT NULL, code INT64, items ARRAY<INT64>, home STRING(MAX) NOT NULL PLACEMENT KEY)
       PRIMARY KEY (id)""",
    "CREATE UNIQUE INDEX ByCode ON List (code) STORING (items)",
    "CREATE INDEX ByCodeHere ON List (home, code), INTERLEAVE IN Places",
]
KEYS = range(12)
HOMES = ["default", "eu", "apac"]


class Committed(NamedTuple):
    name: int
    reads: list
    """Pairs of a key and the list that was seen there."""
    appended: list
    start: int
    end: int


def _read(caller, transaction, choose):
    """Read a few lists in one of several ways."""
    low = choose.choice(KEYS)
    keys, way = KEYS[low : low + 3], choose.randrange(5)
    if way == 0:
        rows = caller.read("List", "id items", *[[key] for key in keys], transaction=transaction).rows
    else:
        column = "id" if way % 2 else "code"
        condition = f"IN UNNEST({list(keys)})" if way > 2 else f"BETWEEN {keys[0]} AND {keys[-1]} ORDER BY id LIMIT 2"
        rows = caller.sql(f"SELECT id, items FROM List WHERE {column} {condition}", transaction).rows
        if way <= 2 and len(rows) == 2:
            keys = range(low, rows[-1][0] + 1)
    return [(key, dict(rows).get(key, [])) for key in keys]


def _transact(caller, name, options, choose):
    transaction = caller.begin(options)
    reads = _read(caller, transaction, choose) + _read(caller, transaction, choose)
    if "read_only" in options:
        return reads, []
    appended, mutations = dict(choose.sample(reads, choose.randint(1, 2))), []
    for key, items in appended.items():
        if items and choose.random() < 0.5:
            caller.sql(f"UPDATE List SET items = {[*items, name]} WHERE id = {key}", transaction)
        else:
            row = (key, key, [*items, name], choose.choice(HOMES))
            mutations.append(mutation("insert_or_update", "List", "id code items home", row))
    caller.commit(*mutations, transaction=transaction)
    return reads, list(appended)


def record_history(callers, kinds, seed, attempts=20, refusals=("ABORTED",)):
    """Return the transactions that committed, and the final lists. `kinds` are the transactions' options."""
    ticks = itertools.count(1)

    def client(number):
        choose, committed = random.Random(f"{seed} {number}"), []
        for _ in range(attempts):
            start = next(ticks)
            try:
                outcome = _transact(callers[number], start, choose.choice(kinds), choose)
            except grpc.RpcError as error:
                if error.code().name not in refusals:
                    raise
            else:
                committed.append(Committed(start, *outcome, start, next(ticks)))
        return committed

    with ThreadPoolExecutor(len(callers)) as pool:
        history = list(itertools.chain.from_iterable(pool.map(client, range(len(callers)))))
    return history, dict(callers[0].read("List", "id items", transaction=callers[0].begin()).rows)


def violation(history, final):
    """Name the first kind of anomaly that a history has, if any."""
    after = {each.name: set() for each in history}
    for key in KEYS:
        writers = final.get(key, [])
        if sorted(writers) != sorted(each.name for each in history if key in each.appended):
            return "lost or aborted write"
        for earlier, later in itertools.pairwise(writers):
            after[later].add(earlier)
    for each in history:
        for key, seen in each.reads:
            writers = final.get(key, [])
            if writers[: len(seen)] != seen:
                return "dirty read"
            after[each.name].update(seen[-1:])
            for overwriter in set(writers[len(seen) : len(seen) + 1]) - {each.name}:
                after[overwriter].add(each.name)
    if _has_cycle(after):
        return "not serializable"
    for each in history:
        after[each.name].update(other.name for other in history if other.end < each.start)
    return "out of real-time order" if _has_cycle(after) else None


def _has_cycle(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        return True
    return False
