"""A mount that hangs or has lost its server, and a disk that is full."""

import os
import sys
import time
from pathlib import Path

import pytest

from tests.support.claude_stand_in import StandIn, data_folder
from tests.support.live import Live, eventually
from tests.support.reduced import prepared
from tests.support.world import linux_only

pytestmark = linux_only
SERVER = Path(__file__).parents[1] / "support/fuse_server.py"


def with_fuse(world, state, *names):
    """Returns the file that steers the server."""
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("needs /dev/fuse")
    for name in names:
        world.path(name).mkdir(parents=True)
    file = world.write(world.base / "fuse-state", state)
    folders = map(world.path, names)
    world.wrapper = prepared(":", then=(sys.executable, "-I", SERVER, file, *folders, "--"))
    return file


def test_a_mount_that_works_is_searched_and_stays_open(world):
    with_fuse(world, "works", "remote")
    world.sandbox(filesystem={"denyRead": ["**/*.key"]})
    output = world.run("ls remote; cat remote/a.key").stdout
    assert output.startswith("a.key\n") and "Permission denied" in output
    assert "is shut" not in output


@pytest.mark.parametrize(
    ("state", "cause"), [("hangs", "the mount does not answer"), ("dead", "is not connected")]
)
def test_mounts_that_are_down_are_shut_and_reported_and_the_rest_works(world, state, cause):
    names = ("remote", "~/opened", "~/vault", "~/matched", "~/unnamed")
    with_fuse(world, state, *names)
    world.host("ln -s vault/aws ~/.aws; ln -s ~/vault/env .env; git remote add o ~/vault/repo")
    denials = ["**/*.key", "~/vault/a/b", "~/match*"]
    world.sandbox(filesystem={"allowWrite": ["~/opened"], "denyRead": denials})
    world.env["PATH"] += f":{world.path('~/unnamed/bin')}"
    done = world.run("echo hi >made; touch remote/a ~/opened/a ~/vault/a ~/matched/a")
    assert world.path("made").read_text() == "hi\n"
    assert done.stdout.count("touch: cannot touch") == 4
    for name in names[:4]:
        (line,) = (
            line for line in done.stdout.splitlines() if f"{world.path(name)} is shut" in line
        )
        assert cause in line


def test_a_mount_that_is_down_refuses_the_file_tools_until_it_is_back(world):
    state = with_fuse(world, "hangs", "remote")
    world.sandbox(filesystem={"denyRead": ["**/*.key"]})
    with Live(world) as live:
        assert not live.may("read", "remote/other")
        live.fails("cat remote/a.key")
        state.write_text("works")
        eventually(lambda: live.may("read", "remote/other"))
        assert live.works("ls remote") == "a.key\n"
        live.fails("cat remote/a.key")


def test_a_mount_that_begins_to_hang_between_commands_is_shut(world):
    state = with_fuse(world, "works", "remote")
    with Live(world) as live:
        assert live.works("ls remote") == "a.key\n"
        state.write_text("hangs")
        time.sleep(0.5)  # for the last answer to lapse
        live.fails("touch remote/a")
        assert "remote is shut" in "".join(live.ask("problems"))


def test_the_hooks_answer_beside_a_mount_that_hangs(enabled):
    enabled.sandbox(filesystem={"denyRead": ["remote/a/b", "**/*.key"]})
    with_fuse(enabled, "hangs", "remote")
    # One gate, whose supervisor would lose the server with it.
    with StandIn(enabled, enabled.wrapper) as host:
        assert host.decision("Read", file_path=str(enabled.path("README.md"))) != "deny"


def filled(folder, room):
    """A prefix that puts `folder` on a disk of its own, with `room` pages left."""
    folder.mkdir(parents=True, exist_ok=True)
    return prepared(
        f"mount -t tmpfs -o size=1m full {folder}; "
        f"head -c {(1 << 20) - room * os.sysconf('SC_PAGE_SIZE')} /dev/zero >{folder}/ballast"
    )


@pytest.mark.parametrize("room", [0, 1, 2])
def test_a_full_disk_is_named_by_its_folder(world, room):
    world.wrapper = filled(data_folder(world), room)
    done = world.pinfold("run", "--", "touch", "ran")
    assert f"the disk that holds {data_folder(world)}" in done.stdout
    assert not world.path("ran").exists()
    world.wrapper = filled(data_folder(world), 100)
    assert world.run("true").stdout == ""


def test_the_hooks_name_a_full_disk(enabled):
    sessions = data_folder(enabled) / "private/sessions"
    with StandIn(enabled, filled(sessions, 0)) as host:
        done = host.gate(host.event("Bash", command="true"))
    assert done.returncode == 2
    assert f"the disk that holds {sessions}" in done.stderr
