"""The shell at a terminal."""

import os
from contextlib import closing
from io import StringIO
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.filters import completion_is_selected, is_searching
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import PygmentsLexer
from prompt_toolkit.styles import Style
from pygments.lexers.sql import SqlLexer

from placemat.cli.shell.completion import SqlCompleter
from placemat.cli.shell.interpreter import Interpreter, is_complete

_ROWS_SHOWN = 40
# The terminal's own colours suit both a light background and a dark one.
_STYLE = Style.from_dict(
    {
        "pygments.keyword": "ansiblue bold",
        "pygments.literal.string": "ansigreen",
        "pygments.literal.number": "ansimagenta",
        "pygments.comment": "ansibrightblack",
    }
)


def converse(interpreter: Interpreter) -> None:
    display, target = interpreter.display, interpreter.session.target
    display.max_rows = _ROWS_SHOWN
    display.remark(
        f"{target.name} ({target.dialect.value})\nEnd a statement with a semicolon. \\help lists the commands."
    )
    completer = SqlCompleter(interpreter)
    prompt: PromptSession[str] = PromptSession(
        history=_history(interpreter),
        completer=completer,
        complete_while_typing=False,
        auto_suggest=AutoSuggestFromHistory(),
        lexer=PygmentsLexer(SqlLexer),
        style=_STYLE,
        include_default_pygments_style=False,
        multiline=True,
        prompt_continuation=lambda width, *_: "· ".rjust(width),
        key_bindings=_keys(interpreter),
    )
    while not interpreter.has_quit:
        try:
            text = prompt.prompt(_prompt_text(interpreter))
        except KeyboardInterrupt:
            continue
        except EOFError:
            break
        try:
            interpreter.run_lines(StringIO(text))
        except KeyboardInterrupt:
            display.error("\nCancelled.")
        completer.forget_schema()
    with closing(interpreter.session) as session:
        if session.in_transaction:
            display.remark("The open transaction was rolled back.")


def _prompt_text(interpreter: Interpreter) -> StyleAndTextTuples:
    session = interpreter.session
    region = f"@{session.region}" if session.region else ""
    return [("bold", session.target.id), ("ansicyan", region), ("bold", "*> " if session.in_transaction else "> ")]


def _keys(interpreter: Interpreter) -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=~completion_is_selected & ~is_searching)
    def run_or_continue(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if is_complete(buffer.text, interpreter.session.dialect):
            buffer.validate_and_handle()
        else:
            buffer.insert_text("\n")

    @keys.add("enter", filter=completion_is_selected)
    def take_completion(event: KeyPressEvent) -> None:
        event.current_buffer.complete_state = None

    return keys


def _history(interpreter: Interpreter) -> History:
    """Statements hold data, so only their owner may read the file."""
    path = Path(os.environ.get("PLACEMAT_HISTORY") or Path.home() / ".placemat_history")
    try:
        path.touch(0o600)
    except OSError as error:
        interpreter.display.error(f"Cannot keep the history in {path}: {error.strerror}.")
        return InMemoryHistory()
    return FileHistory(path)
