"""How commands start and end. Off macOS, a script that only runs them stands for sandbox-exec."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from sandbox_core.confine.backend import UNBOUNDED, Bounds, Unavailable
from sandbox_core.confine.macos import seatbelt_sandbox
from sandbox_core.confine.macos.process_table import GroupTable
from sandbox_core.confine.macos.seatbelt_sandbox import SeatbeltSandbox
from sandbox_core.confine.plan import Plan
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.files import FileRules
from tests.confine.macos.test_agreement import rule

ENVIRON = {"PATH": "/usr/bin:/bin"}


def plan(*rules):
    return Plan(FileRules([rule("allowWrite", os.path.realpath("/tmp")), *rules], "/home", True))


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    def install(body):
        program = tmp_path / "sandbox-exec"
        program.write_text(f'#!/bin/sh\n{body}\nshift 2\nexec "$@"\n')
        program.chmod(0o755)
        monkeypatch.setattr(seatbelt_sandbox, "SANDBOX_EXEC", str(program))

    if sys.platform != "darwin":
        install("")
    return install


@pytest.fixture
def sandbox(tmp_path, stand_in):
    made = SeatbeltSandbox(tmp_path)
    made.start()
    made.apply(plan())
    yield made
    made.close()


def start(sandbox, *argv, bounds=UNBOUNDED):
    reader, writer = os.pipe()
    with open(os.devnull) as nothing:
        command = sandbox.spawn(argv, ENVIRON, "/", (nothing.fileno(), writer, writer), bounds)
    os.close(writer)
    return command, open(reader)


def run(sandbox, *argv):
    command, output = start(sandbox, *argv)
    with output:
        return output.read(), command.wait()


def test_status_and_arguments_pass_through(sandbox):
    assert run(sandbox, "sh", "-c", 'printf %s "$1"; exit 7', "-", "a 'b'\n") == ("a 'b'\n", 7)
    assert run(sandbox, "no-such-program")[1] == 127
    assert run(sandbox, "no=program")[1] == 127


def test_a_signal_reaches_the_command_and_its_children(sandbox):
    command, output = start(sandbox, "sh", "-c", "sleep 600 & echo up; wait")
    with output:
        output.readline()
        command.signal(signal.SIGTERM)
        assert (output.read(), command.wait()) == ("", -signal.SIGTERM)


def test_a_job_outlives_its_command_but_not_the_sandbox(sandbox):
    assert not sandbox.busy()
    command, output = start(sandbox, "sh", "-c", "sleep 600 &")
    with output:
        assert command.wait() == 0
        assert sandbox.busy()
        sandbox.close()
        assert output.read() == ""
    assert not sandbox.alive()


def test_commands_end_when_the_supervisor_is_killed(stand_in, tmp_path):
    program = """
import os, pathlib, sys
from sandbox_core.confine.macos import seatbelt_sandbox
from sandbox_core.confine.macos import seatbelt_sandbox
from sandbox_core.confine.plan import Plan
from sandbox_core.policy.files import FileRules
seatbelt_sandbox.SANDBOX_EXEC = sys.argv[1]
made = seatbelt_sandbox.SeatbeltSandbox(pathlib.Path("/"))
made.start()
made.apply(Plan(FileRules([], "/home")))
made.spawn(["/bin/sh", "-c", "echo up; sleep 600"], os.environ, "/", (0, 1, 2))
print("up", flush=True)
sys.stdin.read()
"""
    argv = [sys.executable, "-c", program, seatbelt_sandbox.SANDBOX_EXEC]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as supervisor:
        assert supervisor.stdout.read(6) == b"up\nup\n"
        supervisor.kill()
        assert supervisor.stdout.read() == b""


def test_a_terminal_of_the_sandbox_becomes_the_commands(sandbox):
    ours, theirs = sandbox.terminal()
    command = sandbox.spawn(["sh", "-c", "echo hello > /dev/tty"], ENVIRON, "/", [theirs] * 3)
    assert os.read(ours, 5) == b"hello"
    assert command.wait() == 0
    os.close(ours)
    os.close(theirs)


def test_the_temp_folder_is_short_enough_for_sockets_and_goes_when_empty(sandbox):
    folder = Path(run(sandbox, "sh", "-c", 'printf %s "$TMPDIR"')[0])
    assert folder.is_dir() and len(str(folder)) < 30
    sandbox.close()
    assert not folder.exists()


def test_a_sandbox_exec_that_fails_is_reported_with_its_words(stand_in, tmp_path):
    stand_in("echo 'sandbox_apply: Operation not permitted' >&2; exit 71")
    with pytest.raises(Unavailable, match=r"(?s)sandbox_apply.*do not nest"):
        SeatbeltSandbox(tmp_path).start()


def test_nothing_runs_after_a_profile_is_rejected(sandbox, stand_in):
    stand_in("echo 'data object length exceeds maximum' >&2; exit 65")
    with pytest.raises(PinfoldError, match="exceeds maximum") as raised:
        sandbox.apply(plan(rule("denyRead", "secret")))
    assert not isinstance(raised.value, Unavailable)
    with pytest.raises(PinfoldError, match="nothing runs"):
        sandbox.spawn(["true"], ENVIRON, "/", (0, 1, 2))


def test_loader_variables_reach_the_command_but_not_sandbox_exec():
    arguments, variables = seatbelt_sandbox.launch(
        "", ["tool"], {"DYLD_LIBRARY_PATH": "/p/lib"}, None
    )
    assert arguments[-2:] == ["DYLD_LIBRARY_PATH=/p/lib", "tool"]
    assert "DYLD_LIBRARY_PATH" not in variables


def test_a_file_stops_at_the_size_limit(sandbox, tmp_path):
    for size, fits in ((1000, True), (3000, False)):
        script = f"head -c {size} /dev/zero >{tmp_path}/file"
        command, output = start(sandbox, "sh", "-c", script, bounds=Bounds(file_bytes=2048))
        with output:
            assert (command.wait() == 0) == fits
    assert (tmp_path / "file").stat().st_size == 2048


def test_another_process_can_list_and_stop_a_job(sandbox):
    command, output = start(sandbox, "sh", "-c", "echo up; sleep 600; :", bounds=Bounds(job=7))
    with output:
        output.readline()
        table = GroupTable.at(json.loads(json.dumps(sandbox.processes().address())))
        (member,) = table.scan()
        usage = table.usage([member])
        assert member.job == 7 and usage.memory and "sleep 600" in str(usage.commands)
        assert table.signal(member, signal.SIGTERM)
        assert command.wait() == -signal.SIGTERM


def test_a_job_shows_the_ports_on_which_it_listens_and_no_others(sandbox):
    serve = (
        "import socket, signal; server = socket.create_server(('127.0.0.1', 0));"
        "client = socket.create_connection(server.getsockname());"
        "print(server.getsockname()[1], flush=True); signal.pause()"
    )
    command, output = start(sandbox, sys.executable, "-c", serve)
    with output, socket.create_server(("127.0.0.1", 0)):
        port, table = int(output.readline()), sandbox.processes()
        assert table.usage(table.scan()).ports == [port]
        command.signal(signal.SIGTERM)
        command.wait()
