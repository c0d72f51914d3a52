"""Reaching the sessions that are running now, from the user's terminal."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sandbox_core.claude import wire
from sandbox_core.claude.entry.socket_caller import SocketCaller
from sandbox_core.claude.supervisor.session_folder import SessionFolder, session_folders
from sandbox_core.host.place import Place
from sandbox_core.host.run_folders import running_in
from sandbox_core.log import logged

# Events of pinfold's own. Only the holder of a session's key can send one.


def tell_sessions(place: Place, event: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Hand `event` to the gate of each live session of this project. Starts none."""
    replies = []
    for folder in _of_project(place):
        with logged(OSError, EOFError, wire.BadMessage):
            kind, reply = _ask(folder.path, json.dumps(event))
            if kind == b"reply":
                replies.append(json.loads(reply))
    return replies


def folders_in_use(place: Place) -> list[Path]:
    """This project's `Session` folders, Claude Code's and `pinfold run`'s. Some may be stale."""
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
        os.chdir(folder)  # a socket's whole path may be too long
        try:
            connection.connect("socket")
        finally:
            os.chdir(here)
        channel = SocketCaller(connection)
        channel.send("hook", (folder / "key").read_text().strip(), "", "", "", event)
        return channel.request()
