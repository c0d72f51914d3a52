"""Files in memory that commands write in place of those whose content has to be checked."""

from __future__ import annotations

import errno
import fcntl
import os
from collections.abc import Callable

from sandbox_core.host.linux import syscalls
from sandbox_core.host.linux.files import copy_bytes
from sandbox_core.host.linux.syscalls import failure

_MAX_OPEN = 64


class Drafts:
    """The open drafts. `submit(path, fd)` has one checked and put in place."""

    def __init__(self, own_fds: int, submit: Callable[[str, int], object]) -> None:
        self._own_fds, self._submit = own_fds, submit
        self.open: dict[int, str] = {}

    def begin(self, path: str, content: int | None, flags: int) -> int:
        """A descriptor for the command, on a file that starts out as `content`."""
        if len(self.open) >= _MAX_OPEN:
            raise failure(errno.ENFILE)
        draft = syscalls.memfd_create("pinfold-draft")
        try:
            if content is not None:
                copy_bytes(content, draft)
            theirs = os.open(str(draft), flags & (os.O_ACCMODE | os.O_APPEND), dir_fd=self._own_fds)
        except OSError:
            os.close(draft)
            raise
        fcntl.flock(theirs, fcntl.LOCK_EX)  # It ends when the command closes its last copy.
        self.open[draft] = path
        return theirs

    def due(self, unfinished_too: bool) -> dict[int, bool]:
        """The drafts to submit, and whether the command has closed each.

        The broker asks before each call. Every git begins with one, so it reads what was written.
        """
        closed = {draft: _is_closed(draft) for draft in self.open}
        return {draft: done for draft, done in closed.items() if done or unfinished_too}

    def submit(self, due: dict[int, bool]) -> None:
        for draft, is_closed in due.items():
            self._submit(self.open[draft], draft)
            if is_closed:
                del self.open[draft]
                os.close(draft)


def _is_closed(draft: int) -> bool:
    try:
        fcntl.flock(draft, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
