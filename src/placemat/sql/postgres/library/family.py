"""Declaring this dialect's functions in terms of GoogleSQL's."""

from msgspec.structs import replace

from placemat.runtime.errors import Unimplemented
from placemat.sql.functions.registry import googlesql_overloads
from placemat.sql.functions.signatures import Family, Site, read_signature


class PostgresFamily(Family):
    def borrow(self, names: str, *signatures: str, called: str = "") -> None:
        """Offer those of a GoogleSQL function's signatures under which it means what PostgreSQL's does."""
        for name in names.split(", "):
            for signature in signatures:
                (wanted,) = read_signature(signature)
                overload = next(
                    each
                    for each in googlesql_overloads(called or name)
                    for offered in read_signature(each.signature)
                    if (offered.required, offered.result) == (wanted.required, wanted.result)
                )
                self.overloads.setdefault(name, []).append(replace(overload, signature=signature))

    def lack(self, names: str, signature: str) -> None:
        """Keep a call of this form from being answered by the nearest signature that is built."""

        def refuse(site: Site) -> None:
            raise Unimplemented(f"{site.name} of {', '.join(map(str, site.types))} is not implemented")

        self.add_builder(names, signature, refuse)
