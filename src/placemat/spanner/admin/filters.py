"""The filter of ListInstances: terms such as `name:shop labels.env:*`, all of which must hold, in any case."""

import re
from collections.abc import Callable

from placemat.runtime.errors import InvalidArgument, Unimplemented
from placemat.spanner.admin.instances import InstanceRecord
from placemat.sql.syntax.lexer import abbreviate

_TERM = r'(name|display_name|labels\.[-\w]+):("[^"]*"|[^"()]+)'


def instance_filter(text: str) -> Callable[[InstanceRecord], bool]:
    """`field:text` holds if the field contains the text, and `field:*` if it is there at all."""
    terms = []
    for word in re.findall(r'(?:[^\s"]|"[^"]*"?)+', text.lower()):
        if word in ("or", "not"):
            raise Unimplemented(f"{word.upper()} in a filter is not implemented.")
        if term := re.fullmatch(_TERM, word):
            terms.append((term[1], "" if term[2] == "*" else term[2].strip('"')))
        elif word != "and":
            raise InvalidArgument(
                f"Invalid filter term {abbreviate(word)!r}: expected name, display_name or labels.KEY, a colon, and "
                "some text or *."
            )

    def matches(instance: InstanceRecord) -> bool:
        fields = {"name": instance.name, "display_name": instance.display_name}
        fields |= {f"labels.{key}": value for key, value in instance.labels.items()}
        return all(field in fields and wanted in fields[field].lower() for field, wanted in terms)

    return matches
