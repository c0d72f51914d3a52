"""Accidents after which undo has the only copy, and what a program can see of undo."""

import os
import struct
import sys

import pytest

from tests.git.test_daily import out
from tests.support.live import Live, eventually
from tests.support.reduced import prepared
from tests.support.undoing import calls, redo, store, text, tree, undo, with_and_without_broker
from tests.support.world import linux_only
from tests.writes.held.test_holding import held

pytestmark = linux_only
ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
WATCHER = """
import ctypes, os, select, struct, sys
libc = ctypes.CDLL(None)
events = libc.inotify_init()
libc.inotify_add_watch(events, b"watched", 0x400 | 0x800)
os.system(sys.argv[1])
assert select.select([events], [], [], 0)[0]
print({0x400: "deleted", 0x800: "moved"}[struct.unpack_from("iI", os.read(events, 999))[1]])
"""


def kept_megabytes(world):
    return int(out(world, f"du -sm {store(world)}").split()[0])


def access_list(user):
    entries = ((0x01, 7, -1), (0x02, 5, user), (0x04, 5, -1), (0x10, 5, -1), (0x20, 0, -1))
    return b"\2\0\0\0" + b"".join(struct.pack("<HHi", *each) for each in entries)


def test_a_large_file_that_is_emptied_or_removed_is_kept_without_a_copy(world):
    world.host("for f in emptied removed; do echo $f >$f; fallocate -l 600M $f; done")
    world.path("emptied").chmod(0o640)
    inodes = [world.path(name).stat().st_ino for name in ("emptied", "removed")]
    with Live(world) as live:
        ran = live.run("echo oops >emptied; rm removed; stat -c '%a %s' emptied")
    assert ran.output.split() == ["640", "5"] and "pinfold undo --forget" in "".join(ran.notes)
    undo(world)
    assert [world.path(name).stat().st_ino for name in ("emptied", "removed")] == inodes
    assert out(world, "head -qn1 emptied removed").split() == ["emptied", "removed"]


def test_a_program_that_has_a_large_file_open_sees_it_emptied(world):
    world.host("echo old >log; fallocate -l 70M log")
    assert world.run("exec 3<log; echo new >log; head -c 9 <&3").stdout == "new\n"
    undo(world)
    assert out(world, "head -n1 log") == "old"


@pytest.mark.parametrize("then", [":", "rm log", "mv log log.1", ": >log", "echo x 1<>log"])
@pytest.mark.parametrize("is_one_call", [True, False])
def test_an_append_to_a_large_file_costs_no_copy(world, then, is_one_call):
    world.host("seq 1500000 >log")
    before = tree(world.project)
    with Live(world) as live:
        if is_one_call:
            assert not live.run(f"echo 1 >>log; echo 2 >>log; {then}").notes[1:]
        else:
            live.works("echo 1 >>log")
            live.works("echo 2 >>log")
            assert kept_megabytes(world) <= 1
            live.works(then)
    after = tree(world.project)
    for _ in range(2):
        undo(world, "--session")
        assert tree(world.project) == before
        redo(world)
        assert tree(world.project) == after


def test_a_truncation_through_a_descriptor_for_appending_is_kept_or_told(world):
    world.host("seq 1500000 >large; seq 9 >small")
    with Live(world) as live:
        ran = live.run("""perl -e 'open F, ">>$_" and truncate F, 0 for "large", "small"'""")
    assert "1 file that a command changed or removed could not be kept" in "".join(ran.notes)
    assert "large" in undo(world, status=1) and text(world, "small").startswith("1\n")


def test_a_failed_rename_does_not_spoil_what_is_kept(world):
    world.host("seq 400000 >a; mkdir d")
    before = tree(world.project)
    world.run("""mv a b; perl -e 'rename "d", "b"'; echo replaced >b""")
    undo(world)
    assert tree(world.project) == before


def test_a_failed_removal_leaves_later_writes_as_they_are(world):
    world.host("seq 400000 >a; echo old >b")
    before = tree(world.project)
    assert world.run("rmdir a 2>&-; echo new >>b; echo x 1<>a; cat b").stdout == "old\nnew\n"
    undo(world)
    assert tree(world.project) == before


def test_a_write_in_the_middle_after_an_append_is_kept_in_a_full_store(world):
    world.settings("user", {"pinfold": {"undo": {"maxMB": 1}}})
    world.host("seq 100000 >log")
    before = tree(world.project)
    world.run("echo 1 >>log; echo x | dd of=log bs=300k seek=1 conv=notrunc")
    for script in ("head -c 900k /dev/zero >scratch", "rm scratch", "touch later"):
        world.run(script)
    undo(world, "log")
    assert tree(world.project)["log"] == before["log"]


