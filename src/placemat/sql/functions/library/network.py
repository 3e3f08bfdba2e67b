"""The NET functions, on URLs and on IP addresses as 4 or 16 bytes."""

import re
from contextlib import suppress
from functools import cache, partial
from ipaddress import IPv6Address, ip_address
from typing import Any

from placemat.runtime.errors import OutOfRange
from placemat.sql.functions.casts import null_on_error
from placemat.sql.functions.signatures import SPANNER, Family

family = Family()

_HOST = re.compile(r"(?:(?:[a-zA-Z][a-zA-Z0-9+.-]*+:)?//)?(?:[^/\\?#@]*+@)*+(\[[^/\\?#\]]*+\]|[^/\\?#:]*+)")


def _checked_length(length: int, allowed: tuple[int, ...] = (4, 16)) -> int:
    if length not in allowed:
        raise OutOfRange(f"An IP address must have {' or '.join(map(str, allowed))} bytes, not {length}")
    return length


@family.function("NET.IP_FROM_STRING", "STRING -> BYTES", only=SPANNER)
def _from_string(text: str) -> bytes:
    with suppress(ValueError):
        if "%" not in text:
            return ip_address(text).packed
    raise OutOfRange(f"NET.IP_FROM_STRING() encountered an unparseable IP-address: {text[:100]}")


@family.function("NET.IP_TO_STRING", "BYTES -> STRING", only=SPANNER)
def _to_string(address: bytes) -> str:
    if _checked_length(len(address)) == 16 and (mapped := IPv6Address(address).ipv4_mapped):
        return f"::ffff:{mapped}"
    return str(ip_address(address))


@family.function("NET.IP_NET_MASK", "INT64, INT64 -> BYTES", only=SPANNER)
def _mask(length: int, prefix_bits: int) -> bytes:
    return _truncate(b"\xff" * _checked_length(length), prefix_bits)


@family.function("NET.IP_TRUNC", "BYTES, INT64 -> BYTES", only=SPANNER)
def _truncate(address: bytes, prefix_bits: int) -> bytes:
    bits = 8 * _checked_length(len(address))
    if not 0 <= prefix_bits <= bits:
        raise OutOfRange(f"The length of a prefix must be in the range [0, {bits}], not {prefix_bits}")
    return (int.from_bytes(address) >> (bits - prefix_bits) << (bits - prefix_bits)).to_bytes(len(address))


@family.function("NET.IPV4_FROM_INT64", "INT64 -> BYTES", only=SPANNER)
def _from_int64(value: int) -> bytes:
    if not -(2**31) <= value < 2**32:
        raise OutOfRange(f"NET.IPV4_FROM_INT64() encountered an invalid integer IP: {value}")
    return (value % 2**32).to_bytes(4)


@family.function("NET.IPV4_TO_INT64", "BYTES -> INT64", only=SPANNER)
def _to_int64(address: bytes) -> int:
    _checked_length(len(address), (4,))
    return int.from_bytes(address)


@family.function("NET.HOST", "STRING -> STRING", only=SPANNER)
def _host(url: str) -> str | None:
    match = _HOST.match(url.strip())
    host = match[1].lstrip(".") if match else ""
    return host.rstrip(".") + "." * host.endswith(".") or None


@cache
def _suffix_list() -> Any:
    from publicsuffixlist import PublicSuffixList  # It reads a long list, which few statements need.

    return PublicSuffixList(accept_unknown=False, only_icann=True)


def _domain(labels_before_suffix: int, url: str) -> str | None:
    host = _host(url) or ""
    name = host.removesuffix(".")
    suffix = _suffix_list().publicsuffix(name)
    if suffix is None:
        return None
    labels, wanted = name.split("."), suffix.count(".") + 1 + labels_before_suffix
    return ".".join(labels[-wanted:]) + "." * host.endswith(".") if wanted <= len(labels) else None


family.add("NET.PUBLIC_SUFFIX", "STRING -> STRING", partial(_domain, 0), only=SPANNER)
family.add("NET.REG_DOMAIN", "STRING -> STRING", partial(_domain, 1), only=SPANNER)
family.add("NET.SAFE_IP_FROM_STRING", "STRING -> BYTES", null_on_error(_from_string), only=SPANNER)
