"""The rules by which each kind of DDL statement changes a schema. `apply` is the way in."""
