"""What CSV and JSON Lines files share: they are text, in some encoding."""

import codecs
import os
import re
from io import TextIOWrapper

from placemat.client.transfer.sources import Source

_UNDECODED = re.compile("[\udc80-\udcff]")

_NOT_TEXT = (
    "this is not {} text. Name the file's encoding, such as --encoding cp1252 for Windows in Western Europe "
    "or --encoding utf-16-le."
)


class TextSource(Source):
    def open(self) -> TextIOWrapper:
        """Bytes that do not decode become lone surrogates, so that the fault can be named by line and column."""
        with self.path.open("rb") as file:
            is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        encoding = self.options.encoding or ("utf-16" if is_utf16 else "utf-8")
        try:
            is_utf8 = codecs.lookup(encoding).name == "utf-8"
            return self.path.open(encoding="utf-8-sig" if is_utf8 else encoding, errors="surrogateescape", newline="")
        except LookupError:
            raise self.fault(None, None, f"there is no encoding named {encoding!r}.") from None

    def share_read(self, file: TextIOWrapper) -> float:
        return os.lseek(file.fileno(), 0, os.SEEK_CUR) / (self.path.stat().st_size or 1)

    @property
    def not_text(self) -> str:
        return _NOT_TEXT.format(self.options.encoding or "UTF-8")


def is_undecoded(text: str) -> bool:
    return _UNDECODED.search(text) is not None
