"""The orders that `ORDER BY ... COLLATE` can ask for."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from placemat.runtime.errors import OutOfRange, Unimplemented

_SPECIFICATION = re.compile(r"(?P<language>[A-Za-z]{2,3}|unicode|binary)(?:[-_](?P<region>\w+))?(?::(?P<case>c[is]))?")
# The languages whose order, in Unicode's locale data, is that of the root locale.
_ROOT_ORDER = ("und", "en", "de", "fr", "ga", "id", "it", "lb", "ms", "nl", "pt", "st", "sw", "xh", "zu")
_TAILORED = (("fr", "CA"), ("en", "US_POSIX"))


def collation_key(text: str | None, specification: str | None) -> bytes | None:
    """Return bytes that sort as the text does."""
    key = key_function(specification)
    return None if text is None else key(text)


@lru_cache(64)
def key_function(specification: str | None) -> Callable[[str], bytes]:
    if specification is None:
        raise OutOfRange("COLLATE requires a collation that is not NULL")
    match = _SPECIFICATION.fullmatch(specification or "unicode")
    if not match or (match["language"] == "binary" and match["case"]):
        raise OutOfRange(f"COLLATE has invalid collation name '{specification[:100]}'")
    language, ignores_case = match["language"].lower(), match["case"] == "ci"
    if language in ("unicode", "binary"):
        if not ignores_case:
            return str.encode
    elif language not in _ROOT_ORDER or (language, match["region"]) in _TAILORED:
        raise Unimplemented(f"The collation '{specification}', which tailors Unicode's order, is not implemented")
    sort_key = _collator().sort_key

    def key(text: str) -> bytes:
        # The weights of letters, of accents and of case follow one another, with a zero after each level.
        weights = sort_key(text)
        if ignores_case:
            weights = weights[: weights.index(0, weights.index(0) + 1)]
        return b"".join([weight.to_bytes(2) for weight in weights])

    return key


@cache
def _collator() -> Any:
    from pyuca.collator import Collator_10_0_0  # Its table takes a while to read, and few statements need it.

    return Collator_10_0_0()
