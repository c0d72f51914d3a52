"""What a Linux machine must have for the engine, and the command that mends each lack."""

from __future__ import annotations

import os
import pwd
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sandbox_core.host.programs import system_program

IDS = 65536  # Images use ids up to 65534, which is `nobody`.
FUSE, LIBRARY = "/dev/fuse", "fuse3"
_SETUID_PATH = "/usr/bin:/bin:/run/wrappers/bin"  # The last is NixOS's.
_FIRST_FREE = 100_000  # useradd starts here too.
# For each package manager: how it installs, and its packages of the programs that follow.
_PROGRAMS = ("dockerd", "newuidmap", "newgidmap", "iptables")
_PACKAGES = {
    "apt-get": ("apt-get install", "docker.io", "uidmap", "uidmap", "iptables"),
    "dnf": ("dnf install", "moby-engine", "shadow-utils", "shadow-utils", "iptables-nft"),
    "pacman": ("pacman -S", "docker", "shadow", "shadow", "iptables"),
    "zypper": ("zypper install", "docker", "shadow", "shadow", "iptables"),
    "apk": ("apk add", "docker", "shadow-subids", "shadow-subids", "iptables"),
}


class Missing(NamedTuple):
    what: str
    fix: str


def missing() -> list[Missing]:
    """Everything that keeps the engine from starting, as far as can be told without trying."""
    absent = (name for name in _PROGRAMS if not program(name))
    found = [Missing(f"{name} is not installed", _install(name)) for name in absent]
    if not _has_library(LIBRARY):
        found.append(Missing("libfuse 3 is not installed", _install("libfuse3")))
    for kind in ("uid", "gid"):
        if not subordinate_ids(kind):
            what = f"/etc/sub{kind} gives this user fewer than {IDS} subordinate ids"
            first = max([_FIRST_FREE, *(start + count for _, start, count in _ranges(kind))])
            fix = f"sudo usermod --add-sub{kind}s {first}-{first + IDS - 1} {_names()[-1]}"
            found.append(Missing(what, fix))
    if not os.path.exists(FUSE):
        found.append(Missing(f"{FUSE} does not exist", "sudo modprobe fuse"))
    elif not os.access(FUSE, os.R_OK | os.W_OK):
        found.append(Missing(f"this user cannot open {FUSE}", f"sudo chmod 666 {FUSE}"))
    return found


def program(name: str) -> str | None:
    """The mappers of ids run outside the sandbox, so they come from no folder like Homebrew's."""
    is_mapper = name.endswith("idmap")
    return shutil.which(name, path=_SETUID_PATH) if is_mapper else system_program(name)


def subordinate_ids(kind: str) -> list[tuple[int, int]]:
    """The start and length of ranges that hold `IDS` of the user's "uid"s or "gid"s, or none."""
    chosen, wanted, names = [], IDS, _names()
    for owner, start, count in _ranges(kind):
        if owner in names and (taken := min(count, wanted)):
            chosen.append((start, taken))
            wanted -= taken
    return [] if wanted else chosen


def _has_library(name: str) -> bool:
    """Search as the file server will, with no variables.

    For a missing library, `find_library` runs `gcc` and `ld` from PATH, where a command may have
    put its own.
    """
    code = "import sys, ctypes.util; sys.exit(not ctypes.util.find_library(sys.argv[1]))"
    argv = [sys.executable, "-I", "-S", "-X", "utf8", "-c", code, name]
    return not subprocess.run(argv, env={}, cwd="/", capture_output=True).returncode


def _ranges(kind: str) -> list[tuple[str, int, int]]:
    ranges = []
    with suppress(OSError):
        for line in Path(f"/etc/sub{kind}").read_text(errors="replace").splitlines():
            with suppress(ValueError):  # newuidmap skips a malformed line too.
                owner, start, count = line.split(":")
                ranges.append((owner, int(start), int(count)))
    return ranges


def _names() -> list[str]:
    """The user's number, and then their name if they have one."""
    names = [str(os.getuid())]
    with suppress(KeyError):
        names.append(pwd.getpwuid(os.getuid()).pw_name)
    return names


def _install(name: str) -> str:
    for tool, (command, *packages) in _PACKAGES.items():
        if system_program(tool):
            named = dict(zip(_PROGRAMS, packages, strict=True), libfuse3="fuse3")
            return f"sudo {command} {named[name]}"
    return f"install the package that has {name}"
