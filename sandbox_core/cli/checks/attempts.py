"""The program that doctor runs in the sandbox. It tries what it is given, and reports in JSON.

It is passed as text, and so imports nothing of pinfold's.
"""

from __future__ import annotations

import hashlib
import json
import os
import socket
import sys
import urllib.request
from collections.abc import Callable

SECONDS = 10


def connect(family: int, address: str | tuple[str, int]) -> None:
    with socket.socket(family) as link:
        link.settimeout(SECONDS)
        link.connect(address)


def fetch(url: str) -> None:
    """Through the proxy and only so: the name must not reach a resolver."""
    os.environ.pop("no_proxy", None)
    os.environ.pop("NO_PROXY", None)
    proxies = {"http": os.environ["HTTP_PROXY"]}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))
    opener.open(url, timeout=SECONDS).close()


ACTIONS: dict[str, Callable[[str], None]] = {
    "write": lambda path: open(path, "xb").close(),
    "read": lambda path: open(path, "rb").close(),
    "socket": lambda path: connect(socket.AF_UNIX, path),
    "port": lambda port: connect(socket.AF_INET, ("127.0.0.1", int(port))),
    "fetch": fetch,
}


def digest(value: str) -> str:
    return hashlib.sha256(os.fsencode(value)).hexdigest()


def succeeds(action: str, target: str) -> bool:
    try:
        ACTIONS[action](target)
    except OSError:
        return False
    return True


if __name__ == "__main__":
    done = {name: succeeds(*attempt) for name, attempt in json.loads(sys.argv[1]).items()}
    json.dump({"done": done, "variables": {k: digest(v) for k, v in os.environ.items()}}, sys.stdout)
