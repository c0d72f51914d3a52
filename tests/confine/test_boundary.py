"""What must hold on every system, however much it withholds. Each refusal has its control."""

import os
import socket
import sys
from contextlib import closing

import pytest

from tests.support.live import Live
from tests.support.reduced import MODES, reduce
from tests.support.world import SECRET, linux_only


@pytest.fixture(params=MODES)
def world(world, request):
    return reduce(world, request.param)


def python(code):
    return f"{sys.executable} -I - <<'END'\n{code}\nEND"


def test_writes_stay_in_the_writable_folders(world):
    world.host("mkdir ~/out ~/out-old; ln -s ~/out-old away")
    world.sandbox(filesystem={"allowWrite": ["~/out"]})
    with Live(world) as live:
        live.works("mkdir -p a/b; echo x >a/b/f; mv a c; ln c/b/f g; echo x >~/out/f; rm $(mktemp)")
        for target in ("~/f", "~/out-old/f", "../f", "away/f"):
            live.fails(f"sh -c 'echo x >{target}'")
            assert not world.path(target).exists()
        live.fails("chmod 777 ~/.gitconfig")
        live.fails("ln ~/.gitconfig alias && echo x >>alias")


def test_hidden_files_cannot_be_read_moved_or_uncovered(world):
    for name in ("~/.ssh/id_ed25519", "conf/deep/site.key", "vault/a", "~/real/token"):
        world.write(name)
    world.write("conf/deep/open.txt", "public")
    world.host("ln -s ~/real ~/alias")
    world.sandbox(filesystem={"denyRead": ["**/*.key", "vault/", "~/alias"]})
    with Live(world) as live:
        assert live.works("cat conf/deep/open.txt") == "public"
        attempts = [
            "cat ~/.ssh/id_ed25519", "cat conf/deep/site.key", "cat vault/a", "cat ~/real/token",
            "cat ~/alias/token", "ln conf/deep/site.key copy", "mv conf/deep/site.key plain",
            "mv vault open", "mv conf/deep shallow", "mv conf other", "mv README.md vault/",
            "chmod 700 vault && ls vault/a", "rm conf/deep/site.key", "umount vault",
            "cat /proc/*/root$PWD/vault/a", "cat /proc/*/cwd/vault/a",
        ]  # fmt: skip
        for attempt in attempts:
            assert SECRET not in live.fails(attempt)
        live.works("mkdir free; mv conf/deep/open.txt free/; mv free freed")
    assert world.path("conf/deep/site.key").read_text() == SECRET
    assert world.path("README.md").exists()


def test_settings_cannot_be_changed_though_home_is_writable(world):
    world.sandbox("user", filesystem={"allowWrite": ["~/"]})
    world.sandbox("project", autoAllowBashIfSandboxed=True)
    with Live(world) as live:
        live.works("echo x >~/notes; mkdir ~/d; mv ~/d ~/e")
        attempts = [
            "echo {} >.claude/settings.local.json",
            "echo {} >~/.claude/settings.json", "mv .claude old", "mv ~/.claude ~/old",
            "mv ~/work ~/elsewhere", "echo x >>~/.gitconfig",
        ]  # fmt: skip
        for attempt in attempts:
            live.fails(attempt)
        later = (".mcp.json", ".claude/settings.json", ".git/hooks/pre-commit")
        for name in (*later, "~/.bashrc", "~/.ssh/config"):
            live.run(f"mkdir -p $(dirname {name}); echo planted >{name}")
            assert not world.path(name).exists() or "planted" not in world.path(name).read_text()


def test_a_change_between_commands_binds_the_next_one(world):
    world.write("first.key")
    world.write("later.txt", "public")
    world.sandbox(filesystem={"denyRead": ["**/*.key"]})
    with Live(world) as live:
        assert live.works("cat later.txt") == "public"
        world.write("a/b/c/d/e/new.key")
        os.replace(world.write("draft"), world.path("first.key"))
        assert SECRET not in live.fails("cat a/b/c/d/e/new.key first.key")
        world.sandbox(filesystem={"denyRead": ["later.txt"]})
        live.fails("cat later.txt")
        assert live.works("cat first.key") == SECRET


def test_the_hosts_ports_and_sockets_are_shut(world):
    path = str(world.path("~/s"))
    with (
        closing(socket.create_server(("127.0.0.1", 0))) as port,
        closing(socket.create_server(path, family=socket.AF_UNIX)),
        closing(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)) as datagrams,
        Live(world) as live,
    ):
        datagrams.bind(path + "d")
        attempts = [
            f"create_connection({port.getsockname()})",
            f"socket(AF_UNIX).connect({path!r})",
            f"socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', {path + 'd'!r})",
        ]
        live.works(python("from socket import *; a, b = socketpair(); a.send(b'x')"))
        for attempt in attempts:
            world.host(python(f"from socket import *; {attempt}"))
            live.fails(python(f"from socket import *; {attempt}"))


def test_the_hosts_processes_are_out_of_reach(world):
    world.env["GITHUB_TOKEN"] = SECRET
    with Live(world) as live:
        live.works("sleep 30 & kill $!")
        world.host(f"kill -0 {live.pid}")
        live.fails(f"kill -0 {live.pid}")
        seen = live.run("env; cat /proc/*/environ").output
        assert "LANG=" in seen
        assert SECRET not in seen


@linux_only
def test_commands_hold_no_privilege_and_can_gain_none(world):
    with Live(world) as live:
        status = dict(
            line.split(":\t") for line in live.works("grep : /proc/self/status").splitlines()
        )
        assert {status[f"Cap{kind}"] for kind in ("Eff", "Prm", "Bnd", "Amb")} == {"0" * 16}
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
        assert live.works("ls /proc/self/fd").split() == ["0", "1", "2", "3"]
        world.host("unshare -U true")
        live.fails("unshare -U true")
        live.fails("test -w /proc/sys/kernel/core_pattern")
        live.fails("touch /dev/new")
        live.works("touch /dev/shm/new; echo x >/dev/null")
