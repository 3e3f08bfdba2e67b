"""The standard gRPC health service."""

from collections.abc import Callable, Iterator

from placemat.rpc.call import Call
from placemat.rpc.messages import Message, Package
from placemat.rpc.router import Router, allow_anyone
from placemat.rpc.services import HEALTH
from placemat.runtime import fibers
from placemat.runtime.errors import NotFound

health = Package("grpc.health.v1")

_WATCH_SECONDS = 1.0


class Health:
    def __init__(self, router: Router, is_well: Callable[[], bool]) -> None:
        self._is_well = is_well
        self._router = router
        router.add(HEALTH, self)
        for method in ("Check", "Watch"):
            router.guards[f"/{HEALTH}/{method}".encode()] = allow_anyone

    def check(self, request: Message, call: Call) -> Message:
        if not self._serves(request.service):
            raise NotFound(f"There is no service {request.service!r}.")
        return health.HealthCheckResponse(status=self._status(request.service))

    def watch(self, request: Message, call: Call) -> Iterator[Message]:
        reported = None
        while True:
            if (status := self._status(request.service)) != reported:
                reported = status
                yield health.HealthCheckResponse(status=status)
            fibers.sleep(_WATCH_SECONDS)

    def _status(self, service_name: str) -> str:
        if not self._serves(service_name):
            return "SERVICE_UNKNOWN"
        return "SERVING" if self._is_well() else "NOT_SERVING"

    def _serves(self, service_name: str) -> bool:
        return not service_name or service_name in self._router.service_names
