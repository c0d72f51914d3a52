"""The calls that the broker has to treat specially, and what it must never do for a command."""

import os
import signal

import pytest

from tests.support.live import (
    Live,
    Refused,
    command_lines,
    descendants,
    eventually,
    running,
    sandbox_processes,
)
from tests.support.scripts import python
from tests.support.world import SECRET, linux_only

pytestmark = linux_only


def test_the_names_for_a_commands_own_descriptors(live):
    script = "(echo a >/dev/stdout; echo b >/dev/stderr) 2>&1 | cat\n"
    script += "echo c > >(cat >d); wait $!"
    assert live.works(
        f"{script}; exec 5>e; echo f >/dev/fd/5; echo g >>/proc/$$/fd/5; cat d e"
    ) == ("a\nb\nc\nf\ng\n")
    assert (
        live.works(
            "echo n >/proc/self/comm; echo 5 >/proc/self/oom_score_adj; cat /proc/$$/oom_score_adj"
        )
        == "5\n"
    )


def test_a_fifo_waits_for_its_reader_and_holds_up_nobody(live):
    script = "mkfifo p; echo late >p & sleep .2; touch other; kill -0 $!; cat p; wait"
    assert live.works(script) == "late\n"
    assert (
        python(
            live,
            """
        signal.signal(signal.SIGALRM, lambda *_: sys.exit(print("interrupted")))
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        open("p", "w")
    """,
        )
        == "interrupted\n"
    )


def test_dev_tty_is_the_callers_terminal(live):
    assert "No such device" in live.fails("echo x >/dev/tty")
    assert (
        python(
            live,
            """
        pid, master = os.forkpty()
        if pid == 0:
            os.dup2(0, 9)
            os.closerange(0, 3)
            os.write(os.open("/dev/tty", os.O_RDWR), b"seen")
            signal.pause()
        print(os.read(master, 4).decode())
    """,
        )
        == "seen\n"
    )


def test_a_program_runs_as_soon_as_it_is_written(live):
    assert (
        python(
            live,
            """
        import subprocess
        program = open("/bin/true", "rb").read()
        for _ in range(100):
            with open(os.open("new", os.O_WRONLY | os.O_CREAT, 0o755), "wb") as file:
                file.write(program)
            subprocess.run("./new", check=True)
        print("ran")
    """,
        )
        == "ran\n"
    )


def test_a_caller_that_is_not_dumpable_and_its_threads(live):
    assert (
        python(
            live,
            """
        libc.prctl(4, 0, 0, 0, 0)
        def work():
            os.mkdir("d")
            os.fchmod(os.open("f", os.O_WRONLY | os.O_CREAT, dir_fd=os.open("d", 0)), 0o640)
            open("/dev/stdout", "a").write(oct(os.stat("d/f").st_mode))
        threading.Thread(target=work).start()
    """,
        )
        == "0o100640"
    )


def test_folders_deeper_than_a_path_can_name(live):
    python(
        live,
        """
        for _ in range(30):
            os.mkdir("n" * 200)
            os.chdir("n" * 200)
        open("file", "w").close()
    """,
    )
    live.works("rm -r nnn*; ! ls nnn*")


def test_a_socket_keeps_the_name_it_was_bound_to_and_gets_no_protected_one(live):
    assert python(
        live,
        """
        for name in ("own", os.getcwd() + "/other", ".mcp.json", ".bashrc"):
            server = socket.socket(socket.AF_UNIX)
            try:
                server.bind(name)
                server.listen()
                socket.socket(socket.AF_UNIX).connect(name)
                print(server.getsockname() == name)
            except OSError as error:
                print(errno.errorcode[error.errno])
    """,
    ).split() == ["True", "True", "EPERM", "EROFS"]


def test_a_path_that_changes_after_the_check_changes_nothing(live):
    python(
        live,
        """
        name, going = ctypes.create_string_buffer(b".bashrc"), True
        def swap():
            while going:
                name[0] = b"x"
                name[0] = b"."
        sys.setswitchinterval(1e-5)
        threading.Thread(target=swap).start()
        for _ in range(3000):
            libc.close(libc.open(name, os.O_WRONLY | os.O_CREAT, 0o644))
        going = False
    """,
    )
    assert live.world.path("xbashrc").exists() and not live.world.path(".bashrc").exists()


