"""The file server, run in a real sandbox, through a mount that only the test can reach."""

import errno
import fcntl
import mmap
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from ctypes.util import find_library
from pathlib import Path

import pytest

from tests.support.live import Live, eventually
from tests.support.world import SECRET

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() or not find_library("fuse3"),
    reason="needs Linux, libfuse 3, and root to mount",
)
MOUNT = """
import ctypes, os, sys
fd = os.open("/dev/fuse", os.O_RDWR)
options = b"fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other" % fd
assert ctypes.CDLL(None).mount(b"test", sys.argv[1].encode(), b"fuse.test", 6, options) == 0
print(fd, flush=True)
sys.stdin.read()
"""
LOCK = """
import fcntl, sys
file = open(sys.argv[1], "r+")
print("open", flush=True)
fcntl.{}(file, fcntl.LOCK_EX | {})
"""
SQLITE = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=0)
for line in sys.stdin:
    try:
        print(*(row[0] for row in database.execute(line)), flush=True)
    except sqlite3.OperationalError:
        print("refused", flush=True)
"""


@pytest.fixture
def live(world):
    world.write("secrets/prod.yml")
    world.sandbox(filesystem={"denyRead": ["./secrets", "./*.key"]})
    with Live(world) as session:
        yield session


@pytest.fixture
def shown(world, live):
    """The project, as the server shows it."""
    (folder := world.base / "mount").mkdir()
    argv = ["unshare", "-m", sys.executable, "-c", MOUNT, folder]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        server = [sys.executable, "-I", "-m", "sandbox_core.containers.files", "0"]
        live.ask("start_reading", server, holder.pid, int(holder.stdout.readline()))
        yield Path(f"/proc/{holder.pid}/root{folder}{world.project}")


def inside(shown):
    """Runs in the mount's namespace, since git, SQLite and the shell ask for a folder's path."""
    _, _, pid, _, *rest = shown.parts
    return ["nsenter", "-m", "-t", pid, "env", "-C", Path("/", *rest)]


def sh(shown, script, user=0):
    argv = inside(shown)
    argv += ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", "sh", "-ec", script]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done
    return done.stdout


def is_refused(action):
    try:
        action()
    except OSError as error:
        return error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)
    return False


def test_everyday_calls_give_what_they_give_on_the_disk(world, shown):
    script = r"""mkdir {0}; cd {0}; umask 027; mkdir -p a/b; seq 100000 > a/b/big
        ln a/b/big hard; echo last >> hard; ln -s b/big a/soft; mv a moved; truncate -s 9 cut
        printf '#!/bin/sh\necho ran\n' > run; chmod +x run; ./run
        mkfifo pipe; fallocate -l 5000 room; touch "$(printf 'odd\377\n')"
        mkdir many; (cd many; seq 700 | xargs touch; ls | wc -l); rm -r many
        touch -d @5 cut; touch -a cut; touch -h -d @7 moved/soft; stat -c %Y cut moved/soft
        echo new > other; mv -n other cut || true; cksum moved/soft cut
        git init -q repo; cd repo; git config user.name a; git config user.email a@b
        echo x > f; git add f; git commit -qm x; git fsck; git status --short; cd ..
        find . -name repo -prune -o ! -type d -printf '%p %y %m %n %s %l\n' | cat -v |
            LC_ALL=C sort"""
    assert sh(shown, script.format("served")) == world.host(script.format("plain")).stdout
    assert world.path("served/hard").read_bytes() == world.path("plain/hard").read_bytes()


def test_hidden_files_are_hidden_even_after_they_were_read(world, live, shown):
    assert not (shown / "secrets/prod.yml").is_file()
    world.write("late.txt")
    assert (shown / "late.txt").read_text() == SECRET
    world.write("new.key")
    world.sandbox(filesystem={"denyRead": ["./secrets", "./*.key", "./late.txt"]})
    live.works("true")
    assert is_refused((shown / "late.txt").read_text)
    assert is_refused((shown / "new.key").read_text)


def test_protected_writes_are_held_or_refused(world, shown):
    (shown / "plain.json").write_text("{}")
    (shown / ".mcp.json").write_text("planted")
    assert (shown / ".mcp.json").read_text() == "planted"
    assert world.path("plain.json").read_text() == "{}"
    world.host("! grep -s planted .mcp.json")
    assert is_refused(lambda: (shown / ".claude/settings.local.json").write_text("{}"))
    assert is_refused(lambda: (shown / "../../planted").write_text(""))
    with pytest.raises(OSError):
        (shown / ".git").rename(shown / "moved")
    assert world.path(".git/HEAD").exists()


def test_an_edit_from_outside_shows_at_the_next_open(world, shown):
    for text in ("first", "other", "a longer one", "x"):
        world.write("file", text)
        with open(shown / "file") as file:
            assert (os.fstat(file.fileno()).st_size, file.read()) == (len(text), text)
    world.path("file").unlink()
    (shown / "file").write_text("made again")
    assert world.path("file").read_text() == "made again"
    world.host("rm file; mkdir file; touch file/inner")
    eventually((shown / "file/inner").exists)


def test_an_edit_from_outside_shows_in_a_file_that_is_open(world, shown):
    world.write("file", "first")
    with open(shown / "file", "rb", buffering=0) as file:
        assert file.read() == b"first"
        world.write("file", "other")
        eventually(lambda: os.pread(file.fileno(), 9, 0) == b"other")


def test_a_write_shows_at_once_to_a_reader_on_the_same_side(shown):
    (shown / "file").write_text("first")
    with open(shown / "file", "rb", buffering=0) as reader:
        writer = os.open(shown / "file", os.O_WRONLY)
        with open(writer, "wb", buffering=0), mmap.mmap(reader.fileno(), 0, prot=1) as mapped:
            for text in (b"other", b"third"):
                os.pwrite(writer, text, 0)
                assert (mapped[:], os.pread(reader.fileno(), 9, 0)) == (text, text)


def test_a_replaced_file_keeps_its_content_for_whoever_has_it_open(world, shown):
    world.write("file", "old" * 5000)
    with open(shown / "file") as old:
        world.host("echo new > next; mv next file")
        with open(shown / "file") as new:
            assert (old.read(), new.read()) == ("old" * 5000, "new\n")


def test_a_removed_file_stays_usable_and_leaves_no_name(world, shown):
    (shown / "folder").mkdir()
    with open(shown / "folder/file", "w+b", buffering=0) as file:
        (shown / "folder/file").unlink()
        (shown / "folder").rmdir()
        file.write(b"still here")
        file.truncate(5)
        os.fchmod(file.fileno(), 0o600)
        found = os.fstat(file.fileno())
        assert (found.st_size, found.st_nlink, found.st_mode & 0o777) == (5, 0, 0o600)
        assert Path(f"/proc/self/fd/{file.fileno()}").read_text() == "still"
    assert not world.path("folder").exists()


def test_an_open_file_stays_usable_when_a_file_takes_its_folders_name(world, shown):
    world.write("folder/file", "content")
    with open(shown / "folder/file", "r+") as file:
        world.host("mv folder moved; touch folder")
        os.fchmod(file.fileno(), 0o600)
        file.truncate(3)
    assert world.path("moved/file").read_text() == "con"


def test_a_walk_does_not_go_on_in_a_folder_that_took_the_open_ones_name(world, shown):
    world.host("mkdir dist; touch dist/one dist/two")
    with ExitStack() as stack:
        stack.callback(os.close, folder := os.open(shown / "dist", os.O_RDONLY))
        os.unlink("one", dir_fd=folder)
        world.host("mv dist old; mkdir dist; echo new > dist/two")
        with pytest.raises(OSError, match="Stale"):
            os.unlink("two", dir_fd=folder)
        assert (shown / "dist/two").read_text() == "new\n"
        (shown / "dist/two").unlink()
    assert os.listdir(world.path("dist")) == []


@pytest.mark.parametrize("name", [".vscode", ".claude/commands", ".git/hooks"])
def test_an_open_folder_stays_usable_while_its_files_are_held(shown, name):
    (shown / name).mkdir(exist_ok=True)
    with ExitStack() as stack:
        stack.callback(os.close, folder := os.open(shown / name, os.O_RDONLY))
        for file in ("one", "two"):
            os.close(os.open(file, os.O_WRONLY | os.O_CREAT, dir_fd=folder))
        assert {"one", "two"} <= {*os.listdir(shown / name)}


def test_a_write_goes_to_the_link_that_was_named(world, shown):
    world.write("~/cache/package", "shared")
    world.host("ln ~/cache/package one; ln ~/cache/package two")
    assert (shown / "one").stat().st_ino == (shown / "two").stat().st_ino
    (shown / "one").write_text("changed")
    assert [(shown / name).read_text() for name in ("one", "two")] == ["changed", "shared"]
    assert world.path("~/cache/package").read_text() == "shared"


def test_appends_and_mappings_land_in_the_right_place(world, shown):
    with open(shown / "log", "a+b", buffering=0) as file:
        file.write(b"one ")
        world.host("printf 'two ' >> log")
        file.write(b"three")
        assert world.path("log").read_text() == "one two three"
        with mmap.mmap(file.fileno(), 0) as mapped:
            mapped[:3] = b"ONE"
            mapped.flush()
    assert world.path("log").read_text() == "ONE two three"


@pytest.mark.parametrize("call", ["lockf", "flock"])
def test_locks_hold_between_both_sides_and_a_wait_can_be_ended(world, shown, call):
    def locker(path, flags):
        argv = [sys.executable, "-c", LOCK.format(call, flags), path]
        return subprocess.Popen(argv, stdout=subprocess.PIPE)

    def is_free(path):
        return locker(path, fcntl.LOCK_NB).wait() == 0

    def waiter():
        process = locker(shown / "db", 0)
        assert process.stdout.readline() == b"open\n"
        return process

    real = world.write("db")
    with open(shown / "db", "r+") as file:
        getattr(fcntl, call)(file, fcntl.LOCK_EX)
        assert not is_free(real) and not is_free(shown / "db")
    eventually(lambda: is_free(real))
    with ExitStack() as held:
        getattr(fcntl, call)(held.enter_context(open(real, "r+")), fcntl.LOCK_EX)
        ended, patient = waiter(), waiter()
        assert not is_free(shown / "db")
        ended.terminate()
        assert (ended.wait(30), patient.poll()) == (-signal.SIGTERM, None)
    assert patient.wait(30) == 0


def connect(side):
    argv = [*side, sys.executable, "-c", SQLITE, "db"]
    return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def ask(client, statement):
    print(statement, file=client.stdin, flush=True)
    return client.stdout.readline().strip()


@pytest.mark.parametrize("call", ["lockf", "flock"])
def test_a_lock_shows_what_its_last_holder_wrote(world, shown, call):
    real = world.write("count", "0")
    with open(shown / "count", "r+b", buffering=0) as file:
        for number in range(1, 20):
            for _ in range(3):  # By now the kernel answers from its cache.
                os.pread(file.fileno(), 9, 0)
            real.write_text(str(number))
            getattr(fcntl, call)(file, fcntl.LOCK_EX)
            assert os.pread(file.fileno(), 9, 0) == b"%d" % number
            getattr(fcntl, call)(file, fcntl.LOCK_UN)


def test_a_database_with_a_journal_keeps_the_commits_of_both_sides(world, shown):
    with connect(inside(shown)) as served, connect(["env", "-C", world.project]) as plain:
        assert ask(plain, "create table t (n)") == ""
        for _ in range(20):
            for _ in range(3):
                ask(served, "select * from t")
            assert ask(plain, "insert into t values (1)") == ""
            assert ask(served, "insert into t values (100)") == ""
        assert ask(plain, "select sum(n) from t") == "2020"


def test_a_side_that_waited_for_a_database_in_wal_mode_keeps_the_last_commit(world, shown):
    with connect(inside(shown)) as late:
        assert ask(late, "select 1") == "1"
        with connect(["env", "-C", world.project]) as first:
            assert ask(first, "pragma journal_mode=wal") == "wal"
            assert ask(first, "create table t as select 1") == ""
            print("insert into t values (3)", file=late.stdin, flush=True)
            time.sleep(0.03)  # It has opened the log by now, and SQLite tries again and again.
            assert ask(first, "insert into t values (2)") == ""
        assert late.stdout.readline() == "\n"
        assert ask(late, "select * from t") == "1 2 3"


@pytest.mark.parametrize("served_first", [True, False])
def test_a_database_in_wal_mode_is_open_to_one_side_at_a_time(world, shown, served_first):
    served, plain = inside(shown), ["env", "-C", world.project]
    first, second = (served, plain) if served_first else (plain, served)
    with connect(second) as late:
        with connect(first) as one, connect(first) as other:
            assert ask(one, "pragma journal_mode=wal") == "wal"
            assert ask(one, "create table t as select 1") == ""
            assert ask(other, "insert into t values (2)") == ""
            assert ask(late, "insert into t values (0)") == "refused"
            assert ask(one, "insert into t values (3)") == ""
        assert ask(late, "insert into t values (4)") == ""
        assert ask(late, "select * from t") == "1 2 3 4"


def test_another_user_owns_what_they_make_or_are_given(world, shown):
    script = "echo hi >> README.md; mkdir mine; chmod 700 mine; stat -c %u:%g README.md mine"
    assert sh(shown, script + "; ! chown 999 README.md", user=999) == "0:0\n999:999\n"
    assert sh(shown, "chown 70:71 README.md; stat -c %u:%g README.md") == "70:71\n"
    assert {world.path(name).stat().st_uid for name in ("mine", "README.md")} == {os.geteuid()}


def test_a_new_file_does_not_get_the_owner_of_a_removed_one(world, shown):
    sh(shown, "mkdir old $(seq -f old/%g 20); touch old/file; ln -s nowhere old/link", user=999)
    sh(shown, "mv old moved; echo more >> moved/file")
    assert sh(shown, "stat -c %u moved moved/* | sort -u") == "999\n"
    world.host("rm -r moved; mkdir new; cd new; mkdir $(seq 20)")
    assert sh(shown, "stat -c %u new new/* | sort -u") == "0\n"
