"""GRANT and REVOKE."""

from placemat.sql.syntax.ddl import tree as ddl
from placemat.sql.syntax.ddl.tables import TableParser

_KINDS = ("TABLE FUNCTION", "TABLE", "VIEW", "CHANGE STREAM", "SEQUENCE", "SCHEMA")
_KINDS_IN_SCHEMAS = ("TABLE", "VIEW", "CHANGE STREAM", "SEQUENCE")


class GrantParser(TableParser):
    def grant(self) -> ddl.GrantPrivileges | ddl.GrantRoles:
        revokes = self.expect_any("GRANT", "REVOKE") == "REVOKE"
        if self.token.key not in ddl.PRIVILEGES:
            return ddl.GrantRoles(revokes, self.roles(), self._grantees(revokes))
        privileges = self.comma_list(self._privilege)
        self.expect("ON")
        self.refuse({"MODEL": "A privilege on a model"})
        plurals = (kind for kind in _KINDS_IN_SCHEMAS if self.accept(*f"ALL {kind}S IN SCHEMA".split()))
        plural = next(plurals, None)
        kind = plural or self.object_kind()
        names = self.comma_list(self.schema_name if plural or kind == "SCHEMA" else self.name)
        return ddl.GrantPrivileges(revokes, privileges, kind, plural is not None, names, self._grantees(revokes))

    def object_kind(self) -> str:
        for kind in _KINDS:
            if self.accept(*kind.split()):
                return kind
        raise self.expected("a kind of object, such as TABLE or VIEW,")

    def roles(self) -> tuple[str, ...]:
        self.expect("ROLE")
        return self.comma_list(self.identifier)

    def _grantees(self, revokes: bool) -> tuple[str, ...]:
        self.expect("FROM" if revokes else "TO")
        return self.roles()

    def _privilege(self) -> ddl.Privilege:
        name = self.expect_any(*ddl.PRIVILEGES)
        return ddl.Privilege(name, self.parenthesized_list(self.identifier) if self.sees("(") else ())