@pytest.mark.parametrize(
    "script",
    [
        "echo x >{}", "mkdir {}", "mkfifo {}", "ln -s README.md {}", "ln README.md {}",
        "echo x >t; mv t {}", "mkdir t; mv t {}", "ln -s {} l; echo x >l",
        "echo x >/proc/self/cwd/{}", "exec 5<.; echo x >/dev/fd/5/{}", "mkdir d; echo x >d/../{}",
    ],
)  # fmt: skip
def test_a_name_that_is_never_written_is_refused_before_it_exists(world, script):
    world.sandbox(filesystem={"denyWrite": ["**/*.prod"]})
    with Live(world) as live:
        for name in (".bashrc", "new.prod"):
            live.fails(f"rm -rf t l d; {script.format(name)}")
            assert not os.path.lexists(world.path(name))
        live.works(f"rm -rf t l d; {script.format('free')}; test -e free")


def test_a_folder_cannot_bring_a_protected_name_with_it(world):
    world.sandbox(filesystem={"denyWrite": ["deploy/prod.json"]})
    with Live(world) as live:
        live.fails("mkdir t; touch t/prod.json; mv t deploy")
        live.fails("rm -rf deploy; ln -s t deploy")
        assert not world.path("deploy/prod.json").exists()
        live.works("rm -rf t; mkdir t; touch t/dev.json; mv t deploy")


def test_a_file_stays_shut_while_the_user_replaces_it(world):
    world.write("prod.json", "0")
    world.write(".mcp.json", "0")
    world.sandbox(filesystem={"denyWrite": ["prod.json"]})
    with Live(world) as live:
        live.works(
            "(while :; do for f in prod.json .mcp.json free; do exec 5<$f; echo planted >>$f\n"
            "echo planted >>/dev/fd/5; chmod +x $f; ln $f h; echo planted >>h; rm -f h\n"
            "done; done) >/dev/null 2>&1 &\ntouch free"
        )
        eventually(lambda: "planted" in world.path("free").read_text())
        for round in range(1, 300):
            for path in map(world.path, ("prod.json", ".mcp.json")):
                assert (path.read_text(), os.access(path, os.X_OK)) == (str(round - 1), False)
                draft = world.write("~/draft", str(round))
                os.replace(draft, path)


def test_the_broker_does_not_go_where_a_command_cannot(live):
    world = live.world
    world.write("~/outside", "mine")
    world.write("~/.aws/credentials")
    for through in ("/proc/1/root", "/proc/self/root"):
        live.fails(f"echo x >>{through}/{world.home}/outside")
        assert SECRET not in live.fails(f"cat <>{through}/{world.home}/.aws/credentials")
        live.fails(f"ln {through}/{world.home}/.aws/credentials mine")
    live.fails(": <>/proc/1/mem")
    live.works(f"echo x >/proc/self/root/{world.project}/inside")
    assert world.path("~/outside").read_text() == "mine"


def test_a_command_gets_no_listener_of_its_own(live):
    number = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
    assert python(
        live,
        f"""
        import struct
        code = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
        for flags in (8, 0):
            print(libc.syscall({number}, 1, flags, struct.pack("HP", 1, ctypes.addressof(code))))
    """,
    ).split() == ["-1", "0"]


def test_when_the_broker_dies_nothing_more_is_written(world):
    with Live(world) as live:
        live.works("true")  # the job's children would come and go while these are read
        broker = sandbox_processes(command_lines(live.pid)).broker
        live.works("(while :; do echo x >.bashrc; date +%N >tick; sleep .01; done) 2>/dev/null &")
        eventually(world.path("tick").exists)
        everything = descendants(live.pid)
        os.kill(broker, signal.SIGKILL)
        eventually(lambda: not any(map(running, everything)))
        with pytest.raises(Refused, match="the broker has ended"):
            live.run("true")
        live.works("echo x >again")
        assert not world.path(".bashrc").exists()


def test_a_caller_that_is_killed_in_its_call_troubles_nobody(live):
    python(
        live,
        """
        import time
        for _ in range(150):
            if (pid := os.fork()) == 0:
                while True:
                    os.close(os.open("f", os.O_WRONLY | os.O_CREAT))
                    os.unlink("f")
            time.sleep(0.003)
            os.kill(pid, signal.SIGTERM)
            time.sleep(0.002)
            os.wait()
        open("last", "w").close()
    """,
    )
