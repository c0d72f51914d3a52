"""When the user's git replaces a configuration file, it is writable until it is shut again."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sandbox_core.config.git import GitError
from sandbox_core.policy.patterns import join
from sandbox_core.repo import gitconfig, harmless, layout, untrusted
from sandbox_core.repo.findings import Finding, leads_back
from sandbox_core.repo.gitconfig import Values
from sandbox_core.repo.picture import Picture
from sandbox_core.repo.watch import Watch
from sandbox_core.repo.wording import some

_MAX_EDITS = 50  # each costs a run of git


class ConfigCheck:
    """Nothing tells who made a change while a command ran, so only a harmless one may stay."""

    def __init__(self, workshop: Path) -> None:
        self._workshop = workshop
        self._sound: dict[str, bytes] = {}
        self._for: Picture | None = None

    def trust(self, picture: Picture) -> None:
        """Call it when no command can have written any of them since the last `find`."""
        if picture is not self._for:
            self._sound = {}
            self.find(picture)

    def find(self, picture: Picture) -> list[Finding]:
        if picture is self._for:  # it would have changed with any of these files
            return []
        paths = (join(each, name) for each in picture.users.git_dirs for name in layout.CONFIGS)
        found = [f for p in filter(picture.terms.writable.ever, paths) for f in self._check(p)]
        self._for = None if found else picture
        return found

    def _check(self, path: str) -> Iterator[Finding]:
        before = self._sound.get(path)
        if before is None:
            with suppress(OSError):  # such as a link of the user's, whose target a rule shuts
                self._sound[path] = _read(path)
            return
        try:
            now = _read(path)
            if now == before:
                return
            was, settings = gitconfig.parse(before), gitconfig.parse(now)
        except (OSError, GitError):
            yield Finding(path, "it became unreadable while a command ran", mended=before)
            return
        changed = (key for key, values in settings.items() if values != was.get(key))
        undone = {k: was.get(k, ()) for k in changed if not _is_harmless(path, k, settings[k])}
        if not undone:
            self._sound[path] = now
            return
        why = f"{some([*undone])} changed in git's configuration while a command ran, and was reset"
        mended = before
        with suppress(GitError):
            if len(undone) <= _MAX_EDITS:
                mended = gitconfig.edited(now, undone, self._workshop)
        yield Finding(path, why, mended=mended, in_place=True)


def _read(path: str) -> bytes:
    return untrusted.read(path).data if untrusted.kind(path) else b""


def _is_harmless(path: str, key: str, values: Values) -> bool:
    if key == "core.worktree":
        return leads_back(os.path.dirname(path), values, Watch())
    return harmless.is_harmless(key, values, harmless.IN_A_NEW_ONE)
