"""Continuous materialized views, which serve as asynchronous secondary indexes."""
