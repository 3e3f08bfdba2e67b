"""The session methods of `google.spanner.v1.Spanner`."""

from collections.abc import Callable
from typing import Final

from placemat.rpc import paging
from placemat.rpc.call import Call
from placemat.rpc.messages import Message, google_rpc, protobuf, refuse_unbuilt, timestamp
from placemat.runtime.errors import InvalidArgument, NotFound
from placemat.spanner.api.values import spanner
from placemat.spanner.database import Database
from placemat.spanner.sessions import Session

FindDatabase = Callable[[str], Database]
"""Returns the open database of a full resource name, or raises NotFound."""

_MAX_BATCH: Final = 100
_MAX_LABELS: Final = 64


def find_session(find_database: FindDatabase, name: str) -> tuple[Database, Session]:
    database_name, separator, session_id = name.rpartition("/sessions/")
    if not separator:
        raise InvalidArgument(f"Invalid session name {name[:200]!r}: expected a database's name and /sessions/ID.")
    database = find_database(database_name)
    session = database.sessions.use(session_id)
    if session is None:
        # Clients make a new session only if they find this detail.
        resource_type = "type.googleapis.com/google.spanner.v1.Session"
        detail = google_rpc.ResourceInfo(resource_type=resource_type, resource_name=name[:1000])
        raise NotFound(f"Session not found: {name}", detail)
    return database, session


class SessionApi:
    def __init__(self, find_database: FindDatabase) -> None:
        self._find_database = find_database

    def create_session(self, request: Message, call: Call) -> Message:
        return self._create(request.database, request.session, 1)[0]

    def batch_create_sessions(self, request: Message, call: Call) -> Message:
        if request.session_template.multiplexed:
            raise InvalidArgument("Multiplexed sessions cannot be created in a batch.")
        if request.session_count < 1:
            raise InvalidArgument("session_count must be positive.")
        created = self._create(request.database, request.session_template, min(request.session_count, _MAX_BATCH))
        return spanner.BatchCreateSessionsResponse(session=created)

    def get_session(self, request: Message, call: Call) -> Message:
        return _message(*find_session(self._find_database, request.name))

    def list_sessions(self, request: Message, call: Call) -> Message:
        refuse_unbuilt(request, "filter")
        database = self._find_database(request.database)
        listed, token = paging.page(
            request, lambda after: ((each.id, each) for each in database.sessions.after(after) if not each.multiplexed)
        )
        return spanner.ListSessionsResponse(
            sessions=[_message(database, each) for each in listed], next_page_token=token
        )

    def delete_session(self, request: Message, call: Call) -> Message:
        database, session = find_session(self._find_database, request.name)
        if session.multiplexed:
            raise InvalidArgument("A multiplexed session cannot be deleted.")
        database.transactions.abandon(session.transaction_id)
        database.sessions.delete([session])
        return protobuf.Empty()

    def _create(self, database_name: str, template: Message, how_many: int) -> list[Message]:
        refuse_unbuilt(template, "creator_role")
        if len(template.labels) > _MAX_LABELS:
            raise InvalidArgument(f"A session can have at most {_MAX_LABELS} labels.")
        database = self._find_database(database_name)
        created = database.sessions.create(how_many, template.multiplexed, dict(template.labels))
        return [_message(database, session) for session in created]


def _message(database: Database, session: Session) -> Message:
    return spanner.Session(
        name=f"{database.name}/sessions/{session.id}",
        labels=session.labels,
        create_time=timestamp(session.create_micros),
        approximate_last_use_time=timestamp(session.last_use_micros),
        multiplexed=session.multiplexed,
    )
