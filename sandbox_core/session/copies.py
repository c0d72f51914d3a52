"""A new worktree brings the project's own settings with it. Those are no intruders."""

from __future__ import annotations

import os
import re
import stat

from sandbox_core.config.files import SettingsError, read_bounded

_IN_A_WORKTREE = re.compile(r"(.*)/\.claude/worktrees/[^/]+(/\.claude|/\.mcp\.json)", re.DOTALL)
_MAX_ENTRIES = 2000


def is_faithful_copy(path: str) -> bool:
    """Whether it holds nothing but what the project's protected original holds."""
    match = _IN_A_WORKTREE.fullmatch(path)
    pending = [(path, match[1] + match[2])] if match else []
    try:
        for count, (copy, original) in enumerate(pending):
            if count > _MAX_ENTRIES or not _same(copy, original):
                return False
            if os.path.isdir(copy) and not os.path.islink(copy):
                pending += ((f"{copy}/{n}", f"{original}/{n}") for n in os.listdir(copy))
    except (OSError, SettingsError):
        return False
    return bool(pending)


def _same(copy: str, original: str) -> bool:
    kind = stat.S_IFMT(os.lstat(copy).st_mode)
    if kind != stat.S_IFMT(os.lstat(original).st_mode):
        return False
    if kind == stat.S_IFLNK:
        return os.readlink(copy) == os.readlink(original)
    # Git makes a file empty, and then fills it.
    return kind == stat.S_IFDIR or read_bounded(copy) in (b"", read_bounded(original))
