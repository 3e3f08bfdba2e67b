"""Conversions between text, bytes and numbers, and hashes."""

import base64
import hashlib
import re
import struct
import uuid
from collections.abc import Callable
from typing import Any

import farmhash

from placemat.runtime.errors import OutOfRange
from placemat.sql.functions.limits import MAX_ELEMENTS, check_size
from placemat.sql.functions.signatures import BIGTABLE, SPANNER, Family

family = Family()

# Big-endian numbers


def _unpack(name: str, code: str, result: str) -> None:
    layout = struct.Struct(">" + code)

    def number(data: bytes) -> Any:
        try:
            return layout.unpack(data)[0]
        except struct.error:
            raise OutOfRange(f"{name} needs exactly {layout.size} bytes, but got {len(data)}") from None

    family.add(name, f"BYTES -> {result}", number, only=BIGTABLE)


def _unpack_vector(name: str, code: str, result: str) -> None:
    size = struct.calcsize(">" + code)

    def vector(data: bytes) -> list[float]:
        if len(data) % size:
            raise OutOfRange(f"{name} needs a multiple of {size} bytes, but got {len(data)}")
        return list(struct.unpack(f">{len(data) // size}{code}", data))

    family.add(name, f"BYTES -> ARRAY<{result}>", vector, only=BIGTABLE)


_unpack("TO_INT64", "q", "INT64")
_unpack("TO_FLOAT32", "f", "FLOAT32")
_unpack("TO_FLOAT64", "d", "FLOAT64")
_unpack_vector("TO_VECTOR32", "f", "FLOAT32")
_unpack_vector("TO_VECTOR64", "d", "FLOAT64")

# Bytes as text


def _codec(name: str, encode: Callable[[bytes], bytes], decode: Callable[[str], bytes]) -> None:
    def to_text(data: bytes) -> str:
        check_size(len(data), f"TO_{name}")
        return encode(data).decode()

    def from_text(text: str) -> bytes:
        try:
            return decode(text)
        except ValueError:
            raise OutOfRange(f"Failed to decode invalid {name.lower()} string") from None

    family.add(f"TO_{name}", "BYTES -> STRING", to_text)
    family.add(f"FROM_{name}", "STRING -> BYTES", from_text)


def _padded(text: str, block: int) -> str:
    return text if text.endswith("=") else text + "=" * (-len(text) % block)


def _from_base64(text: str) -> bytes:
    """White space and padding are optional."""
    return base64.b64decode(_padded(re.sub(r"[ \t-\r]", "", text), 4), validate=True)


_codec("BASE32", base64.b32encode, lambda text: base64.b32decode(_padded(text, 8), casefold=True))
_codec("BASE64", base64.b64encode, _from_base64)
_codec("HEX", lambda data: data.hex().encode(), lambda text: base64.b16decode("0" * (len(text) % 2) + text, True))


@family.function("SAFE_CONVERT_BYTES_TO_STRING", "BYTES -> STRING")
def _convert_safely(data: bytes) -> str:
    """Each bad byte is replaced, where Python would replace a whole broken sequence at once."""
    return re.sub("[\udc80-\udcff]", "\ufffd", data.decode(errors="surrogateescape"))


# Code points


@family.function("CHR", "INT64 -> STRING", only=BIGTABLE)
def _character(code: int) -> str:
    if not 0 <= code <= 0x10FFFF or 0xD800 <= code <= 0xDFFF:
        raise OutOfRange(f"Invalid codepoint {code}")
    return chr(code)


@family.function("ASCII", "TEXT -> INT64", only=BIGTABLE)
def _ascii(text: str | bytes) -> int:
    if isinstance(text, str) and not text[:1].isascii():
        raise OutOfRange(f"First char of input to ASCII is out of range [0, 127]: {text[0]}")
    return ord(text[:1]) if text else 0


@family.function("TO_CODE_POINTS", "TEXT -> ARRAY<INT64>")
def _to_code_points(text: str | bytes) -> list[int]:
    check_size(len(text), "TO_CODE_POINTS", MAX_ELEMENTS)
    return list(map(ord, text)) if isinstance(text, str) else list(text)


@family.function("CODE_POINTS_TO_STRING", "ARRAY<INT64> -> STRING")
def _code_points_to_string(codes: list[Any]) -> str | None:
    return None if None in codes else "".join(map(_character, codes))


@family.function("CODE_POINTS_TO_BYTES", "ARRAY<INT64> -> BYTES")
def _code_points_to_bytes(codes: list[Any]) -> bytes | None:
    try:
        return None if None in codes else bytes(codes)
    except ValueError:
        raise OutOfRange("Invalid ASCII value: a byte must be in the range [0, 255]") from None


family.add("UNICODE", "STRING -> INT64", lambda text: ord(text[0]) if text else 0, only=BIGTABLE)

# Hashes


def _hash(name: str, result: str, digest: Callable[[bytes], Any]) -> None:
    family.add(name, f"STRING -> {result}", lambda text: digest(text.encode()), only=SPANNER)
    family.add(name, f"BYTES -> {result}", digest, only=SPANNER)


_hash("MD5", "BYTES", lambda data: hashlib.md5(data, usedforsecurity=False).digest())
_hash("SHA1", "BYTES", lambda data: hashlib.sha1(data).digest())
_hash("SHA256", "BYTES", lambda data: hashlib.sha256(data).digest())
_hash("SHA512", "BYTES", lambda data: hashlib.sha512(data).digest())
_hash("FARM_FINGERPRINT", "INT64", lambda data: int.from_bytes(farmhash.Fingerprint64(data).to_bytes(8), signed=True))
family.add("NEW_UUID", "-> UUID", lambda: uuid.uuid4().bytes, deterministic=False, only=SPANNER)
family.add("GENERATE_UUID", "-> STRING", lambda: str(uuid.uuid4()), deterministic=False, only=SPANNER)
