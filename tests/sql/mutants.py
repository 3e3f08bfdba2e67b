"""Near misses of the statements in golden scripts: each is a valid text with a few of its words changed."""

import os
import random
import re

from tests.scripts import inputs_of

COUNT = int(os.environ.get("PLACEMAT_MUTANTS", "250"))
"""How many each test tries."""

_WORD = re.compile(r"""[bBrRE]?'[^'\n]*'|"[^"\n]*"|`[^`\n]*`|\d+(?:\.\d+)?|[@$]?\w+|[-<>=!|:#~?&@]+|\S""")
_EXTREMES = ["NULL", "0", "-1", "''", "[]", "9223372036854775807", "1e308", "'\U0001f600'", "DEFAULT", "TRUE", "*"]


class Mutants:
    def __init__(self, texts):
        self._random = random.Random(COUNT)
        self._texts = [_WORD.findall(text) for text in texts]
        self._alike = {}
        for words in self._texts:
            for word in words:
                self._alike.setdefault(_sort_of(word), []).append(word)

    def of(self, text):
        words, rng = _WORD.findall(text), self._random
        for _ in range(rng.choice([1, 1, 1, 2, 3])):
            at, other = rng.randrange(len(words)), rng.choice(self._texts)
            start = rng.randrange(len(other))
            match rng.randrange(8):
                case 0 if len(words) > 3:
                    del words[at : at + rng.randint(1, 3)]
                case 1:
                    words[at:at] = other[start : start + rng.randint(1, 6)]
                case 2:
                    words[at:] = other[start:]
                case 3:
                    words[at] = rng.choice(_EXTREMES)
                case _:
                    words[at] = rng.choice(self._alike.get(_sort_of(words[at]), _EXTREMES))
        return " ".join(words)

    def any(self):
        return self.of(" ".join(self._random.choice(self._texts)))


def cases_of(paths):
    return [text for path in paths for text in inputs_of(path)]


def _sort_of(word):
    if word[0].isdigit() or word[-1] == "'":
        return "literal"
    return "keyword" if word.isupper() else "name" if word[0].isalpha() else "symbol"
