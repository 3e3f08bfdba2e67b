"""Rows into a Spanner table. A row whose key is there already is updated."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from placemat.client.results import Description
from placemat.client.spanner import SpannerSession
from placemat.client.statements import quote_if_needed
from placemat.client.transfer import wire
from placemat.client.transfer.loaders import MAX_ATTEMPTS, Loader, Progress, listed
from placemat.client.transfer.sources import Array, Batch, Source, match_name, shown
from placemat.client.transfer.spellings import Reading
from placemat.client.transfer.survey import PLAIN_INTEGER, ColumnSurvey
from placemat.client.values import spanner_value
from placemat.rpc.services import SPANNER
from placemat.runtime.errors import Aborted, AlreadyExists, FailedPrecondition, InvalidArgument, NotFound, OutOfRange
from placemat.spanner.api.values import spanner
from placemat.sql import types
from placemat.sql.dialect import Dialect
from placemat.sql.types import Kind, Type

_REFUSALS = (AlreadyExists, FailedPrecondition, InvalidArgument, NotFound, OutOfRange)
# A commit takes 80,000 mutations, in which each index counts too.
_COMMIT_CELLS = 20_000
_INSERT_OR_UPDATE = 3
_REMEMBERED_VALUES = 4096
_MAX_REMEMBERED_CHARS = 64
_NULL = wire.blob(1, spanner_value(None, types.STRING).SerializeToString())
# The Latin letters that Unicode does not take apart into an ASCII letter and an accent.
_SPELT_OUT = str.maketrans("øØłŁđĐðÐ\u0131", "oOlLdDdDi") | str.maketrans(
    {"ß": "ss", "ẞ": "SS", "æ": "ae", "Æ": "Ae", "œ": "oe", "Œ": "Oe", "þ": "th", "Þ": "Th"}
)

_GOOGLESQL_TYPES = {
    Kind.STRING: "STRING(MAX)",
    Kind.BYTES: "BYTES(MAX)",
    Kind.PG_NUMERIC: "NUMERIC",
    Kind.PG_JSONB: "JSON",
}
_POSTGRESQL_TYPES = {
    Kind.INT64: "bigint",
    Kind.FLOAT32: "real",
    Kind.FLOAT64: "double precision",
    Kind.STRING: "text",
    Kind.BYTES: "bytea",
    Kind.TIMESTAMP: "timestamptz",
    Kind.JSON: "jsonb",
    Kind.PG_JSONB: "jsonb",
    Kind.PG_NUMERIC: "numeric",
}


class SpannerLoader(Loader):
    def __init__(self, session: SpannerSession, table: str, source: Source) -> None:
        super().__init__(table, source)
        self._session = session
        self._existing: Description | None = None
        self._targets: dict[str, str] = {}
        """The table's name for each column of the file that is written."""
        self._encoders: dict[str, Callable[[Array], Array]] = {}

    def prepare(self, progress: Progress) -> None:
        with suppress(NotFound):
            self._existing = self._session.describe(self.table)
            self.table = self._existing.relation.name
            self.refuse_view(self._existing.relation)
        surveys = self._survey(progress)
        found = {name: survey.conclude() for name, survey in surveys.items()}
        self._encoders = {name: _encoder(reading) for name, reading in found.items()}
        if self._existing:
            key, needed = [], self._check_against(self._existing)
        else:
            needed = key = self.key_names(list(found), "the primary key")
            if key == self.source.key and self._session.dialect is Dialect.SPANNER:  # An exported key may hold NULL.
                needed = [name for name in key if surveys[name].first_null is None]
        for name in needed:
            if (place := surveys[name].first_null) is not None:
                raise self.source.fault(place, name, "it needs a value.")
        if not self._existing:
            self._create({name: reading.type for name, reading in found.items()}, key, needed)

    def _survey(self, progress: Progress) -> dict[str, ColumnSurvey]:
        surveys: dict[str, ColumnSurvey] = {}
        seen = {match_name(name, self.source.names) for name in self.source.options.skip}
        first_place, rows = None, 0

        def meet(names: Sequence[str]) -> None:
            for name in names:
                if name not in seen and (survey := self._new_survey(name)):
                    surveys[name] = survey
                    survey.first_absent = first_place
                seen.add(name)

        meet(self.source.names)
        for batch in self.batches():
            meet(list(batch.columns))
            for survey in surveys.values():
                survey.add(batch)
            first_place, rows = first_place or batch.places[0], rows + len(batch.places)
            progress("Checking", rows, batch.share_read)
        return surveys

    def _new_survey(self, name: str) -> ColumnSurvey | None:
        declared = None
        identifier = partial(_identifier, position=len(self._targets) + 1, dialect=self._session.dialect)
        target = identifier(name.translate(_SPELT_OUT))
        if self._existing:
            columns = {column.name: column for column in self._existing.columns}
            matches = (match_name(spelling, list(columns)) for spelling in (name, target, identifier(name)))
            if (target := next(filter(None, matches), "")) not in columns:
                cause = f"{self.table} has no such column, only {listed(list(columns))}. To leave it out, use --skip."
                raise self.source.fault(None, name, cause)
            if columns[target].is_generated:
                self.source.notes.append(f"Left out column {shown(name)}, which the table works out for itself.")
                return None
            declared = columns[target].type
        if twin := next((other for other, each in self._targets.items() if each.lower() == target.lower()), None):
            raise self.source.fault(None, name, f"it and {shown(twin)} would both be the column {target}.")
        self._targets[name] = target
        return ColumnSurvey(self.source, name, declared)

    def _check_against(self, table: Description) -> list[str]:
        """Return the file's columns that must never be NULL."""
        given = [match_name(name, table.key) for name in self.source.options.key]
        if given and given != table.key:
            raise InvalidArgument(f"{self.table} exists, and its key is {listed(table.key)}. Leave out --key.")
        sources = {target: name for name, target in self._targets.items()}
        for column in table.columns:
            is_needed = column.name in table.key or not column.is_nullable
            if sources and is_needed and not (column.name in sources or column.has_default or column.is_generated):
                raise self.source.fault(None, None, f"it has no column {shown(column.name)}, which {self.table} needs.")
        return [sources[each.name] for each in table.columns if not each.is_nullable and each.name in sources]

    def _create(self, column_types: dict[str, Type], key: list[str], not_null: list[str]) -> None:
        dialect = self._session.dialect
        self.table = _folded(self.table, dialect)
        names = {name: quote_if_needed(target, dialect) for name, target in self._targets.items()}
        lines = [
            f"  {names[name]} {_declared(each, dialect)}{' NOT NULL' if name in not_null else ''}"
            for name, each in column_types.items()
        ]
        body, primary_key = ",\n".join(lines), f"PRIMARY KEY ({', '.join(names[name] for name in key)})"
        ending = f",\n  {primary_key}\n)" if dialect is Dialect.POSTGRESQL else f"\n) {primary_key}"
        statement = f"CREATE TABLE {quote_if_needed(self.table, dialect)} (\n{body}{ending}"
        self._session.change_schema([statement])
        self.imported.created = statement

    def encode(self, batch: Batch) -> Callable[[], None]:
        if not self._encoders:
            raise self.source.fault(batch.places[0], None, "the row has no columns to write.")
        nulls = pa.nulls(len(batch.places), pa.string())
        try:
            values = [each(batch.columns.get(name, nulls)).fill_null(_NULL) for name, each in self._encoders.items()]
        except ValueError:
            raise self.source.fault(None, None, "it has changed since it was checked.") from None
        rows = wire.blobs(3, wire.joined(*values))
        step = max(1, _COMMIT_CELLS // len(values))

        def write() -> None:
            for start in range(0, len(rows), step):
                self._write(rows[start : start + step], batch.places[start : start + step])

        return write

    def _write(self, rows: Array, places: Sequence[int]) -> None:
        """A commit that is refused is halved, until it is small enough or is the one row at fault."""
        try:
            with self.calling(places):
                self._session.with_name(partial(self._commit, rows))
        except _REFUSALS as error:
            if len(places) == 1:
                raise type(error)(self.source.fault(places[0], None, error.message).message) from None
        else:
            self.imported.rows += len(places)
            self.imported.through = places[-1]
            return
        half = len(places) // 2
        self._write(rows[:half], places[:half])
        self._write(rows[half:], places[half:])

    def _commit(self, rows: Array, session_name: str) -> None:
        heading = spanner.Mutation.Write(table=self.table, columns=self._targets.values()).SerializeToString()
        mutation = wire.blob(_INSERT_OR_UPDATE, heading + wire.end_to_end(rows))
        request = spanner.CommitRequest(session=session_name, single_use_transaction={"read_write": {}})
        for attempts_left in reversed(range(MAX_ATTEMPTS)):
            try:
                [_] = self._session.caller.send(SPANNER, "Commit", request.SerializeToString() + wire.blob(4, mutation))
                return
            except Aborted:
                if not attempts_left:
                    raise


def _encoder(reading: Reading) -> Callable[[Array], Array]:
    """The encoder gives each value as an element of a ListValue."""

    def element(text: str | bytes) -> bytes:
        value = text if isinstance(text, bytes) else reading.read(text)
        return wire.blob(1, spanner_value(value, reading.type).SerializeToString())

    remembered = lru_cache(_REMEMBERED_VALUES)(element)

    def encode(column: Array) -> Array:
        if reading.type == types.STRING or (reading.type == types.INT64 and _is_plain(column)):
            text = column.cast(pa.binary())
            return pc.if_else(text.is_null(), None, wire.joined(wire.prefixes(text, _string_prefix), text))
        is_short = (pc.max(pc.binary_length(column)).as_py() or 0) <= _MAX_REMEMBERED_CHARS
        return wire.for_each_distinct(column, remembered if is_short else element)

    return encode


def _is_plain(column: Array) -> bool:
    return bool(pc.all(pc.match_substring_regex(pc.unique(column), PLAIN_INTEGER)).as_py())


def _string_prefix(length: int) -> bytes:
    inner = wire.opening(3, length)
    return wire.opening(1, len(inner) + length) + inner


def _identifier(name: str, position: int, dialect: Dialect) -> str:
    """Spanner's names have only ASCII letters, digits and underscores, and start with a letter."""
    unaccented = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    plain = re.sub(r"\W+", "_", unaccented).strip("_") or str(position)
    return _folded(plain if plain[0].isalpha() else f"column_{plain}", dialect)


def _folded(name: str, dialect: Dialect) -> str:
    """As the dialect takes a name that has no quotes."""
    return name.lower() if dialect is Dialect.POSTGRESQL else name


def _declared(value_type: Type, dialect: Dialect) -> str:
    is_postgresql = dialect is Dialect.POSTGRESQL
    if value_type.kind is Kind.ARRAY:
        element = _declared(value_type.element, dialect)
        return f"{element}[]" if is_postgresql else f"ARRAY<{element}>"
    if value_type.kind in (Kind.PROTO, Kind.ENUM):
        return quote_if_needed(value_type.name, dialect)
    if is_postgresql:
        return _POSTGRESQL_TYPES.get(value_type.kind, str(value_type).lower())
    return _GOOGLESQL_TYPES.get(value_type.kind, str(value_type))
