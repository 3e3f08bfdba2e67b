"""The templates with which `to_char` writes a number and `to_number` reads one, such as `FM9,990.00S`.

A template has a place for each digit. A 9 is blank before the first digit of the number, and a 0 fills its own place
and all that follow. Unless the template says where the sign goes, it floats just before the first digit.
"""

import re
from decimal import Decimal
from functools import lru_cache

from msgspec import Struct

from placemat.runtime.errors import OutOfRange, Unimplemented
from placemat.sql.postgres.values import numerics

_TOKEN = re.compile(r'"((?:\\.|[^"])*+)"?|\\(")|(FM|PR|MI|PL|SG|TH|RN|EEEE|[90.,SLDGVBC])|(.)', re.I | re.S)
_UNBUILT = ("RN", "EEEE", "V", "B", "C")
_MAX_FORMAT_CHARACTERS = 10_000
_PLACES = ("9", "0", ".")


class _Template(Struct, frozen=True):
    items: list[str]
    """Patterns, with D and G as a point and a comma. A literal character is written after a `'`."""
    places: str
    """Those of the items that are digits or the point."""
    is_trimmed: bool

    @property
    def widths(self) -> tuple[int, int]:
        whole, _, fraction = self.places.partition(".")
        return len(whole), len(fraction)


@lru_cache(maxsize=128)
def _read(text: str) -> _Template:
    if len(text) > _MAX_FORMAT_CHARACTERS:
        raise OutOfRange(f"The format of a number may have at most {_MAX_FORMAT_CHARACTERS} characters")
    items = []
    for quoted, quote, pattern, other in _TOKEN.findall(text):
        items += [f"'{character}" for character in re.sub(r"\\(.)", r"\1", quoted) + quote + other]
        if pattern.upper() in _UNBUILT:
            raise Unimplemented(f"The pattern {pattern} in the format of a number is not implemented")
        if pattern:
            items.append(pattern if pattern == "th" else {"D": ".", "G": ","}.get(pattern.upper(), pattern.upper()))
    signs = [item for item in items if item in ("S", "PR", "MI", "PL", "SG")]
    if items.count(".") > 1:
        raise OutOfRange("multiple decimal points")
    if signs[1:] and {"S", "PR"} & set(signs):
        raise OutOfRange('cannot use "S" or "PR" together with another sign')
    if "PR" in items and set(items[items.index("PR") :]) & {"9", "0"}:
        raise OutOfRange('digits must be ahead of "PR"')
    return _Template(items, "".join(item for item in items if item in _PLACES), "FM" in items)


def ordinal_suffix(digits: str) -> str:
    return "th" if digits[-2:-1] == "1" else {"1": "st", "2": "nd", "3": "rd"}.get(digits[-1:], "th")


def _fill(template: _Template, digits: str) -> list[str]:
    """Return what stands in each place: a blank is a space, and what FM drops of the fraction is empty."""
    width, scale = template.widths
    whole, _, fraction = digits.partition(".")
    if len(whole) > width:
        whole, fraction = "#" * width, "#" * scale
    zeros_from, last_zero = template.places.find("0"), template.places.rfind("0")
    if template.is_trimmed:
        fraction = fraction.rstrip("0").ljust(last_zero - width, "0")
    if whole == "0" and fraction and not 0 <= zeros_from < width:
        whole = ""
    if 0 <= zeros_from < width:
        whole = whole.rjust(width - zeros_from, "0")
    point = ["." if scale or "#" in whole else ""] * template.places.count(".")
    return [*whole.rjust(width), *point, *fraction, *[""] * (scale - len(fraction))]


def _signed(template: _Template, cells: list[str], is_negative: bool) -> list[str]:
    """Add a sign that floats beside the digits."""
    items, blank = template.items, "" if template.is_trimmed else " "
    before, after = "-" if is_negative else blank, ""
    if "S" in items:
        before, ahead = "-" if is_negative else "+", items[: items.index("S")]
        if "." in ahead or ahead.count("9") + ahead.count("0") == template.widths[0]:
            before, after = "", before
    elif "PR" in items:
        before, after = ("<", ">") if is_negative else (blank, blank)
    elif "MI" in items or "SG" in items:
        before = ""
    if shown := [at for at, cell in enumerate(cells) if cell.strip()]:
        cells[shown[0]] = before + cells[shown[0]]
        cells[shown[-1]] += after
    return cells


def write(value: Decimal, text: str, precision: int | None = None) -> str:
    """`precision` is how many digits a float has, beyond which the fraction's places are dropped."""
    template = _read(text)
    scale = template.widths[1]
    if value.is_finite():
        if precision is not None:
            scale = min(scale, max(precision - max(value.adjusted() + 1, 1), 0))
        value = numerics.rounded(value, scale) if precision is None else Decimal(f"{value:.{scale}f}")
    digits, is_negative = f"{value.copy_abs():f}", value.is_signed()
    cells = iter(_signed(template, _fill(template, digits), is_negative))
    blank = "" if template.is_trimmed else " "
    suffix = (
        "" if is_negative or "." in template.places or len(digits) > len(template.places) else ordinal_suffix(digits)
    )
    fixed = {"L": " ", "FM": "", "S": "", "PR": "", "TH": suffix.upper(), "th": suffix}
    fixed |= {"MI": "-", "PL": blank, "SG": "-"} if is_negative else {"MI": blank, "PL": "+", "SG": "+"}
    pieces, follows_digit = [], False
    for item in template.items:
        if item in _PLACES:
            cell = next(cells)
            pieces.append(blank if cell == " " else cell)
            follows_digit = item != "." and bool(cell.strip())
        else:
            pieces.append(("," if follows_digit else blank) if item == "," else fixed.get(item, item[1:]))
    return "".join(pieces)


def read(text: str, template_text: str) -> Decimal | None:
    """Each item of the template takes a character or so, and what is not a digit, a point or a sign is ignored."""
    template = _read(template_text)
    if not template_text:
        return None
    width, scale = template.widths
    sign, digits, at = "", "", 0
    for item in template.items:
        if item in _PLACES:
            at += text[at : at + 1] == " "
            if not digits.strip(".") and not sign and text[at : at + 1] in ("+", "-", "<" * ("PR" in template.items)):
                sign, at = text[at : at + 1], at + 1
            character = text[at : at + 1]
            if character.isascii() and character.isdigit():
                digits += character if "." not in digits or len(digits.partition(".")[2]) < scale else ""
            elif character == "." and "." in template.places and "." not in digits:
                digits += character
            elif (
                digits and character in ("+", "-") and "S" not in template.items and template.items[-1] in ("MI", "SG")
            ):
                sign = sign or character
            at += 1
            if "S" in template.items and character.strip() and digits and text[at : at + 1] in ("+", "-"):
                sign = sign or text[at]
        elif item == ",":
            at += text[at : at + 1] == "," and not template.is_trimmed
        elif item.startswith("'"):
            at += 1
        elif item in ("MI", "PL", "SG") and text[at : at + 1] in {"MI": ("-",), "PL": ("+",), "SG": ("+", "-")}[item]:
            sign, at = text[at], at + 1
        elif item in ("MI", "PL", "SG", "L", "TH", "th"):
            for _ in range(2 if item.upper() == "TH" else 1):
                at += text[at : at + 1] not in "0123456789.,+-"
    value = numerics.parse(("-" if sign in ("-", "<") else "") + digits)
    if value.adjusted() >= width:
        raise OutOfRange("numeric field overflow")
    return value
