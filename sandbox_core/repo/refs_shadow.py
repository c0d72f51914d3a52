"""A ticket's `packed-refs`. To delete any ref, even MERGE_HEAD, git takes a lock beside it."""

from __future__ import annotations

import os
import re

from sandbox_core.repo import untrusted
from sandbox_core.repo.shadow import Merged, Shadow
from sandbox_core.repo.untrusted import Content

_ID = rb"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_ENTRY = re.compile(rb"^%s ([^\n]+)\n(?:\^%s\n)?" % (_ID, _ID), re.MULTILINE)
# git stops at a name that could lead out of `refs`, so one such line would break every command.
_UNSOUND = re.compile(rb"[\0- \x7f~^:?*\[\\]|\.\.|/[./]|@\{|\.lock(?:/|\Z)|[./]\Z")


class RefsShadow(Shadow):
    saves_midway = False  # a save drops the redirect

    def __init__(self, real: str, home: str, branches: str) -> None:
        super().__init__(real, home)
        self._branches = branches
        self._own = os.fsencode(f"refs/heads/{branches}/")

    def merged(self, base: bytes, real: Content, copy: Content, notes: list[str]) -> Merged:
        before, refs, wanted = map(_entries, (base, real.data, copy.data))
        changed = {name for name, _ in before.items() ^ wanted.items()}
        own = {name for name in changed if name.startswith(self._own) and not _UNSOUND.search(name)}
        if any(name not in wanted for name in changed - own):
            notes.append(self._note(f"git may change only the branches {self._branches}/*"))
        if not own:
            return Merged(real)
        refs = {name: entry for name, entry in refs.items() if name not in own}
        refs |= {name: wanted[name] for name in own & wanted.keys()}
        header = real.data[: real.data.find(b"\n") + 1] if real.data.startswith(b"#") else b""
        return Merged(Content(header + b"".join(refs[name] for name in sorted(refs))))

    def save(self, content: Content) -> None:
        """git maps this file into memory. Its folder is read-only, so no mount has to guard it."""
        untrusted.replace(self.real, content)


def _entries(data: bytes) -> dict[bytes, bytes]:
    return {entry[1]: entry[0] for entry in _ENTRY.finditer(data)}
