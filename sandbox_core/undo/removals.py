"""Finds the files that a call removed, and that git cannot restore.

git can restore a file that it knew, if the repository still has that content in its index, or in a
commit that a branch, a reflog or the stash names.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from sandbox_core.git.formats import index
from sandbox_core.git.process import GitError, git
from sandbox_core.undo import companions
from sandbox_core.undo.git_terms import is_gits
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.undo.records import PathEntry, UndoRecord

# Commands wait meanwhile. So if git has none of the first untracked files, as when dependencies are
# removed, the others are not read.
_SAMPLE, _MAX_HASHED, _GIT_SECONDS = 100, 32 << 20, 3


class _WorkTree(NamedTuple):
    """A working tree as the call found it, whose repository is still there."""

    root: str
    git_dir: str
    common_dir: str


def beyond_git(record: UndoRecord) -> list[PathEntry]:
    """The files that the call removed, that are kept, and that git cannot restore as they were."""
    removed = [
        e for e in record.pending()
        if e.before.is_file and not e.after.mode and e.moved_to < 0 and not e.lost
    ]  # fmt: skip
    # git removes its own files all the time, so those count only if their repository has gone.
    gone = tuple(e.path.removesuffix("HEAD") for e in removed if e.path.endswith("/.git/HEAD"))
    lacking = [entry for entry in removed if entry.path.startswith(gone)]
    groups: dict[_WorkTree | None, list[PathEntry]] = defaultdict(list)
    with closing(PinnedTree()) as tree:
        finder = _BlobFinder(record, tree)
        for entry in removed:
            if not is_gits(entry.path):
                groups[finder.work_tree(entry.path.rpartition("/")[0])].append(entry)
        for work_tree, group in groups.items():
            lacking += finder.lacking(work_tree, group) if work_tree else group
    return lacking


class _BlobFinder:
    """Looks for the content of one record's removed files in the repositories around them."""

    def __init__(self, record: UndoRecord, tree: PinnedTree) -> None:
        self._tree, self._temp_folder = tree, record.store.folder
        self._roots = tuple(f"{root}/" for root in record.about["roots"])
        self._of_git = {e.path: e for e in record.pending() if "/.git" in e.path}
        self._work_trees: dict[str, _WorkTree | None] = {"": None}
        self._room = _MAX_HASHED

    def work_tree(self, folder: str) -> _WorkTree | None:
        """The nearest working tree around `folder`."""
        way = []
        while folder not in self._work_trees:
            if found := self._work_tree_at(folder):
                self._work_trees[folder] = found
            else:
                way.append(folder)
                folder = folder.rpartition("/")[0]
        self._work_trees.update(dict.fromkeys(way, self._work_trees[folder]))
        return self._work_trees[folder]

    def lacking(self, at: _WorkTree, entries: Sequence[PathEntry]) -> list[PathEntry]:
        """Those of `entries` whose content the repository does not have."""
        path = f"{at.git_dir}/index"
        earlier, written = self._before(path)
        tracked = self._staged(earlier, path)
        main = f"{at.common_dir}/index"
        staged = tracked if earlier == main else self._staged(main, main)
        known = {index.entry(packed).blob for packed in staged.values()}
        is_wide = any(len(blob) == 32 for blob in known)
        blobs: dict[PathEntry, bytes] = {}
        untracked = []
        # A file that was untracked can be in git only if the call has stashed or committed it.
        has_committed = any(path.startswith(f"{at.common_dir}/refs/") for path in self._of_git)
        for entry in entries:
            packed = tracked.get(os.fsencode(entry.path[len(at.root) + 1 :]))
            before, was = entry.before, index.entry(packed) if packed else None
            if was is None:
                untracked += [entry] * has_committed
            elif companions.looks_staged(was, before, written):
                blobs[entry] = was.blob
            else:
                blobs[entry] = self._blob(entry, len(was.blob) == 32)
        sample = {entry: self._blob(entry, is_wide) for entry in untracked[:_SAMPLE]}
        blobs |= sample
        known |= _committed(at.common_dir, {*blobs.values()} - known)
        if not known.isdisjoint(sample.values()):
            rest = {entry: self._blob(entry, is_wide) for entry in untracked[_SAMPLE:]}
            blobs |= rest
            known |= _committed(at.common_dir, {*rest.values()} - known)
        return [entry for entry in entries if blobs.get(entry) not in known]

    def _work_tree_at(self, folder: str) -> _WorkTree | None:
        git_dir = f"{folder}/.git"
        with suppress(OSError):  # Only a linked worktree or a submodule has a file of that name.
            pointer = os.fsdecode(self._tree.read(self._before(git_dir)[0], 1 << 16))
            git_dir = os.path.normpath(
                os.path.join(folder, pointer.removeprefix("gitdir: ").strip())
            )
        common_dir = companions.common_dir_of(git_dir)
        with suppress(OSError, ValueError):
            is_ours = f"{common_dir}/".startswith(self._roots)
            if is_ours and self._tree.look(f"{common_dir}/HEAD").is_file:
                return _WorkTree(folder, git_dir, common_dir)
        return None

    def _before(self, path: str) -> tuple[str, int]:
        """The file with the content that the call found at `path`, and the time of that."""
        if (entry := self._of_git.get(path)) and entry.before.is_file:
            return entry.kept, entry.before.modified
        return path, self._tree.look(path).modified

    def _staged(self, content: str, path: str) -> index.IndexEntries:
        return companions.staged(self._tree, content, path, self._temp_folder) or {}

    def _blob(self, entry: PathEntry, is_wide: bool) -> bytes:
        """git's id for the entry's earlier content, or nothing if that is not to be read."""
        with suppress(OSError):
            data = self._tree.read(entry.kept, self._room)
            self._room -= len(data)
            return companions.blob_id(data, is_wide)
        return b""


def _committed(git_dir: str, blobs: Collection[bytes]) -> set[bytes]:
    """Those of `blobs` that are in a commit. One that was only staged is as good as lost."""

    def ask(*words: str, given: bytes = b"") -> set[bytes]:
        done = git([f"--git-dir={git_dir}", *words], "/", input=given, timeout=_GIT_SECONDS)
        return {line.partition(b" ")[0] for line in done.stdout.split(b"\n")}

    names = {blob.hex().encode(): blob for blob in blobs if blob}
    # With `--missing`, a partial clone fetches nothing. A stash has untracked files in a parent.
    listing = ("rev-list", "--objects", "--no-walk", "--missing=allow-any", "--ignore-missing")
    tips = ("--branches", "--reflog", "HEAD", "refs/stash^@")
    with suppress(GitError):
        # Listing the commits' files may be slow, so it is done only if an object is there at all.
        if names and not ask(*listing, "--stdin", given=b"\n".join(names)).isdisjoint(names):
            return {names[name] for name in ask(*listing, *tips).intersection(names)}
    return set()
