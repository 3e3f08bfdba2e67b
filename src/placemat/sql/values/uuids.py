"""The text form of UUID, whose values are 16 bytes."""

import re

from placemat.runtime.errors import OutOfRange

_DIGITS = re.compile(r"[0-9A-Fa-f](?:-?[0-9A-Fa-f]){31}")


def parse_uuid(text: str) -> bytes:
    """Read 32 hexadecimal digits, with single hyphens between any of them, and perhaps in braces."""
    digits = text[1:-1] if text.startswith("{") and text.endswith("}") else text
    if not _DIGITS.fullmatch(digits):
        raise OutOfRange(f"Invalid UUID: '{text[:100]}'")
    return bytes.fromhex(digits.replace("-", ""))


def format_uuid(value: bytes) -> str:
    digits = value.hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def to_uuid(value: bytes) -> bytes:
    if len(value) != 16:
        raise OutOfRange(f"Invalid bytes value size, expected 16 bytes, but got {len(value)} bytes")
    return value
