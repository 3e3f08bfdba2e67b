"""Limits on the values that functions build, so that a short statement cannot exhaust memory."""

from placemat.runtime.errors import OutOfRange

MAX_PADDED_LENGTH = 1 << 20
"""Google's limit for REPEAT, LPAD and RPAD."""
MAX_GENERATED_ELEMENTS = 16_000
"""Google's limit for GENERATE_ARRAY and its kin."""
MAX_LENGTH = 100 << 20
"""For any other text: the size of Bigtable's largest cell."""
MAX_ELEMENTS = 10_000_000
"""For any other array."""


def check_size(size: int, function: str, limit: int = MAX_LENGTH) -> None:
    if size > limit:
        raise OutOfRange(f"Output of {function} exceeds the maximum allowed size of {limit}")
