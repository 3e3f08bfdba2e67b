from concurrent.futures import ThreadPoolExecutor

from google.cloud.bigtable.data import RowMutationEntry, SetCell

from tests.bigtable.clients import contents


def test_sampling_and_dropping_rows_keep_working_side_by_side(bigtable, table):
    table.mutate_row("kept", SetCell("a", "q", "v"))

    def fill_and_drop():
        for _ in range(20):
            table.bulk_mutate_rows([RowMutationEntry(f"dropped{n}", SetCell("a", "q", "v")) for n in range(50)])
            bigtable.tables.drop_row_range({"name": table.table_name, "row_key_prefix": b"dropped"})

    with ThreadPoolExecutor(1) as pool:
        dropping = pool.submit(fill_and_drop)
        while not dropping.done():
            assert table.sample_row_keys()[-1][0] == b""
        dropping.result()
    assert list(contents(table)) == [b"kept"]
