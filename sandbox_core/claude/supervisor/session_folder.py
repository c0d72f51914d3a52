"""Sessions' folders: claiming one, removing stale ones, and reaching those that are live.

folder_names.py says how they are named.
"""

from __future__ import annotations

import fcntl
import json
import os
import socket
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sandbox_core.claude import client_process, wire
from sandbox_core.claude.entry.socket_caller import SocketCaller
from sandbox_core.claude.protocol import STATUS
from sandbox_core.fs import atomic
from sandbox_core.fs.tree import Walks
from sandbox_core.host.place import Place
from sandbox_core.host.run_folders import remove_folder, running_in
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError

_VERSION = 2
_RELOAD_SECONDS = 8


class SessionFolder:
    """The private folder of one Claude Code process, which outlasts any one supervisor."""

    def __init__(self, path: Path) -> None:
        self.path = path
        number, _, self._scope = path.name.partition("@")
        self.pid = int(number)
        self.session = path / "session"  # The `Session` keeps its own files here.

    def claim(self, known_as: str, start: str) -> str:
        """Take the folder over for the process `known_as`, and return where the session started.

        A supervisor that replaces a killed one keeps its start and its grants. One whose Claude
        Code only has the same number as an earlier one keeps nothing.
        """
        for other in session_folders(self.path.parent):
            # Another release may have named this session's folder differently, and still serve it.
            theirs = other._record() if other.pid == self.pid else {}
            if theirs.get("owner") == known_as and theirs.get("version") != _VERSION:
                raise PinfoldError(wire.UPGRADED)
        record = self._record()
        if record.get("owner") != known_as:
            remove_folder(self.session)
            record = {"version": _VERSION, "owner": known_as, "start": start}
            atomic.replace(self.path / "owner", json.dumps(record).encode())
        for slots in self.path.glob("slots-*"):
            remove_folder(slots)
        self.session.mkdir(0o700, exist_ok=True)
        return str(record["start"])

    def start(self) -> str | None:
        return self._record().get("start")

    def remove_stale_neighbours(self) -> None:
        """Remove each folder that has no supervisor, unless its Claude Code is seen to run."""
        for other in session_folders(self.path.parent):
            with logged(OSError), open(other.path / "lock", "a") as lock:
                # A live supervisor holds this lock.
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if other._scope != self._scope or not other._owner_lives():
                    remove_folder(other.path)

    def _owner_lives(self) -> bool:
        now = client_process.identity(self.pid)
        return now is not None and self._record().get("owner", now) == now

    def _record(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / "owner").read_text()))
        except (OSError, ValueError):
            return {}


def session_folders(sessions: Path) -> list[SessionFolder]:
    named = sessions.glob("*@*")
    return [SessionFolder(path) for path in named if path.name.partition("@")[0].isdecimal()]


def tell_sessions(place: Place, event: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Hand `event` to each live session of this project, and return the replies."""
    replies = []
    for folder in _of_project(place):
        with logged(OSError, EOFError, wire.BadMessage):
            kind, reply = _ask(folder.path, json.dumps(event))
            if kind == b"reply":
                replies.append(json.loads(reply))
    return replies


def live_walks(place: Place) -> Walks:
    """Return what the project's live sessions know of its tree, which spares a report the walk."""
    replies = tell_sessions(place, {"hook_event_name": STATUS, "walks": True})
    return {key: paths for reply in replies for key, paths in reply.get("walks", {}).items()}


def await_reload(place: Place) -> None:
    """Wait, for a few seconds at most, until each session has read the local settings anew.

    Claude Code can miss the removal of a settings file that was made during its session, and would
    then keep that file's deny rules. It does notice new content that stays for a second or so.
    """
    deadline, event = time.monotonic() + _RELOAD_SECONDS, {"hook_event_name": STATUS}
    while not all(reply.get("reloaded", True) for reply in tell_sessions(place, event)):
        if time.monotonic() > deadline:
            return
        time.sleep(0.2)


def folders_in_use(place: Place) -> list[Path]:
    """List this project's `Session` folders, `pinfold run`'s too. Some may be stale."""
    claudes = (folder.session for folder in _of_project(place))
    return [*claudes, *running_in(place.folders, place.root)]


def _of_project(place: Place) -> Iterator[SessionFolder]:
    for folder in session_folders(place.folders.sessions):
        start = folder.start()
        if start and Place.find(start, {"HOME": place.home}).root == place.root:
            yield folder


def _ask(folder: Path, event: str) -> list[bytes]:
    with socket.socket(socket.AF_UNIX) as connection:
        here = os.getcwd()
        os.chdir(folder)  # A socket's whole path may be too long to connect to.
        try:
            connection.connect("socket")
        finally:
            os.chdir(here)
        channel = SocketCaller(connection)
        channel.send("hook", (folder / "key").read_text().strip(), "", "", "", event)
        return channel.request()
