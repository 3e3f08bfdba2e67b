"""Makes one kind of call through Google's Python clients. See ../parts/clients.py for its arguments."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from zlib import crc32

from google.cloud import spanner
from google.cloud.bigtable.data import BigtableDataClient, RowMutationEntry, SetCell

from placemat.demo.clients import keep_clients_on_loopback

BATCH_ROWS = 1000

Calls = dict[str, Callable[[int], int | None]]


def _batch(rows: int, index: int) -> range:
    return range(rows + index * BATCH_ROWS, rows + (index + 1) * BATCH_ROWS)


def bigtable_calls(table_id: str, rows: int) -> Calls:
    table = BigtableDataClient(project="bench").get_table("bench", table_id)

    def key(row: int) -> str:
        return f"user{row:016x}"

    def setting(row: int, cells: int) -> list[SetCell]:
        return [SetCell("cf", f"field{column}", f"{row:032x}", 1000) for column in range(cells)]

    return {
        "point-read": lambda index: sum(crc32(cell.value) for cell in table.read_row(key(index % rows))),
        "mutate-row": lambda index: table.mutate_row(key(rows + index), setting(rows + index, 1)),
        "mutate-rows": lambda index: table.bulk_mutate_rows(
            [RowMutationEntry(key(row), setting(row, 10)) for row in _batch(rows, index)]
        ),
    }


def spanner_calls(table: str, rows: int) -> Calls:
    database = spanner.Client(project="bench").instance("bench").database("bench")

    def balance_of(reader: Any, account: int) -> int:
        [[balance]] = reader.read(table, ["balance"], spanner.KeySet([[account]]))
        return int(balance)

    def read(index: int) -> int:
        with database.snapshot() as snapshot:
            return balance_of(snapshot, index % rows)

    def increment(transaction: Any, account: int) -> None:
        transaction.update(table, ["id", "balance"], [[account, balance_of(transaction, account) + 1]])

    def insert(index: int) -> None:
        with database.batch() as batch:
            values = [[account, f"{account:016x}@example.com", account] for account in _batch(rows, index)]
            batch.insert(table, ["id", "email", "balance"], values)

    return {
        "point-read": read,
        "transaction": lambda index: database.run_in_transaction(increment, index % rows),
        "insert": insert,
    }


if __name__ == "__main__":
    api, operation, table, rows, calls, callers = sys.argv[1:]
    keep_clients_on_loopback()
    call = {"bigtable": bigtable_calls, "spanner": spanner_calls}[api](table, int(rows))[operation]
    with ThreadPoolExecutor(int(callers)) as threads:
        print(sum(filter(None, threads.map(call, range(int(calls))))))
