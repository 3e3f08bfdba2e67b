import json
import os
import pty
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

EXEC = [sys.executable, "-m", "placemat", "exec"]


def start(script, *options, **arguments):
    command = [*EXEC, *options, "--", sys.executable, "-c", script]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True, **arguments
    )


def test_the_command_gets_a_server_in_its_region_that_then_is_gone(tmp_path):
    (tmp_path / "schema.sql").write_text("CREATE TABLE T (secret STRING(MAX)) PRIMARY KEY (secret)")
    (tmp_path / "placemat.toml").write_text('init = "schema.sql"\ndata = "kept"\nregion = ["asia-east1"]')
    script = (
        "import json, os, subprocess, sys; print(json.dumps(dict(os.environ)), flush=True)\n"
        "subprocess.run([sys.executable, '-m', 'placemat', 'sql', 'test-database', '-c', sys.stdin.read()])\n"
        "sys.exit(7)"
    )
    process = start(script, "--region", "europe-west1", "--verbose", cwd=tmp_path, stdin=subprocess.PIPE)
    output, log = process.communicate("INSERT INTO T (secret) VALUES ('hush')")
    variables = json.loads(output.splitlines()[0])

    assert process.returncode == 7, log
    assert variables["BIGTABLE_EMULATOR_HOST"] == variables["SPANNER_EMULATOR_HOST"]
    [commit] = [line for line in log.splitlines() if "Spanner/Commit" in line]
    assert "/databases/test-database OK " in commit
    assert " ms region=europe-west1 network_ms=" in commit
    assert "hush" not in log
    assert {path.name for path in tmp_path.iterdir()} == {"schema.sql", "placemat.toml"}
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(variables["SPANNER_EMULATOR_HOST"].rpartition(":")[2])))


def a_later_thread(pid):
    """On Linux, a signal to this id goes to that thread, and does not interrupt what the first one waits for."""
    return max((int(task.name) for task in Path(f"/proc/{pid}/task").glob("*") if int(task.name) != pid), default=pid)


def test_signals_are_passed_on_and_so_is_death_by_one():
    script = (
        "import signal, sys; signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGINT})\n"
        "print('ready', flush=True); print(signal.sigwait({signal.SIGINT}).name, flush=True); sys.stdin.read()"
    )
    with start(script, stdin=subprocess.PIPE) as process:
        process.stdout.readline()
        os.kill(a_later_thread(process.pid), signal.SIGINT)
        assert process.stdout.readline() == "SIGINT\n"
        process.terminate()
        assert process.wait() == -signal.SIGTERM
        assert process.stderr.read() == ""


def test_ctrl_c_reaches_the_command_once():
    script = (
        "import os, signal; both = {signal.SIGINT, signal.SIGTERM}; signal.pthread_sigmask(signal.SIG_BLOCK, both)\n"
        "print('ready', flush=True); first = signal.sigwait(both); os.kill(os.getppid(), signal.SIGTERM)\n"
        "print(first.name, signal.sigwait(both).name)"
    )
    keyboard, terminal = pty.openpty()
    login = f"import os, sys; os.login_tty({terminal}); os.execv(sys.executable, sys.argv[1:])"
    command = [sys.executable, "-c", login, *EXEC, sys.executable, "-c", script]
    with subprocess.Popen(command, pass_fds=[terminal]) as process, open(keyboard, "r+b", buffering=0) as screen:
        os.close(terminal)
        screen.readline()
        screen.write(b"\x03")
        assert screen.readline().endswith(b"SIGINT SIGTERM\r\n")
        assert process.wait() == 0


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--", "no-such-program"], 127, "placemat: Cannot run 'no-such-program': there is no such command.\n"),
        (["--", os.devnull], 126, "Permission denied"),
        (["--init", "missing.sql", "--", "echo", "ran"], 1, "placemat: Cannot read missing.sql"),
        ([], 2, "Missing argument 'COMMAND'"),
    ],
)
def test_a_command_that_cannot_run_gets_a_clear_message(arguments, status, message):
    result = subprocess.run([*EXEC, *arguments], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr
