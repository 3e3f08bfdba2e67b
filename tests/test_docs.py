"""The examples in the README and the manual run, each page's in an empty folder.

A page's `python` blocks run in order as one program. Its `sh` blocks run in order as one script, against an empty
server that stands in for the default ports. Words after a block's language change that:

    ```sh not-run          is left out: it needs the network, Docker or a person, or it never ends
    ```toml file=NAME      is written to that file, at that point
    ```text output         holds lines that the script must print; a line of `...` stands for any
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import placemat
from tests.manual import ROOT, blocks

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REGIONS = ["us-east4", "europe-west1", "asia-east1"]
_DEFAULT_ADDRESS = re.compile(r"(?:127\.0\.0\.1|localhost):(8086|9010|9020)\b")


def pages_with(language):
    pages = [page for page in PAGES if any(block.runs_as(language) for block in blocks(page))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with("python")
def test_the_examples_run_and_check_their_results(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in blocks(page):
        if block.file:
            Path(block.file).parent.mkdir(parents=True, exist_ok=True)
            Path(block.file).write_text(block.text)
    program = "\n".join(block.text for block in blocks(page) if block.runs_as("python"))
    assert "assert " in program
    exec(compile(program, page.name, "exec"), {"__name__": "example"})


@pages_with("sh")
def test_the_commands_run_and_print_what_is_shown(page, tmp_path):
    script = []
    for block in blocks(page):
        if block.file:
            name = shlex.quote(block.file)
            script.append(f'mkdir -p "$(dirname {name})"; printf %s {shlex.quote(block.text)} > {name}')
        elif block.runs_as("sh"):
            script.append(block.text)

    with placemat.Server(regions=REGIONS) as server:
        http = server.http.removeprefix("http://")
        text = _DEFAULT_ADDRESS.sub(lambda match: http if match[1] == "9020" else server.address, "\n".join(script))
        result = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", text],
            cwd=tmp_path,
            env=os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )

    assert result.returncode == 0, result.stdout
    shown = [line.strip() for block in blocks(page) if block.mark == "output" for line in block.text.splitlines()]
    assert [line for line in shown if line != "..." and line not in result.stdout] == [], result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_block_escapes_by_a_slip(page):
    for block in blocks(page):
        assert block.mark in ("", "not-run", "output") or block.file
        assert block.language not in ("bash", "console", "shell")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+\.\w+)[#)]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
