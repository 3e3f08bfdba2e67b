"""The standard gRPC health service. A server that answers at all is serving."""

from collections.abc import Iterator

from placemat.rpc.call import Call
from placemat.rpc.messages import Message, Package
from placemat.rpc.router import Router
from placemat.runtime import fibers
from placemat.runtime.errors import NotFound

health = Package("grpc.health.v1")


class Health:
    def __init__(self, router: Router) -> None:
        self._router = router
        router.add("grpc.health.v1.Health", self)

    def check(self, request: Message, call: Call) -> Message:
        if not self._serves(request.service):
            raise NotFound(f"There is no service {request.service!r}.")
        return health.HealthCheckResponse(status="SERVING")

    def watch(self, request: Message, call: Call) -> Iterator[Message]:
        yield health.HealthCheckResponse(status="SERVING" if self._serves(request.service) else "SERVICE_UNKNOWN")
        fibers.Signal().wait()  # The status never changes; the watch ends with the call or the server.

    def _serves(self, service_name: str) -> bool:
        return not service_name or service_name in self._router.service_names
