"""The supervisor's client in Python, which the hooks' scripts start where FIFOs will not do.

Many commands pay for this module's start, so it imports the C modules behind `os`, `socket` and
`signal` and not those themselves, which would double the cost. A test holds it to that.

A `stem` leads to the session's folder: see folder_names.py. A `ctype` is the LC_CTYPE that the
script is to get, since Python may have set another for itself.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import posix
import sys

from sandbox_core.claude import wire
from sandbox_core.claude.folder_names import session_folder, session_folder_of_command
from sandbox_core.claude.wire import CANNOT_RUN, RelayError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_ATTEMPTS = 3
_PAUSE_MS, _MAX_PAUSES = 10, 50
_LOST = (
    "its supervisor was killed while this command ran, so the command may have done only part"
    " of its work. The next command gets a new sandbox."
)
_IN_THE_OTHER_SANDBOX = (
    "nothing ran: Claude Code's own sandbox is on, and would show what pinfold hides.\n"
    "  Try again in a few seconds. If this stays, the user must turn it off in /sandbox, or\n"
    """  hand it pinfold's policy: claude --settings '{"sandbox": {"enabled": true}}'"""
)


class RelayConnection:
    """One request to the supervisor whose folder is the working directory.

    The socket is named relative to it, since a socket's whole path may have only 104 bytes.
    """

    def __init__(self) -> None:
        self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        self._decoder = wire.Decoder()

    def open(self, kind: bytes, fields: list[bytes], fds: tuple[int, ...]) -> None:
        self._socket.connect("socket")
        with open("key", "rb", buffering=0) as file:
            message = wire.encode(kind, file.read().strip(), *fields)
        rights = b"".join(fd.to_bytes(4, sys.byteorder) for fd in fds)
        passed = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)] if fds else []
        sent = self._socket.sendmsg([message], passed)
        if sent < len(message):
            self._socket.sendall(message[sent:])

    def send(self, *fields: bytes) -> None:
        try:
            self._socket.sendall(wire.encode(*fields))
        except OSError:
            return  # `receive` will report that the supervisor has gone.

    def receive(self) -> list[bytes]:
        while (message := self._decoder.take()) is None:
            try:
                data = self._socket.recv(65536)
            except ConnectionError:
                data = b""
            if not data:
                raise EOFError
            self._decoder.feed(data)
        if message[0] == b"refused":
            raise RelayError(message[1].decode(errors="replace"))
        return message


def hook(stem: str) -> None:
    """Hand the event on standard input to the supervisor, and print its reply."""
    folder = session_folder(stem)
    names = (b"CLAUDE_CODE_SHELL_PREFIX", b"PINFOLD")
    fields = [b"", *(posix.environ.get(name, b"") for name in names), sys.stdin.buffer.read()]
    try:
        start = posix.environ.get(b"CLAUDE_PROJECT_DIR") or posix.getcwdb()
        _, reply = _request(folder, start, b"hook", fields, ())
        _write(1, reply[1] + b"\n")
    except (RelayError, OSError, wire.BadMessage) as error:
        _fail(_words(error, folder), 2)


def command(stem: str, ctype: str, script: str) -> None:
    """Have the supervisor run `script` on this process's descriptors, and end as it ends."""
    try:
        _run(session_folder_of_command(stem), b"", b"run", ctype, script)
    except EOFError:
        _fail(_LOST, CANNOT_RUN)
    except (RelayError, OSError, wire.BadMessage) as error:
        _fail(_words(error, stem), CANNOT_RUN)


def refuse_if_on(stem: str) -> None:
    """Fail a command that is in Claude Code's own sandbox, if pinfold is to confine it."""
    try:
        if posix.access(f"{session_folder_of_command(stem)}/session/on", posix.R_OK):
            raise RelayError(_IN_THE_OTHER_SANDBOX)
    except RelayError as error:
        _fail(str(error), CANNOT_RUN)


def project_hook(stem: str, ctype: str, script: str) -> None:
    """Do as `command` does for a hook that may be the project's. If it cannot run, block."""
    folder = session_folder(stem)
    try:
        _run(folder, posix.environ[b"CLAUDE_PROJECT_DIR"], b"run-hook", ctype, script)
    except Exception as error:
        cause = "its supervisor was killed." if type(error) is EOFError else _words(error, folder)
        cause = cause.removeprefix("pinfold: ")
        _fail(
            f"this hook gave no answer, since pinfold could not start it: {cause}",
            _blocking_status(),
        )


