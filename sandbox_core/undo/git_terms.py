"""Says in git's own terms, such as "branch feature", what has changed in a repository's files."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sandbox_core.git.formats import index
from sandbox_core.git.process import GitError, empty_repository, git
from sandbox_core.undo import companions
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.undo.steps import UndoPlan

# This finds a git folder, which may be a submodule's, then a linked worktree's own part of that,
# and then the name of a file in there.
_IN_GIT = re.compile(
    r"(.*/\.git(?:/modules/.+?(?=/(?:refs/|logs/|objects/|HEAD\Z|index\Z|packed-refs\Z)))?)"
    r"(/worktrees/[^/]+)?/(.+)",
    re.DOTALL,
)
_ID = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")
_PREFIXES = {
    "refs/heads/": "branch ",
    "refs/tags/": "tag ",
    "refs/remotes/": "remote branch ",
    "refs/": "ref refs/",
}
_STASH = "stash"
_FILES = {
    "HEAD": "HEAD",
    "index": "staging area",
    "config": "git's configuration",
    "refs/stash": _STASH,
    "logs/refs/stash": _STASH,  # This is the list of stashes.
    "packed-refs": "branches and tags",
    "reftable/tables.list": "branches and tags",
}
_MAX_COUNTED, _COUNTING_SECONDS = 10, 5  # Counting a branch's commits takes a process.


class GitChange(NamedTuple):
    """One thing that has changed in a repository. A command may have chosen any of its text."""

    git_dir: str
    name: str  # Examples are "branch feature", "stash" and "repository".
    action: str  # This is "added", "changed" or "removed".
    path: str  # This is the file that shows the change.
    # For a ref, these are its earlier and its present commit. For HEAD, either may be a branch.
    old: str = ""
    new: str = ""
    # These count the commits that it has gained and lost. A branch that has come or gone is
    # compared with the one that is checked out. They are 0 where git could not tell.
    gained: int = 0
    lost: int = 0


def is_gits(path: str) -> bool:
    """Whether the path is a repository's own data."""
    return "/.git/" in f"{path}/"


def name_of(path: str) -> str:
    """What git calls the file at `path`, or an empty string if users know it by no name."""
    found = _IN_GIT.fullmatch(path)
    return _name(found[3]) if found else ""


def names_of(paths: Iterable[str]) -> list[str]:
    """The names that users know among git's `paths`, without reading any. Reflogs only follow."""
    names = {name_of(path) for path in paths}
    return sorted(name for name in names if name and not name.startswith("reflog"))


def commits(count: int) -> str:
    return f"{count:,} commit{'s' * (count != 1)}"


def reversed_by(plan: UndoPlan, tree: PinnedTree, temp_folder: str) -> list[GitChange]:
    """The changes that a plan is about to reverse."""
    earlier = {
        step.path: (step.origin.path if step.origin else step.kept) if step.target.mode else ""
        for step in plan.active
        if "/.git/" in step.path and (step.live.is_file or step.target.is_file)
    }
    return changes(tree, earlier, temp_folder)


def changes(tree: PinnedTree, earlier: Mapping[str, str], temp_folder: str) -> list[GitChange]:
    """How the repositories differ now from an earlier state.

    `earlier` maps each file that differs to the file which has its earlier content, or to an empty
    string if there was none.
    """
    touched: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path in earlier:
        if parts := _IN_GIT.fullmatch(path):
            touched[parts[1], parts[2] or ""].append(parts[3])
    found: list[GitChange] = []
    for (common_dir, own), names in sorted(touched.items()):
        then, now = (_GitFiles(tree, common_dir, own, files) for files in (earlier, {}))
        for change in _differences(then, now, names, temp_folder):
            is_counted = len(found) < _MAX_COUNTED and change.name.startswith(("branch ", "HEAD"))
            found.append(_counted(change, then, now, temp_folder) if is_counted else change)
    return found


