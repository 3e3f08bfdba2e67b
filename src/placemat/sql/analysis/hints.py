"""The hints that can change no result, which are accepted whether or not the planner has a use for them."""

from collections.abc import Mapping

from placemat.sql.dialect import Dialect

_BOOL = ("TRUE", "FALSE")
_ANY = ()

PERFORMANCE_HINTS: dict[Dialect, Mapping[str, tuple[str, ...]]] = {
    Dialect.BIGTABLE: {},
    Dialect.SPANNER: {
        "allow_distributed_merge": _BOOL,
        "allow_timestamp_predicate_pushdown": _BOOL,
        "batch_mode": _BOOL,
        "disable_inline": _BOOL,
        "execution_method": ("DEFAULT", "BATCH", "ROW"),
        "factorized_mode": ("FACTORIZE_LEFT", "FACTORIZE_RIGHT", "FACTORIZE_BOTH"),
        "force_join_order": _BOOL,
        "group_method": ("HASH_GROUP", "STREAM_GROUP"),
        "groupby_scan_optimization": _BOOL,
        "hash_join_build_side": ("BUILD_LEFT", "BUILD_RIGHT"),
        "hash_join_execution": ("MULTI_PASS", "ONE_PASS"),
        "index_strategy": ("FORCE_INDEX_UNION",),
        "join_method": ("HASH_JOIN", "APPLY_JOIN", "LOOP_JOIN", "MERGE_JOIN", "PUSH_BROADCAST_HASH_JOIN"),
        "lock_scanned_ranges": ("EXCLUSIVE", "SHARED"),
        "optimizer_statistics_package": _ANY,
        "optimizer_version": _ANY,
        "pdml_max_parallelism": _ANY,
        "scan_method": ("AUTO", "BATCH", "ROW", "COLUMNAR", "NO_COLUMNAR"),
        "seekable_key_size": _ANY,
        # Scripts written for Google's emulator pass these to turn off checks of its own.
        "spanner_emulator.disable_query_null_filtered_index_check": _BOOL,
        "spanner_emulator.disable_query_partitionability_check": _BOOL,
        "use_additional_parallelism": _BOOL,
        "use_unenforced_foreign_key": _BOOL,
    },
}
"""The values that each may have, in upper case."""
PERFORMANCE_HINTS[Dialect.POSTGRESQL] = PERFORMANCE_HINTS[Dialect.SPANNER]
