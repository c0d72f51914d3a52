"""The names of the lock files of git, and of those that servers keep for their Unix sockets.

A server's lock holds a process number, which means nothing in the sandbox, so there it always looks
stale.
"""

from __future__ import annotations

# git makes one of these before it looks at anything, and then renames it into place.
GIT_LOCKS = ("index.lock", "config.lock", "config.worktree.lock")
_ENDINGS = (".lock", ".pid", ".lck")
_X_SERVER = "-lock"  # /tmp/.X0-lock goes with /tmp/.X11-unix/X0
LOCK_ENDINGS = (*_ENDINGS, _X_SERVER)


def sockets_of(lock: str) -> tuple[str, ...]:
    """Where the socket could be, for a path with one of LOCK_ENDINGS."""
    folder, _, name = lock.rpartition("/")
    if name.endswith(_X_SERVER):
        display = name[1:].removesuffix(_X_SERVER)
        return (f"{folder}/.X11-unix/{display}",) if name.startswith(".X") else ()
    stem = lock.rpartition(".")[0]
    return stem, f"{stem}.sock"


def locks_of(socket: str) -> tuple[str, ...]:
    folder, in_x, display = socket.rpartition("/.X11-unix/")
    if in_x:
        return (f"{folder}/.{display}{_X_SERVER}",)
    stems = dict.fromkeys((socket, socket.removesuffix(".sock")))
    return tuple(stem + ending for stem in stems for ending in _ENDINGS)
