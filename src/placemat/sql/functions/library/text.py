"""Functions of STRING and BYTES. Positions count from 1, in characters or in bytes."""

import re
import unicodedata
from typing import Any, AnyStr

from placemat.runtime.errors import InvalidArgument, OutOfRange
from placemat.sql.functions.limits import MAX_ELEMENTS, MAX_LENGTH, MAX_PADDED_LENGTH, check_match, check_size
from placemat.sql.functions.signatures import BIGTABLE, SPANNER, Family, Implementation, Site

family = Family()

# Python also strips U+001C to U+001F, which Unicode does not count as white space.
_WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_WORD_DELIMITERS = _WHITE_SPACE + '[](){}/|\\<>!?@"^#$&~_,.:;*%+-'
_MAX_MARKS = 1000
_SOUNDEX_DIGITS = str.maketrans("BCDFGJKLMNPQRSTVXZ", "123122245512623122", "AEHIOUWY")

family.add("LENGTH", "TEXT -> INT64", len, template="len({0})")
family.add("CHAR_LENGTH, CHARACTER_LENGTH", "STRING -> INT64", len, template="len({0})")
family.add("BYTE_LENGTH, OCTET_LENGTH", "STRING -> INT64", lambda text: len(text.encode()))
family.add("BYTE_LENGTH, OCTET_LENGTH", "BYTES -> INT64", len, template="len({0})")
family.add("LOWER, LCASE", "TEXT -> TEXT", lambda text: text.lower(), template="{0}.lower()")
family.add("UPPER, UCASE", "TEXT -> TEXT", lambda text: text.upper(), template="{0}.upper()")
family.add("REVERSE", "TEXT -> TEXT", lambda text: text[::-1], template="{0}[::-1]")
family.add("STARTS_WITH", "TEXT, TEXT -> BOOL", lambda text, end: text.startswith(end), template="{0}.startswith({1})")
family.add("ENDS_WITH", "TEXT, TEXT -> BOOL", lambda text, end: text.endswith(end), template="{0}.endswith({1})")
family.add("STRPOS", "TEXT, TEXT -> INT64", lambda text, part: text.find(part) + 1, template="{0}.find({1}) + 1")


def _trimmer(strip: Implementation) -> Implementation:
    def trim(text: Any, unwanted: Any = _WHITE_SPACE) -> Any:
        check_match(len(text), len(unwanted))
        return strip(text, unwanted)

    return trim


for _name, _method in {"TRIM": "strip", "LTRIM": "lstrip", "RTRIM": "rstrip"}.items():
    family.add(_name, "STRING, [STRING] -> STRING", _trimmer(getattr(str, _method)))
    family.add(_name, "BYTES, BYTES -> BYTES", _trimmer(getattr(bytes, _method)))


def _count(value: int, what: str) -> int:
    if value < 0:
        raise OutOfRange(f"{what} cannot be negative")
    return value


@family.function("SUBSTR, SUBSTRING", "TEXT, INT64, [INT64] -> TEXT")
def _substring(text: AnyStr, position: int, length: int | None = None) -> AnyStr:
    start = position - 1 if position > 0 else max(len(text) + position, 0) if position else 0
    return text[start:] if length is None else text[start : start + _count(length, "Third argument in SUBSTR()")]


@family.function("LEFT", "TEXT, INT64 -> TEXT", only=BIGTABLE)
def _left(text: AnyStr, length: int) -> AnyStr:
    return text[: _count(length, "Second argument in LEFT()")]


@family.function("RIGHT", "TEXT, INT64 -> TEXT", only=BIGTABLE)
def _right(text: AnyStr, length: int) -> AnyStr:
    return text[max(len(text) - _count(length, "Second argument in RIGHT()"), 0) :]


@family.function("SPLIT", "BYTES, BYTES -> ARRAY<BYTES>")
@family.function("SPLIT", "STRING, [STRING] -> ARRAY<STRING>")
def _split(text: Any, delimiter: Any = ",") -> Any:
    if len(text) >= MAX_ELEMENTS:
        check_size(text.count(delimiter) + 1 if delimiter else len(text), "SPLIT", MAX_ELEMENTS)
    return text.split(delimiter) if delimiter else [text[at : at + 1] for at in range(len(text) or 1)]


@family.function("SPLIT_SUBSTR", "STRING, STRING, INT64, [INT64] -> STRING", only=SPANNER)
def _split_substring(text: str, delimiter: str, first: int, count: int = MAX_LENGTH) -> str:
    if not delimiter:
        raise OutOfRange("The delimiter of SPLIT_SUBSTR() cannot be empty")
    pieces = text.split(delimiter)[first - 1 if first > 0 else first :]
    return delimiter.join(pieces[: _count(count, "Fourth argument in SPLIT_SUBSTR()")])


