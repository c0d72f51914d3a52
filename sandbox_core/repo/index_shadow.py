"""An index in which hidden files are marked skip-worktree, so that git never looks at them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from sandbox_core.policy.files import FileRules
from sandbox_core.policy.patterns import join
from sandbox_core.repo import index
from sandbox_core.repo.index import Repository
from sandbox_core.repo.shadow import Merged, Shadow
from sandbox_core.repo.untrusted import Content


class IndexShadow(Shadow):
    limit = index.MAX_BYTES

    def __init__(self, repository: Repository, workshop: Path) -> None:
        # `git stash` renames the index's lock file into the git folder, so both share a mount.
        super().__init__(repository.index, repository.git_dir)
        self._repository = repository
        self._workshop = workshop
        self._names: frozenset[bytes] = frozenset()
        self._files = FileRules((), "/")
        self._marked: set[bytes] = set()  # by us, and not by the user

    @property
    def is_needed(self) -> bool:
        return super().is_needed and bool(self._marked)

    def hide(self, paths: Iterable[str], files: FileRules) -> None:
        start = len(join(self._repository.folder, ""))
        names = frozenset(os.fsencode(path[start:]) for path in paths)
        if names != self._names or files.rules != self._files.rules:
            self._names, self._files = names, files
            self.outdate()

    def concerns(self, real: Content) -> bool:
        if not self._names or not index.may_hold(real.data, self._names):
            return False
        with index.opened(self._repository, real, self._workshop) as private:
            return bool(self._unmarked(private.skipped(self._names)))

    def shown(self, real: Content) -> Content:
        with index.opened(self._repository, real, self._workshop) as private:
            self._marked = self._unmarked(private.skipped(self._names))
            private.skip(self._marked, True)
            return private.content()

    def merged(self, base: bytes, real: Content, copy: Content, notes: list[str]) -> Merged:
        with index.opened(self._repository, copy, self._workshop) as result:
            if real.data != self._seen:
                # The user's git ran too. Where both changed a name, the user's entry stands.
                before, users = self._entries(Content(base)), self._entries(real)
                names = set(map(index.name_of, before ^ users))
                staged = [entry for entry in users if index.name_of(entry) in names]
                result.change([e for e in before if index.name_of(e) in names], staged)
            listed = result.skipped(self._names | self._marked)
            result.skip(self._marked & listed.keys(), False)
            return Merged(result.content(), whole=not self._unmarked(listed))

    def _entries(self, content: Content) -> set[bytes]:
        with index.opened(self._repository, content, self._workshop) as opened:
            return opened.entries()

    def _unmarked(self, listed: dict[bytes, bool]) -> set[bytes]:
        """The hidden files that git would look at."""
        folders = tuple(name + b"/" for name in self._names)

        def is_hidden(name: bytes) -> bool:
            path = join(self._repository.folder, os.fsdecode(name))
            # allowRead can open part of a hidden folder.
            return name.startswith(folders) and self._files.access(path) == "hide"

        looked_at = (name for name, skipped in listed.items() if not skipped)
        return {name for name in looked_at if name in self._names or is_hidden(name)}
