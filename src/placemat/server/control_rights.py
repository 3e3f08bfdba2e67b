"""The control requests that are open to others than administrators: those that the shell and the console need.

A policy is read at its instance's home, which may be another server. So rights are found out as a client would, by
TestIamPermissions.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from placemat.rpc.call import Call
from placemat.rpc.control import decode_request
from placemat.rpc.control_requests import ExplainQuery, ListTargets, Residency, Target, method_path
from placemat.rpc.iam import denial, iam
from placemat.rpc.local import LocalCall
from placemat.rpc.router import Router, allow_anyone, only_administrators
from placemat.rpc.services import BIGTABLE_INSTANCE_ADMIN, DATABASE_ADMIN
from placemat.rpc.status_requests import LastCall, Topology

_RUN_SQL = "bigtable.instances.executeQuery"
_SEE_SCHEMA = "spanner.databases.getDdl"
_INSTANCE = "projects/[^/]+/instances/[^/]+"
_ASKED_OF = {
    _RUN_SQL: (BIGTABLE_INSTANCE_ADMIN, _INSTANCE),
    _SEE_SCHEMA: (DATABASE_ADMIN, f"{_INSTANCE}/databases/[^/]+"),
}
# The permission that each needs, and the field that names the resource.
_NEEDS: dict[type, tuple[str, str]] = {
    ExplainQuery: (_RUN_SQL, "instance"),
    Topology: (_SEE_SCHEMA, "database"),
    Residency: (_SEE_SCHEMA, "database"),
}


def open_control_requests(router: Router) -> None:
    """Call this once every handler has been added."""
    for request_type in _NEEDS:
        router.guards[method_path(request_type).encode()] = partial(_check, router, request_type)
    router.guards[method_path(LastCall).encode()] = _check_own_call
    path = method_path(ListTargets).encode()
    router.guards[path] = allow_anyone
    router.methods[path].handle = partial(_list_own_targets, router, router.methods[path].handle)


def _check(router: Router, request_type: type[Any], principal: str, data: bytes) -> None:
    permission, field = _NEEDS[request_type]
    resource = getattr(decode_request(request_type, data), field)
    if not _holds(router, principal, permission, resource):
        raise denial(principal, permission, resource)


def _check_own_call(principal: str, data: bytes) -> None:
    if not decode_request(LastCall, data).tag:
        raise only_administrators("see other clients' calls")


def _list_own_targets(router: Router, list_all: Callable[[bytes, Call], bytes], data: bytes, call: Call) -> bytes:
    principal, listed = call.principal, list_all(data, call)
    if principal is None:
        return listed
    own = [
        target
        for answer in msgspec.json.decode(listed, type=list[list[Target]])
        for target in answer
        if _holds(router, principal, _RUN_SQL if target.dialect == "bigtable" else _SEE_SCHEMA, target.name)
    ]
    return msgspec.json.encode([own])


def _holds(router: Router, principal: str, permission: str, resource: str) -> bool:
    service, full_name = _ASKED_OF[permission]
    if not re.fullmatch(full_name, resource):  # The handler would take it for the end of a name.
        return False
    request = iam.TestIamPermissionsRequest(resource=resource, permissions=[permission])
    call = LocalCall(router, f"/{service}/TestIamPermissions", [], principal)
    [response] = call.responses(request.SerializeToString())
    return bool(iam.TestIamPermissionsResponse.FromString(response).permissions)
