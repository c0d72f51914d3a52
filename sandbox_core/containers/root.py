"""The engine's `/`: the sandbox's files as the file server shows them, and the engine's own.

No call of Docker's API is filtered. Whatever path a container asks for, this is all there is.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from sandbox_core.broker.endpoints import SOCKETS
from sandbox_core.confine.linux.view import copy_of, opened
from sandbox_core.containers.requirements import FUSE
from sandbox_core.host.linux import syscalls
from sandbox_core.host.linux.syscalls import MOUNT_ATTR_RDONLY

STORE, FILES = "/.engine/store", "/.engine/files"
SOCKET_NAME = "docker.sock"
OWN_SOCKET = f"/run/{SOCKET_NAME}"  # Tools such as Testcontainers mount it into a container.

_STAGE = "/dev"  # The root is put together here, once what it needs of the host's has been taken.
_INERT = 2 | 4 | 8  # MS_NOSUID, MS_NODEV and MS_NOEXEC
_FUSE_OPTIONS = "rootmode=40000,user_id=0,group_id=0,allow_other"
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_OWN_FOLDERS = (
    ".engine/files", ".engine/store", "proc", "sys", "run", "etc", "dev/pts", "dev/shm",
    "dev/mqueue", SOCKETS[1:],
)  # fmt: skip
_OWN_LINKS = {
    "dev/fd": "/proc/self/fd",
    "dev/ptmx": "pts/ptmx",
    f"{SOCKETS[1:]}/{SOCKET_NAME}": OWN_SOCKET,
    "run/media": f"{FILES}/run/media",  # Projects on removable disks are here.
    "run/current-system": f"{FILES}/run/current-system",  # NixOS
}


class Root:
    """Takes what the root needs from the host, and mounts FUSE. `device` is for the file server.

    The caller has a mount namespace of its own. `direct` are folders of programs that every
    command may read whole, which are shown without the file server because that is faster.
    """

    def __init__(self, store: str, direct: Iterable[str]) -> None:
        os.chown(store, 0, 0)
        self._store, self._sys = copy_of(store), copy_of("/sys")
        self._devices = {name: copy_of(f"/dev/{name}") for name in _DEVICES}
        self._direct = {path: copy_of(path) for path in direct}
        self.device = os.open(FUSE, os.O_RDWR)
        _mount("fuse", _STAGE, f"fd={self.device},{_FUSE_OPTIONS}")
        self._files = copy_of(_STAGE)

    def enter(self, own_files: Mapping[str, bytes]) -> None:
        """Make it this process's root, with nothing of the host's left. The server must be running.

        The caller is the first process of its process namespace. A command can take the server's
        place, so no link that it shows is followed while the host's files are in reach.
        """
        _mount("tmpfs", _STAGE, "mode=755")
        os.chdir(_STAGE)
        for folder in _OWN_FOLDERS:
            os.makedirs(folder)
        for name, target in _OWN_LINKS.items():
            os.symlink(target, name)
        for path, content in own_files.items():
            (file := Path(path[1:])).parent.mkdir(exist_ok=True)
            file.write_bytes(content)
            file.chmod(0o755 if content.startswith(b"#!") else 0o644)
        for name, tree in self._devices.items():
            os.mknod(f"dev/{name}", stat.S_IFREG)
            _attach(tree, f"dev/{name}")
        _mount("devpts", "dev/pts", "newinstance,ptmxmode=666")
        _mount("proc", "proc", "", _INERT)
        # What is mounted in /sys may be writable by anybody. The kernel would give no privileged
        # container a sysfs if the top one stayed read-only, and only root can write in that one.
        _attach(self._sys, "sys", MOUNT_ATTR_RDONLY)
        with suppress(PermissionError):  # The host's own is read-only.
            syscalls.mount_setattr(self._sys, remove=MOUNT_ATTR_RDONLY, recursive=False)
        _attach(self._store, STORE[1:])
        _attach(self._files, FILES[1:])
        _show_top_folders()
        for path, tree in self._direct.items():
            _attach(tree, path[1:], MOUNT_ATTR_RDONLY)
        syscalls.call("pivot_root", b".", b".")
        syscalls.detach(".")
        os.chdir("/")
        for name in {*os.listdir(f"{FILES}/etc")} - {*os.listdir("etc")}:
            os.symlink(f"{FILES}/etc/{name}", f"etc/{name}")


def show_inner_namespaces() -> None:
    """A container that shares the engine's processes or message queues mounts these."""
    _mount("proc", "/proc", "", _INERT)
    _mount("mqueue", "/dev/mqueue", "", _INERT)


def _show_top_folders() -> None:
    for entry in list(os.scandir(FILES[1:])):
        if os.path.lexists(entry.name):
            continue
        if entry.is_symlink():
            os.symlink(os.readlink(entry.path), entry.name)
        elif entry.is_dir(follow_symlinks=False):
            os.mkdir(entry.name)
            _attach(copy_of(entry.path), entry.name)


def _attach(tree: int, path: str, flags: int = 0) -> None:
    """It adds no nosuid or nodev, which would be locked, and fail the engine's own remounts.

    Neither is needed: a user namespace can make no device, and setuid gives only a subordinate id.
    """
    with opened(path) as target:
        syscalls.mount_setattr(tree, add=flags)
        syscalls.move_mount(tree, target)


def _mount(kind: str, path: str, options: str, flags: int = 0) -> None:
    arguments = (b"pinfold", path.encode(), kind.encode(), flags, options.encode())
    try:
        syscalls.call("mount", *arguments)
    except OSError as error:
        raise OSError(error.errno, f"mounting {kind}: {error.strerror}") from None
