"""IAM policies, and the one place where a call's permissions are checked.

A call that has a principal may do only what the policies on its resource, and on that resource's ancestors, grant to
that principal. `door.py` says where a call gets one. Each product has policies of its own, as the two products'
instances can have the same name.

What has been granted is remembered until the catalog next changes, so a check is usually one look-up in a set.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from hashlib import blake2b
from operator import attrgetter

from msgspec import Struct

from placemat.rpc.call import Call
from placemat.rpc.conditions import parse_condition
from placemat.rpc.messages import Message, Package, pool, refuse_unbuilt, texts_parser
from placemat.rpc.router import Router
from placemat.runtime import fibers
from placemat.runtime.errors import Aborted, InvalidArgument, NotFound, PermissionDenied
from placemat.storage.catalog import Catalog
from placemat.storage.store import Batch

iam = Package("google.iam.v1")

Needs = Callable[[Message], Iterable[tuple[str, str]]]
"""Yields each permission that a request needs, with the resource on which it is needed."""
Allows = Callable[[str, str, str], bool]
"""Takes a principal, a permission and a resource."""

_MEMBER = re.compile(r"(user|serviceAccount|group|domain|principal|principalSet):.+")
# No call defines a custom role, so one is known by its id, which is the one permission that it holds.
_CUSTOM_ROLE = re.compile(r"projects/[^/]+/roles/([a-z]+\.[a-zA-Z]+\.[a-zA-Z]+)")
_MAX_NAME_PARTS = 8
_MAX_NAME_LENGTH = 2048  # Far more than that of any resource.
_REMEMBERED_GRANTS = 8192
_MAX_MEMBERS = 1500
_MAX_TESTED_PERMISSIONS = 100
_MAX_PERMISSION_LENGTH = 128
_UNSET_ETAG = b"\x00\x20\x01"  # What Google gives for a policy that was never set.


def needs_from(product: str, text: str) -> Needs:
    """Read needs such as `tables.create@parent backups.restore@backup`: a permission, and the field that names where.

    In a permission, `*` stands for that resource's collection. A field that ends in `/..` means the resource's parent.
    Of fields joined by `|`, each that is set counts.
    """
    needs = [
        (f"{product}.{permission}", [attrgetter(name) for name in fields.removesuffix("/..").split("|")], fields)
        for permission, fields in (need.split("@") for need in text.split())
    ]

    def of_request(request: Message) -> Iterator[tuple[str, str]]:
        for permission, getters, fields in needs:
            for name in [name for get in getters if (name := get(request))] or [""]:
                resource = parent_of(name) if fields.endswith("/..") else name
                yield permission.replace("*", collection_of(resource)), resource

    return of_request


def collection_of(resource: str) -> str:
    return resource.rpartition("/")[0].rpartition("/")[2][:64]


def parent_of(resource: str) -> str:
    return resource.rsplit("/", 2)[0]


class Iam:
    def __init__(self, catalog: Catalog, router: Router, product: str) -> None:
        self._catalog = catalog
        self._router = router
        self._policies = catalog.records(f"{product} policy", bytes)
        self._roles: dict[str, Sequence[str]] = {"roles/owner": ["*"]}
        self._granted: set[tuple[str, str, str]] = set()
        self._granted_at_commit = catalog.commits
        self.operation_permission: Callable[[str, str], str] = lambda verb, collection: f"{product}.operations.{verb}"
        """Gives what it takes to get, list, cancel or delete the operations of a resource in a collection."""

    def define_roles(self, roles: Mapping[str, Sequence[str]]) -> None:
        """Give each role its permissions, as patterns such as `bigtable.tables.*`."""
        self._roles.update(roles)

    def protect(
        self,
        service_name: str,
        needs: Mapping[str, Needs],
        reading_streams: Collection[str] = (),
        allows: Allows | None = None,
        before_denial: Callable[[str, Message], None] | None = None,
    ) -> None:
        """Check a service's calls, by method name. The router refuses a principal any method that is left out.

        `reading_streams` are checked again before each response, as they may run for days. `before_denial` gets the
        principal and the request, and may raise an error that serves the caller better.
        """
        for method in pool.FindServiceByName(service_name).methods:
            if method.name in needs:
                lasts = method.name in reading_streams
                guard = _Guard(method.input_type, needs[method.name], allows or self.allows, lasts, before_denial)
                self._router.guards[f"/{service_name}/{method.name}".encode()] = guard

    def allows(self, principal: str | None, permission: str, resource: str) -> bool:
        if principal is None:
            return True
        if self._granted_at_commit != self._catalog.commits or len(self._granted) > _REMEMBERED_GRANTS:
            self._granted, self._granted_at_commit = set(), self._catalog.commits
        # If the catalog changes while the policies are being read, the answer goes into a set that is then dropped.
        granted, grant = self._granted, (principal, permission, resource)
        if grant in granted:
            return True
        is_granted = self._is_granted(principal, permission, resource)
        scope = self._catalog.scope
        # Another instance's policies are changed by its own home, unknown to this catalog.
        if is_granted and len(resource) <= _MAX_NAME_LENGTH and f"{resource}/".startswith(f"{scope}/" if scope else ""):
            granted.add(grant)
        return is_granted

    def _is_granted(self, principal: str, permission: str, resource: str) -> bool:
        identities = {principal, f"domain:{principal.rpartition('@')[2]}"} if "@" in principal else {principal}
        parts = resource[:_MAX_NAME_LENGTH].split("/", _MAX_NAME_PARTS)
        return any(
            fnmatchcase(permission, pattern)
            for length in range(2, len(parts) + 1, 2)
            for binding in self.policy("/".join(parts[:length])).bindings
            if not identities.isdisjoint(binding.members) and _is_in_force(binding, permission, resource)
            for pattern in self._patterns(binding.role)
        )

    def policy(self, resource: str) -> Message:
        stored = self._policies.get(resource) or b""
        policy = iam.Policy.FromString(stored)
        policy.etag = blake2b(stored, digest_size=8).digest() if stored else _UNSET_ETAG
        return policy

    def set_policy(self, resource: str, policy: Message) -> None:
        """The caller keeps other changes to the resource out meanwhile."""
        refuse_unbuilt(policy, "audit_configs")
        _check_version("policy.version", policy.version)
        if sum(len(binding.members) for binding in policy.bindings) > _MAX_MEMBERS:
            raise InvalidArgument(f"A policy may name at most {_MAX_MEMBERS:,} members.")
        for binding in policy.bindings:
            self._check_binding(binding)
        if policy.etag and policy.etag != self.policy(resource).etag:
            raise Aborted("The policy has changed since it was read. Read it again, and repeat the change.")
        bindings = [binding for binding in policy.bindings if binding.members]
        version = 3 if any(binding.HasField("condition") for binding in bindings) else 1
        if version == 3 != policy.version:
            raise InvalidArgument("policy.version must be 3 if a binding has a condition.")
        batch = Batch()
        self._policies.put(batch, resource, iam.Policy(version=version, bindings=bindings).SerializeToString())
        self._catalog.commit(batch)

    def forget(self, batch: Batch, resource: str) -> None:
        """Delete the policies of a resource and of all inside it, so that a namesake does not inherit them."""
        self._policies.delete(batch, resource)
        for name, _ in self._policies.items(f"{resource}/"):
            self._policies.delete(batch, name)

    def _patterns(self, role: str) -> Sequence[str]:
        custom = _CUSTOM_ROLE.fullmatch(role)
        return self._roles.get(role, ()) if custom is None else [custom[1]]

    def _check_binding(self, binding: Message) -> None:
        if binding.HasField("condition"):
            parse_condition(binding.condition.expression)
        if not self._patterns(binding.role):
            raise InvalidArgument(
                f"Role {binding.role[:200]!r} is not supported. Use one of {', '.join(self._roles)}, or "
                "projects/PROJECT/roles/PERMISSION."
            )
        for member in binding.members:
            if not _MEMBER.fullmatch(member):
                raise InvalidArgument(f"The member {member[:200]!r} must start with its kind, such as 'user:'.")


class IamApi:
    """The three policy calls of an admin service.

    `check_exists(resource)` raises for one that is not the service's. Resources are deleted only under `membership`.
    """

    def __init__(self, policies: Iam, check_exists: Callable[[str], object], membership: fibers.Lock) -> None:
        self._iam = policies
        self._check_exists = check_exists
        self._membership = membership

    def get_iam_policy(self, request: Message, call: Call) -> Message:
        _check_version("options.requested_policy_version", request.options.requested_policy_version)
        self._check_exists(request.resource)
        return self._iam.policy(request.resource)

    def set_iam_policy(self, request: Message, call: Call) -> Message:
        paths = set(request.update_mask.paths)
        if paths and ("bindings" not in paths or paths - {"bindings", "etag", "version"}):
            raise InvalidArgument("update_mask must name bindings, and besides that only etag and version.")
        if not request.HasField("policy"):
            raise InvalidArgument("policy must be set. To revoke every role, give one with no bindings.")
        with self._membership:
            self._check_exists(request.resource)
            self._iam.set_policy(request.resource, request.policy)
            return self._iam.policy(request.resource)

    def test_iam_permissions(self, request: Message, call: Call) -> Message:
        names = request.permissions
        if any("*" in name for name in names):
            raise InvalidArgument("permissions must not contain wildcards.")
        if len(names) > _MAX_TESTED_PERMISSIONS or any(len(name) > _MAX_PERMISSION_LENGTH for name in names):
            raise InvalidArgument(
                f"Test at most {_MAX_TESTED_PERMISSIONS} permissions, of up to {_MAX_PERMISSION_LENGTH} characters."
            )
        held = [name for name in names if self._iam.allows(call.principal, name, request.resource)]
        # Anyone may ask, so the answer must not tell what exists, nor what state it is in.
        if held or call.principal is None:
            try:
                self._check_exists(request.resource)
            except NotFound:
                held = []
        return iam.TestIamPermissionsResponse(permissions=held)


def denial(principal: str, permission: str, resource: str) -> PermissionDenied:
    return PermissionDenied(
        f"Access denied. {principal[:200]} is missing IAM permission {permission} on {resource[:500]}."
    )


class _Guard(Struct, frozen=True):
    """The router's `Guard` of one method."""

    request_type: Message
    needs: Needs
    allows: Allows
    lasts: bool
    before_denial: Callable[[str, Message], None] | None

    def __call__(self, principal: str, request: Message) -> Callable[[], None] | None:
        if isinstance(request, bytes):
            request = texts_parser(self.request_type)(request)
        needed = list(self.needs(request))
        self._check(principal, request, needed)
        return partial(self._check, principal, request, needed) if self.lasts else None

    def _check(self, principal: str, request: Message, needed: list[tuple[str, str]]) -> None:
        for permission, resource in needed:
            if not self.allows(principal, permission, resource):
                if self.before_denial is not None:
                    self.before_denial(principal, request)
                raise denial(principal, permission, resource)


def _is_in_force(binding: Message, permission: str, resource: str) -> bool:
    if not binding.HasField("condition"):
        return True
    service, collection = permission.partition(".")[0], collection_of(resource)
    host = "bigtableadmin" if service == "bigtable" else service
    resource_type = f"{host}.googleapis.com/{collection[:1].upper()}{collection[1:-1]}"
    return parse_condition(binding.condition.expression)(resource, resource_type)


def _check_version(field: str, version: int) -> None:
    if version not in (0, 1, 3):
        raise InvalidArgument(f"{field} must be 0, 1 or 3.")
