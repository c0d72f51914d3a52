"""A ticket's private copy of `packed-refs`.

To delete any ref, even MERGE_HEAD, git locks that file. The lock would lie in a folder that a
ticket cannot write, so the ticket's git is led to a copy.
"""

from __future__ import annotations

import os
import re
import shutil
import stat

from sandbox_core.fs import atomic, disk, nofollow
from sandbox_core.fs.links import follow
from sandbox_core.fs.nofollow import Content
from sandbox_core.fs.observations import Observations
from sandbox_core.policy.decision import printable
from sandbox_core.policy.patterns import join

_MAX_BYTES = 256 << 20
_ID = rb"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_ENTRY = re.compile(rb"^%s ([^\n]+)\n(?:\^%s\n)?" % (_ID, _ID), re.MULTILINE)
# git stops at a name that could lead out of `refs`, so one such line would break every command.
_UNSOUND = re.compile(rb"[\0- \x7f~^:?*\[\\]|\.\.|/[./]|@\{|\.lock(?:/|\Z)|[./]\Z")


class PackedRefs:
    """Keeps the copy, in a folder of its own under `scratch`, in step with the real file.

    Of the changes to the copy, only those to the refs under `branches` are saved.
    """

    def __init__(self, real: str, scratch: str, branches: str) -> None:
        self.real = real
        self.copy = ""
        self._scratch, self._branches = scratch, branches
        self._own = os.fsencode(f"refs/heads/{branches}/")
        self._watch: Observations | None = None
        self._base = b""  # This is what the copy held when all of it was last saved.

    def sync(self, ended: bool = False) -> list[str]:
        """Carry changes both ways, and return notes. A lock in the way puts that off."""
        if self._watch and not self._watch.changed():
            return []
        if not ended and self._is_unsaved():  # A save would drop the command's redirect.
            return []
        notes: list[str] = []
        watch, self._watch = Observations(self.real), None
        try:
            if not disk.kind(self.real):
                self.close()
            elif self._has_copy():
                self._exchange(watch, notes)
            else:
                self._start(watch)
            self._watch = watch
        except FileExistsError:
            if ended and self._is_unsaved():
                notes.append(self._note("a lock file is in the way; it will be tried again"))
        except OSError as error:
            notes.append(self._note(str(error)))
        return notes

    def close(self) -> None:
        if self.copy:
            shutil.rmtree(os.path.dirname(self.copy), ignore_errors=True)
        self.copy = ""

    def _is_unsaved(self) -> bool:
        return bool(self.copy) and self._read_copy() != self._base

    def _has_copy(self) -> bool:
        if not self.copy or follow(self.copy).links:
            return False
        usable = os.access(os.path.dirname(self.copy), os.W_OK | os.X_OK)
        return usable and disk.kind(self.copy) != stat.S_IFDIR

    def _start(self, watch: Observations) -> None:
        self.close()
        real = nofollow.read(self.real, _MAX_BYTES)
        copy = join(self._scratch, f"refs-{os.urandom(6).hex()}/packed-refs")
        nofollow.make_folders(self._scratch, os.path.dirname(copy))
        atomic.replace(copy, real)
        self.copy, self._base = watch.add(copy), real.data

    def _read_copy(self) -> bytes:
        try:
            return nofollow.read(self.copy, _MAX_BYTES).data
        except OSError:
            return b"\0"  # No git writes this, so it counts as a change.

    def _exchange(self, watch: Observations, notes: list[str]) -> None:
        """Save the ticket's changes, and then bring everyone else's into the copy.

        git fails at a lock and does not wait, so each lock is held only to check and to write.
        """
        watch.add(self.copy)
        real, copy = nofollow.read(self.real, _MAX_BYTES).data, self._read_copy()
        if copy != self._base:
            remarks: list[str] = []
            if (merged := self._merged(real, copy, remarks)) != real:
                with nofollow.locked(self.real):
                    _expect(nofollow.read(self.real, _MAX_BYTES).data, real)
                    atomic.replace(self.real, Content(merged))
            notes += remarks
            real, self._base = merged, copy
        if real != copy:
            with nofollow.locked(self.copy):
                _expect(self._read_copy(), copy)
                atomic.replace(self.copy, Content(real))
            self._base = real

    def _merged(self, real: bytes, copy: bytes, notes: list[str]) -> bytes:
        """`real`, with those changes of `copy` that the ticket may make."""
        before, refs, wanted = map(_entries, (self._base, real, copy))
        changed = {name for name, _ in before.items() ^ wanted.items()}
        own = {name for name in changed if name.startswith(self._own) and not _UNSOUND.search(name)}
        if any(name not in wanted for name in changed - own):
            notes.append(self._note(f"git may change only the branches {self._branches}/*"))
        if not own:
            return real
        refs = {name: entry for name, entry in refs.items() if name not in own}
        refs |= {name: wanted[name] for name in own & wanted.keys()}
        header = real[: real.find(b"\n") + 1] if real.startswith(b"#") else b""
        return header + b"".join(refs[name] for name in sorted(refs))

    def _note(self, cause: str) -> str:
        return printable(f"pinfold: a change to {self.real} was not saved: {cause}.")


def _entries(data: bytes) -> dict[bytes, bytes]:
    return {entry[1]: entry[0] for entry in _ENTRY.finditer(data)}


def _expect(now: bytes, before: bytes) -> None:
    """Raise FileExistsError, as a lock would, if some git has changed a file meanwhile."""
    if now != before:
        raise FileExistsError
