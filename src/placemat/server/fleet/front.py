"""Answers any call on any server: from a tenant here, as a guest of the instance's home, or by passing it there."""

import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from placemat.rpc.call import Call
from placemat.rpc.control import Control
from placemat.rpc.control_requests import CONTROL_SERVICE, ClearFaults, EndGuard, FailEntries, StartGuard, method_path
from placemat.rpc.door import PEER_PATH, Door
from placemat.rpc.peer import NoAnswer, NotDelivered
from placemat.rpc.router import Method, Router, allow_anyone
from placemat.rpc.sharing import GoHome, Others
from placemat.rpc.status_requests import EndFault
from placemat.runtime import fibers
from placemat.runtime.errors import StatusError, Unavailable
from placemat.server.fleet import subjects
from placemat.server.fleet.homes import NO_INSTANCE, Homes, OwnStores, Tenant
from placemat.server.fleet.relay import Relay, not_here
from placemat.storage.catalog import Catalog
from placemat.storage.postgres.servers import Server
from placemat.storage.postgres.stores import PostgresStores

T = TypeVar("T")
Build = Callable[[Others, Router, Control, Catalog], None]

_GUESTS_PATH = b"/guests"
# A call waits for this many beats for a silent server to be replaced, which takes about seven.
_PATIENCE_BEATS = 12
_TRIES_PER_BEAT = 5

_log = logging.getLogger(__name__)


class _RollCall(Struct):
    """Asks only for a sign of life."""


