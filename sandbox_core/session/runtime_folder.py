"""The session's own XDG_RUNTIME_DIR, in which tmux keeps its sockets too.

The host's is hidden, but for its open sockets and for where PATH leads into it, as fnm's does.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from sandbox_core.confine.platforms import REMAPS
from sandbox_core.fs import disk, nofollow
from sandbox_core.fs.links import real_path
from sandbox_core.log import logged
from sandbox_core.policy.patterns import inside

# This is short, since a socket's path may have only 107 bytes. The sandbox has its own /dev.
_MOUNTED_AT = "/dev/run"


class RuntimeFolder:
    """Makes the folder, links the open sockets of the host's into it, and names it to commands."""

    def __init__(self, environ: Mapping[str, str], session: Path) -> None:
        self._session = str(session)
        self._real = f"{session}/run" if REMAPS else f"{session}/scratch/run"
        self.mounts = {_MOUNTED_AT: self._real} if REMAPS else {}
        host = environ.get("XDG_RUNTIME_DIR", "")
        self._host = real_path(host) if os.path.isabs(host) else ""
        usual = f"{environ.get('TMUX_TMPDIR') or '/tmp'}/tmux-{os.getuid()}/default"
        self._tmux = real_path(environ.get("TMUX", "").partition(",")[0] or usual)
        self._opens_tmux = False
        self._linked: set[str] = set()
        with logged(OSError):  # A supervisor that was killed may have made it already.
            os.mkdir(self._real, 0o700)

    def follow(self, listed: tuple[str, ...], all_sockets: bool) -> None:
        """Link to the host's sockets that commands may use. A link by itself opens nothing."""
        opened = ("/",) if all_sockets else listed
        self._opens_tmux = any(inside(self._tmux, path) for path in opened)
        for socket in {*self._sockets(opened)} - self._linked if self._host else ():
            self._linked.add(socket)
            link = self._real + socket[len(self._host) :]
            with logged(OSError):  # a command has taken the name
                nofollow.make_folders(self._session, os.path.dirname(link))
                with nofollow.parent(link) as (folder, name):
                    os.symlink(socket, name, dir_fd=folder)

    def apply_to(self, variables: dict[str, str]) -> None:
        if REMAPS or self._host:
            variables["XDG_RUNTIME_DIR"] = _MOUNTED_AT if REMAPS else self._real
        if REMAPS and not self._opens_tmux:
            variables["TMUX_TMPDIR"] = _MOUNTED_AT
            variables.pop("TMUX", None)  # it names the socket of the user's server
            variables.pop("TMUX_PANE", None)

    def _sockets(self, opened: tuple[str, ...]) -> Iterator[str]:
        for path in opened:
            if inside(self._host, path):
                yield from _sockets_in(self._host, depth=2)
            elif inside(path, self._host):
                is_socket = disk.kind(path) == stat.S_IFSOCK
                yield from [path] if is_socket else _sockets_in(path, depth=1)


def _sockets_in(folder: str, depth: int) -> Iterator[str]:
    for entry in disk.entries(folder):
        if entry.is_dir(follow_symlinks=False):
            yield from _sockets_in(entry.path, depth - 1) if depth > 1 else ()
        elif not entry.is_file(follow_symlinks=False) and disk.kind(entry.path) == stat.S_IFSOCK:
            yield entry.path
