"""No trapped call fails because of a signal, and the tracer that sees to it does not show."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import scripts
from tests.support.doctor import Report
from tests.support.live import Live, command_lines, eventually, sandbox_processes
from tests.support.reduced import LINUX_5_15, NO_PTRACE, reduce
from tests.support.scripts import needs
from tests.support.world import linux_only

pytestmark = linux_only


@pytest.fixture
def live(world):
    with Live(reduce(world, "non-root")) as session:
        yield session


def python(live, code):
    return scripts.python(live, code).strip()


def state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


def signalled_while_the_broker_is_busy(world, call):
    """The result of a call that gets a signal before the broker has received it."""
    code = f"""
        handled = []
        signal.signal(signal.SIGUSR1, lambda *_: handled.append(1))
        libc.prctl(15, b"ready")
        signal.pause()
        libc.prctl(15, b"calling")
        print(said({call}) in range(99), len(handled), signal.pthread_sigmask(0, ()))
    """

    def named(name):
        comms = command_lines(live.pid, "comm")
        return next((p for p in comms if comms[p] == f"{name}\n" and state(p) in "SZ"), None)

    def is_settled():
        status = Path(f"/proc/{caller}/status")
        return not status.exists() or "SigBlk:\tffff" in status.read_text()

    with Live(world) as live, ThreadPoolExecutor() as pool:
        live.works("true")
        broker = sandbox_processes(command_lines(live.pid)).broker
        result = pool.submit(python, live, code)
        caller = eventually(lambda: named("ready"))
        os.kill(broker, signal.SIGSTOP)
        try:
            os.kill(caller, signal.SIGUSR1)
            eventually(lambda: named("calling"))
            os.kill(caller, signal.SIGUSR1)
            eventually(is_settled)
        finally:
            os.kill(broker, signal.SIGCONT)
        return result.result()


@pytest.mark.parametrize("wrapper", [[], LINUX_5_15], ids=["native", "5.15"])
@pytest.mark.parametrize(
    "call", ["libc.chdir(b'.git')", "libc.mkdir(b'new', 0o755)", "libc.open(b'README.md', 1)"]
)
def test_a_signal_waits_for_the_call(world, call, wrapper):
    world.wrapper = wrapper
    assert signalled_while_the_broker_is_busy(world, call) == "True 2 set()"


def test_where_tracing_is_forbidden_cd_is_not_trapped_and_doctor_says_what_is_left(world):
    world.wrapper = NO_PTRACE
    assert signalled_while_the_broker_is_busy(world, "libc.mkdir(b'new', 0)") == "False 2 set()"
    with Live(world) as live:
        trapped = """
            handled = signal.signal(signal.SIGALRM, lambda *_: None)
            signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
            print({said(libc.chdir(b".")) for _ in range(20000)})
            signal.setitimer(signal.ITIMER_REAL, 0)
        """
        assert python(live, trapped) == "{0}"
        live.fails("echo x >.bashrc")
    assert Report(world).about("Interrupted system call", "note")
    world.wrapper = []
    assert not Report(world).about("Interrupted system call", "note")


def test_a_timer_fails_no_call_in_any_thread(live):
    code = """
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        results = set()
        def work(name):
            for _ in range(400):
                results.update((said(libc.mkdir(name, 0o755)), said(libc.rmdir(name))))
        threads = [threading.Thread(target=work, args=(name,)) for name in (b"a", b"b")]
        [each.start() for each in threads], work(b"c"), [each.join() for each in threads]
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(results)
    """
    assert python(live, code) == "{0}"


@pytest.mark.parametrize(
    "shell", [pytest.param(each, marks=needs(each.split()[0])) for each in ("dash", "busybox sh")]
)
def test_a_shell_changes_folder_while_its_jobs_end(live, shell):
    loop = "for i in $(seq 150); do sleep 0.00$((i % 9)) & cd . && cd . && : >>log || exit 1; done"
    live.world.write("jobs.sh", loop)
    assert live.works(f"{shell} jobs.sh") == ""


@pytest.mark.parametrize("wrapper", [[], LINUX_5_15, NO_PTRACE], ids=["native", "5.15", "untraced"])
def test_calls_that_a_signal_ends_outside_are_ended(world, wrapper):
    world.wrapper = wrapper
    code = """
        os.mkfifo("pipe")
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        print(*(said(libc.open(b"pipe", flags)) for flags in (os.O_RDONLY, os.O_WRONLY)))
        print(said(libc.read(os.pipe()[0], ctypes.create_string_buffer(1), 1)))
        signal.siginterrupt(signal.SIGALRM, False)
        reader = subprocess.Popen("sleep .3; cat pipe", shell=True)
        print(said(libc.open(b"pipe", os.O_WRONLY)) > 2, signal.pthread_sigmask(0, ()))
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    with Live(world) as live:
        assert python(live, code) == "EINTR EINTR\nEINTR\nTrue set()"


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="only x86-64 can repeat these calls")
def test_a_signal_that_is_ignored_ends_no_call(live):
    code = """
        events = ctypes.create_string_buffer(12)
        once_asleep(lambda parent: None)
        print(said(libc.epoll_wait(libc.epoll_create1(0), events, 1, 500)))

        def keep_signalling(parent):
            while os.getppid() == parent:
                os.kill(parent, signal.SIGWINCH)
                time.sleep(0.01)
        once_asleep(keep_signalling)
        print(said(libc.epoll_wait(libc.epoll_create1(0), events, 1, 300)))

        data = os.urandom(1 << 20)
        reader = subprocess.Popen("sleep .3; cat >got", shell=True, stdin=subprocess.PIPE)
        print(libc.write(reader.stdin.fileno(), data, len(data)) == len(data))
        reader.communicate()
        print(open("got", "rb").read() == data, signal.pthread_sigmask(0, ()))

        signal.signal(signal.SIGUSR1, lambda *_: None)
        once_asleep(lambda parent: os.kill(parent, signal.SIGUSR1))
        print(said(libc.epoll_wait(libc.epoll_create1(0), events, 1, -1)))
    """
    assert python(live, code).split("\n") == ["0", "0", "True", "True set()", "EINTR"]


