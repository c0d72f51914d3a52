"""The variables and files that point a sandbox's programs to the gateway."""

from __future__ import annotations

import os
import pwd
import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from sandbox_core.log import logged

USER = "pinfold"
NAME_SERVER = "127.0.0.1"
# Node needs it where no namespace catches its connections.
NODE_BY_PROXY = {"NODE_USE_ENV_PROXY": "1"}
_LOCAL = "localhost,127.0.0.1,::1,0.0.0.0,.localhost"
# Each would point at a proxy that the sandbox cannot reach, and may hold its password.
_OTHER_PROXIES = re.compile(r"(?i)(.*_)?((https?|ftp|all|grpc|socks|pip|config)_proxy)")


def proxy_variables(environ: Mapping[str, str], port: int, password: str | None) -> dict[str, str]:
    login = f"{USER}:{password}@" if password else ""
    url = f"http://{login}127.0.0.1:{port}"
    # ALL_PROXY is not a socks5h URL, since httpx fails on one unless an extra package is there.
    usual = {"http_proxy": url, "https_proxy": url, "all_proxy": url, "no_proxy": _LOCAL}
    return {
        **{name: url for name in environ if _OTHER_PROXIES.fullmatch(name)},
        **usual,
        **{name.upper(): value for name, value in usual.items()},
    }


def resolver_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Blank the user's resolver options, which are meant for the host's resolver."""
    return {name: "" for name in ("RES_OPTIONS", "LOCALDOMAIN") if name in environ}


def write_name_files(public: Path) -> dict[str, Path]:
    """Write the files of /etc that lead lookups to the gateway, and return them by path."""
    databases = [line for line in _lines("nsswitch.conf") if not line.lstrip().startswith("hosts")]
    texts = {
        "resolv.conf": [f"nameserver {NAME_SERVER}", "search ."],
        "hosts": [f"127.0.0.1 localhost {socket.gethostname()}", "::1 localhost"],
        "nsswitch.conf": [*databases, "hosts: files dns"],
    }
    # A directory service's socket is shut, and ssh will not run for a user that it cannot look up.
    users, uid = _lines("passwd"), os.getuid()
    if not any(line.split(":")[2:3] == [str(uid)] for line in users):
        with suppress(KeyError):
            name, _password, *rest = pwd.getpwuid(uid)
            texts["passwd"] = [":".join(map(str, (name, "x", *rest))), *users]
    return {f"/etc/{name}": _write(public / name, lines) for name, lines in texts.items()}


def _lines(name: str) -> list[str]:
    with logged(OSError):
        return os.fsdecode(Path("/etc", name).read_bytes()).splitlines()
    return []


def _write(path: Path, lines: list[str]) -> Path:
    path.write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))
    return path
