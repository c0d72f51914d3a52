"""What a rootless `dockerd` expects of RootlessKit, whose work the launcher does.

Docker 28 does not start until RootlessKit's API has said how ports are published. This answers
that nothing has to be done for them. Older engines look for a proxy program of RootlessKit's.
"""

from __future__ import annotations

import os
import socket
from contextlib import suppress
from typing import NoReturn

from sandbox_core.containers.trust import PROGRAMS

_STATE = "/run/rootlesskit"
VARIABLES = {"ROOTLESSKIT_STATE_DIR": _STATE}
FILES = {f"{PROGRAMS}/rootlesskit-docker-proxy": b'#!/bin/sh\nexec docker-proxy "$@"\n'}
_INFO = (
    b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n"
    b'{"apiVersion": "1.1.1", "version": "pinfold", "networkDriver": {"driver": "pinfold"}}'
)


def listen() -> socket.socket:
    os.mkdir(_STATE)
    return socket.create_server(f"{_STATE}/api.sock", family=socket.AF_UNIX)


def serve(listener: socket.socket) -> NoReturn:
    """The engine asks nothing but `GET /v1/info` of a RootlessKit without a port driver."""
    while True:
        with suppress(OSError), listener.accept()[0] as client:
            client.recv(1 << 16)
            client.sendall(_INFO)
