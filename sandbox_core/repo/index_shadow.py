"""An index in which hidden files are marked skip-worktree, so that git never looks at them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from sandbox_core.policy.files import FileRules
from sandbox_core.policy.patterns import join
from sandbox_core.repo import index
from sandbox_core.repo.index import Repository
from sandbox_core.repo.shadow import Shadow
from sandbox_core.repo.untrusted import Content


class IndexShadow(Shadow):
    limit = index.MAX_BYTES

    def __init__(self, repository: Repository, scratch: Path, workshop: Path) -> None:
        super().__init__(repository.index, scratch)
        self._repository = repository
        self._workshop = workshop
        self._paths: frozenset[str] = frozenset()
        self._files = FileRules((), "/")
        self._marked: set[bytes] = set()  # by us, and not by the user

    @property
    def is_needed(self) -> bool:
        return super().is_needed and bool(self._marked)

    def hide(self, paths: frozenset[str], files: FileRules) -> None:
        if paths != self._paths or files.rules != self._files.rules:
            self._paths, self._files = paths, files
            self._outdated = True

    def shown(self, real: Content) -> Content:
        with index.opened(self._repository, real, self._workshop) as private:
            looked_at = (name for name, skipped in private.skipped().items() if not skipped)
            self._marked = self._hidden(looked_at)
            private.skip(self._marked, True)
            return private.content()

    def merged(self, source: Content, real: Content, copy: Content, notes: list[str]) -> Content:
        with index.opened(self._repository, copy, self._workshop) as result:
            before = self._entries(source)
            if real.data != source.data:
                # The user's git ran too. Where both changed a name, the user's entry stands.
                users = self._entries(real)
                names = set(map(index.name_of, before ^ users))
                staged = [entry for entry in users if index.name_of(entry) in names]
                result.change([e for e in before if index.name_of(e) in names], staged)
            result.skip(self._marked & result.skipped().keys(), False)
            return result.content()

    def _entries(self, content: Content) -> set[bytes]:
        with index.opened(self._repository, content, self._workshop) as opened:
            return opened.entries()

    def _hidden(self, names: Iterable[bytes]) -> set[bytes]:
        folder = self._repository.folder
        exact = {os.fsencode(os.path.relpath(path, folder)) for path in self._paths}
        tops = {name.partition(b"/")[0] for name in exact}
        near = (name for name in names if name.partition(b"/")[0] in tops)
        folders = tuple(name + b"/" for name in exact)

        def is_shut(name: bytes) -> bool:  # allowRead can open part of a hidden folder
            return not self._files.read(join(folder, os.fsdecode(name))).allowed

        return {n for n in near if n in exact or (n.startswith(folders) and is_shut(n))}
