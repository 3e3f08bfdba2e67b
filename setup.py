"""The two build steps that pyproject.toml cannot state: extracting the API descriptors, and compiling with mypyc.

Only a wheel is compiled, each time in a fresh folder. An editable install runs the source, so no stale binary can
shadow an edit.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

# The per-call, per-row and per-cell loops. They define no msgspec structs, which mypyc cannot compile.
# Nor may they subclass our errors: mypyc 2.5 gives such a class one slot for both its dictionary and its weak
# references, which crashes the garbage collector. Nor may a class be `acyclic`: freeing one at the end of a long chain
# of objects writes to the collector's header, which it lacks.
COMPILED = [
    "runtime/clock",
    "runtime/fibers",
    "runtime/threads",
    "runtime/wire",
    "storage/group",
    "storage/keys",
    "storage/store",
    "storage/sqlite/file",
    "storage/sqlite/key_filter",
    "storage/sqlite/recent",
    "storage/sqlite/store",
    "rpc/call",
    "rpc/connection",
    "rpc/door",
    "rpc/framing",
    "rpc/router",
    "geo/ledger",
    "bigtable/api/data",
    "bigtable/api/filters",
    "bigtable/api/read_requests",
    "bigtable/api/result_rows",
    "bigtable/api/routing",
    "bigtable/api/row_stream",
    "bigtable/api/write_requests",
    "bigtable/handover",
    "bigtable/instances",
    "bigtable/load",
    "bigtable/query/ordered_code",
    "bigtable/query/projection",
    "bigtable/replica",
    "bigtable/rows/cells",
    "bigtable/rows/filters",
    "bigtable/rows/garbage",
    "bigtable/rows/layout",
    "bigtable/views/accumulators",
    "bigtable/views/buffer",
    "bigtable/views/definition",
    "bigtable/views/entries",
    "bigtable/views/groups",
    "bigtable/views/layout",
    "bigtable/views/merging",
    "bigtable/views/parts",
    "bigtable/views/refresh",
    "bigtable/views/runs",
    "bigtable/views/sketches",
    "bigtable/writes/aggregates",
    "bigtable/writes/draft",
    "bigtable/writes/journal",
    "bigtable/writes/marks",
    "bigtable/writes/mutations",
    "bigtable/writes/row_marks",
    "bigtable/writes/rules",
    "bigtable/writes/writer",
    "spanner/advice/record",
    "client/chunks",
    "spanner/api/data",
    "spanner/api/fields",
    "spanner/api/mutations",
    "spanner/api/reads",
    "spanner/api/requests",
    "spanner/api/results",
    "spanner/api/scope",
    "spanner/api/selectors",
    "spanner/api/sql",
    "spanner/api/values",
    "spanner/api/wire_rows",
    "spanner/api/wire_values",
    "spanner/data/constraints",
    "spanner/data/dependants",
    "spanner/data/edits",
    "spanner/data/holders",
    "spanner/data/latest",
    "spanner/data/layout",
    "spanner/data/projection",
    "spanner/data/reader",
    "spanner/data/records",
    "spanner/data/schemas",
    "spanner/data/spans",
    "spanner/data/versions",
    "spanner/data/writer",
    "spanner/faults",
    "spanner/sessions",
    "spanner/transactions/history",
    "spanner/transactions/locks",
    "spanner/transactions/read_write",
    "spanner/transactions/registry",
    "spanner/transactions/snapshot",
    "spanner/transactions/sources",
    "spanner/transactions/timestamps",
]


class BuildWithDescriptors(build_py):
    def run(self) -> None:
        super().run()
        output = Path("src" if self.editable_mode else self.build_lib, "placemat/rpc/descriptors.binpb")
        subprocess.run([sys.executable, "tools/extract_descriptors.py", output], check=True)


with tempfile.TemporaryDirectory() as scratch:
    extensions = []
    if "bdist_wheel" in sys.argv:
        from mypyc.build import mypycify

        # The build has few of the run-time dependencies; `make lint` is where types are checked in full.
        options = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent", f"--cache-dir={scratch}"]
        sources = [f"src/placemat/{module}.py" for module in COMPILED]
        extensions = mypycify([*options, *sources], group_name="placemat.compiled", target_dir=scratch, debug_level="0")
        for extension in extensions:
            # Lets the compiler inline calls between our functions, which it must not do for exported ones.
            extension.extra_compile_args = [*extension.extra_compile_args, "-fvisibility=hidden"]
    setup(
        ext_modules=extensions,
        cmdclass={"build_py": BuildWithDescriptors},
        options={"build": {"build_base": scratch}},
    )
