"""SQL in three dialects, and DDL in two, starting from the golden scripts.

A statement is parsed, analysed, planned and run on small tables: by the engine alone, or through a server, which also
applies its changes and encodes its results. DDL that is accepted must give a schema that can be stored and written out.
"""

import re
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import msgspec

from placemat.rpc.services import BIGTABLE, BIGTABLE_INSTANCE_ADMIN, DATABASE_ADMIN, SPANNER
from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.runtime.errors import StatusError
from placemat.spanner.schema.model import Schema
from placemat.spanner.schema.spelling import spelling
from placemat.sql.dialect import Dialect
from placemat.sql.engine import Engine
from tests.fuzz.fuzzer import Part
from tests.fuzz.server import POSTGRESQL_DATABASE, on_server, session_of
from tests.fuzz.statements import Statements
from tests.fuzz.watch import Loop, outcome_of
from tests.scripts import inputs_of
from tests.simulation import bigtable_work, spanner_work
from tests.spanner.schema.building import build
from tests.sql.engine.memory import library, sensors
from tests.sql.protos.shop import shop

_TESTS = Path(__file__).parent.parent
_DIRECTIVES = re.compile(r"(?:(?:plan|profile|ranges|types|@\w.*)\n)*")
_DATABASES = {Dialect.SPANNER: spanner_work.DATABASE, Dialect.POSTGRESQL: POSTGRESQL_DATABASE}
_DDL_FOLDERS = {Dialect.SPANNER: "scripts", Dialect.POSTGRESQL: "postgres"}
_QUERY_FOLDERS = {
    Dialect.SPANNER: ["engine/spanner", "protos/scripts", "syntax/spanner", "syntax/expressions", "functions/spanner"],
    Dialect.POSTGRESQL: ["engine/postgres"],
    Dialect.BIGTABLE: ["engine/bigtable", "syntax/bigtable", "functions/bigtable"],
}
_ALTERATIONS = {
    Dialect.SPANNER: [
        b"ALTER TABLE books ADD COLUMN short STRING(9) AS (SUBSTR(title, 1, 3)); CREATE INDEX i ON books (short DESC)",
        b"ALTER TABLE books ADD COLUMN copies INT64 NOT NULL DEFAULT (1 + 2)",
        b"ALTER TABLE books ADD CONSTRAINT c CHECK (price * 2 > number)",
        b"ALTER TABLE books ADD FOREIGN KEY (author) REFERENCES authors (id) ON DELETE CASCADE",
        b"ALTER TABLE books ALTER COLUMN title BYTES(20)",
    ],
    Dialect.POSTGRESQL: [
        b"ALTER TABLE books ADD COLUMN short text GENERATED ALWAYS AS (substr(title, 1, 3)) VIRTUAL",
        b"ALTER TABLE books ADD COLUMN copies numeric DEFAULT 1.5 + 2; ALTER TABLE books ADD CHECK (price > number)",
    ],
}
_VIEWS = [
    b"SELECT m['site'] AS site, _key, CAST(m['heat'] AS STRING) AS heat FROM readings ORDER BY site, _key",
    b"SELECT m['site'] AS site, COUNT(*) AS n, SUM(LENGTH(_key)) AS s, MIN(m['heat']) AS l FROM readings GROUP BY site",
    b"SELECT SUBSTR(_key, 1, 1) AS _key, AVG(TO_INT64(M['count'])) a, HLL_COUNT.INIT(_key) h FROM readings GROUP BY 1",
]