class Front(Control):
    """Serves, on `router`, every method and control request that `build_products` would. It is the server's control."""

    def __init__(
        self, router: Router, door: Door, stores: PostgresStores, build_products: Build, build_guest: Build
    ) -> None:
        super().__init__(router)
        self._stores, self._servers, self._tenure = stores, stores.servers, stores.tenure
        self._build = partial(build_products, self)
        # The requests that hold for every instance until they are ended, by type.
        self._standing: dict[type, Struct] = {}
        self._homes = Homes(stores, self._build_at_home)
        self._relay = Relay(self._servers, self._tenure.server_id, door)
        self._guest = Tenant(stores, NO_INSTANCE, partial(build_guest, self))
        # It shows what there is to serve, and checks control requests even when there is no instance.
        self._model = self._new_outsider()
        router.service_names |= self._model.router.service_names
        for request_type in self._model.control.request_types():
            self.on(request_type, lambda _: None)
        self._take_from_peers(b"", _RollCall, lambda *_: [])
        for request_type in self._guest.control.request_types():
            self._take_from_peers(_GUESTS_PATH, request_type, lambda request, _: self._guest.control.ask(request))
        for path, method in self._model.router.methods.items():
            if CONTROL_SERVICE.encode() not in path:
                find = subjects.finder(path)
                for prefix, answer in ((b"", self._answer), (PEER_PATH, self._answer_peer)):
                    handle = partial(answer, path, find)
                    router.methods[prefix + path] = Method(
                        handle if method.streams else partial(_only, handle), None, method.streams
                    )
                    router.guards[prefix + path] = allow_anyone  # The tenant checks.
        fibers.spawn(self._tend_forever)

    def close(self) -> None:
        self._relay.close()

    def on(self, request_type: type[Any], handler: Callable[[Any], object]) -> None:
        super().on(request_type, handler)
        self._take_from_peers(b"", request_type, self._ask_here)

    def ask(self, request: Struct) -> list[Any]:
        """Put a request to the home of the instance that it names in full, or else to every server."""
        if subjects.instance_of_control(request) is not None:
            return self.ask_home(request, object)
        # The instances of a silent server can answer only once it has been replaced, and another has adopted them.
        self._ask_others(b"", _RollCall())
        present = {*self._servers.others()}
        answers = self._ask_here(request, None) + self._ask_others(b"", request)
        if not present.issubset(self._servers.others()):
            raise Unavailable("A Placemat server stopped meanwhile, so its instances may have been left out.")
        return list({msgspec.json.encode(answer): answer for answer in answers}.values())

    def ask_home(self, request: Struct, answer_type: type[T]) -> list[T]:
        instance = subjects.instance_of_control(request)
        if instance is None:
            return []
        for _ in self._tries():
            home = self._homes.locate(instance)
            try:
                answers = self._ask_here(request, None) if isinstance(home, Tenant) else self._ask(home, b"", request)
                return [msgspec.convert(answer, answer_type) for answer in answers]
            except NotDelivered:
                self._homes.doubt(instance)
        raise _no_home(instance)

    def tell_guests(self, request: Struct) -> None:
        self._guest.control.ask(request)  # This server may have been a guest before it became the home.
        self._ask_others(_GUESTS_PATH, request)

    def _answer(self, path: bytes, find: Callable[[bytes], str | None], request: bytes, call: Call) -> Iterator[Any]:
        instance = find(request)
        if instance is None:
            # A tenant keeps what it has read of an instance, which stays true only at the instance's home.
            with closing(self._new_outsider()) as passing:
                yield from _serve(passing, path, request, call)
            return
        for _ in self._tries():
            home = self._homes.locate(instance)
            if isinstance(home, Tenant):
                yield from _serve(home, path, request, call)
                return
            if path in self._guest.router.methods:
                with closing(_serve(self._guest, path, request, call)) as responses:
                    try:
                        first = list(islice(responses, 1))
                    except GoHome:
                        call.trailers.clear()
                    else:
                        yield from first
                        yield from responses  # From here on GoHome is an UNAVAILABLE, and the client resumes.
                        return
            try:
                yield from self._relay.send(home, path, request, call)
                return
            except NotDelivered:
                self._homes.doubt(instance)
        raise _no_home(instance)

    def _answer_peer(
        self, path: bytes, find: Callable[[bytes], str | None], request: bytes, call: Call
    ) -> Iterator[Any]:
        self._admit(call)
        return _serve(self._tenant_for_peer(find(request) or NO_INSTANCE, call), path, request, call)

    def _build_at_home(self, router: Router, control: Control, catalog: Catalog) -> None:
        self._build(router, control, catalog)
        for request in list(self._standing.values()):
            control.ask(request)

    def _note_standing(self, request: Struct) -> None:
        if isinstance(request, FailEntries | StartGuard):
            self._standing[type(request)] = request
        elif isinstance(request, EndGuard):
            self._standing.pop(StartGuard, None)
        elif isinstance(request, ClearFaults) or (isinstance(request, EndFault) and request.kind == "entries"):
            self._standing.pop(FailEntries, None)

    def _new_outsider(self) -> Tenant:
        return Tenant(OwnStores(self._stores, NO_INSTANCE), NO_INSTANCE, self._build)

    def _admit(self, call: Call) -> None:
        if not self._tenure.is_good() or not self._relay.is_for_this_server(call):
            raise not_here(call)

    def _tenant_for_peer(self, instance: str, call: Call) -> Tenant:
        if instance not in self._homes.tenants:
            self._homes.doubt(instance)
        home = self._homes.locate(instance)
        if not isinstance(home, Tenant):
            raise not_here(call)
        return home

    def _take_from_peers(self, prefix: bytes, request_type: type[Any], ask: Callable[[Any, Call], list[Any]]) -> None:
        def serve(request: bytes, call: Call) -> bytes:
            self._admit(call)
            return msgspec.json.encode(ask(msgspec.json.decode(request, type=request_type), call))

        self._router.methods[PEER_PATH + prefix + method_path(request_type).encode()] = Method(serve, None, False)

    def _ask_here(self, request: Struct, peer_call: Call | None) -> list[Any]:
        self._tenure.check()
        if (instance := subjects.instance_of_control(request)) is not None:
            tenant = self._tenant_for_peer(instance, peer_call or Call((), None))
            return super().ask(request) + _ask_tenant(tenant, request)
        self._homes.adopt()
        answers = super().ask(request) + _ask_tenant(self._model, request)
        self._note_standing(request)  # The model has found it valid.
        for tenant in list(self._homes.tenants.values()):
            answers += _ask_tenant(tenant, request)
        return answers

    def _ask(self, server: Server, prefix: bytes, request: Struct) -> list[Any]:
        path = prefix + method_path(type(request)).encode()
        [answers] = self._relay.send(server, path, msgspec.json.encode(request), Call((), None))
        return msgspec.json.decode(answers, type=list[Any])

    def _ask_others(self, prefix: bytes, request: Struct) -> list[Any]:
        def ask(server: Server) -> list[Any]:
            for _ in self._tries():
                with suppress(NoAnswer):
                    return self._ask(server, prefix, request)
                if server not in self._servers.others():
                    return []
            raise Unavailable(f"The Placemat server at {server.address} is running, but this one cannot reach it.")

        asked = fibers.gather([partial(ask, server) for server in self._servers.others()])
        return [answer for answers in asked for answer in answers]

    def _tries(self) -> Iterator[None]:
        for _ in range(_PATIENCE_BEATS * _TRIES_PER_BEAT):
            self._tenure.check()
            yield
            fibers.sleep(self._servers.beat_seconds / _TRIES_PER_BEAT)

    def _tend_forever(self) -> None:
        while True:
            try:
                self._relay.hang_up_on_the_replaced()
                self._homes.adopt(share=self._servers.count())
                self._homes.release_the_empty()
            except StatusError as error:
                fibers.checkpoint()
                _log.debug("%s", error.message)  # The server's beat has already said that the engine is away.
            fibers.sleep(self._servers.beat_seconds)


def _serve(tenant: Tenant, path: bytes, request: bytes, call: Call) -> Generator[Any, None, None]:
    method = tenant.router.methods[path]
    with tenant.serving():
        response = tenant.router.invoke(method, request, call, path)
        yield from response if method.streams else [response]


def _ask_tenant(tenant: Tenant, request: Struct) -> list[Any]:
    with tenant.serving():
        return tenant.control.ask(request)


def _only(handle: Callable[[bytes, Call], Iterator[Any]], request: bytes, call: Call) -> Any:
    [response] = handle(request, call)
    return response


def _no_home(instance: str) -> Unavailable:
    return Unavailable(f"The server that is home to {instance} cannot be reached.")
