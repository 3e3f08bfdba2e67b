"""IAM policies, and the one place where a call's permissions are checked.

A call that names its caller in the `placemat-principal` header may do only what the policies on its resource, and on
that resource's ancestors, grant to that caller. A call that names nobody may do anything. So this lets a team test
its policies; it does not protect a server, as the header is taken on trust.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from hashlib import blake2b

from google.protobuf import message_factory

from placemat.rpc.call import Call
from placemat.rpc.messages import Message, Package, pool
from placemat.rpc.router import Router
from placemat.runtime import fibers
from placemat.runtime.errors import Aborted, InvalidArgument, PermissionDenied, Unimplemented
from placemat.storage.catalog import Catalog
from placemat.storage.store import Batch

iam = Package("google.iam.v1")

_EVERYONE = ("allUsers", "allAuthenticatedUsers")
_MEMBER_KINDS = ("user", "serviceAccount", "group", "domain", "principal", "principalSet")


class Iam:
    def __init__(self, catalog: Catalog, router: Router) -> None:
        self._catalog = catalog
        self._router = router
        self._policies = catalog.records("iam policy", bytes)
        self._roles: dict[str, Sequence[str]] = {"roles/owner": ["*"]}
        self._changing = fibers.Lock()

    def define_roles(self, roles: Mapping[str, Sequence[str]]) -> None:
        """Give each role its permissions, as patterns such as `bigtable.tables.*`."""
        self._roles.update(roles)

    def protect(self, service_name: str, needs: Callable[[str, Message], Iterator[tuple[str, str]]]) -> None:
        """Check a service's calls. `needs(method name, request)` yields each permission needed, with its resource."""
        for method in pool.FindServiceByName(service_name).methods:
            parse = message_factory.GetMessageClass(method.input_type).FromString

            def authorize(principal: str, data: bytes, name: str = method.name, parse: Message = parse) -> None:
                for permission, resource in needs(name, parse(data)):
                    self.require(principal, permission, resource)

            self._router.guards[f"/{service_name}/{method.name}".encode()] = authorize

    def require(self, principal: str | None, permission: str, resource: str) -> None:
        if not self.allows(principal, permission, resource):
            raise PermissionDenied(f"Access denied. {principal} is missing IAM permission {permission} on {resource}.")

    def allows(self, principal: str | None, permission: str, resource: str) -> bool:
        if principal is None:
            return True
        identities = {principal, f"domain:{principal.rpartition('@')[2]}", *_EVERYONE}
        parts = resource.split("/")
        return any(
            fnmatchcase(permission, pattern)
            for length in range(2, len(parts) + 1, 2)
            for binding in self.policy("/".join(parts[:length])).bindings
            if not identities.isdisjoint(binding.members)
            for pattern in self._roles.get(binding.role, ())
        )

    def policy(self, resource: str) -> Message:
        stored = self._policies.get(resource) or b""
        policy = iam.Policy.FromString(stored)
        policy.etag = blake2b(stored, digest_size=8).digest()
        return policy

    def set_policy(self, resource: str, policy: Message) -> Message:
        if policy.audit_configs:
            raise Unimplemented("Audit configs in IAM policies are not implemented.")
        for binding in policy.bindings:
            self._check_binding(binding)
        with self._changing:
            if policy.etag and policy.etag != self.policy(resource).etag:
                raise Aborted("The policy has changed since it was read. Read it again, and repeat the change.")
            batch = Batch()
            self._policies.put(batch, resource, iam.Policy(version=1, bindings=policy.bindings).SerializeToString())
            self._catalog.commit(batch)
            return self.policy(resource)

    def forget(self, batch: Batch, resource: str) -> None:
        """Delete the policies of a resource and of all inside it, so that a namesake does not inherit them."""
        self._policies.delete(batch, resource)
        for name, _ in self._policies.items(f"{resource}/"):
            self._policies.delete(batch, name)

    def _check_binding(self, binding: Message) -> None:
        if binding.HasField("condition"):
            raise Unimplemented("Conditions in IAM policies are not implemented.")
        if binding.role not in self._roles:
            raise InvalidArgument(f"Role {binding.role!r} is not supported. Use one of {', '.join(self._roles)}.")
        for member in binding.members:
            if member not in _EVERYONE and member.partition(":")[0] not in _MEMBER_KINDS:
                raise InvalidArgument(f"The member {member!r} must start with its kind, such as 'user:'.")


class IamApi:
    """The three policy calls of an admin service. `check_exists(resource)` raises for one that is not the service's."""

    def __init__(self, policies: Iam, check_exists: Callable[[str], object]) -> None:
        self._iam = policies
        self._check_exists = check_exists

    def get_iam_policy(self, request: Message, call: Call) -> Message:
        self._check_exists(request.resource)
        return self._iam.policy(request.resource)

    def set_iam_policy(self, request: Message, call: Call) -> Message:
        self._check_exists(request.resource)
        return self._iam.set_policy(request.resource, request.policy)

    def test_iam_permissions(self, request: Message, call: Call) -> Message:
        self._check_exists(request.resource)
        held = [name for name in request.permissions if self._iam.allows(call.principal(), name, request.resource)]
        return iam.TestIamPermissionsResponse(permissions=held)
