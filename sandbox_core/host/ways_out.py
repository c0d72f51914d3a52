"""The user's programs and services, through which a command could act outside the sandbox."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sandbox_core.fs import disk
from sandbox_core.fs.links import real_path
from sandbox_core.host.place import Place
from sandbox_core.host.stores import user_paths
from sandbox_core.host.symptoms import LOADED_OUTSIDE, SERVICES
from sandbox_core.log import logged
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.hosts import parse_authority
from sandbox_core.policy.network import is_loopback
from sandbox_core.policy.patterns import inside, join

# What the programs in a `bin` or `shims` folder load from beside it.
_BESIDE = ("lib", "lib64", "libexec", "versions", "installs")
_LISTENING = "0A"  # in /proc/net/tcp


def runs_outside(path: str, place: Place, environ: Mapping[str, str]) -> bool:
    """Whether the user's programs run what is written at `path`, or somewhere below it."""
    code = map(real_path, _code(place, environ))
    return any(inside(path, each) or inside(each, path) for each in code)


def service_at(*names: str) -> str | None:
    """Return the key in SERVICES for a socket, given its paths or the program that holds it."""
    known = SERVICES.items()
    return next((key for key, s in known if any(re.search(s.names, n) for n in names)), None)


def without_open_port(decision: Decision) -> Decision:
    """Take away the offer of a grant, if the port is that of Docker, a debugger or the like."""
    if decision.action != "reach" or not decision.grantable:
        return decision
    try:
        host, port = parse_authority(decision.subject)
    except ValueError:
        return decision
    if not (is_loopback(host) and (service := service_on(port))):
        return decision
    why = f"That is the port of {service}, which would open the whole host."
    return replace(decision, fixes=(why, SERVICES[service].fix), grantable=False)


def service_on(port: int | None) -> str | None:
    return next((key for key, service in SERVICES.items() if port in service.ports), None)


def listening_ports() -> set[int]:
    """Return the TCP ports that are listened on in this network namespace, on Linux."""
    ports = set()
    for table in ("tcp", "tcp6"):
        with logged(OSError):  # There is no such table on macOS.
            rows = map(str.split, Path("/proc/net", table).read_text().splitlines()[1:])
            ports |= {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == _LISTENING}
    return ports


def bound_sockets() -> Iterator[tuple[str, str]]:
    """Yield the inode number and path of each Unix socket in this network namespace, on Linux."""
    with suppress(FileNotFoundError), open("/proc/net/unix", "rb") as table:
        for row in table.read().split(b"\n"):
            fields, has_path, path = row.partition(b" /")
            if has_path and b"@" not in fields:
                yield os.fsdecode(fields.rpartition(b" ")[2]), os.fsdecode(b"/" + path)


def sockets_in(folder: str) -> Iterator[str]:
    """Yield the paths of the bound sockets below a folder, whose own path must hold no link."""
    name = f"/{os.path.basename(folder)}/"
    for path in (real_path(path) for _, path in bound_sockets() if name in path):
        if inside(path, folder) and disk.kind(path) == stat.S_IFSOCK:
            yield path


def programs_on(socket: str) -> Iterator[str]:
    """Yield the names of the user's programs that hold a socket, whose path may not tell."""
    name = os.path.basename(socket)
    alike = ((n, real_path(path)) for n, path in bound_sockets() if name in path)
    # ssh binds its control socket under a longer name, and then links it.
    held = {f"socket:[{n}]" for n, path in alike if f"{path}.".startswith(f"{socket}.")}
    for process in Path("/proc").glob("[0-9]*") if held else ():
        with suppress(FileNotFoundError, PermissionError, ProcessLookupError):  # not ours, or gone
            if held.intersection(map(os.readlink, (process / "fd").iterdir())):
                yield (process / "comm").read_text(errors="replace").strip()


def _code(place: Place, environ: Mapping[str, str]) -> Iterator[str]:
    """Yield the folders and files from which the user's programs load code."""
    for names in LOADED_OUTSIDE.values():
        yield from user_paths(place, names)
    for folder in filter(os.path.isabs, os.get_exec_path(environ)):
        yield folder
        prefix, name = os.path.split(os.path.normpath(folder))
        if name in ("bin", "shims") and prefix != place.home:
            yield from (join(prefix, each) for each in _BESIDE)
