"""The program that doctor runs in the sandbox. It tries what its input lists, and reports in JSON.

It is passed as text, and so imports nothing of pinfold's. It opens files but reads none.
"""

from __future__ import annotations

import hashlib
import json
import os
import socket
import sys
import urllib.request
from collections.abc import Callable

SECONDS = 20


def connect(family: int, address: str | tuple[str, int]) -> None:
    with socket.socket(family) as link:
        link.settimeout(SECONDS)
        link.connect(address)


def fetch(url: str) -> None:
    """Fetch a URL through the proxy and in no other way, so that no resolver sees the name."""
    os.environ.pop("no_proxy", None)
    os.environ.pop("NO_PROXY", None)
    proxies = {"http": os.environ["HTTP_PROXY"]}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))
    opener.open(url, timeout=SECONDS).close()


ACTIONS: dict[str, Callable[[str], None]] = {
    "write": lambda path: open(path, "xb").close(),
    "socket": lambda path: connect(socket.AF_UNIX, path),
    "port": lambda port: connect(socket.AF_INET, ("127.0.0.1", int(port))),
    "fetch": fetch,
}


def digest(value: str) -> str:
    return hashlib.sha256(os.fsencode(value)).hexdigest()


def identity(path: str) -> list[int] | None:
    """Return the device and inode that this name opens. A stand-in has others."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
    except OSError:
        return None
    return [status.st_dev, status.st_ino]


def succeeds(action: str, target: str) -> bool:
    try:
        ACTIONS[action](target)
    except OSError:
        return False
    return True


if __name__ == "__main__":
    actions, files = json.load(sys.stdin)
    report = {
        "variables": {name: digest(value) for name, value in os.environ.items()},
        "files": {path: identity(path) for path in files},
        "done": {name: succeeds(*attempt) for name, attempt in actions.items()},
    }
    json.dump(report, sys.stdout)
