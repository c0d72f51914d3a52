"""The two ends of the link between a confined server's process and the session's supervisor.

Only the supervisor can open a dialog, tell the user, or enter the commands' network. Each request
is a connection of its own, so a server outlives a supervisor that is replaced.
"""

from __future__ import annotations

import errno
import os
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, cast

from sandbox_core.claude import wire
from sandbox_core.claude.entry.socket_caller import SocketCaller
from sandbox_core.claude.gate.extension_questions import ExtensionQuestions, Kind, Need
from sandbox_core.egress.outbound.asking import Asker
from sandbox_core.log import logged
from sandbox_core.policy.grants import Grant
from sandbox_core.report.mailbox import Mailbox, Topic

if TYPE_CHECKING:
    from sandbox_core.claude.dialog.dialogs import Dialogs
    from sandbox_core.session.session import Session

_START_SECONDS = 10  # A server starts at the same time as the supervisor and the dialogs.
_PAUSE_SECONDS = 0.1
_LOST = (OSError, EOFError, wire.BadMessage)


def serve(
    fields: list[bytes],
    channel: SocketCaller,
    session: Session,
    dialogs: Dialogs,
    questions: ExtensionQuestions,
) -> None:
    """Answer one request, in the supervisor."""
    verb, *words = map(os.fsdecode, fields)
    if verb == "ask":
        kind, target, server, is_patient = words
        if is_patient and dialogs.may_yet_connect():
            channel.send("later")
            return
        channel.send("yes" if questions.allows(Need(cast(Kind, kind), target, server)) else "no")
    elif verb == "tell":
        session.mailbox.post(Topic[words[0]], words[1])
        channel.send("told")
    else:
        try:
            with session.socket(*map(int, words)) as made:
                channel.send_socket(made)
        except OSError:  # The commands' sandbox is not running.
            channel.send("none")


class SupervisorLink:
    """The server's end. With no supervisor, each answer is no. It is the commands' `Network`."""

    def __init__(self, folder: Path, server: str | None, environ: Mapping[str, str]) -> None:
        self._folder, self.server = folder, server
        is_attended = not environ.get("CLAUDE_CODE_ENTRYPOINT", "sdk-").startswith("sdk-")
        self._patient_until = time.monotonic() + _START_SECONDS * is_attended

    def allows(self, kind: Kind, target: str) -> bool:
        while self.server:  # A server whose name is in doubt is given nothing.
            is_patient = time.monotonic() < self._patient_until
            reply = None
            with (
                logged(*_LOST),
                self._request("ask", kind, target, self.server, "y" * is_patient) as c,
            ):
                reply = c.receive()
            if reply in ([b"yes"], [b"no"]) or not is_patient:
                return reply == [b"yes"]
            time.sleep(_PAUSE_SECONDS)
        return False

    def tell(self, topic: Topic, text: str) -> None:
        with logged(*_LOST), self._request("tell", topic.name, text) as channel:
            channel.request()

    def socket(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        try:
            with self._request("socket", *(str(int(n)) for n in (family, kind, protocol))) as c:
                c.request()
                return socket.socket(fileno=c.fds.pop())
        except (*_LOST, IndexError):
            raise OSError(errno.ENETDOWN, "the commands' sandbox is not running") from None

    @contextmanager
    def _request(self, *fields: str) -> Iterator[SocketCaller]:
        # A socket's whole path may be too long to connect to. Nothing else in this process uses
        # its working folder.
        os.chdir(self._folder)
        connection = socket.socket(socket.AF_UNIX)
        with closing(SocketCaller(connection)) as channel:
            connection.connect("socket")
            channel.send("server", (self._folder / "key").read_bytes().strip(), *fields)
            yield channel


class LinkedAsker(Asker):
    """Asks about the hosts that a server wants. A yes opens the host for that server alone."""

    def __init__(self, session: Session, link: SupervisorLink) -> None:
        self._session, self._link = session, link

    def would_ask(self, host: str) -> bool:
        return bool(self._link.server)  # The supervisor knows what was asked before.

    def ask(self, host: str, subject: str) -> None:
        if self._link.allows("host", subject):
            self._session.grant(Grant("host", subject))


class LinkedMailbox(Mailbox):
    """Passes each of a server's refusals to the supervisor as it happens, with `advice`."""

    def __init__(self, link: SupervisorLink, label: str, advice: str) -> None:
        super().__init__()
        self._link, self._label, self._advice = link, label, advice

    def post(self, topic: Topic, text: str) -> bool:
        if topic is Topic.REFUSAL and self.first_mention(text):
            # The lines after the first say how to open it for commands, which would not help.
            line = f"{text.partition(chr(10))[0]} That was {self._label}."
            self._link.tell(Topic.REFUSAL, line)
            self._link.tell(Topic.MODEL, f"{line}\n{self._advice}")
            if self.first_mention(self._advice):
                self._link.tell(Topic.USER, self._advice)
        return True
