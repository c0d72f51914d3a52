"""Lines of pinfold's in a repository's `info/exclude`, which only the user's git is to read.

They keep it from adding a stub, or a file whose removal is held. The sandbox's git has to add what
a command writes at those very names, so commands are shown a twin of the file without the lines.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from sandbox_core.fs import atomic, disk, nofollow
from sandbox_core.fs.nofollow import Content
from sandbox_core.policy.patterns import join


class ExcludeBlock:
    """The lines of the project at `root` in one repository. The twin is kept in `folder`."""

    def __init__(self, common_dir: str, root: str, folder: Path) -> None:
        self._common_dir = common_dir
        self.path = join(common_dir, "info/exclude")
        # The projects in one repository's worktrees share the file, and each has its own block.
        key = hashlib.sha256(os.fsencode(f"{root}\0{common_dir}")).hexdigest()[:12]
        self.twin = str(folder / f"exclude-{key}")
        self._begin = f"# pinfold {key}: while these have held changes\n".encode()
        self._end = f"# pinfold {key}: end\n".encode()

    def write(self, patterns: Iterable[str]) -> None:
        """Make the block list `patterns`, and pass edits on between the file and its twin.

        Both are written in place, since the twin is mounted on the file. Raises OSError.
        """
        last = f"{self.twin}.last"  # It has what both held when they were last compared.
        text, twin, before = map(_read, (self.path, self.twin, last))
        block = re.escape(self._begin) + rb"(?:.*\n)*?" + re.escape(self._end)
        own = re.sub(block, b"", text)
        if disk.kind(last) and twin != before:
            # A command has edited the twin. If the user has edited the file too, both are kept.
            added = (line for line in twin.splitlines(True) if line not in own.splitlines(True))
            own = twin if own == before else b"".join((own.rstrip(b"\n"), b"\n", *added))
        lines = os.fsencode("".join(f"{pattern}\n" for pattern in sorted(patterns)))
        if lines:
            _put(self.twin, own)
            _put(last, own)
            nofollow.make_folders(self._common_dir, os.path.dirname(self.path))
        if (wanted := (self._begin + lines + self._end if lines else b"") + own) != text:
            _put(self.path, wanted)
        if not lines:
            nofollow.remove(last)
            nofollow.remove(self.twin)


def _read(path: str) -> bytes:
    return nofollow.read(path).data if disk.kind(path) else b""


def _put(path: str, data: bytes) -> None:
    if not disk.kind(path):
        atomic.replace(path, data)
    elif _read(path) != data:
        nofollow.overwrite(path, Content(data))
