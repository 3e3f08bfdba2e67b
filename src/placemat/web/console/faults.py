"""Switching faults on and off."""

from contextlib import suppress
from hashlib import blake2b
from typing import Any

import msgspec
from starlette.responses import RedirectResponse, Response

from placemat.rpc.control_requests import ClearFaults, FailEntries, Fault, InjectFault, ListViews, ViewStatus
from placemat.rpc.messages import pool
from placemat.rpc.services import BIGTABLE, SPANNER, SPANNER_INSTANCE_ADMIN
from placemat.rpc.status_requests import EndFault
from placemat.runtime.errors import Code, InvalidArgument, NotFound, StatusError
from placemat.web.console.regions import clusters_of
from placemat.web.console.visit import Visit

_REQUESTS: dict[str, type[msgspec.Struct]] = {
    "start": Fault,
    "end": EndFault,
    "inject": InjectFault,
    "entries": FailEntries,
    "clear": ClearFaults,
}


def show(visit: Visit, error: StatusError | None = None) -> Response:
    databases = [target.name for target in visit.targets if target.dialect.is_spanner]
    clusters: dict[str, str] = {}
    partitions = []
    # A fault injected into one of these listings must not hide the page that ends it.
    with suppress(StatusError):
        for target in visit.targets:
            if not target.dialect.is_spanner:
                clusters |= clusters_of(visit.caller, target.name)
    with suppress(StatusError):
        for instance in dict.fromkeys(name.partition("/databases/")[0] for name in databases):
            partitions.append(f"{instance}/instancePartitions/default")
            listed = visit.caller.listing(
                SPANNER_INSTANCE_ADMIN, "ListInstancePartitions", "instance_partitions", parent=instance
            )
            partitions += [partition.name for partition in listed]
    return visit.render(
        "faults",
        error,
        form=visit.form,
        active={(fault.kind, fault.target) for fault in visit.faults},
        switch_id=_switch_id,
        clusters=clusters,
        partitions=list(dict.fromkeys(partitions)),
        views=list(dict.fromkeys(view.view for view in visit.caller.ask_for_list(ListViews(), ViewStatus))),
        databases=databases,
        methods=[
            f"{service.name}/{method.name}"
            for service in map(pool.FindServiceByName, (SPANNER, BIGTABLE))
            for method in service.methods
        ],
        codes=[code.name for code in Code if code is not Code.OK],
    )


def change(visit: Visit) -> Response:
    try:
        request = _request(visit.form)
        if not visit.caller.ask(request, object) and isinstance(request, Fault):
            raise NotFound(f"This server has no {request.target}. It may have been deleted.")
    except StatusError as error:
        return show(visit, error)
    # The fragment gives the keyboard's focus back to the switch, or to the button of the form.
    kind = visit.form.get("kind", visit.form["action"])
    fragment = _switch_id(kind, "" if kind == "inject" else visit.form.get("target", ""))
    return RedirectResponse(f"/console/faults#{fragment}", 303)


def _request(form: dict[str, str]) -> Any:
    """A form's fields are named as the request's are."""
    request_type = _REQUESTS.get(form.get("action", ""))
    if request_type is None:
        raise InvalidArgument(f"The action must be one of {', '.join(_REQUESTS)}.")
    fields: dict[str, Any] = {name: value for name, value in form.items() if value}
    try:
        fields |= {name: float(fields[name]) for name in ("rate", "delay_seconds") if name in fields}
        return msgspec.convert(fields, request_type)
    except ValueError as error:
        raise InvalidArgument(f"The form is not filled in properly: {error}.") from None


def _switch_id(kind: str, target: str) -> str:
    return "fault-" + blake2b(f"{kind} {target}".encode(), digest_size=6).hexdigest()
