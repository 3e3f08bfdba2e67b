"""Reads the init paths, and gathers what they say by instance and database."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Generic, TypeVar

from msgspec import Struct, field

from placemat.client.statements import leading_words, split_all
from placemat.client.targets import DIALECTS
from placemat.runtime.errors import InvalidArgument
from placemat.server.files import TomlFile, read_text
from placemat.server.init.description import BigtableInstance, Database, Description, SpannerInstance
from placemat.sql.dialect import Dialect

T = TypeVar("T")

_SQL_SUFFIXES = (".sql", ".ddl")
_DIALECT_VALUES = {"GOOGLE_STANDARD_SQL": "googlesql", "GOOGLESQL": "googlesql", "POSTGRESQL": "postgresql"}


class Origin(Struct, frozen=True):
    """Where something is described: a SQL file, or a key in a TOML file."""

    file: TomlFile | Path
    keys: tuple[str, ...] = ()

    def under(self, *keys: str) -> "Origin":
        return Origin(self.file, self.keys + keys)

    @property
    def folder(self) -> Path:
        return (self.file.path if isinstance(self.file, TomlFile) else self.file).parent

    def __str__(self) -> str:
        return self.file.place(*self.keys) if isinstance(self.file, TomlFile) else str(self.file)


class Described(Struct, Generic[T], frozen=True):
    name: str
    details: T
    origin: Origin


class Script(Struct, frozen=True):
    text: str
    origin: Origin


class DataFile(Struct, frozen=True):
    table: str
    path: Path
    origin: Origin


class DatabasePlan(Struct):
    name: str
    origin: Origin
    dialect: Dialect
    scripts: list[Script] = field(default_factory=list)
    data: list[DataFile] = field(default_factory=list)


class Init(Struct):
    spanner: list[Described[SpannerInstance]] = field(default_factory=list)
    databases: dict[str, DatabasePlan] = field(default_factory=dict)
    bigtable: list[Described[BigtableInstance]] = field(default_factory=list)


def read_init(paths: Iterable[Path]) -> Init:
    """The TOML files come first, so that a SQL file which one of them names is not also taken for a bare one."""
    files = [file for path in paths for file in _files_in(path, (*_SQL_SUFFIXES, ".toml"))]
    init = Init()
    for file in files:
        if file.suffix.lower() == ".toml":
            _add_description(init, TomlFile(file))
    sources = [script.origin.file for database in init.databases.values() for script in database.scripts]
    named = {source.resolve() for source in sources if isinstance(source, Path)}
    _add_bare_scripts(init, [file for file in files if file.suffix.lower() != ".toml" and file.resolve() not in named])
    return init


def created_database(sql: str, dialect: Dialect) -> str | None:
    """The id in a CREATE DATABASE statement, or None for any other."""
    words = leading_words(sql, dialect, 4)
    if [each.word for each in words[:2]] != ["CREATE", "DATABASE"] or len(words) != 3:
        return None
    return words[2].word.lower() or words[2].text[1:-1]


def _files_in(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """A folder's files are in order of name, with 9 before 10. Those that undo a migration are left out."""
    try:
        if not path.is_dir():
            return [path]
        files = [each for each in path.iterdir() if each.suffix.lower() in suffixes and not each.is_dir()]
    except OSError as error:
        raise InvalidArgument(f"Cannot read {path}: {error.strerror}.") from None
    kept = [each for each in files if not re.fullmatch(r"\..*|.*\.down\.sql|placemat\.toml", each.name)]
    return sorted(kept, key=_natural_order)


def _natural_order(path: Path) -> list[Any]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]


def _project(given: str | None) -> str:
    variables = os.environ.get("SPANNER_PROJECT_ID") or os.environ.get("GOOGLE_CLOUD_PROJECT")
    return f"projects/{given or variables or 'test-project'}"


def _add_description(init: Init, file: TomlFile) -> None:
    description: Description = file.convert(Description, file.values)
    instances = f"{_project(description.project)}/instances"
    for instance_id, spanner in description.spanner.items():
        origin = Origin(file, ("spanner", instance_id))
        init.spanner.append(Described(f"{instances}/{instance_id}", spanner, origin))
        for database_id, database in spanner.databases.items():
            name = f"{instances}/{instance_id}/databases/{database_id}"
            _add_database(init, name, database, origin.under("databases", database_id))
    for instance_id, bigtable in description.bigtable.items():
        init.bigtable.append(Described(f"{instances}/{instance_id}", bigtable, Origin(file, ("bigtable", instance_id))))


def _add_database(init: Init, name: str, database: Database, origin: Origin) -> None:
    plan = init.databases.setdefault(name, DatabasePlan(name, origin, DIALECTS[database.dialect or "googlesql"]))
    if database.dialect is not None and DIALECTS[database.dialect] is not plan.dialect:
        raise InvalidArgument(f"{origin.under('dialect')}: The database has another dialect at {plan.origin}.")
    for path in database.sql:
        if not path.exists():
            raise InvalidArgument(f"{origin.under('sql')}: There is no file or folder {path}.")
        plan.scripts += [Script(read_text(file), Origin(file)) for file in _files_in(path, _SQL_SUFFIXES)]
    plan.scripts += [Script(text, origin.under("statements")) for text in database.statements]
    plan.data += [
        DataFile(table, path, origin.under("load", table)) for table in database.load for path in database.load[table]
    ]


def _add_bare_scripts(init: Init, files: list[Path]) -> None:
    """These go to the database that the variables name, until one starts with CREATE DATABASE."""
    instance = f"{_project(None)}/instances/{os.environ.get('SPANNER_INSTANCE_ID') or 'test-instance'}"
    database_id = os.environ.get("SPANNER_DATABASE_ID") or "test-database"
    for file in files:
        script, dialect = Script(read_text(file), Origin(file)), _default_dialect()
        for first in split_all(script.text, dialect)[:1]:
            database_id = created_database(first.text, dialect) or database_id
        name = f"{instance}/databases/{database_id}"
        if name not in init.databases:
            init.spanner.append(Described(instance, SpannerInstance(), script.origin))
            init.databases[name] = DatabasePlan(name, script.origin, dialect)
        init.databases[name].scripts.append(script)


def _default_dialect() -> Dialect:
    value = os.environ.get("SPANNER_DATABASE_DIALECT") or "GOOGLE_STANDARD_SQL"
    if value.upper() not in _DIALECT_VALUES:
        raise InvalidArgument(f"SPANNER_DATABASE_DIALECT must be GOOGLE_STANDARD_SQL or POSTGRESQL, not {value!r}.")
    return DIALECTS[_DIALECT_VALUES[value.upper()]]
