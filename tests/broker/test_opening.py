"""openat2, and opens that fail. test_same_calls.py compares many more with the kernel's."""

import os

from tests.support.live import Live
from tests.support.scripts import python, script
from tests.support.world import SECRET, linux_only

pytestmark = linux_only


def test_openat2_is_held_to_the_policy(live):
    hidden = live.world.write("~/.aws/credentials")
    outside = live.world.write("~/outside", "mine")
    code = f"""
        for resolve in (0, 2):
            print(openat2("{hidden}", os.O_RDONLY, resolve), end=" ")
            print(openat2("/proc/1/root{hidden}", os.O_RDONLY, resolve) in ("EACCES", "ELOOP"))
            print(openat2("{outside}", os.O_WRONLY | os.O_TRUNC, resolve), end=" ")
            print(os.read(openat2("{outside}", os.O_RDONLY, resolve), 9).decode())
        for resolve in (0, 8, 16):
            print(openat2(".bashrc", os.O_WRONLY | os.O_CREAT, resolve, mode=0o600))
            new = openat2(f"new{{resolve}}", os.O_WRONLY | os.O_CREAT, resolve, mode=0o600)
            os.write(new, b"x")
    """
    said = python(live, code)
    assert said == "EACCES True\nEROFS mine\n" * 2 + "EROFS\n" * 3 and SECRET not in said
    assert [live.world.path(f"new{each}").read_text() for each in (0, 8, 16)] == ["x"] * 3


def test_openat2_gives_a_handle_on_a_folder_and_knows_the_callers_own_proc(live):
    code = """
        folder = openat2(".git", os.O_PATH | os.O_DIRECTORY, 8)
        print("HEAD" in os.listdir(os.open(".", os.O_RDONLY, dir_fd=folder)))
        print(openat2("README.md", os.O_PATH | os.O_DIRECTORY), openat2("..", os.O_PATH, 8))
        stat = openat2("self/stat", os.O_RDONLY, 8, os.open("/proc", os.O_PATH))
        print(int(os.read(stat, 99).split()[0]) == os.getpid())
    """
    assert python(live, code) == "True\nENOTDIR EXDEV\nTrue\n"


def test_a_handle_that_cannot_be_handed_over_is_explained(live):
    code = 'os.symlink("x", "link"); print(openat2("link", os.O_PATH | os.O_NOFOLLOW))'
    ran = live.run(script(live.world, code))
    assert ran.output == "ENOSYS\n" and "openat2 with O_PATH" in live.told()


def test_openat2_waits_for_a_fifos_writer(live):
    code = """
        os.mkfifo("pipe")
        for _ in range(20):  # The writer's end sends a signal, which must not lose what it wrote.
            once_asleep(lambda _: open("pipe", "w", 1).write("late\\n"))
            print(os.read(pipe := openat2("pipe", os.O_RDONLY), 9).decode(), end="")
            os.close(pipe), os.wait()
        answer = os.pipe()
        once_asleep(lambda _: (open("pipe", "w"), os.read(answer[0], 1)))
        print(openat2("pipe", os.O_RDONLY) > 2, os.write(answer[1], b"x"))
    """
    assert python(live, code) == "late\n" * 20 + "True 1\n"


def test_an_open_with_no_descriptor_left_changes_nothing(world):
    names = ["README.md", ".git/config", ".mcp.json", "new", ".envrc"]
    world.write(".mcp.json", "{}")
    before = [world.path(name).read_text() for name in names[:3]]
    code = f"""
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
        for name in {names}:
            print(said(libc.open(name.encode(), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)))
    """
    with Live(world) as live:
        ran = live.run(script(world, code))
        assert ran.output == "EMFILE\n" * 5 and not ran.notes
        assert live.works(f"cat {' '.join(names[:3])}") == "".join(before)
    assert not any(os.path.lexists(world.path(name)) for name in names[3:])


def test_nor_does_one_that_loses_the_last_descriptor_to_another_thread(live):
    code = """
        os.close(last := os.dup(0))
        resource.setrlimit(resource.RLIMIT_NOFILE, (last + 1, 100))
        going, failures, damage = True, 0, 0
        def compete():
            while going:
                libc.close(libc.dup(0))
        sys.setswitchinterval(1e-5)
        threading.Thread(target=compete).start()
        for number in range(1500):
            name = b"README.md" if number % 2 else b"new"
            fd = libc.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
            if fd >= 0:
                os.write(fd, b"text"), os.close(fd)
                name == b"new" and os.unlink(name)
            else:
                failures += 1
                damage += os.path.exists("new") or not os.path.getsize("README.md")
        going = False
        print(failures > 0, damage)
    """
    assert python(live, code) == "True 0\n"


def test_undo_leaves_a_files_access_time_alone(world):
    with Live(world) as live:
        live.works("echo x >new; touch -d @1000 new")
        assert live.works("stat -c %X new") == "1000\n"
    assert world.path("new").stat().st_atime == 1000