def parts():
    found = {}
    for dialect, folders in _QUERY_FOLDERS.items():
        name, texts = dialect.name.lower(), [text.encode() for folder in folders for text in _queries_in(folder)]
        mutate = Statements(texts).mutate
        product = "bigtable" if dialect is Dialect.BIGTABLE else "spanner"
        serve = _query_bigtable if dialect is Dialect.BIGTABLE else partial(_query_spanner, _DATABASES[dialect])
        found[name] = Part(partial(_run, dialect), texts, mutate, twin=f"{name} server")
        found[f"{name} server"] = Part(partial(_on_server, product, serve), texts[::20], mutate)
    found["bigtable view"] = Part(partial(_on_server, "bigtable", _create_view), _VIEWS, found["bigtable"].mutate)
    for dialect, folder in _DDL_FOLDERS.items():
        paths = sorted((_TESTS / "spanner/schema" / folder).glob("*.txt"))
        scripts = {path: tuple(";\n".join(inputs_of(path)).split(";\n")) for path in paths}
        mutate = Statements([text.encode() for script in scripts.values() for text in script]).mutate
        for path, script in scripts.items():
            for count, text in enumerate(script):
                check = partial(_change_schema, dialect, script[:count])
                found[f"ddl {folder}/{path.stem} {count}"] = Part(check, [text.encode()], mutate)
        alter = partial(_on_server, "spanner", partial(_alter_database, _DATABASES[dialect]))
        found[f"ddl {folder} server"] = Part(alter, _ALTERATIONS[dialect], mutate)
    return found


def _queries_in(folder):
    for path in sorted((_TESTS / "sql" / folder).glob("*.txt")):
        for case in inputs_of(path):
            if folder.startswith("functions") or folder.endswith("expressions"):
                yield from (f"SELECT {line}" for line in case.split("\n"))
            else:
                yield _DIRECTIVES.sub("", case, count=1)


def _text_of(data):
    """Protobuf lets only UTF-8 through."""
    return data.decode(errors="ignore")


def _alone(work):
    loop = Loop()
    return fibers.run(loop, partial(outcome_of, work), loop.now, loop)


@cache
def _catalog(dialect):
    if dialect is Dialect.BIGTABLE:
        return sensors()
    catalog = shop()
    catalog.tables |= library().tables
    return catalog


def _run(dialect, data):
    def run():
        catalog.references.clear()
        statement = Engine(dialect, Clock()).prepare(_text_of(data), catalog, infer_missing=True)
        str(statement.explain())
        for _ in statement.run([None] * len(statement.parameters), None):
            fibers.checkpoint()

    catalog = _catalog(dialect)
    _alone(run)


@cache
def _schema_after(dialect, script):
    schema = _schema_after(dialect, script[:-1]) if script else Schema(dialect=dialect)
    with suppress(StatusError):
        return build(*script[-1:], schema=schema)
    return schema


def _change_schema(dialect, script, data):
    schema = _schema_after(dialect, script)
    changed = _alone(lambda: build(*_text_of(data).split(";\n"), schema=schema))
    if isinstance(changed, Schema):
        render = spelling(changed).render
        written = render(changed, "d")
        assert render(build(*written, schema=Schema(dialect=dialect)), "d") == written
        assert msgspec.msgpack.decode(msgspec.msgpack.encode(changed), type=Schema) == changed


def _on_server(product, use, data):
    def run(server):
        if outcome_of(lambda: use(server, _text_of(data))) is _CHANGED:
            server.verify()

    on_server(product, run)


_CHANGED = object()


def _query_spanner(database, server, sql):
    fields = {"session": session_of(database), "sql": sql, "transaction": {"begin": {"read_write": {}}}}
    first, *_ = results = list(server.stream(SPANNER, "ExecuteStreamingSql", **fields))
    spanner_work.commit(server, fields["session"], transaction=first.metadata.transaction.id)
    return _CHANGED if results[-1].stats.row_count_exact else None


def _alter_database(database, server, ddl):
    server.complete(DATABASE_ADMIN, "UpdateDatabaseDdl", database=database, statements=ddl.split(";"))
    server.call(DATABASE_ADMIN, "GetDatabaseDdl", database=database)
    for sql in ("SELECT * FROM information_schema.columns", "UPDATE books SET lent = FALSE WHERE TRUE"):
        _query_spanner(database, server, sql)
    return _CHANGED


def _query_bigtable(server, sql):
    for _ in server.stream(BIGTABLE, "ExecuteQuery", instance_name=bigtable_work.INSTANCE, query=sql):
        pass


def _create_view(server, sql):
    fields = {"materialized_view_id": "v", "materialized_view": {"query": sql}}
    server.complete(BIGTABLE_INSTANCE_ADMIN, "CreateMaterializedView", parent=bigtable_work.INSTANCE, **fields)
    _query_bigtable(server, "SELECT * FROM v")
    return _CHANGED
