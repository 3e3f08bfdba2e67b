"""One user's conversation with a target: statements of any kind, one at a time."""

from abc import ABC, abstractmethod
from typing import Self

from placemat.client.channel import Caller, Channel
from placemat.client.results import Description, Parameters, Relation, Result
from placemat.client.statements import leading_words
from placemat.client.targets import Target
from placemat.geo.regions import check_region
from placemat.runtime.errors import InvalidArgument, NotFound
from placemat.sql.dialect import Dialect


class Session(ABC):
    def __init__(self, channel: Channel, target: Target) -> None:
        self.target = target
        self.dialect = target.dialect
        self.caller = Caller(channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def region(self) -> str | None:
        """Where the statements come from. With None, the server decides."""
        return self.caller.region

    @region.setter
    def region(self, name: str | None) -> None:
        self.caller.region = check_region(name) if name else None

    @property
    def in_transaction(self) -> bool:
        return False

    def execute(self, sql: str, parameters: Parameters | None = None) -> Result:
        """Run one statement, given without its semicolon. It may start with EXPLAIN or EXPLAIN ANALYZE."""
        words = leading_words(sql, self.dialect, 2)
        if not words:
            raise InvalidArgument("The statement is empty.")
        result = Result()
        self.caller.trips = result.trips
        if words[0].word != "EXPLAIN":
            self._run(sql, parameters or {}, result)
            return result
        analyze = words[-1].word == "ANALYZE"
        end = words[-1 if analyze else 0].end
        # Blanks in place of the prefix keep the positions in error messages right.
        blanks = "".join(char if char == "\n" else " " for char in sql[:end])
        self._explain(blanks + sql[end:], parameters or {}, analyze, result)
        return result

    def describe(self, name: str) -> Description:
        """Describe a table or a view. A name that matches none exactly may match one in another case."""
        relations = self.relations()
        matches = [each for each in relations if each.name == name]
        if self.dialect.is_spanner:
            matches += [each for each in relations if each.name.lower() == name.lower()]
        if not matches:
            raise NotFound(f"{self.target.id} has no table or view named {name!r}.")
        return self._describe(matches[0])

    @abstractmethod
    def relations(self) -> list[Relation]:
        """The tables and views, in order of name."""

    @abstractmethod
    def column_names(self) -> dict[str, list[str]]:
        """The columns of every table and view."""

    @abstractmethod
    def close(self) -> None:
        """Roll back any open transaction."""

    @abstractmethod
    def _describe(self, relation: Relation) -> Description: ...

    @abstractmethod
    def _run(self, sql: str, parameters: Parameters, result: Result) -> None: ...

    @abstractmethod
    def _explain(self, sql: str, parameters: Parameters, analyze: bool, result: Result) -> None: ...


def open_session(channel: Channel, target: Target, region: str | None = None) -> Session:
    from placemat.client.bigtable import BigtableSession
    from placemat.client.spanner import SpannerSession

    session = (BigtableSession if target.dialect is Dialect.BIGTABLE else SpannerSession)(channel, target)
    session.region = region
    return session