class _GitFiles:
    """Reads one git folder as it is, but for the `replaced` files. `own` is a worktree's part."""

    def __init__(
        self, tree: PinnedTree, common_dir: str, own: str, replaced: Mapping[str, str]
    ) -> None:
        self.tree, self.common_dir, self.git_dir = tree, common_dir, common_dir + own
        self._replaced = replaced
        lines = (line.partition(" ") for line in self.text("packed-refs").split("\n"))
        self.packed = {name: value for value, _, name in lines if _ID.fullmatch(value)}

    def path(self, name: str) -> str:
        return f"{self.git_dir if name in ('HEAD', 'index') else self.common_dir}/{name}"

    def content(self, name: str) -> str:
        """The file that has the content, or an empty string if there is none."""
        path = self.path(name)
        return self._replaced.get(path, path if self.tree.look(path).is_file else "")

    def text(self, name: str) -> str:
        with suppress(OSError):  # This only words a change, so what cannot be read is left out.
            if content := self.content(name):
                return os.fsdecode(self.tree.read(content, index.MAX_BYTES)).strip()
        return ""

    def ref(self, name: str) -> str:
        """A ref's commit, or the name of the ref that it points at."""
        return (self.text(name) or self.packed.get(name, "")).removeprefix("ref: ")

    def head(self) -> str:
        """The commit that is checked out."""
        value = self.ref("HEAD")
        return self.ref(value) if value.startswith("refs/") and ".." not in value else value


def _name(file: str) -> str:
    if file in _FILES:
        return _FILES[file]
    if file.startswith("logs/"):
        return f"reflog of {_name(file.removeprefix('logs/')) or 'a ref'}"
    start = next((start for start in _PREFIXES if file.startswith(start)), None)
    return _PREFIXES[start] + file.removeprefix(start) if start else ""


def _action(before: str, after: str) -> str:
    return "added" if not before else "changed" if after else "removed"


def _differences(
    then: _GitFiles, now: _GitFiles, names: list[str], temp_folder: str
) -> Iterator[GitChange]:
    git_dir = now.git_dir
    if "HEAD" in names and (how := _action(then.content("HEAD"), now.content("HEAD"))) != "changed":
        name = "repository" if git_dir == now.common_dir else f"worktree {Path(git_dir).name}"
        yield GitChange(git_dir, name, how, now.path("HEAD"))
        return
    refs = {name: name for name in names if name == "HEAD" or name.startswith("refs/")}
    if "packed-refs" in names:
        repacked = then.packed.items() ^ now.packed.items()
        refs = {name: "packed-refs" for name, _ in repacked} | refs
    refs.pop("refs/stash", None)
    for ref, file in sorted(refs.items()):
        if (old := then.ref(ref)) != (new := now.ref(ref)) and _name(ref):
            ends = _name(old) or old, _name(new) or new
            yield GitChange(git_dir, _name(ref), _action(old, new), now.path(file), *ends)
    if (file := "logs/refs/stash") in names and (old := then.text(file)) != (new := now.text(file)):
        grown = len(new.splitlines()) - len(old.splitlines())
        how = "added" if grown > 0 else "removed" if grown else "changed"
        yield GitChange(git_dir, _STASH, how, now.path(file))
    for file in ("reftable/tables.list", "index", "config"):
        if file in names and not (file == "index" and _stage_alike(then, now, temp_folder)):
            yield GitChange(git_dir, _FILES[file], "changed", now.path(file))


def _stage_alike(then: _GitFiles, now: _GitFiles, temp_folder: str) -> bool:
    first, path = then.content("index"), now.path("index")
    return bool(first) and companions.stage_the_same(now.tree, first, path, path, temp_folder)


def _counted(change: GitChange, then: _GitFiles, now: _GitFiles, temp_folder: str) -> GitChange:
    """Adds the numbers of commits. git sees only the objects, so the repository runs nothing."""
    old, new = change.old or then.head(), change.new or now.head()
    if old == new or not all(_ID.fullmatch(each) for each in (old or new, new or old)):
        return change
    kind = "sha256" if len(old or new) == 64 else "sha1"
    # The first commit of a repository has nothing to be compared with.
    counting = ["rev-list", "--count", "--left-right", f"{old}...{new}" if old and new else new]
    isolated = empty_repository(Path(temp_folder), now.common_dir, kind)
    with suppress(GitError, OSError), isolated as env:
        lost, gained = git(counting, temp_folder, env=env, timeout=_COUNTING_SECONDS).stdout.split()
        return change._replace(
            gained=int(gained) * bool(change.new), lost=int(lost) * bool(change.old)
        )
    return change