@family.function("INSTR", "TEXT, TEXT, [INT64, INT64] -> INT64", only=BIGTABLE)
def _instr(text: AnyStr, part: AnyStr, position: int = 1, occurrence: int = 1) -> int:
    """Occurrences may overlap. A negative position counts from the end, and searches backwards."""
    if position == 0 or occurrence <= 0:
        raise OutOfRange("In INSTR(), the position cannot be 0 and the occurrence must be positive")
    if abs(position) > max(len(text), 1):
        return 0
    found = position - 2 if position > 0 else len(text) + position + 1
    for _ in range(occurrence):
        if position > 0:
            found = text.find(part, found + 1)
        else:
            found = text.rfind(part, 0, found - 1 + len(part)) if found else -1
        if found < 0:
            break
    return found + 1


@family.function("REPLACE", "TEXT, TEXT, TEXT -> TEXT")
def _replace(text: AnyStr, old: AnyStr, new: AnyStr) -> AnyStr:
    if not old:
        return text
    if len(text) * len(new) > MAX_LENGTH:
        check_size(len(text) + text.count(old) * (len(new) - len(old)), "REPLACE")
    return text.replace(old, new)


@family.function("TRANSLATE", "TEXT, TEXT, TEXT -> TEXT", only=BIGTABLE)
def _translate(text: Any, old: Any, new: Any) -> Any:
    if len(set(old)) < len(old):
        raise OutOfRange("Duplicate character in the source characters of TRANSLATE()")
    return text.translate(*_translation(old[: len(new)], new[: len(old)], old[len(new) :]))


def _translation(old: Any, new: Any, removed: Any) -> tuple[Any, ...]:
    return (str.maketrans(old, new, removed),) if isinstance(old, str) else (bytes.maketrans(old, new), removed)


@family.function("REPEAT", "TEXT, INT64 -> TEXT")
def _repeat(text: AnyStr, count: int) -> AnyStr:
    check_size(len(text) * _count(count, "Second argument (repeat count) for REPEAT"), "REPEAT", MAX_PADDED_LENGTH)
    return text * count


def _padding(text: Any, length: int, pattern: Any = None) -> Any:
    check_size(_count(length, "Second argument (output size) for LPAD/RPAD"), "LPAD/RPAD", MAX_PADDED_LENGTH)
    if pattern is None:
        pattern = " " if isinstance(text, str) else b" "
    if not pattern:
        raise OutOfRange("Third argument (pad pattern) for LPAD/RPAD cannot be empty")
    missing = max(length - len(text), 0)
    return (pattern * (missing // len(pattern) + 1))[:missing]


family.add("LPAD", "TEXT, INT64, [TEXT] -> TEXT", lambda text, size, *pad: _padding(text, size, *pad) + text[:size])
family.add("RPAD", "TEXT, INT64, [TEXT] -> TEXT", lambda text, size, *pad: text[:size] + _padding(text, size, *pad))


@family.function("INITCAP", "STRING, [STRING] -> STRING", only=BIGTABLE)
def _initcap(text: str, delimiters: str = _WORD_DELIMITERS) -> str:
    word = f"[^{re.escape(''.join(sorted(set(delimiters))))}]+" if delimiters else "(?s).+"
    return re.sub(word, lambda match: match[0][0].upper() + match[0][1:].lower(), text)


@family.builder("NORMALIZE, NORMALIZE_AND_CASEFOLD", "STRING, [WORD] -> STRING")
def _normalize(site: Site) -> Implementation:
    form: Any = site.values[1] if len(site.values) > 1 else "NFC"
    if form not in ("NFC", "NFKC", "NFD", "NFKD"):
        raise InvalidArgument(f"Argument is not a valid NORMALIZE mode: {form}")
    if site.name == "NORMALIZE":
        return lambda text, *_: _normalized(form, text)
    return lambda text, *_: _normalized(form, text).casefold()


def _normalized(form: Any, text: str) -> str:
    """The library sorts each run of combining marks in quadratic time."""
    if len(text) > _MAX_MARKS and not text.isascii():
        marks = "".join(each for each in set(text) if unicodedata.combining(unicodedata.normalize("NFKD", each)[0]))
        if marks and any(len(run[0]) > _MAX_MARKS for run in re.finditer(f"[{marks}]+", text)):
            raise OutOfRange(f"NORMALIZE takes at most {_MAX_MARKS} combining marks in a row")
    return unicodedata.normalize(form, text)


@family.function("SOUNDEX", "STRING -> STRING")
def _soundex(text: str) -> str:
    """Unlike the census rule, Google's merges equal digits even across a vowel."""
    letters = re.sub("[^A-Za-z]", "", text)
    if not letters:
        return ""
    digits = re.sub(r"(.)\1+", r"\1", letters.upper().translate(_SOUNDEX_DIGITS))
    after_first = digits[1:] if letters[0].upper().translate(_SOUNDEX_DIGITS) else digits
    return (letters[0] + after_first + "000")[:4]
