"""Golden scripts: tests that are a few lines of text.

    # A comment, which also names the case.
    the input, on one
    or more lines
    ----
    the expected output

A blank line ends a case, so neither part can hold one: an empty line of output is written `.`, and no output at all
is nothing after the `----`. Lines that start with `#` are comments only before a case's input.

    @pytest.mark.parametrize("path", find_scripts(__file__), ids=lambda path: path.stem)
    def test_script(path):
        run_script(path, lambda text: str(evaluate(text)))

The cases of a file run in order, so they may share state. A StatusError is output too, as `CODE: message`.
With PLACEMAT_REWRITE=1 the expected parts are replaced by what came out; read the diff before committing it.
"""

import os
import re
from pathlib import Path

import pytest

from placemat.runtime.errors import StatusError

_BLOCK = re.compile(r"(?:^.+\n)+", re.MULTILINE)
_CASE = re.compile(r"(?P<comment>(?:#.*\n)*+)(?:(?P<input>(?:.+\n)+?)----\n(?P<expected>(?:.+\n)*))?")


def find_scripts(test_file, folder="scripts"):
    """Return the `.txt` files of a folder next to `test_file`."""
    paths = sorted((Path(test_file).parent / folder).glob("*.txt"))
    assert paths, f"no scripts in {folder}"
    return paths


def inputs_of(path):
    cases = map(_CASE.fullmatch, _BLOCK.findall(path.read_text(encoding="utf-8").rstrip("\n") + "\n"))
    return [case["input"].rstrip("\n") for case in cases if case["input"]]


def run_script(path, run):
    """Call `run(input)` for each case, and fail with every case whose output is not the expected text."""
    script = path.read_text(encoding="utf-8").rstrip("\n") + "\n"
    failures = []

    def run_case(block):
        line = script.count("\n", 0, block.start()) + 1
        place = f"{path}:{line}"
        case = _CASE.fullmatch(block[0])
        assert case, f"{place}: a case needs its input and then a line of ----"
        if case["input"] is None:
            return block[0]
        actual = _output(run, case["input"].rstrip("\n"), place)
        head = f"{case['comment']}{case['input']}----\n"
        if actual != case["expected"]:
            failures.append(f"{place}\n{head}{case['expected']}---- but got\n{actual}")
        return head + actual

    rewritten = _BLOCK.sub(run_case, script)
    if failures and os.environ.get("PLACEMAT_REWRITE") == "1":
        path.write_text(rewritten, encoding="utf-8")
    elif failures:
        pytest.fail("\n".join(failures), pytrace=False)


def _output(run, text, place):
    try:
        output = run(text)
    except StatusError as error:
        output = f"{error.code.name}: {error.message}"
    except Exception as error:
        error.add_note(f"in the case at {place}")
        raise
    return "".join(f"{line or '.'}\n" for line in (output or "").splitlines())
