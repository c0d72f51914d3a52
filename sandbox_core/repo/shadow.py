"""A private copy that the sandbox's git uses in place of one of the repository's files."""

from __future__ import annotations

import os
import stat
from abc import ABC, abstractmethod
from typing import NamedTuple

from sandbox_core.config.git import GitError
from sandbox_core.policy.decision import printable
from sandbox_core.policy.patterns import join
from sandbox_core.repo import untrusted
from sandbox_core.repo.nook import Nook
from sandbox_core.repo.untrusted import Content
from sandbox_core.repo.watch import Watch


class Merged(NamedTuple):
    content: Content  # what the real file becomes
    whole: bool = False  # the copy needs no correction


class Shadow(ABC):
    limit = 256 << 20
    saves_midway = True  # while a command runs

    def __init__(self, real: str, home: str) -> None:
        """The copy gets a folder of its own in `home`."""
        self.real = real
        self.copy = ""
        self._home = home
        self._nook: Nook | None = None
        self._watch: Watch | None = None
        self._base = b""  # the copy, when it last held nothing unsaved
        self._seen: bytes | None = None  # the real file, if the copy is in step with it

    @property
    def is_needed(self) -> bool:
        return bool(self.copy)

    def concerns(self, real: Content) -> bool:
        """Whether a copy is worth making. One that was made is kept up: a job may be using it."""
        return True

    def shown(self, real: Content) -> Content:
        """What the sandbox gets to see."""
        return real

    @abstractmethod
    def merged(self, base: bytes, real: Content, copy: Content, notes: list[str]) -> Merged:
        """Bring what changed from `base` to `copy` into `real`."""

    def save(self, content: Content) -> None:
        untrusted.overwrite(self.real, content)

    def outdate(self) -> None:
        """`shown` would now give something else."""
        self._seen = self._watch = None

    def sync(self, ended: bool = False) -> list[str]:
        """Carry changes both ways. While some git holds a lock, that is left for the next time."""
        if self._watch and not self._watch.changed():
            return []
        if not (ended or self.saves_midway) and self.copy and self._is_unsaved():
            return []
        notes: list[str] = []
        watch, self._watch = Watch(self.real), None
        try:
            if not untrusted.kind(self.real):
                self.close()
            elif self._has_copy():
                self._exchange(watch, notes)
            else:
                self._start(watch)
            self._watch = watch
        except FileExistsError:
            if ended and self._is_unsaved():
                notes.append(self._note("a lock file is in the way; it will be tried again"))
        except (OSError, GitError) as error:
            notes.append(self._note(str(error)))
        return notes

    def close(self) -> None:
        if self._nook:
            self._nook.close()
        self._nook, self.copy = None, ""

    def _is_unsaved(self) -> bool:
        return self._read_copy().data != self._base

    def _has_copy(self) -> bool:
        if not self.copy or untrusted.follow(self.copy).links:
            return False
        usable = os.access(os.path.dirname(self.copy), os.W_OK | os.X_OK)
        return usable and untrusted.kind(self.copy) != stat.S_IFDIR

    def _start(self, watch: Watch) -> None:
        self.close()
        real = untrusted.read(self.real, self.limit)
        if not self.concerns(real):
            return
        shown = self.shown(real)
        self._nook = Nook(self._home)
        copy = join(self._nook.path, os.path.basename(self.real))
        untrusted.replace(copy, shown)
        self.copy, self._base, self._seen = watch.add(copy), shown.data, real.data

    def _read_copy(self) -> Content:
        try:
            return untrusted.read(self.copy, self.limit)
        except OSError:
            return Content(b"\0")  # which no git takes for a configuration or an index

    def _exchange(self, watch: Watch, notes: list[str]) -> None:
        """git fails at a lock and does not wait, so each is held only to check and to write."""
        watch.add(self.copy)
        real, copy = untrusted.read(self.real, self.limit), self._read_copy()
        if copy.data != self._base:
            remarks: list[str] = []
            try:
                merged = self.merged(self._base, real, copy, remarks)
            except GitError:
                merged = Merged(real)
                remarks.append(self._note("git cannot read the sandbox's version"))
            if merged.content.data != real.data:
                with untrusted.locked(self.real):
                    _expect(untrusted.read(self.real, self.limit), real)
                    self.save(merged.content)
            notes += remarks
            in_step = merged.whole and real.data == self._seen
            real, self._base = merged.content, copy.data
            self._seen = real.data if in_step else None
        if real.data != self._seen:
            shown = self.shown(real)
            if shown.data != copy.data:
                with untrusted.locked(self.copy):
                    _expect(self._read_copy(), copy)
                    untrusted.replace(self.copy, shown)
            self._base, self._seen = shown.data, real.data

    def _note(self, cause: str) -> str:
        return printable(f"pinfold: a change to {self.real} was not saved: {cause}.")


def _expect(now: Content, before: Content) -> None:
    if now.data != before.data:
        raise FileExistsError  # as if the git that changed it still held the lock
