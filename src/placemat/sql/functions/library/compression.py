"""The ZSTD functions."""

from backports import zstd

from placemat.runtime.errors import OutOfRange
from placemat.sql.functions.casts import decode_utf8
from placemat.sql.functions.limits import MAX_LENGTH
from placemat.sql.functions.signatures import SPANNER, Family

family = Family()

_LEVELS = range(-5, 23)


@family.function("ZSTD_COMPRESS", "TEXT, INT64 -> BYTES", only=SPANNER)
@family.function("ZSTD_COMPRESS", "TEXT, [level => INT64] -> BYTES", only=SPANNER)
def _compress(value: str | bytes, level: int = 3) -> bytes:
    if level not in _LEVELS:
        raise OutOfRange(f"ZSTD compression level must be between {_LEVELS[0]} and {_LEVELS[-1]}, but was {level}")
    return zstd.compress(value.encode() if isinstance(value, str) else value, level)


@family.function("ZSTD_DECOMPRESS_TO_BYTES", "BYTES, [size_limit => INT64] -> BYTES", only=SPANNER)
def _decompress(data: bytes, size_limit: int = MAX_LENGTH) -> bytes:
    if size_limit <= 0:
        raise OutOfRange(f"ZSTD size limit must be positive, but was {size_limit}")
    limit, decompressor = min(size_limit, MAX_LENGTH), zstd.ZstdDecompressor()
    try:
        value = decompressor.decompress(data, limit + 1)
    except zstd.ZstdError as error:
        raise OutOfRange(f"Invalid ZSTD input: {error}") from None
    if len(value) > limit:
        raise OutOfRange(f"ZSTD output is too large: it exceeds the limit ({limit} bytes)")
    if not decompressor.eof or decompressor.unused_data:
        raise OutOfRange("Invalid ZSTD input: it is not one whole frame")
    return value


@family.function("ZSTD_DECOMPRESS_TO_STRING", "BYTES, [size_limit => INT64] -> STRING", only=SPANNER)
def _decompress_text(data: bytes, size_limit: int = MAX_LENGTH) -> str:
    return decode_utf8(_decompress(data, size_limit))
