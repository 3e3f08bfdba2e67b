"""A database's schema: its `model`, the `ddl` that changes it, and its `spelling` as DDL again."""
