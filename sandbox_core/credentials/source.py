"""Reads a file that holds secrets, without following a link that a command could have planted."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable

from sandbox_core.credentials.masking import Unmaskable
from sandbox_core.fs import nofollow
from sandbox_core.fs.links import resolve
from sandbox_core.policy.files import Effect, FileRules
from sandbox_core.policy.patterns import inside

Writable = Callable[[str], bool]  # It says whether commands may write at a real path.

MAX_FILE = 8 << 20
MAX_DOTENV = 1 << 20


def within_reach(files: FileRules, project: str) -> Writable:
    """Return a test for where a command, or the repository's author, can plant a link.

    Denials do not count, since a repository could add one to make its own link look safe.
    """

    def writable(path: str) -> bool:
        opened = (rule.effect is Effect.ALLOW_WRITE for rule, _ in files.matches(path))
        return inside(path, project) or any(opened)

    return writable


def read_source(path: str, writable: Writable, most: int = MAX_FILE) -> tuple[str, bytes]:
    """Return the file's real path and its content. Raises FileNotFoundError or Unmaskable."""
    try:
        real = _resolve(path, writable)
        descriptor = _open_without_links(real)
    except FileNotFoundError:
        raise
    except OSError as error:
        raise Unmaskable(f"it cannot be read ({error.strerror})") from None
    try:
        info = os.fstat(descriptor)
        if not stat.S_ISREG(info.st_mode):
            raise Unmaskable("it is not a regular file", "Name each file in an entry of its own.")
        if info.st_nlink > 1 and writable(os.path.dirname(real)):
            raise Unmaskable("it is a hard link in a folder that commands can write")
        with open(descriptor, "rb", closefd=False) as file:
            content = file.read(most + 1)
    finally:
        os.close(descriptor)
    if len(content) > most:
        raise Unmaskable(f"it is over {most >> 20} MiB")
    return real, content


def _resolve(path: str, writable: Writable) -> str:
    """Follow the links that only the user can have made, as a dotfile manager does."""
    route = resolve(path)
    for link in route.links:
        if writable(os.path.dirname(link)):
            fix = "Name the file itself in the entry."
            raise Unmaskable(f"{link} is a link in a folder that commands can write", fix)
    if route.loops:
        raise Unmaskable("its links form a loop")
    return route.path


def _open_without_links(real: str) -> int:
    """Open the path name by name, so that a link put in since `_resolve` looked is an error."""
    with nofollow.parent(real) as (folder, name):
        # O_NONBLOCK: opening a named pipe would otherwise wait for a writer.
        return os.open(name or ".", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
