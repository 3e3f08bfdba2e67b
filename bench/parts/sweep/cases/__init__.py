"""The cases. Importing a module adds its own to `CASES`."""

from bench.parts.sweep.cases import bigtable, bigtable_admin, bigtable_sql, schema, spanner, spanner_sql, tools, views

__all__ = ["bigtable", "bigtable_admin", "bigtable_sql", "schema", "spanner", "spanner_sql", "tools", "views"]