def test_job_control_stops_and_continues(live):
    code = """
        job = subprocess.Popen(["sh", "-c", "while :; do echo >>ticks; done"])
        for number in (signal.SIGSTOP, signal.SIGCONT, signal.SIGSTOP):
            job.send_signal(number)
            status = os.waitpid(job.pid, os.WUNTRACED | os.WCONTINUED)[1]
            size = os.path.exists("ticks") and os.path.getsize("ticks")
            deadline = time.monotonic() + (0.1 if os.WIFSTOPPED(status) else 30)
            while (same := size == (os.path.exists("ticks") and os.path.getsize("ticks"))):
                if time.monotonic() > deadline:
                    break
            print(os.WIFSTOPPED(status), same)
        job.kill()
    """
    assert python(live, code).split("\n") == ["True True", "False False", "True True"]


@needs("strace")
def test_strace_starts_a_program_and_attaches_to_one(live):
    assert "mkdir" in live.works("strace -f -e trace=/mkdir sh -c 'mkdir a'; test -d a")
    # Yama lets a process trace only its descendants, so the shell becomes strace.
    loop = "until [ -e stop ]; do : >>log; done"
    attach = f"({loop}) & (until grep -qs log trace; do sleep .02; done; touch stop) &"
    live.world.write("attach.sh", f"{attach}\nexec strace -o trace -p $(jobs -p | head -1)")
    assert "attached" in live.works("bash attach.sh")


def test_what_a_debugger_has_left_is_traced_again(live):
    code = """
        if (child := os.fork()) == 0:
            libc.ptrace(0, 0, None, None)
            os.kill(os.getpid(), signal.SIGSTOP)
            if os.fork() == 0:
                os.mkdir("first")
                signal.signal(signal.SIGALRM, lambda *_: None)
                signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
                print({said(libc.chdir(b".")) for _ in range(3000)}, flush=True)
                os._exit(0)
            os._exit(os.wait()[1])
        os.waitpid(child, 0)
        libc.ptrace(17, child, None, None)
        os.wait()
    """
    assert python(live, code) == "{0}"


@needs("gcc")
@needs("gdb")
def test_gdb_and_leaksanitizer_work(live):
    source = "#include <stdlib.h>\nint main(void) { for (int i = 9; i--;) malloc(7); }"
    live.world.write("p.c", source)
    live.world.host("gcc -w -g p.c -o plain; gcc -w -g -fsanitize=leak p.c -o leaky")
    said = live.works("gdb -batch -ex 'break main' -ex run -ex continue ./plain")
    assert "Breakpoint 1, main" in said and "exited normally" in said
    assert "detected memory leaks" in live.fails("./leaky")


@pytest.mark.parametrize("wrapper", [[], LINUX_5_15], ids=["native", "5.15"])
def test_a_fifos_reader_gets_what_a_writer_under_a_timer_writes(world, wrapper):
    world.wrapper = wrapper
    code = """
        os.mkfifo("pipe")
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.siginterrupt(signal.SIGALRM, False)
        got = set()
        for _ in range(40):
            reader = subprocess.Popen(["cat", "pipe"], stdout=subprocess.PIPE)
            signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)
            os.write(pipe := libc.open(b"pipe", os.O_WRONLY), b"text")
            signal.setitimer(signal.ITIMER_REAL, 0)
            os.close(pipe)
            got.add(reader.communicate()[0])
        print(got)
    """
    with Live(world) as live:
        assert python(live, code) == "{b'text'}"