def dialog(stem: str) -> None:
    """Pass the MCP server's two streams to the supervisor, and to each that replaces it."""
    import select

    hung_up = select.poll()
    hung_up.register(0, getattr(select, "POLLRDHUP", 0))
    # macOS may report no hang-up, so a change of parent ends the wait too.
    waits, parent = 0, posix.getppid()
    while not hung_up.poll(min(waits, _MAX_PAUSES) * _PAUSE_MS) and posix.getppid() == parent:
        try:
            posix.chdir(session_folder(stem))
            connection = RelayConnection()
            connection.open(b"dialog", [b""], (0, 1))
            waits = 0
            connection.receive()
            return
        except (
            OSError,
            EOFError,
            RelayError,
            wire.BadMessage,
        ):  # Wait for one to start.
            waits += 1


def _run(folder: str, start: bytes, kind: bytes, ctype: str, script: str) -> None:
    environ = {**posix.environ, b"LC_CTYPE": _bytes(ctype)}
    if not ctype:
        del environ[b"LC_CTYPE"]
    cwd = posix.getcwdb()
    fields = [_bytes(script), cwd, *map(b"=".join, environ.items())]
    connection, _ = _request(folder, start or cwd, kind, fields, (0, 1, 2))
    _forward_signals(lambda number: connection.send(b"signal", b"%d" % number))
    _end(_obey(connection, cwd))


def _blocking_status() -> int:
    """Return the status that blocks the event on standard input.

    A stop is blocked only once, or the model would be sent on for ever.
    """
    import json

    try:
        event = json.loads(sys.stdin.buffer.read())
        repeats = event.get("stop_hook_active") or event["hook_event_name"] == "TeammateIdle"
    except Exception:  # The hook may have read part of the event.
        return 2
    return 1 if repeats else 2


def _request(
    folder: str, start: bytes, kind: bytes, fields: list[bytes], fds: tuple[int, ...]
) -> tuple[RelayConnection, list[bytes]]:
    """Send a request, starting a supervisor if there is none, and return the first reply.

    The supervisor answers before it runs anything, so asking again cannot run a thing twice.
    """
    for attempt in range(_ATTEMPTS):
        try:
            if attempt:
                from sandbox_core.claude.supervisor.launch import ensure_supervisor

                ensure_supervisor(folder, start)
            posix.chdir(folder)
            connection = RelayConnection()
            connection.open(kind, fields, fds)
            return connection, connection.receive()
        except (FileNotFoundError, ConnectionError, EOFError):
            continue
    from sandbox_core.claude.supervisor.launch import last_words

    raise RelayError(f"its supervisor does not start, so nothing ran. {last_words(folder)}")


def _obey(connection: RelayConnection, cwd: bytes) -> int:
    """Print and run what the supervisor says to, until it gives the command's status."""
    while True:
        kind, *fields = connection.receive()
        if kind == b"exit":
            return int(fields[0])
        if kind == b"print":
            _write(int(fields[0]), fields[1])
            continue
        # The command is to run outside the sandbox, and so as this process or its child.
        end = int(fields[0]) + 1
        argv, variables = fields[1:end], (field.partition(b"=") for field in fields[end:])
        environ = {name: value for name, _, value in variables}
        posix.chdir(cwd)
        if kind == b"exec":
            for number in _ignored_by_python():
                _signal.signal(number, _signal.SIG_DFL)
            posix.execve(argv[0], argv, environ)
        connection.send(b"ended", b"%d" % _run_child(argv, environ))


def _run_child(argv: list[bytes], environ: dict[bytes, bytes]) -> int:
    child = posix.posix_spawn(argv[0], argv, environ, setsigdef=_ignored_by_python())
    _forward_signals(lambda number: posix.kill(child, number))
    status = posix.waitpid(child, 0)[1]
    _forward_signals(lambda number: None)
    return posix.waitstatus_to_exitcode(status)


def _forward_signals(forward: "Callable[[int], None]") -> None:
    for name in wire.SIGNALS:
        _signal.signal(getattr(_signal, name), lambda number, _: forward(number))


def _ignored_by_python() -> tuple[int, int]:
    return _signal.SIGPIPE, _signal.SIGXFSZ


def _end(status: int) -> None:
    """Exit with `status`, or die of the signal that a negative one names."""
    if status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # It was not this process that crashed.
        if -status != _signal.SIGKILL:
            _signal.signal(-status, _signal.SIG_DFL)
        posix.kill(posix.getpid(), -status)
    posix._exit(status if status >= 0 else 128 - status)


def _words(error: Exception, folder: str) -> str:
    from sandbox_core.fs.faults import describe

    return describe(error, folder) if isinstance(error, OSError) else str(error)


def _fail(message: str, status: int) -> None:
    _write(2, b"pinfold: " + _bytes(message.removeprefix("pinfold: ")) + b"\n")
    posix._exit(status)


def _write(fd: int, data: bytes) -> None:
    while data:
        data = data[posix.write(fd, data) :]


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