@with_and_without_broker
def test_a_sparse_file_stays_sparse(world, broker):
    world.host("truncate -s 5G disk; echo data | dd of=disk bs=1M seek=900 conv=notrunc")
    world.run("echo junk 1<>disk")
    undo(world)
    found = world.path("disk").stat()
    assert found.st_size == 5 << 30 and found.st_blocks < 2048 and kept_megabytes(world) < 3
    ends = "head -c4 disk | tr '\\0' z; dd if=disk bs=4 skip=$((900 << 18)) count=1 status=none"
    assert out(world, ends) == "zzzzdata"


def test_access_lists_and_other_attributes_come_back(world):
    world.host("mkdir d; echo 1 | tee d/removed written stripped plain")
    named = {"d": DEFAULT, "d/removed": ACCESS, "written": ACCESS, "stripped": ACCESS}
    try:
        for name, kind in named.items():
            os.setxattr(world.path(name), kind, access_list(4321))
            os.setxattr(world.path(name), "user.note", b"mine")
    except OSError:
        pytest.skip("this file system has no access lists")
    code = f"os.removexattr('stripped', '{ACCESS}'); os.setxattr('plain', 'user.new', b'1')"
    world.run(f'rm -r d; echo 2 >written; python3 -c "import os; {code}"')
    for _ in range(2):
        undo(world)
        for name, kind in named.items():
            assert os.getxattr(world.path(name), kind) == access_list(4321), name
            assert os.getxattr(world.path(name), "user.note") == b"mine", name
        assert "user.new" not in os.listxattr(world.path("plain"))
        redo(world)
        assert ACCESS not in os.listxattr(world.path("stripped"))
        assert os.getxattr(world.path("plain"), "user.new") == b"1"


@pytest.mark.parametrize(
    ("size", "change", "event"),
    [("2", "sed -i s/1/2/", "deleted"), ("2", "rm", "deleted"), ("2M", "rm", "moved")],
)
def test_a_watcher_sees_its_file_go(world, size, change, event):
    world.host(f"echo 1 >watched; truncate -s {size} watched")
    world.write("watch.py", WATCHER)
    assert world.run(f"{sys.executable} watch.py '{change} watched'").stdout.strip() == event
    undo(world)
    assert text(world, "watched").startswith("1\n")


def test_an_undo_that_met_a_full_disk_is_repeated_by_the_next(world):
    script = """
        head -c 3M /dev/urandom | tee copy >data/set
        pinfold run -- touch wanted; pinfold run -- rm data/set
        head -c 3M /dev/zero >data/other; pinfold undo --yes || rm data/other
        pinfold undo --yes; cmp copy data/set; test -e wanted
    """
    world.path("data").mkdir()
    done = world.call([*prepared("mount -t tmpfs -o size=4m t data"), "sh", "-ec", script])
    assert done.returncode == 0 and "No space" in done.stdout, done.stdout


def test_undo_drops_a_held_removal_and_reverses_an_accept(world):
    world.host("echo KEY | tee .env .envrc; mkdir .vscode; echo mine >.vscode/a")
    before = tree(world.project)
    script = "git clean -qfdx; mkdir -p .idea/x; echo 1 | tee .idea/x/a .mcp.json"
    world.run(script)
    assert ".env" in held(world)
    undo(world)
    assert not held(world) and tree(world.project) == before and not calls(world)
    world.run(f"{script}; git config core.pager cat")
    config = text(world, ".git/config")
    assert world.pinfold("accept", "--yes").returncode == 0
    accepted = tree(world.project)
    assert ".env" not in accepted and ".idea/x/a" in accepted
    assert "pinfold accept" in undo(world)
    assert tree(world.project) == before and text(world, ".git/config") == config
    redo(world)
    assert tree(world.project) == accepted


def test_an_edit_soon_after_a_large_calls_write_is_the_users(world):
    world.host("mkdir d; for n in $(seq 1500); do echo old >d/$n; done")
    with Live(world) as live:
        live.works(
            "(for n in $(seq 1500); do echo new >d/$n; done\n"
            "until [ -e saved ]; do echo busy >>log; done) >/dev/null 2>&1 &"
        )
        (journal,) = eventually(lambda: [*(store(world) / "open").iterdir()])
        eventually(lambda: journal.read_bytes().count(b"\0after ") >= 1500)
        world.host("echo mine >d/1500; touch saved")
    assert "d/1500: it has been changed since" in undo(world, status=1)
    assert out(world, "cat d/1499 d/1500").split() == ["old", "mine"]
