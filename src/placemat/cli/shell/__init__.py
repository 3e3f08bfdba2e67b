"""The SQL shell: `interpreter` runs what is typed, `display` shows what comes back, and `prompt` reads keys."""

from typing import Literal

Format = Literal["table", "records", "csv", "json"]
