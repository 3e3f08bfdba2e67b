"""The labels of an instance, an instance config or a session."""

import re
from collections.abc import Mapping

from placemat.runtime.errors import InvalidArgument

MAX_LABELS = 64


def check_labels(labels: Mapping[str, str]) -> None:
    if len(labels) > MAX_LABELS:
        raise InvalidArgument(f"A resource has at most {MAX_LABELS} labels.")
    for key, value in labels.items():
        if not (re.fullmatch(r"[a-z][-_a-z0-9]{0,62}", key) and re.fullmatch(r"[-_a-z0-9]{0,63}", value)):
            raise InvalidArgument(
                f"Invalid label {key[:64]!r}: keys and values are at most 63 lower-case letters, digits, hyphens and "
                "underscores, and a key starts with a letter."
            )
