"""git checks a name as it enters the index, and trusts it from then on, in `git restore .` too."""

from __future__ import annotations

import stat
from collections.abc import Iterator
from pathlib import Path

from sandbox_core.config.git import GitError
from sandbox_core.repo import index, untrusted
from sandbox_core.repo.findings import Finding
from sandbox_core.repo.index import Repository
from sandbox_core.repo.picture import Picture
from sandbox_core.repo.watch import Watch

_WHY = "it names a file outside the working tree or in git's data; `git reset` makes a new one"


class IndexCheck:
    def __init__(self, workshop: Path) -> None:
        self._workshop = workshop
        self._sound: dict[str, Watch] = {}

    def trust(self, picture: Picture) -> None:
        """Call it when no command can have written any index since the last `find`."""
        self._sound = {each.index: Watch(each.index) for each in picture.repositories.values()}

    def find(self, picture: Picture) -> Iterator[Finding]:
        earlier, self._sound = self._sound, {}
        for repository in picture.repositories.values():
            watch = earlier.get(path := repository.index)
            if watch is None or watch.changed():
                watch = Watch(path)
                is_file = untrusted.kind(path) == stat.S_IFREG
                if is_file and picture.terms.writable.ever(path) and self._is_unsound(repository):
                    yield Finding(path, _WHY)
                    continue
            self._sound[path] = watch

    def _is_unsound(self, repository: Repository) -> bool:
        try:
            with index.opened(repository, untrusted.Content(b""), self._workshop) as bench:
                listed = bench.names(repository.index)
        except GitError:  # the user's git cannot read it either
            return False
        names = b"/" + listed.lower().replace(b"\0", b"\0/")
        return any(part in names for part in (b"//", b"/../", b"/.git/", b"/.git\0"))
