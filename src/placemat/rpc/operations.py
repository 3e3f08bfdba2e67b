"""Long-running operations: their durable records, and the `google.longrunning.Operations` service."""

from collections.abc import Callable, Iterator
from functools import partial
from time import monotonic

from placemat.rpc import paging
from placemat.rpc.call import Call
from placemat.rpc.messages import Message, Package, micros_of, pack, protobuf, refuse_unbuilt, status_of
from placemat.rpc.router import Router
from placemat.runtime.errors import NotFound, StatusError, Unimplemented
from placemat.storage.catalog import Catalog
from placemat.storage.store import Batch

longrunning = Package("google.longrunning")

_DEFAULT_WAIT_SECONDS = 60.0


class Operations:
    """An operation is recorded in the same catalog batch as the change that it reports."""

    def __init__(self, catalog: Catalog, router: Router) -> None:
        self._catalog = catalog
        self._records = catalog.records("operation", bytes)
        self._cancellers: dict[str, Callable[[], None]] = {}
        router.add("google.longrunning.Operations", self)

    def new_name(self, resource_name: str) -> str:
        return f"{resource_name}/operations/_auto_op_{self._catalog.new_id():012d}"

    def record(self, batch: Batch, name: str, metadata: Message, outcome: Message | StatusError | None) -> Message:
        """Add an operation's new state to `batch`, and return it. It is running until it has an `outcome`."""
        operation = longrunning.Operation(name=name, metadata=pack(metadata), done=outcome is not None)
        if outcome is not None:
            self._cancellers.pop(name, None)
        if isinstance(outcome, StatusError):
            operation.error.CopyFrom(status_of(outcome))
        elif outcome is not None:
            operation.response.CopyFrom(pack(outcome))
        self._records.put(batch, name, operation.SerializeToString())
        return operation

    def on_cancel(self, name: str, cancel: Callable[[], None]) -> None:
        """Have CancelOperation call `cancel`, which records the outcome. This lasts until then, or a restart."""
        self._cancellers[name] = cancel

    def find(self, name: str) -> Message | None:
        stored = self._records.get(name)
        return None if stored is None else longrunning.Operation.FromString(stored)

    def under(self, name_prefix: str, after: str = "") -> Iterator[tuple[str, Message]]:
        for name, stored in self._records.items(name_prefix, after):
            yield name, longrunning.Operation.FromString(stored)

    def forget_under(self, batch: Batch, resource_name: str) -> None:
        """Delete the operations of a resource and of all inside it."""
        for name, _ in self._records.items(f"{resource_name}/"):
            self._records.delete(batch, name)

    def get_operation(self, request: Message, call: Call) -> Message:
        operation = self.find(request.name)
        if operation is None:
            raise NotFound(f"Operation not found: {request.name}")
        return operation

    def list_operations(self, request: Message, call: Call) -> Message:
        refuse_unbuilt(request, "filter")
        operations, token = paging.page(request, partial(self.under, f"{request.name}/"))
        return longrunning.ListOperationsResponse(operations=operations, next_page_token=token)

    def wait_operation(self, request: Message, call: Call) -> Message:
        give_up_at = monotonic() + (micros_of(request.timeout) / 1e6 or _DEFAULT_WAIT_SECONDS)
        while not (operation := self.get_operation(request, call)).done and monotonic() < give_up_at:
            self._catalog.changed.wait(give_up_at - monotonic())
        return operation

    def cancel_operation(self, request: Message, call: Call) -> Message:
        if not self.get_operation(request, call).done:
            if request.name not in self._cancellers:
                raise Unimplemented("Cancelling this kind of operation is not implemented.")
            self._cancellers[request.name]()
        return protobuf.Empty()

    def delete_operation(self, request: Message, call: Call) -> Message:
        batch = Batch()
        self._records.delete(batch, self.get_operation(request, call).name)
        self._catalog.commit(batch)
        return protobuf.Empty()
