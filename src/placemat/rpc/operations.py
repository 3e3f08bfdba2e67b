"""Long-running operations: their durable records, and the `google.longrunning.Operations` service."""

from collections.abc import Callable, Iterator, Mapping
from heapq import merge
from operator import itemgetter

from placemat.rpc import paging
from placemat.rpc.call import Call
from placemat.rpc.filters import parse_filter
from placemat.rpc.iam import Iam, collection_of, denial, parent_of
from placemat.rpc.messages import Message, Package, micros_of, pack, protobuf, status_of
from placemat.rpc.router import Router, allow_anyone
from placemat.rpc.services import OPERATIONS
from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.runtime.errors import NotFound, StatusError, Unimplemented
from placemat.storage.catalog import Catalog
from placemat.storage.persistence import persist
from placemat.storage.store import Batch

longrunning = Package("google.longrunning")

MAX_ENDED = 10_000

_BRIEF_WAIT_SECONDS = 0.5
_DEFAULT_WAIT_SECONDS = 60.0
_KEPT_MICROS = 7 * 24 * 3600 * 1_000_000
_EXPIRE_EVERY_SECONDS = 300.0


class Operations:
    """One product's operations, kept apart because the two products' instances can have the same name.

    An operation is recorded in the same catalog batch as the change that it reports, and kept for a week after it ends,
    or until `MAX_ENDED` others have ended since.
    """

    def __init__(self, catalog: Catalog, product: str, clock: Clock) -> None:
        self._clock = clock
        self._catalog = catalog
        self._records = catalog.records(f"{product} operation", bytes)
        self._end_micros = catalog.records(f"{product} operation end", int)
        self._cancellers: dict[str, Callable[[], None]] = {}

    def new_name(self, resource_name: str) -> str:
        return f"{resource_name}/operations/_auto_op_{self._catalog.new_id():012d}"

    def record(self, batch: Batch, name: str, metadata: Message, outcome: Message | StatusError | None) -> Message:
        """Add an operation's new state to `batch`, and return it. It is running until it has an `outcome`."""
        operation = longrunning.Operation(name=name, metadata=pack(metadata), done=outcome is not None)
        if outcome is None:
            self._end_micros.delete(batch, name)  # That of an earlier operation with this name.
        else:
            self._end_micros.put(batch, name, self._clock.now_micros())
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
            self._end_micros.delete(batch, name)

    def get(self, name: str) -> Message:
        operation = self.find(name)
        if operation is None:
            raise NotFound(f"Operation not found: {name}")
        return operation

    def wait(self, name: str, timeout_seconds: float) -> Message:
        """Return the operation once it is done, or as it stands after the timeout."""
        give_up_at = fibers.now() + timeout_seconds
        while True:
            commits, operation = self._catalog.commits, self.get(name)
            if operation.done or fibers.now() >= give_up_at:
                return operation
            if commits == self._catalog.commits:  # Reading may have let a commit pass.
                self._catalog.changed.wait(give_up_at - fibers.now())

    def wait_briefly(self, name: str) -> Message:
        """Clients poll an unfinished operation only after a second or more, so short work is worth waiting for."""
        return self.wait(name, _BRIEF_WAIT_SECONDS)

    def cancel(self, name: str) -> None:
        if not self.get(name).done:
            if name not in self._cancellers:
                raise Unimplemented("Cancelling this kind of operation is not implemented.")
            self._cancellers[name]()

    def delete(self, name: str) -> None:
        batch = Batch()
        self._records.delete(batch, self.get(name).name)
        self._catalog.commit(batch)

    def expire_forever(self) -> None:
        while True:
            fibers.sleep(_EXPIRE_EVERY_SECONDS)
            persist("The removal of old operations", self.expire)

    def expire(self) -> None:
        # Not when the outcome is added to a batch, as that may yet fail to commit.
        for name, cancel in list(self._cancellers.items()):
            operation = self.find(name)
            if (operation is None or operation.done) and self._cancellers.get(name) is cancel:
                del self._cancellers[name]
        batch, oldest_micros = Batch(), self._clock.now_micros() - _KEPT_MICROS
        for rank, (name, end_micros) in enumerate(sorted(self._end_micros.items(), key=itemgetter(1), reverse=True)):
            if end_micros < oldest_micros or rank >= MAX_ENDED:
                self._records.delete(batch, name)
                self._end_micros.delete(batch, name)
        if batch.writes:
            self._catalog.commit(batch)


def page_of_operations(request: Message, after: Callable[[str], Iterator[tuple[str, Message]]]) -> dict[str, object]:
    """Return the fields of the response to any request that lists operations with a filter."""
    test = parse_filter(request.filter, longrunning.Operation, ("name", "done", "metadata", "error", "response"))
    operations, token = paging.page(request, lambda last: (named for named in after(last) if test(named[1])))
    return {"operations": operations, "next_page_token": token}


class OperationsApi:
    """One service answers for the operations of every product, each under that product's policies.

    An operation's name extends that of the resource that it changes, and rights on it are granted there.
    """

    def __init__(self, router: Router, products: Mapping[Operations, Iam]) -> None:
        self._products = products
        router.add(OPERATIONS, self)
        for verb in ("Get", "Wait", "Cancel", "Delete"):
            router.guards[f"/{OPERATIONS}/{verb}Operation".encode()] = allow_anyone
        router.guards[f"/{OPERATIONS}/ListOperations".encode()] = allow_anyone

    def get_operation(self, request: Message, call: Call) -> Message:
        return self._owner(request.name, "get", call).get(request.name)

    def list_operations(self, request: Message, call: Call) -> Message:
        # Spanner's clients name the collection, and Bigtable's the resource.
        resource = request.name.removesuffix("/operations") if request.name.count("/") % 2 == 0 else request.name
        products = self._allowing("list", resource, call)

        def visible(product: Operations, last: str) -> Iterator[tuple[str, Message]]:
            found = product.under(f"{request.name}/", last)
            return (named for named in found if self._allows(product, "list", parent_of(named[0]), call))

        def after(last: str) -> Iterator[tuple[str, Message]]:
            return merge(*(visible(each, last) for each in products), key=itemgetter(0))

        return longrunning.ListOperationsResponse(**page_of_operations(request, after))

    def wait_operation(self, request: Message, call: Call) -> Message:
        timeout_seconds = micros_of(request.timeout) / 1e6 or _DEFAULT_WAIT_SECONDS
        return self._owner(request.name, "get", call).wait(request.name, timeout_seconds)

    def cancel_operation(self, request: Message, call: Call) -> Message:
        self._owner(request.name, "cancel", call).cancel(request.name)
        return protobuf.Empty()

    def delete_operation(self, request: Message, call: Call) -> Message:
        self._owner(request.name, "delete", call).delete(request.name)
        return protobuf.Empty()

    def _owner(self, name: str, verb: str, call: Call) -> Operations:
        """If there is none, any product will say so."""
        products = self._allowing(verb, parent_of(name), call)
        return next((each for each in products if each.find(name) is not None), products[0])

    def _allowing(self, verb: str, resource: str, call: Call) -> list[Operations]:
        products = [each for each in self._products if self._allows(each, verb, resource, call)]
        if not products:
            needed = [iam.operation_permission(verb, collection_of(resource)) for iam in self._products.values()]
            raise denial(call.principal or "", " or ".join(needed), resource)
        return products

    def _allows(self, product: Operations, verb: str, resource: str, call: Call) -> bool:
        iam = self._products[product]
        return iam.allows(call.principal, iam.operation_permission(verb, collection_of(resource)), resource)
