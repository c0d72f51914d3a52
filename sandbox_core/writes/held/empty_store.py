"""The store of a sandbox in which nothing is held: that of hooks, or of an MCP server.

They see the real files. With the commands' copies in sight, the model could rewrite a guard in
`.claude/hooks` and have it run before the user had accepted the change.
"""

from __future__ import annotations

import errno
from typing import NoReturn

from sandbox_core.host.place import Place
from sandbox_core.writes.held.store import HeldStore


class EmptyStore(HeldStore):
    """It shares the project's locks, which placeholders need."""

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self._entries = self._folder / "none"

    def begin(self, *_: object, **__: object) -> NoReturn:
        raise OSError(errno.EROFS, "it is protected, and only a command's change to it can be held")
