import json
import os
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE, Popen

import pytest

from sandbox_core.claude import wire
from sandbox_core.claude.entry.socket_caller import SocketCaller
from sandbox_core.claude.supervisor import fifos
from sandbox_core.claude.supervisor.session_folder import tell_sessions
from sandbox_core.host.place import Place
from tests.support.claude import CHECKOUT
from tests.support.claude_stand_in import eventually, install_python, supervisor_of


def write_outside(host, **options):
    return host.decision("Write", file_path=str(host.world.home / "x"), content="", **options)


def slot_folder(host):
    (folder,) = host.folder.glob("slots-*")
    eventually(lambda: not list(folder.glob("*.claim")))
    return folder


def without_python(host):
    """Once the supervisor is up, only the FIFOs can then bring an answer."""
    assert write_outside(host) == "deny"
    slot_folder(host)
    install_python(host.world, "/nowhere")


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_running_supervisor_is_asked_without_python(host, shell):
    without_python(host)
    assert write_outside(host, shell=shutil.which(shell)) == "deny"
    large = "é\\n%s'" * 200_000
    path = str(host.world.path("large"))
    assert host.decision("Write", shutil.which(shell), file_path=path, content=large) != "deny"


def test_a_gate_that_reaches_nobody_blocks(host):
    without_python(host)
    host.kill_supervisor()
    done = host.gate(host.event("Read", file_path="/etc/hosts"))
    assert (done.returncode, done.stdout) == (2, "")
    assert "install.sh" in done.stderr


def test_a_gate_whose_supervisor_is_killed_during_the_call_blocks(host):
    without_python(host)
    argv = ["/bin/sh", CHECKOUT / "hooks/gate"]
    gate = Popen(argv, env=host.env, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    gate.stdin.write(b" " * 1_000_000)  # No pipe holds as much, so the gate is sending it by now.
    host.kill_supervisor()
    output, errors = gate.communicate(timeout=60)
    assert (gate.returncode, output) == (2, b"")
    assert b"killed during this call" in errors


def test_many_gates_at_once_get_one_supervisor_and_their_own_answers(host):
    def refusal(number):
        path = f"{host.world.home}/file-{number}-"
        return host.gate(host.event("Write", file_path=path, content="")).stdout

    with ThreadPoolExecutor(24) as pool:
        replies = list(pool.map(refusal, range(72)))
    assert all(f"file-{number}-" in reply for number, reply in enumerate(replies))
    assert len(list(host.folder.glob("slots-*"))) == 1


def test_slots_claimed_by_killed_gates_come_back(host):
    write_outside(host)
    folder = slot_folder(host)
    for number in range(fifos.COUNT):
        (folder / f"{number}.claim").touch()
        os.utime(folder / f"{number}.claim", (0, 0))
    assert write_outside(host) == "deny"
    assert not list(folder.glob("*.claim"))


@pytest.mark.parametrize(
    ("event", "reason"),
    [("{", "not an event"), ("[]", "not an event"), ("x" * (wire.MAX_BYTES + 1), "16 MiB")],
    ids=["cut short", "no object", "oversized"],
)
def test_a_bad_event_blocks_and_harms_nothing(host, event, reason):
    write_outside(host)
    supervisor = supervisor_of(host.folder)
    done = host.gate(event)
    assert (done.returncode, done.stdout) == (2, "")
    assert reason in done.stderr
    assert write_outside(host) == "deny"
    assert supervisor_of(host.folder) == supervisor


def test_the_socket_takes_no_request_without_the_key(host, monkeypatch):
    write_outside(host)
    monkeypatch.chdir(host.folder)
    event = json.dumps(host.event("Read", file_path="/etc/hosts"))
    for key, answer in [("0" * 32, b"refused"), ((host.folder / "key").read_text(), b"reply")]:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect("socket")
            channel = SocketCaller(connection)
            channel.send("hook", key.strip(), "", "", "", event)
            assert channel.request()[0] == answer


def test_a_stalled_request_is_given_up(monkeypatch, tmp_path):
    monkeypatch.setattr(wire, "STALL_SECONDS", 0.05)
    ours, theirs = socket.socketpair()
    with ours, theirs, pytest.raises(wire.BadMessage, match="to arrive"):
        theirs.send(wire.encode(b"hook")[:-1])
        SocketCaller(ours).request()

    fifos.Slot(tmp_path, 0, lambda *_: b"answer").start()
    eventually(lambda: not (tmp_path / "0.claim").exists())
    with open(tmp_path / "0.out", "rb") as reply, open(tmp_path / "0.in", "wb", 0) as request:
        request.write(wire.encode(b"hook")[:-1])
        assert reply.read() == b""


def test_the_terminal_reaches_live_sessions_of_its_project_only(host):
    world = host.world
    place, event = Place.find(world.project, world.env), host.event("Read", file_path="/etc/hosts")
    assert tell_sessions(place, event) == []
    write_outside(host)
    assert len(tell_sessions(place, event)) == 1
    assert tell_sessions(Place.find(world.home, world.env), event) == []
    host.kill_supervisor()
    assert tell_sessions(place, event) == []
