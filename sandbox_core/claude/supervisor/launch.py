"""Starting a session's supervisor, from a gate or an entry that found none.

The starter takes the folder's lock and binds the socket, and the supervisor inherits both. So
there is never a second one, and requests simply queue while it loads.
"""

import _socket
import fcntl
import os
import sys
import time

from sandbox_core.claude import wire
from sandbox_core.claude.wire import RelayError


def ensure_supervisor(folder: str, start: bytes) -> None:
    """Start a supervisor unless one listens. `start` is the best guess at the start folder."""
    if sys.platform == "linux" and os.getppid() == 1 and "CLAUDE_PID" in os.environ:
        _refuse_from_a_namespace(int(os.environ["CLAUDE_PID"]))
    deadline = time.monotonic() + wire.STALL_SECONDS
    while time.monotonic() < deadline:
        _make_private(folder)
        os.chdir(folder)
        if _listening():
            return
        lock = os.open("lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(lock).st_nlink:  # Otherwise, the folder was just removed as stale.
                _spawn(folder, start, lock)
                return
        except BlockingIOError:
            time.sleep(0.01)  # Another supervisor is about to listen, or about to end.
        finally:
            os.close(lock)
    raise RelayError(f"a supervisor holds {folder} but does not answer. Restart Claude Code.")


def last_words(folder: str) -> str:
    """Return why the supervisor failed to start, from the last line of its log."""
    try:
        with open(os.path.join(folder, "log"), errors="replace") as log:
            cause = log.read().strip().rpartition("\n")[2]
    except OSError:
        cause = ""
    from sandbox_core.fs.faults import lack_of_room

    cause = cause or lack_of_room(folder)  # A full disk leaves no room for the log either.
    return f"{cause}\n  To find the cause, run: pinfold doctor"


def _make_private(folder: str) -> None:
    sessions = os.path.dirname(folder)
    for path in (os.path.dirname(sessions), sessions, folder):
        os.makedirs(path, 0o700, exist_ok=True)


def _listening() -> bool:
    probe = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        return probe.connect_ex("socket") == 0
    finally:
        probe.close()


def _spawn(folder: str, start: bytes, lock: int) -> None:
    with open("key", "w") as key:
        key.write(os.urandom(16).hex() + "\n")
    if os.path.lexists("socket"):
        os.unlink("socket")
    listener = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    listener.bind("socket")
    listener.listen(_socket.SOMAXCONN)
    if (child := os.fork()) == 0:
        try:
            # Claude Code signals a command's descendants, so the supervisor must not be one.
            os.setsid()
            if os.fork() == 0:
                _become_supervisor(folder, start, lock, listener.fileno())
        finally:
            os._exit(0)
    listener.close()
    os.waitpid(child, 0)


def _refuse_from_a_namespace(claude: int) -> None:
    """Refuse to start a supervisor that would end with the command that started it.

    Under the environment scrub, each command has a process namespace of its own.
    """
    if claude != 1 or _parent_is_bubblewrap():
        raise RelayError(
            "its supervisor is not running, and with CLAUDE_CODE_SUBPROCESS_ENV_SCRUB only a hook"
            " can start it. Try again; if that fails, turn hooks back on."
        )


def _parent_is_bubblewrap() -> bool:
    """Tell the scrub's process 1 from a Claude Code that is process 1 of its container."""
    with open("/proc/1/comm", "rb") as name:
        return name.read() == b"bwrap\n"


def _become_supervisor(folder: str, start: bytes, lock: int, listener: int) -> None:
    log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    null = os.open(os.devnull, os.O_RDWR)
    for source, target in ((null, 0), (null, 1), (log, 2)):
        os.dup2(source, target)
    os.set_inheritable(lock, True)
    os.set_inheritable(listener, True)
    arguments = (folder, os.fsdecode(start), str(lock), str(listener))
    module = "sandbox_core.supervisor"
    os.execv(sys.executable, [sys.executable, "-I", "-X", "utf8", "-m", module, *arguments])
