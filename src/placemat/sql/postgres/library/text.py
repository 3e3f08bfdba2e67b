"""Functions of text and bytea."""

import hashlib
import re
from functools import lru_cache
from typing import AnyStr

from placemat.runtime.errors import OutOfRange
from placemat.sql.dialect import Dialect
from placemat.sql.functions import like
from placemat.sql.functions.limits import MAX_PADDED_LENGTH, check_size
from placemat.sql.functions.signatures import Implementation, Site
from placemat.sql.postgres.library.family import PostgresFamily
from placemat.sql.syntax.dialect import GRAMMARS

family = PostgresFamily()

family.borrow("LIKE", "STRING, STRING -> BOOL", "BYTES, BYTES -> BOOL")
family.borrow("||", "STRING, STRING -> STRING", "BYTES, BYTES -> BYTES")
family.borrow("TEXTCAT", "STRING, STRING -> STRING", called="||")
family.borrow("CONCAT", "STRING, STRING... -> STRING")  # Spanner's gives NULL for a NULL, where PostgreSQL's skips it.
family.borrow("LENGTH, OCTET_LENGTH", "STRING -> INT64", "BYTES -> INT64")
family.borrow("CHAR_LENGTH, CHARACTER_LENGTH", "STRING -> INT64")
family.borrow("LOWER, UPPER, REVERSE", "STRING -> STRING")
family.borrow("REPLACE", "STRING, STRING, STRING -> STRING")
family.borrow("STARTS_WITH, ^@", "STRING, STRING -> BOOL", called="STARTS_WITH")
family.borrow("STRPOS, POSITION", "STRING, STRING -> INT64", called="STRPOS")
family.borrow("SHA256, SHA512", "BYTES -> BYTES")
family.borrow("SPANNER.FARM_FINGERPRINT", "STRING -> INT64", "BYTES -> INT64", called="FARM_FINGERPRINT")
family.borrow("SPANNER.GENERATE_UUID", "-> STRING", called="GENERATE_UUID")
family.borrow("SPANNER.SOUNDEX", "STRING -> STRING", called="SOUNDEX")
family.borrow("SPANNER.SPLIT_SUBSTR", "STRING, STRING, INT64, [INT64] -> STRING", called="SPLIT_SUBSTR")
family.borrow("GEN_RANDOM_UUID", "-> UUID", called="NEW_UUID")
family.add("||", "STRING, INT64 -> STRING", "{}{}".format)
family.add("||", "INT64, STRING -> STRING", "{}{}".format)
family.borrow("BTRIM", "STRING, [STRING] -> STRING", called="TRIM")
family.add("BTRIM", "BYTES, BYTES -> BYTES", bytes.strip)
family.borrow("LTRIM, RTRIM", "STRING, [STRING] -> STRING")
family.borrow("SUBSTR", "STRING, INT64, [INT64] -> STRING", "BYTES, INT64, [INT64] -> BYTES")
family.add("LEFT", "STRING, INT64 -> STRING", lambda text, count: text[:count])
family.add("RIGHT", "STRING, INT64 -> STRING", lambda text, count: text[-count:] if count else "")
family.add("MD5", "STRING -> STRING", lambda text: hashlib.md5(text.encode(), usedforsecurity=False).hexdigest())
family.add("ASCII", "STRING -> INT64", lambda text: ord(text[:1] or "\0"))


@family.builder("ILIKE", "STRING, STRING -> BOOL")
def _like_in_any_case(_: Site) -> Implementation:
    compiled = lru_cache(maxsize=16)(lambda pattern: like.compile_pattern(pattern.lower()))
    return lambda text, pattern: compiled(pattern)(text.lower())


@family.function("SUBSTRING", "TEXT, INT64, [INT64] -> TEXT")
def _substring(text: AnyStr, position: int, length: int | None = None) -> AnyStr:
    """Positions before the first count towards the length. Spanner's `substr` is GoogleSQL's instead."""
    if length is not None and length < 0:
        raise OutOfRange("negative substring length not allowed")
    return text[max(position - 1, 0) : None if length is None else max(position - 1 + length, 0)]


family.lack("SUBSTRING", "STRING, STRING, STRING -> STRING")


@family.function("QUOTE_IDENT", "STRING -> STRING")
def _quote_identifier(name: str) -> str:
    is_plain = re.fullmatch("[a-z_][a-z0-9_]*", name) and name.upper() not in GRAMMARS[Dialect.POSTGRESQL].reserved
    return name if is_plain else '"{}"'.format(name.replace('"', '""'))


@family.function("REPEAT", "STRING, INT64 -> STRING")
def _repeat(text: str, count: int) -> str:
    check_size(len(text) * count, "repeat", MAX_PADDED_LENGTH)
    return text * count


@family.builder("LPAD, RPAD", "STRING, INT64, [STRING] -> STRING")
def _pad(site: Site) -> Implementation:
    def pad(text: str, length: int, fill: str = " ") -> str:
        check_size(length, site.name, MAX_PADDED_LENGTH)
        text, missing = text[: max(length, 0)], max(length - len(text), 0)
        padding = (fill * (missing // (len(fill) or 1) + 1))[:missing]
        return padding + text if site.name == "LPAD" else text + padding

    return pad


@family.function("SPLIT_PART", "STRING, STRING, INT64 -> STRING")
def _split_part(text: str, delimiter: str, position: int) -> str:
    if not position:
        raise OutOfRange("field position must not be zero")
    parts = text.split(delimiter) if delimiter else [text]
    return parts[position - (position > 0)] if abs(position) <= len(parts) else ""
