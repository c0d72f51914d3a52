"""Taking requests from gates and entries, on the FIFOs and the socket of a session's folder."""

from __future__ import annotations

import hmac
import os
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial

from sandbox_core import log
from sandbox_core.claude import client_process, wire
from sandbox_core.claude.client_settings import Flags
from sandbox_core.claude.entry.commands import CommandRunner, ScriptRequest
from sandbox_core.claude.entry.proc_caller import ProcCaller
from sandbox_core.claude.entry.project_hooks import HookRunner
from sandbox_core.claude.entry.socket_caller import EntryCaller, SocketCaller
from sandbox_core.claude.gate import hook_events
from sandbox_core.claude.gate.hook_events import Gate
from sandbox_core.claude.gate.host_questions import HostQuestions
from sandbox_core.claude.supervisor import fifos
from sandbox_core.claude.supervisor.session_folder import SessionFolder
from sandbox_core.claude.tools.own_commands import Proposer
from sandbox_core.host.client_version import Version
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.session.session import Session

MAX_CALLS = 200  # A session can have this many calls at once.
_REQUESTS = (b"hook", b"run", b"check-hook", b"run-hook", b"dialog", b"server")


class Supervisor:
    """Takes a session's requests, checks their key, and hands each to the part that serves it."""

    def __init__(
        self,
        place: Place,
        environ: dict[str, str],
        folder: SessionFolder,
        version: Version | None,
        propose: Proposer,
    ) -> None:
        flags = Flags.of(client_process.arguments(folder.pid), place.start)
        make_asker = partial(HostQuestions, flags=flags)
        self.session = session = Session(place, environ, folder.session, make_asker=make_asker)
        # Each request has to carry this key. Reaching the socket proves nothing on macOS, where a
        # profile can open every socket in a hidden folder.
        self._key = (folder.path / "key").read_bytes().strip()
        # A command takes two threads. They never end, as bubblewrap dies with the one it came from.
        self._pool = ThreadPoolExecutor(2 * MAX_CALLS + 1)
        self._room = threading.Semaphore(MAX_CALLS)
        self.gate = Gate(session, flags, version, self._pool.submit, propose)
        self._runner = CommandRunner(session, self.gate, self._pool.submit)
        self.hooks = HookRunner(session, self.gate, self._pool.submit)
        slots = folder.path / f"slots-{self._key.decode()}"
        slots.mkdir(0o700)
        self._slots = [fifos.Slot(slots, n, self._answer_slot) for n in range(fifos.COUNT)]
        # The hooks' scripts read this. They take the folder for their own session's only if they
        # find this process working in it, which no other machine or container does.
        (folder.path / "supervisor").write_bytes(b"%d %s\n" % (os.getpid(), self._key))

    def serve_forever(self, listener: socket.socket) -> None:
        for slot in self._slots:
            slot.start()
        while True:
            try:
                channel = SocketCaller(listener.accept()[0])
            except OSError:
                time.sleep(0.1)  # Descriptors have run out, until some command ends.
                continue
            if self._room.acquire(blocking=False):
                self._pool.submit(self._serve, channel, partial(self._dispatch, channel))
            else:
                with closing(channel):
                    channel.refuse(f"nothing ran: a session can have {MAX_CALLS} calls at once.")

    def _serve(self, caller: EntryCaller, work: Callable[[], None]) -> None:
        """Do one call's work, turn any error into a refusal, and give its place back."""
        try:
            work()
        except EOFError:
            pass  # A starter was only looking for a listener.
        except Exception as error:
            caller.refuse(self._reason(error))
        finally:
            caller.close()
            self._room.release()

    def _reason(self, error: Exception) -> str:
        """Return why a call is refused, in words for the user."""
        if isinstance(error, PinfoldError | wire.BadMessage):
            return self.session.redact(str(error))
        if isinstance(error, OSError):
            log.failure("a call was refused", error)
            return self.session.describe(error)
        log.failure("a call met an internal error", error)
        return self.session.redact(f"internal error: {type(error).__name__}: {error}")

    def _dispatch(self, channel: SocketCaller) -> None:
        kind, fields = self._opened(channel.request())
        if kind in (b"run", b"run-hook"):
            call = ScriptRequest.of(fields)
            if len(channel.fds) != 3:
                raise wire.BadMessage("the call lacks its three descriptors")
            channel.send("accepted")
            if kind == b"run":
                self._runner.carry_out(self.gate.admit(call.script.command), call, channel)
            else:
                self.hooks.run(call, channel)
        elif kind == b"server":
            from sandbox_core.claude.entry import server_link

            server_link.serve(fields, channel, self.session, self.gate.dialogs, self.gate.questions)
        elif kind == b"dialog" and len(channel.fds) == 2:
            self.gate.dialogs.serve(channel.fds[0], channel.fds[1], channel.fileno())
            channel.send("exit")
        else:
            for slot in self._slots:
                slot.free_if_abandoned()
            channel.send("reply", hook_events.answer(self.gate, fields[1:]))

    def _answer_slot(self, message: list[bytes], incoming: int, outgoing: int) -> bytes | None:
        kind, fields = self._opened(message)
        try:
            if kind == b"hook":  # The first field is a tag, by which a gate knows its own reply.
                return b"%s %s" % (fields[0], hook_events.answer(self.gate, fields[1:]))
            if kind == b"check-hook":
                is_free = self.hooks.leaves_alone(*map(os.fsdecode, fields[1:]))
                return b"%s %s" % (fields[0], b"as-it-is" if is_free else b"by-the-relay")
            self._serve_through_proc(ProcCaller(int(fields[0]), incoming, outgoing))
        except Exception as error:
            # The entry asks again through the relay, and is told why there.
            reason = self._reason(error).removeprefix("pinfold: ") if kind == b"hook" else ""
            raise wire.BadMessage(reason) from error
        return None

    def _serve_through_proc(self, caller: ProcCaller) -> None:
        """Run the entry's command, or decline by saying nothing, so that it tries the relay."""
        with ExitStack() as undo:
            undo.callback(caller.close)
            if not self._room.acquire(blocking=False):
                return
            undo.callback(self._room.release)
            if admission := self.gate.admit_unless_outside(caller.call.script.command):
                caller.send("accepted")
                work = partial(self._runner.carry_out, admission, caller.call, caller)
                self._pool.submit(self._serve, caller, work)
                undo.pop_all()

    def _opened(self, message: list[bytes]) -> tuple[bytes, list[bytes]]:
        """Check a request's form and key, and return its kind and its fields."""
        if len(message) < 3 or message[0] not in _REQUESTS:
            raise wire.BadMessage("the message is not a request")
        if not hmac.compare_digest(message[1], self._key):
            raise wire.BadMessage("the request lacks this session's key")
        return message[0], message[2:]
