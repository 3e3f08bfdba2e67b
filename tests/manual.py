"""The code blocks of the manual's pages."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
_BLOCK = re.compile(r"^```(\w+) *(.*?)\n(.*?)^```", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    mark: str
    text: str

    @property
    def file(self):
        return self.mark.removeprefix("file=") if self.mark.startswith("file=") else None

    def runs_as(self, language):
        return self.language == language and not self.mark


def blocks(page):
    return [Block(*parts) for parts in _BLOCK.findall(page.read_text())]
