"""The copies keep to their limit, and neither a kill nor a full disk loses one."""

import json
import os
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from tests.support.live import Live, descendants, eventually, running
from tests.support.reduced import prepared
from tests.support.undoing import calls, store, text, tree, undo
from tests.support.world import PINFOLD, linux_only

pytestmark = linux_only  # APFS has reflinks.


def copied(world):
    return sum(path.stat().st_size for path in (store(world) / "shadow/copies").iterdir())


def test_what_git_cannot_restore_comes_first_and_the_rest_is_named(world):
    world.settings("user", {"pinfold": {"undo": {"maxMB": 2}}})
    world.host(
        "mkdir node_modules\n"
        "for f in a-tracked node_modules/lib z-mine; do yes $f | head -c 900k >$f; done\n"
        "touch -d yesterday a-tracked; git add a-tracked; git commit -qm large"
    )
    with Live(world) as live:
        live.works("true")
        assert "leaves out 1 file (1 MB)" in (said := live.told()) and "node_modules/lib" in said
        world.host("yes later | head -c 900k >later")
        live.works("true")
        assert "a-tracked" in live.told() and copied(world) <= 2 << 20
        live.works("rm a-tracked z-mine later")
        assert "1 file that a command changed or removed could not be kept" in live.told()
    assert "a-tracked: a copy would have passed" in undo(world, status=1)
    assert text(world, "z-mine").startswith("z-mine") and text(world, "later").startswith("later")


def test_a_file_with_no_copy_is_renamed_back_but_never_passed_off_as_restored(world):
    world.settings("user", {"pinfold": {"undo": {"maxMB": 1}}})
    world.host("head -c 2M /dev/zero >large")
    world.run("mv large moved")
    undo(world)
    assert world.path("large").stat().st_size == 2 << 20 and not world.path("moved").exists()
    world.run("echo junk 1<>large")
    assert "large: a copy would have passed" in undo(world, status=1)


def test_a_later_session_reuses_the_copies_and_drops_the_outdated(world):
    def inodes():
        return {p.read_bytes(): p.stat().st_ino for p in (store(world) / "shadow/copies").iterdir()}

    with Live(world) as idle:
        idle.works("true")
        world.write("file", "first")
        world.run("true")
        before = inodes()
        world.write("file", "second")
        world.run("true")
        after = inodes()
    assert after[b"hello\n"] == before[b"hello\n"] and b"second" in after and b"first" not in after
    assert world.pinfold("undo", "--forget", "--yes").returncode == 0
    assert not (store(world) / "shadow").exists()


def test_the_start_line_says_that_undo_is_ready(host):
    def hear(name):
        event = {"hook_event_name": name, "cwd": str(host.world.project), "source": "startup"}
        return json.dumps(host.reply(event))

    said = hear("SessionStart")
    if "Undo is ready" not in said:
        assert "first copy" in said
        eventually(lambda: "undo is ready" in hear("Stop"))
    assert copied(host.world)


@pytest.mark.parametrize("then", ["undo", "another session"])
def test_a_call_whose_session_is_killed_is_undone_as_far_as_it_got(world, then):
    world.host("mkdir data; seq 99 >data/a; echo mine >notes; mkdir later")
    world.write("~/download/paper", "mine")
    world.write("later/old", "mine")
    before = tree(world.path("data"))
    with Live(world) as live:
        live.works("true")
        script = "sleep 1; mv later/old new; rm -r data; echo junk >notes; touch done; sleep 300"
        print(json.dumps(["run", script]), file=live.process.stdin, flush=True)
        eventually(world.path("done").exists)
        inside = descendants(live.pid)
        os.kill(live.pid, signal.SIGKILL)
    eventually(lambda: not any(map(running, inside)))
    killed = world.path("done").stat().st_ctime
    eventually(lambda: world.write("later/draft").stat().st_ctime > killed + 2)
    world.host("mv ~/download later")  # The file in it keeps its time from before the call.
    if then == "another session":
        world.run("true")
    assert "later/draft: it is uncertain" in undo(world)
    if not world.path("data").exists():  # On a loaded machine, the last heartbeat may be old.
        undo(world, "data", "notes")
    assert tree(world.path("data")) == before and text(world, "notes") == "mine\n"
    assert world.path("later/draft").exists() and world.path("later/download/paper").exists()
    assert world.path("later/old").exists() or world.path("new").exists()


@pytest.mark.parametrize("count", [1, 2500], ids=["within-the-reserve", "beyond-it"])
def test_a_full_disk_loses_nothing_that_was_kept(world, count):
    world.host(f"mkdir data; cd data; for n in $(seq {count}); do echo $n >{'x' * 100}$n; done")
    before = tree(world.project)
    store(world).mkdir(parents=True)
    world.wrapper = prepared(f"mount -t tmpfs -o size=32m t {store(world)}")
    with Live(world) as live:
        live.works("true")
        disk = Path(f"/proc/{live.pid}/root{store(world)}")
        with pytest.raises(OSError), open(disk / "filler", "wb", buffering=0) as filler:
            while True:
                filler.write(bytes(1 << 20))
        live.works("rm -r data; echo junk >README.md")
        assert ("could not all be recorded" in live.told()) == (count > 1)
        (disk / "filler").unlink()
        live.works("true")
        shutil.copytree(disk, store(world), dirs_exist_ok=True)
    world.wrapper = []
    undo(world, "--session")
    assert tree(world.project) == before


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("mkfs.btrfs"), reason="needs root, btrfs")
@pytest.mark.parametrize("broker", [True, False])
def test_with_reflinks_a_file_beyond_every_limit_is_kept_and_takes_no_space(world, broker):
    world.settings("user", {"pinfold": {"broker": broker, "undo": {"maxMB": 1}}})
    world.host(
        "truncate -s 160M ../../../disk; mkfs.btrfs -qM ../../../disk; mv ~ ~/../first; mkdir ~"
    )
    mount = ["unshare", "-m", "sh", "-ec", 'mount -o loop ~/../disk ~; exec "$@"', "-"]
    if world.call([*mount, "true"], cwd="/").returncode:
        pytest.skip("this machine cannot mount btrfs")
    pinfold = shlex.join(PINFOLD)
    script = f"""
        cp -a ~/../first/. ~; cd ~/work/app
        head -c 90M /dev/urandom >large; cksum large README.md >~/before
        {pinfold} run -- sh -c 'echo junk 1<>large; rm README.md'
        ! cksum large README.md 2>&1 | cmp -s - ~/before || exit 3
        {pinfold} undo --yes; cksum large README.md | cmp - ~/before
    """
    done = world.call([*mount, "sh", "-ec", script], cwd="/")
    assert done.returncode == 0 and "leaves out" not in done.stdout, done.stdout


def test_attributes_come_back(world):
    file = world.write("file", "mine")
    os.setxattr(file, "user.tag", b"mine")
    world.run("python -c \"import os; os.setxattr('README.md', 'user.tag', b'x')\"; rm file")
    assert calls(world)[0]["files"] == ["README.md", "file"]
    undo(world)
    assert os.getxattr(file, "user.tag") == b"mine" and not os.listxattr(world.path("README.md"))
