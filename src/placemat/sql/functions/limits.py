"""Limits on the values that functions build, so that a short statement cannot exhaust memory or hold up the server."""

from placemat.runtime.errors import OutOfRange

MAX_PADDED_LENGTH = 1 << 20
"""Google's limit for REPEAT, LPAD and RPAD."""
MAX_GENERATED_ELEMENTS = 16_000
"""Google's limit for GENERATE_ARRAY and its kin."""
MAX_LENGTH = 100 << 20
"""For any other text: the size of Bigtable's largest cell."""
MAX_ELEMENTS = 10_000_000
"""For any other array."""
MAX_MATCH_STEPS = 1 << 33
"""The length of a text times the size of a pattern, which is what one match may cost. Nothing can interrupt it."""


def check_size(size: int, function: str, limit: int = MAX_LENGTH) -> None:
    if size > limit:
        raise OutOfRange(f"Output of {function} exceeds the maximum allowed size of {limit}")


def check_match(text_length: int, pattern_size: int) -> None:
    if text_length * pattern_size > MAX_MATCH_STEPS:
        raise OutOfRange(f"The length of the text times the size of the pattern exceeds the limit of {MAX_MATCH_STEPS}")
