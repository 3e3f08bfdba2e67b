"""The parts of the benchmark. Each is a module with one function, `measure(run: Run) -> Iterator[Figure]`."""

PARTS = (
    "bigtable",
    "spanner",
    "clients",
    "ycsb",
    "tpcc",
    "tpch",
    "indexes",
    "wide-row",
    "replication",
    "tail",
    "slow-syncs",
    "large",
    "postgres",
    "sweep",
)
ON_REQUEST = ("citus",)
"""These run only when `--only` names them."""
