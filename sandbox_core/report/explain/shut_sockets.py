"""Explains a Unix socket that could not be made. The filter refuses it, and tells nobody."""

from __future__ import annotations

import re

from sandbox_core.confine.backend import NO_DATAGRAM_SOCKETS, NO_UNIX_SOCKETS
from sandbox_core.session.session import Session

_REFUSED = ("operation not permitted", "eperm")
_OF_A_SOCKET = re.compile(r"socket|\b(listen|connect) eperm|connecting to /|\bunix|\.sock\b")
_LINES_BEFORE = 4  # a traceback names the call above the error


def about_shut_sockets(session: Session, said: str) -> list[str]:
    """`said` is the command's output, in lower case."""
    if not any(sign in said for sign in _REFUSED) or session.settings().all_unix_sockets:
        return []
    lines = said.splitlines()
    errors = (at for at, line in enumerate(lines) if any(sign in line for sign in _REFUSED))
    nearby = (line for at in errors for line in lines[max(at - _LINES_BEFORE, 0) : at + 1])
    if not any(map(_OF_A_SOCKET.search, nearby)):
        return []
    return [each for each in session.limits() if each in (NO_DATAGRAM_SOCKETS, NO_UNIX_SOCKETS)]
