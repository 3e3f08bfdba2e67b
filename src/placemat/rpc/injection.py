"""Errors and delays injected into calls, for users to test their retry code against."""

import math
from functools import partial
from random import Random
from typing import Any

from placemat.rpc.call import Call
from placemat.rpc.control import Control, check_rate, find_target
from placemat.rpc.control_requests import ClearFaults, InjectFault
from placemat.rpc.router import Router
from placemat.rpc.status_requests import ActiveFault, EndFault, ListFaults
from placemat.runtime import fibers
from placemat.runtime.errors import InvalidArgument, NotFound, error_of


class Injection:
    """Swaps a method's handler while it has a fault, so that all other calls pay nothing."""

    def __init__(self, router: Router, control: Control, random: Random) -> None:
        self._methods = router.methods
        self._random = random
        self._true_handlers: dict[bytes, Any] = {}
        self._faults: dict[bytes, InjectFault] = {}
        control.on(ListFaults, self._list)
        control.on(EndFault, self._end)
        control.on(InjectFault, self._inject)
        control.on(ClearFaults, self._clear)

    def _inject(self, fault: InjectFault) -> str:
        check_rate(fault.rate)
        if not 0 <= fault.delay_seconds < math.inf:
            raise InvalidArgument("The delay must be a number of seconds, 0 or more.")
        if fault.code is None and not fault.delay_seconds:
            raise InvalidArgument("Give a status code to fail with, a delay, or both.")
        if fault.code is not None:
            error_of(fault.code, "")
        # With dots as slashes, "Commit", "Spanner/Commit" and the full name all match.
        paths = {path.decode().replace(".", "/"): path for path in self._methods if not path.startswith(b"/placemat.")}
        name = find_target(fault.method.replace(".", "/"), paths)
        if name is None:
            raise NotFound(f"This server has no method {fault.method!r}.")
        method = self._methods[paths[name]]
        method.handle = partial(self._handle, fault, self._true_handlers.setdefault(paths[name], method.handle))
        self._faults[paths[name]] = fault
        return paths[name].decode().lstrip("/")

    def _list(self, request: ListFaults) -> list[ActiveFault]:
        return [
            ActiveFault("inject", path.decode().lstrip("/"), fault.rate, fault.code, fault.delay_seconds)
            for path, fault in self._faults.items()
        ]

    def _end(self, request: EndFault) -> None:
        if request.kind == "inject":
            self._restore(f"/{request.target}".encode())

    def _clear(self, request: ClearFaults) -> None:
        for path in list(self._faults):
            self._restore(path)

    def _restore(self, path: bytes) -> None:
        if self._faults.pop(path, None) is not None:
            self._methods[path].handle = self._true_handlers.pop(path)

    def _handle(self, fault: InjectFault, handle: Any, request: Any, call: Call) -> Any:
        if self._random.random() < fault.rate:
            fibers.sleep(fault.delay_seconds)
            if fault.code is not None:
                raise error_of(fault.code, "This failure was injected.")
        return handle(request, call)
