"""Names the protected files that a checkout left as they were, since git warns but exits with 0."""

from __future__ import annotations

import hashlib
import os
import shlex

from sandbox_core.fs import disk, nofollow
from sandbox_core.fs.observations import Observations
from sandbox_core.git.formats import layout
from sandbox_core.git.process import git
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import printable, some
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.patterns import join
from sandbox_core.policy.tool_names import ToolNames

_SUBMODULE = "160000"
_MAX_BYTES = 16 << 20


class StaleFiles:
    """Follows the project's HEAD from one command to the next."""

    def __init__(self, place: Place) -> None:
        self._folder = place.root
        self._git_dir, self._common_dir = place.git_dir or "", place.common_dir or ""
        self._env = {"GIT_DIR": self._git_dir, "GIT_COMMON_DIR": self._common_dir}
        self._watch: Observations | None = None
        self._commit = ""

    def advance(self) -> str:
        """Take note of the commit that is checked out. Returns the one that was."""
        before = self._commit
        if self._watch is None or self._watch.changed():
            watch = Observations(
                *(join(each, "reftable") for each in (self._git_dir, self._common_dir))
            )
            commit = layout.head_commit(self._git_dir, self._common_dir, watch)
            if commit is None:
                commit = self._git("rev-parse", "-q", "--verify", "HEAD").strip()
            self._watch, self._commit = watch, commit
        return before

    def check(self, files: FileRules, holding: bool, refused: ToolNames) -> list[str]:
        """Return a note if HEAD has moved, and protected files did not follow it.

        With `holding`, held files are left out, since they have a note of their own. `refused` are
        the names that commands cannot write, though no rule in `files` says so.
        """
        before = self.advance()
        if not before or self._commit in ("", before):
            return []
        listing = self._git("diff-tree", "-r", "-z", "--no-renames", before, self._commit)
        fields = listing.split("\0")
        changed, removed = [], []
        for change, name in zip(fields[::2], fields[1::2], strict=False):
            old_mode, new_mode, old_id, new_id, status = change.lstrip(":").split()
            path = os.path.normpath(join(self._folder, name))
            if _SUBMODULE in (old_mode, new_mode) or old_id == new_id:
                continue
            is_open = files.access(path) == "write" and not refused.root_of(path)
            if is_open or (holding and files.held_root(path)):
                continue
            if status == "D" and disk.kind(path):
                removed.append(name)
            elif status != "D" and _still_is(path, old_id):
                changed.append(name)
        return [self._note(changed, removed)] if changed or removed else []

    def _git(self, *args: str) -> str:
        return os.fsdecode(git(args, "/", env=self._env, check=False).stdout)

    def _note(self, changed: list[str], removed: list[str]) -> str:
        lines = [
            f"pinfold: git moved to another commit, but left these protected files as they were:"
            f" {some(changed + removed)}.",
            "  Do not commit them. To update them, ask the user to read the difference and run this"
            " in their own terminal:",
        ]
        start = ["git", "-C", self._folder, "--literal-pathspecs"]
        for names, verb in ((changed, ["restore"]), (removed, ["clean", "-f"])):
            if names:
                lines.append("    " + shlex.join([*start, *verb, "--", *names[:100]]))
        return "\n".join(map(printable, lines))


def _still_is(path: str, blob: str) -> bool:
    """Whether the file still has the content of `blob`. An id of zeros stands for no file."""
    if not blob.strip("0"):
        return not disk.kind(path)
    try:
        data = nofollow.read(path, _MAX_BYTES).data
    except OSError:
        return True
    algorithm = "sha1" if len(blob) == 40 else "sha256"
    return hashlib.new(algorithm, b"blob %d\0" % len(data) + data).hexdigest() == blob
