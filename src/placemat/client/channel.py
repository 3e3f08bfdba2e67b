"""How the client reaches a server, and the calls that it makes."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from functools import cache
from typing import Any, Protocol, TypeVar

import msgspec
from google.protobuf.message_factory import GetMessageClass

from placemat.geo.ledger import NETWORK_MS_TRAILER, PARTITIONS_TRAILER
from placemat.rpc.control_requests import method_path
from placemat.rpc.messages import Message, pool
from placemat.rpc.services import OPERATIONS
from placemat.runtime.errors import Code, StatusError, error_of

T = TypeVar("T")


class Channel(Protocol):
    def call(self, path: str, request: bytes, headers: Mapping[str, str]) -> Generator[bytes, None, Mapping[str, str]]:
        """Yield the responses, of which a unary method has one, and return the trailers.

        A failure is a StatusError. Closing the generator cancels the call.
        """


class Trip(msgspec.Struct, frozen=True):
    """What the latency model says of one call."""

    method: str
    network_ms: float
    partitions: tuple[str, ...]


class Caller:
    """Makes calls from one region. A request is given as its fields."""

    def __init__(self, channel: Channel, region: str | None = None) -> None:
        self.channel = channel
        self.region = region
        self.trips: list[Trip] | None = None
        """While this is a list, each call that has a modelled cost is added to it."""

    def exchange(self, service: str, method: str, request: bytes) -> Generator[bytes, None, None]:
        """Make a call whose request and responses stay serialised."""
        headers = {"placemat-region": self.region} if self.region else {}
        with closing(self.channel.call(f"/{service}/{method}", request, headers)) as responses:
            while True:
                try:
                    response = next(responses)
                except StopIteration as end:
                    self._note(method, end.value)
                    return
                yield response

    def send(self, service: str, method: str, request: bytes) -> Generator[Message, None, None]:
        """Make a call whose request is already serialised."""
        with closing(self.exchange(service, method, request)) as responses:
            yield from map(_classes(service, method)[1].FromString, responses)

    def stream(self, service: str, method: str, /, **fields: Any) -> Generator[Message, None, None]:
        return self.send(service, method, request_bytes(service, method, **fields))

    def call(self, service: str, method: str, /, **fields: Any) -> Message:
        [response] = self.stream(service, method, **fields)
        return response

    def listing(self, service: str, method: str, items: str, /, **fields: Any) -> Iterator[Message]:
        """Yield the elements of the field `items`, from every page."""
        token = ""
        while True:
            page = self.call(service, method, page_token=token, **fields)
            yield from getattr(page, items)
            if not (token := page.next_page_token):
                return

    def complete(self, service: str, method: str, /, **fields: Any) -> None:
        """Start a long-running operation and wait for it. An interrupt cancels it."""
        operation = self.call(service, method, **fields)
        try:
            while not operation.done:
                operation = self.call(OPERATIONS, "WaitOperation", name=operation.name, timeout={"seconds": 10})
        except KeyboardInterrupt:
            self.call(OPERATIONS, "CancelOperation", name=operation.name)
            raise
        if operation.error.code:
            raise error_from(operation.error)

    def ask(self, request: msgspec.Struct, answer_type: type[T]) -> list[T]:
        """Make a request of the control service."""
        [answers] = self.channel.call(method_path(type(request)), msgspec.json.encode(request), {})
        return [msgspec.convert(answer, answer_type) for answer in msgspec.json.decode(answers)]

    def ask_for_list(self, request: msgspec.Struct, item_type: type[T]) -> list[T]:
        """Join the lists that answer a control request, of which each product or instance gives its own."""
        return [msgspec.convert(item, item_type) for answer in self.ask(request, list) for item in answer]

    def _note(self, method: str, trailers: Mapping[str, str]) -> None:
        if self.trips is not None and NETWORK_MS_TRAILER in trailers:
            partitions = tuple(filter(None, trailers.get(PARTITIONS_TRAILER, "").split(",")))
            self.trips.append(Trip(method, float(trailers[NETWORK_MS_TRAILER]), partitions))


def request_bytes(service: str, method: str, /, **fields: Any) -> bytes:
    return bytes(_classes(service, method)[0](**fields).SerializeToString())


def error_from(status: Message) -> StatusError:
    """The error that a `google.rpc.Status` stands for."""
    return error_of(Code(status.code).name, status.message)


@cache
def _classes(service: str, method: str) -> tuple[Message, Message]:
    described = pool.FindServiceByName(service).methods_by_name[method]
    return GetMessageClass(described.input_type), GetMessageClass(described.output_type)
