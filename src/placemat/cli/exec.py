"""`placemat exec`. The server is a thread of this process and keeps its data in memory, so nothing can outlive it."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Annotated, NoReturn

from typer import Argument, Exit, Option

from placemat.cli import options

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
# The statuses that a shell gives.
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127


def execute(
    command: Annotated[list[str], Argument(metavar="COMMAND", help="The program to run, and its arguments.")],
    caller_region: Annotated[
        str | None,
        Option("--region", metavar="NAME", allow_from_autoenv=False, help="Count its calls as coming from here."),
    ] = None,
    latency: options.LatencyOption = "report",
    round_trips: options.RoundTrips = None,
    init: options.Init = None,
    strict: options.Strict = False,
    verbose: options.Verbose = False,
    config: options.Config = None,
) -> None:
    """Run a command against a throw-away server.

    Both emulator variables point at the server. The command gets this process's signals, and gives its exit status.

    \b
    Examples:
      placemat exec -- go test ./...
      placemat exec --init schema.sql --strict -- npm test
      placemat exec --region europe-west1 --latency real -- python load.py
    """
    from placemat.cli.process import prepare_process, tune_interpreter

    prepare_process(round_trips, verbose)

    from placemat.testing.server import Server

    regions = [] if caller_region is None else [caller_region]
    server = Server(regions=regions, latency=latency, init=init or (), strict=strict, verbose=verbose)
    server.start()
    try:
        tune_interpreter(server.loop)
        status = _run(command, os.environ | server.variables(caller_region))
    finally:
        server.stop()
    if status < 0:
        _die_by(-status)
    raise Exit(status)


def _run(command: list[str], environment: dict[str, str]) -> int:
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _frame: object) -> None:
        if child is None:
            early.append(number)
        elif not (number in _FROM_KEYBOARD and _is_in_foreground()):  # The terminal has told the child already.
            child.send_signal(number)

    for number in _PASSED_ON:
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup, and the child inherits that.
            signal.signal(number, pass_on)
    try:
        # Descriptors that this process was given, such as make's job server, are the child's too.
        child = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        cause = "there is no such command" if is_missing else error.strerror
        print(f"placemat: Cannot run {command[0]!r}: {cause}.", file=sys.stderr)
        return _NOT_FOUND if is_missing else _NOT_EXECUTABLE
    for missed in early:
        child.send_signal(missed)
    return _wait(child)


def _wait(child: subprocess.Popen[bytes]) -> int:
    """`child.wait()` would sleep through a signal that comes just before it blocks, or that goes to another thread."""
    wakings, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    while child.poll() is None:
        os.read(wakings, 64)
    return child.returncode


def _is_in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _die_by(number: int) -> NoReturn:
    """A shell stops its script on Ctrl-C only if the command itself died of the signal."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The child's core is the one of interest.
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    raise Exit(128 + number)  # The first process of a container is immune to its own signals.
