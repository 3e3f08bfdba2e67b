"""Near misses of SQL statements: a valid text with a word, an argument or a few characters of a literal changed."""

import re
from collections import defaultdict

from tests.fuzz.fuzzer import mutate_bytes

_WORD = re.compile(
    rb"""[bBrRE]?'[^'\n]*'|"[^"\n]*"|`[^`\n]*`|\d+(?:\.\d+)?|[@$]?[\w\x80-\xff]+|[-<>=!|:#~?&@]+|;\n|\S"""
)
_OPENING, _CLOSING = (b"(", b"["), (b")", b"]")
_IN_LITERALS = b"""%\\$.*+-:/ ,0919{}[]()"?^|_eETZ"""
_NUMBERS = """0 -1 1 2 64 -64 255 309 -400 65536 1114112 55296 2147483648 -2147483649 9223372036854775807
    -9223372036854775808 253402300800 1e308 -1e308 5e-324 0.5 -0.0 1e19 99999999999999999999999999999.999999999"""
_TEXTS = r"""'' 'nan' 'inf' '-infinity' '0001-01-01' '9999-12-31' '9999-12-31T23:59:59.999999999Z'
    '0001-01-01T00:00:00Z' '1e999999999999999999' '1e-9999' '\x00' '😀' 'ß' '٣' '²' '\u0130' '%' '\\' '$'
    '{}' '[]' 'null' '"\\ud800"' '[1e999]'
    'Pacific/Kiritimati' '-14:00' 'P10000Y' 'PT-87840000H'
    b'' b'\xff' b'\xff\xff\xff\xff\xff\xff\xff\xff'"""
_OTHERS = """NULL [] [NULL] DEFAULT TRUE * @p $1 STRUCT() (1,NULL) CAST('nan'/**/AS/**/FLOAT64) 'nan'::float8
    CAST('-inf'/**/AS/**/FLOAT64) 'nan'::numeric 'inf'::float8 DATE'0001-01-01' DATE'9999-12-31' JSON'null'
    TIMESTAMP'9999-12-31T23:59:59.999999Z' TIMESTAMP'0001-01-01T00:00:00Z' NUMERIC'-99999999999999999999999999999'
    REPEAT('9',5000) REPEAT('[',5000) REPEAT('(',5000) ARRAY[NULL] '1e100000'::numeric"""
_EXTREMES = {"number": _NUMBERS.encode().split(), "text": _TEXTS.encode().split()}
_ALL_EXTREMES = f"{_NUMBERS} {_TEXTS} {_OTHERS} {_OTHERS}".encode().split()


class Statements:
    """Takes its words and phrases from `texts`."""

    def __init__(self, texts):
        self._texts = [words for text in texts if (words := _WORD.findall(text))]
        self._alike = defaultdict(list)
        for words in self._texts:
            for word, sort in zip(words, _sorts_of(words), strict=True):
                self._alike[sort].append(word)

    def mutate(self, text, random):
        words, other = _WORD.findall(text) or [b"SELECT"], random.choice(self._texts)
        at, start, sorts = random.randrange(len(words)), random.randrange(len(other)), _sorts_of(words)
        literal = random.choice([place for place, sort in enumerate(sorts) if sort in _EXTREMES] or [at])
        match random.randrange(16):
            case 0:
                del words[at : at + random.randint(1, 3)]
            case 1:
                words[at:at] = other[start : start + random.randint(1, 6)]
            case 2:
                words[at:] = other[start:]
            case 3:
                words[_operand(words, random)] = [random.choice(_ALL_EXTREMES)]
            case 4 | 5:
                words[_operand(words, random)] = other[_operand(other, random)]
            case 6:
                inner, outer = _operand(words, random), _operand(other, random)
                words = other[: outer.start] + words[inner] + other[outer.stop :]
            case 7:
                words[at:at] = words[at : at + random.randint(1, 6)] * random.choice([1, 2, 30, 300])
            case 8 | 9 | 10:
                words[literal] = random.choice(_EXTREMES.get(sorts[literal], _ALL_EXTREMES))
            case 11 | 12 if sorts[literal] == "text":
                opening, quote, content = words[literal][:-1].partition(b"'")
                words[literal] = opening + quote + mutate_bytes(content, random, _IN_LITERALS) + quote
            case _:
                words[at] = random.choice(self._alike[sorts[at]] or _ALL_EXTREMES)
        return b" ".join(words)


def _operand(words, random):
    """A stretch of words from the start of an expression to a comma or a closing bracket."""
    starts = [at + 1 for at, word in enumerate(words) if word in (*_OPENING, b",", b"SELECT", b"WHERE", b"=", b"BY")]
    start, depth = random.choice(starts or [0]), 0
    for at in range(start, len(words)):
        depth += (words[at] in _OPENING) - (words[at] in _CLOSING)
        if depth < 0 or (depth == 0 and words[at] in (b",", b"FROM", b"AS", b"ORDER", b"GROUP", b";\n")):
            return slice(start, at)
    return slice(start, len(words))


def _sorts_of(words):
    return [_sort_of(word, following) for word, following in zip(words, [*words[1:], b""], strict=True)]


def _sort_of(word, following):
    if word[:1].isdigit():
        return "number"
    if len(word) > 1 and word.endswith(b"'"):
        return "text"
    if not word[:1].isalpha():
        return "symbol"
    return "function" if following == b"(" else "keyword" if word.isupper() else "name"
