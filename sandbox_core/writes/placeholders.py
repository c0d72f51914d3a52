"""Without a broker, only a mount can shut a name, and a mount needs something to cover.

So while commands run, a stub stands at each protected name that does not exist.
"""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress

from sandbox_core.fs import atomic, disk, nofollow
from sandbox_core.fs.nofollow import Content
from sandbox_core.git.formats import layout
from sandbox_core.git.overlay.excludes import patterns_for
from sandbox_core.host.place import Place
from sandbox_core.policy.files import Effect, FileRules
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import inside, join, lineage
from sandbox_core.writes.held import stubs

_BEGIN, _END = b"# pinfold's placeholders, while a command runs\n", b"# end of the placeholders\n"
_BLOCK = re.compile(re.escape(_BEGIN) + rb"(?:.*\n)*?" + re.escape(_END))
# A name with no extension is taken for a folder, which git does not see, unless it is one of these.
_FILES = re.compile(r".+\.[^.]+|\..*(rc|profile|env)|\.gitconfig|config|commondir|gitdir")
# A package manager's lock file gets none, since an empty one would mislead its tool.
_LOCK_FILES = re.compile(r".*[.-]lock(b|\.json|\.ya?ml)?")


class Placeholders:
    """Makes and removes one session's placeholders. Use it under the held store's lock."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self._for: FileRules | None = None
        self._names: list[str] = []
        self._ignored: list[str] | None = None

    def place(self, files: FileRules) -> bool:
        """Makes a placeholder at each absent name that `files` protect. True if it made any."""
        made = False
        for path in self._wanted(files):
            if not disk.kind(path):
                with suppress(FileExistsError, NotADirectoryError, PermissionError):
                    for folder in reversed([*lineage(os.path.dirname(path))]):
                        if not disk.kind(folder):
                            stubs.make(folder, is_folder=True)
                    stubs.make(path, not _FILES.fullmatch(os.path.basename(path)))
                    made = True
        self._ignore([*filter(stubs.is_stub, self._names)])
        return made

    def clear(self, files: FileRules) -> None:
        """Removes the placeholders, and those that a killed session left."""
        for path in {*self._names, *self._wanted(files)}:
            stubs.remove(path)
        self._ignore([])

    def _wanted(self, files: FileRules) -> list[str]:
        """The protected names that lie in a writable folder, and so could be created."""
        if files is not self._for:
            own = (Scope.BUILTIN, Scope.DEFAULT)
            names = {
                rule.pattern.base
                for rule in files.rules
                if not (rule.pattern.parts or rule.tools_only or rule.effect.allows)
                and (rule.effect is Effect.DENY_WRITE or rule.origin.scope in own)
            }
            self._for = files
            self._names = sorted(
                {*filter(stubs.is_stub, self._names)}
                | {
                    path
                    for path in names
                    if files.access(os.path.dirname(path)) == "write" != files.access(path)
                    and not _LOCK_FILES.fullmatch(os.path.basename(path))
                    and os.path.basename(path) != layout.TICKET_MARK
                    and "/.jj/" not in path  # jj stops at an empty settings file.
                }
            )
        return self._names

    def _ignore(self, paths: list[str]) -> None:
        """Lists the placeholders in `info/exclude`, so that the user's git ignores them too."""
        place = self._place
        if paths == self._ignored or not place.common_dir:
            return
        file, root = join(place.common_dir, "info/exclude"), place.root
        text = nofollow.read(file).data if disk.kind(file) == stat.S_IFREG else b""
        lines = sorted(patterns_for((p for p in paths if inside(p, root)), root))
        block = _BEGIN + os.fsencode("".join(f"{line}\n" for line in lines)) + _END
        wanted = (block if lines else b"") + _BLOCK.sub(b"", text)
        if wanted != text:
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                nofollow.make_folders(place.common_dir, os.path.dirname(file))
                atomic.rewrite(file, Content(wanted))
        self._ignored = paths
