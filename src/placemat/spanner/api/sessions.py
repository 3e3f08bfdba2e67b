"""The session methods of `google.spanner.v1.Spanner`."""

from typing import Final

from placemat.rpc import paging
from placemat.rpc.call import Call
from placemat.rpc.messages import Message, protobuf, refuse_unbuilt, timestamp
from placemat.runtime.errors import InvalidArgument
from placemat.spanner.access import rights_of
from placemat.spanner.admin.labels import check_labels
from placemat.spanner.api.scope import Services
from placemat.spanner.api.values import spanner
from placemat.spanner.database import Database
from placemat.spanner.session import Session

_MAX_BATCH: Final = 100


class SessionApi:
    def __init__(self, services: Services) -> None:
        self._services = services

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
        return _message(*self._services.find_session(request.name))

    def list_sessions(self, request: Message, call: Call) -> Message:
        refuse_unbuilt(request, "filter")
        database = self._services.find_database(request.database)
        listed, token = paging.page(
            request, lambda after: ((each.id, each) for each in database.sessions.after(after) if not each.multiplexed)
        )
        return spanner.ListSessionsResponse(
            sessions=[_message(database, each) for each in listed], next_page_token=token
        )

    def delete_session(self, request: Message, call: Call) -> Message:
        database, session = self._services.find_session(request.name)
        if session.multiplexed:
            raise InvalidArgument("A multiplexed session cannot be deleted.")
        database.transactions.abandon(session.transaction_id)
        database.sessions.delete([session])
        return protobuf.Empty()

    def _create(self, database_name: str, template: Message, how_many: int) -> list[Message]:
        check_labels(template.labels)
        database = self._services.find_database(database_name)
        if template.creator_role:
            rights_of(database.layout, template.creator_role)
        created = database.sessions.create(how_many, template.multiplexed, dict(template.labels), template.creator_role)
        return [_message(database, session) for session in created]


def _message(database: Database, session: Session) -> Message:
    return spanner.Session(
        name=f"{database.name}/sessions/{session.id}",
        labels=session.labels,
        create_time=timestamp(session.create_micros),
        approximate_last_use_time=timestamp(session.last_use_micros),
        multiplexed=session.multiplexed,
        creator_role=session.role,
    )
