"""A private copy that the sandbox's git uses in place of one of the repository's files."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path

from sandbox_core.config.git import GitError
from sandbox_core.policy.decision import printable
from sandbox_core.repo import untrusted
from sandbox_core.repo.untrusted import Content
from sandbox_core.repo.watch import Watch


class Shadow:
    """As it is, it follows the real file and gives nothing back. Subclasses convert and merge."""

    limit = 256 << 20

    def __init__(self, real: str, scratch: Path) -> None:
        self.real = real
        self.copy = ""
        self._scratch = scratch
        self._watch: Watch | None = None
        self._source = Content(b"")  # the real file, when the copy was made of it
        self._given = b""  # the copy, as it was made
        self._outdated = False  # `shown` would now give something else

    @property
    def is_needed(self) -> bool:
        return bool(self.copy)

    def shown(self, real: Content) -> Content:
        """What the sandbox gets to see."""
        return real

    def merged(self, source: Content, real: Content, copy: Content, notes: list[str]) -> Content:
        """What the real file becomes, given that `copy` began as a copy of `source`."""
        return real

    def furnish(self) -> None:
        """Set up the copy's folder."""

    def sync(self) -> list[str]:
        """Carry changes both ways. While some git holds a lock, that is left for the next time."""
        if not (self._outdated or self._watch is None or self._watch.changed()):
            return []
        notes: list[str] = []
        self._watch = None
        if not untrusted.kind(self.real):
            self.copy = ""
            return []
        try:
            if not self.copy or untrusted.follow(self.copy).links or not self._has_folder():
                self._start()
            watch = Watch(self.real, self.copy)
            if self._outdated or self._differs():
                self._exchange(notes)
            self._watch = watch
        except FileExistsError:
            if self._read_copy().data != self._given:
                notes.append(self._note("a lock file is in the way; it will be tried again"))
        except (OSError, GitError) as error:
            notes.append(self._note(str(error)))
        return notes

    def _has_folder(self) -> bool:
        return os.access(os.path.dirname(self.copy) + "/", os.W_OK | os.X_OK)

    def _start(self) -> None:
        source = untrusted.read(self.real, self.limit)
        folder = tempfile.mkdtemp(prefix="git-", dir=os.path.realpath(self._scratch))
        self.copy = os.path.join(folder, os.path.basename(self.real))
        try:
            self.furnish()
            self._give(source)
        except (OSError, GitError):
            self.copy = ""
            shutil.rmtree(folder, ignore_errors=True)
            raise

    def _give(self, source: Content) -> None:
        shown = self.shown(source)
        untrusted.replace(self.copy, shown)
        self._source, self._given = source, shown.data
        self._outdated = False

    def _read_copy(self) -> Content:
        try:
            return untrusted.read(self.copy, self.limit)
        except OSError:
            return Content(b"\0")  # which no git takes for a configuration or an index

    def _differs(self) -> bool:
        real = untrusted.read(self.real, self.limit)
        return real.data != self._source.data or self._read_copy().data != self._given

    def _exchange(self, notes: list[str]) -> None:
        with untrusted.locked(self.copy):
            copy = self._read_copy()
            if copy.data != self._given:
                with untrusted.locked(self.real):
                    real = untrusted.read(self.real, self.limit)
                    try:
                        merged = self.merged(self._source, real, copy, notes)
                    except GitError:
                        notes.append(self._note("git cannot read the sandbox's version"))
                    else:
                        if merged.data != real.data:
                            untrusted.overwrite(self.real, merged)
            self._give(untrusted.read(self.real, self.limit))

    def _note(self, cause: str) -> str:
        return printable(f"pinfold: a change to {self.real} was not saved: {cause}.")


class PackedRefs(Shadow):
    """To delete any ref, even CHERRY_PICK_HEAD, git takes a lock beside `packed-refs`."""

    def furnish(self) -> None:
        # This makes `git pack-refs` fail. It would move the ticket's branches into the copy.
        untrusted.make_folders(os.path.dirname(self.copy), f"{self.copy}.new")
