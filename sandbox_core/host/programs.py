"""Finding system programs without PATH, which often starts with a folder of the project."""

from __future__ import annotations

import os
import pwd
import shutil
from functools import cache

from sandbox_core.fs.links import real_path, resolve
from sandbox_core.policy.files import FileRules

_SHARED_FOLDERS = (
    "/usr/bin",
    "/bin",
    "/usr/sbin",
    "/sbin",
    "/run/wrappers/bin",  # NixOS
    "/run/current-system/sw/bin",
    "/nix/var/nix/profiles/default/bin",
    "/usr/local/bin",
    "/opt/homebrew/bin",
    "/opt/local/bin",
    "/home/linuxbrew/.linuxbrew/bin",
)


@cache
def system_path() -> str:
    """A PATH of the folders that the system's package managers fill."""
    try:
        user = pwd.getpwuid(os.getuid())
    except KeyError:  # a container may run under a number that has no account
        return os.pathsep.join(_SHARED_FOLDERS)
    profiles = (f"/etc/profiles/per-user/{user.pw_name}/bin", f"{user.pw_dir}/.nix-profile/bin")
    in_store = [path for path in map(real_path, profiles) if path.startswith("/nix/store/")]
    return os.pathsep.join((*_SHARED_FOLDERS, *in_store))


def system_program(name: str) -> str | None:
    """The absolute path of an installed program, if there is one."""
    return None if "/" in name else shutil.which(name, path=system_path())


def sandbox_can_change(path: str, files: FileRules) -> bool:
    """Whether commands can write `path`, or any folder or link on the way to it."""
    if not os.path.isabs(path) or files.write("/").allowed:
        return True
    return resolve(path, stop=lambda step: files.write(step).allowed).end is None
