"""Running SQL from a chosen region."""

import secrets
from collections.abc import Generator, Mapping
from contextlib import suppress
from time import perf_counter
from typing import Any

from msgspec import Struct
from starlette.responses import Response

from placemat.client.channel import Caller
from placemat.client.results import Result
from placemat.client.session import Session
from placemat.client.statements import Statement, leading_words, quote_if_needed, split_all
from placemat.geo.regions import REGIONS
from placemat.rpc.control_requests import PlanStep
from placemat.rpc.status_requests import TAG_HEADER, CallTrace, LastCall
from placemat.runtime.errors import InvalidArgument, StatusError
from placemat.web.console import regions
from placemat.web.console.grids import Grid, first_rows, grid_of
from placemat.web.console.visit import Visit
from placemat.web.console.world_map import Place

MAX_ROWS = 200
MAX_STATEMENTS = 100
MAX_SCRIPT_CHARACTERS = 1 << 20

_PREFIXES = {"explain": "EXPLAIN ", "analyze": "EXPLAIN ANALYZE "}
_PLANNED = ("SELECT", "WITH", "INSERT", "UPDATE", "DELETE", "")
_TRAVELLING_METHODS = ("ExecuteStreamingSql", "Commit", "ExecuteQuery")


class Answer(Struct, frozen=True):
    statement: str
    result: Result
    grid: Grid | None
    plan: PlanStep | None
    seconds: float
    journey: regions.Journey | None


class _Tracer:
    """A channel that asks for the hops of each call as it ends. A tag tells its calls from other clients'."""

    def __init__(self, caller: Caller, target_name: str) -> None:
        self._caller = caller
        self._last_call = LastCall(target_name, secrets.token_hex(16))
        self.traces: dict[str, CallTrace] = {}
        """By method, so that a retry takes the place of the attempt before it."""

    def call(self, path: str, request: bytes, headers: Mapping[str, str]) -> Generator[bytes, None, Mapping[str, str]]:
        method = path.rpartition("/")[2]
        if method not in _TRAVELLING_METHODS:
            return (yield from self._caller.channel.call(path, request, headers))
        try:
            return (yield from self._caller.channel.call(path, request, {**headers, TAG_HEADER: self._last_call.tag}))
        finally:
            with suppress(StatusError):  # The browser has left.
                for trace in self._caller.ask(self._last_call, CallTrace):
                    self.traces[method] = trace


def editor(visit: Visit) -> Response:
    """A link may fill the editor in, but only the form runs anything."""
    with visit.session() as session:
        names = [quote_if_needed(relation.name, session.dialect) for relation in session.relations()]
    examples = [f"SELECT * FROM {name} LIMIT 10" for name in names[:4]]
    fields = _editor_fields(visit.request.query_params, regions.places_of(visit))
    return visit.render("sql", **fields, examples=examples, answers=[], is_rolled_back=False)


def run(visit: Visit) -> Response:
    places = regions.places_of(visit)
    fields = _editor_fields(visit.form, places)
    prefix, tracer = _PREFIXES.get(visit.form.get("action", ""), ""), _Tracer(visit.caller, visit.target.name)
    statements: list[Statement] = []
    answers: list[Answer] = []
    failure, is_rolled_back = None, False
    try:
        with visit.session(fields["region"], tracer) as session:
            statements = _statements(fields["sql"], session)
            try:
                for statement in statements:
                    answers.append(_answer(session, statement.text.rstrip(), prefix, tracer, places))
            finally:
                is_rolled_back = session.in_transaction
    except StatusError as error:
        failure = error
    outcome = {"answers": answers, "unrun": statements[len(answers) :], "is_rolled_back": is_rolled_back}
    return visit.render("sql", failure, **fields, **outcome, examples=[])


def _editor_fields(given: Mapping[str, str], places: list[Place]) -> dict[str, Any]:
    near = list(dict.fromkeys(place.region for place in places if place.role != "witness"))
    return {
        "sql": given.get("sql", "").replace("\r\n", "\n"),
        "region": given.get("region", ""),
        "near_regions": near,
        "far_regions": [each for each in REGIONS if each not in near],
    }


def _statements(sql: str, session: Session) -> list[Statement]:
    if len(sql) > MAX_SCRIPT_CHARACTERS or len(statements := split_all(sql, session.dialect)) > MAX_STATEMENTS:
        raise InvalidArgument(
            f"The console runs up to {MAX_STATEMENTS} statements at once, of {MAX_SCRIPT_CHARACTERS:,} characters in "
            "all, so nothing was run. Give longer scripts to placemat sql."
        )
    if not statements:
        raise InvalidArgument("Type a statement to run.")
    return statements


def _answer(session: Session, statement: str, prefix: str, tracer: _Tracer, places: list[Place]) -> Answer:
    first_word = "".join(token.word for token in leading_words(statement, session.dialect, 1))
    if prefix and first_word not in (*_PLANNED, "EXPLAIN"):
        raise InvalidArgument(f"Only queries and DML have plans. Use Run for {first_word}.")
    tracer.traces.clear()
    started = perf_counter()
    result = session.execute(statement if first_word == "EXPLAIN" else prefix + statement)
    rows = first_rows(result, MAX_ROWS)
    seconds = perf_counter() - started
    # A statement that was cut short has no trailers to tell its cost, but it has travelled.
    has_travelled = result.network_ms or len(rows) > MAX_ROWS
    journey = regions.journey_of(list(tracer.traces.values()), places) if has_travelled else None
    plan = result.plan
    if plan is None and first_word in _PLANNED:
        with suppress(StatusError):  # The statement has run, and nothing must suggest otherwise.
            plan = session.execute(f"EXPLAIN {statement}").plan
    grid = grid_of(result.columns, rows, MAX_ROWS, session.dialect) if result.columns else None
    return Answer(statement, result, grid, plan, seconds, journey)
