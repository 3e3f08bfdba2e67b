"""Builds a schema from DDL, without a database."""

from placemat.geo.replicas import CONFIGS
from placemat.spanner.schema.ddl.apply import apply
from placemat.spanner.schema.model import Schema
from placemat.sql.syntax.ddl.parser import parse_ddl

PARTITIONS = {"default": CONFIGS["nam6"], "europe": CONFIGS["eur3"], "asia": CONFIGS["regional-asia-east1"]}


def build(*statements, schema=Schema()):  # noqa: B008
    for statement in statements:
        schema = apply(schema, parse_ddl(statement, schema.dialect), PARTITIONS)
    return schema
