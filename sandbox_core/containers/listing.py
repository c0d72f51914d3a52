"""Follows which containers run, for `pinfold jobs` and the audit log.

A container can take the engine's place, so its answers are read as any outside text would be.
"""

from __future__ import annotations

import json
import re
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

from sandbox_core.log import logged

if TYPE_CHECKING:
    from sandbox_core.containers.service import EngineJob

_CHANGES = quote(json.dumps({"type": ["container"], "event": ["start", "die"]}))
_MAX_EVENT_BYTES, _MAX_TEXT, _MAX_CONTAINERS = 1 << 20, 200, 1000
_BAD_ANSWERS = (OSError, HTTPException, ValueError, LookupError, TypeError, RecursionError)


class Container(NamedTuple):
    name: str
    image: str


class Listing:
    """`socket_file` is a handle on the engine's socket. `record` is told of each start."""

    def __init__(self, socket_file: int, record: Callable[[Container], None]) -> None:
        self._address, self._record = f"/proc/self/fd/{socket_file}", record
        self._socket = socket.socket(socket.AF_UNIX)
        self.running: dict[str, Container] = {}  # by id
        self.has_answered = False

    def follow(self, job: EngineJob, label: str) -> None:
        """From now on, have the job go by `label` and the names of the containers."""
        job.leave(label)
        threading.Thread(target=self._read, args=(job, label), name="events", daemon=True).start()

    def close(self) -> None:
        with self._socket, suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _read(self, job: EngineJob, label: str) -> None:
        with logged(*_BAD_ANSWERS):
            self._socket.connect(self._address)
            connection = HTTPConnection("docker")
            connection.sock = self._socket
            # It asks for past events too, since a command's request may be served before this one.
            connection.request("GET", f"/events?since=1&filters={_CHANGES}")
            with connection.getresponse() as events:
                self.has_answered = True
                while line := events.readline(_MAX_EVENT_BYTES):
                    self._take(json.loads(line))
                    names = ", ".join(f"{name} ({image})" for name, image in self.running.values())
                    job.leave(f"containers: {names}" if names else label)

    def _take(self, event: Any) -> None:
        identity, about = _short(event["Actor"]["ID"]), event["Actor"]["Attributes"]
        if event["Action"] != "start":
            self.running.pop(identity, None)
        elif len(self.running) < _MAX_CONTAINERS:
            image = re.sub(r"sha256:(\w{12})\w+", r"\1", _short(about["image"]))
            self.running[identity] = Container(_short(about["name"]), image)
            self._record(self.running[identity])


def _short(value: object) -> str:
    return str(value)[:_MAX_TEXT]
