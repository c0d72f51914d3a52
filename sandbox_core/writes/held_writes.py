"""A command's calls on a held path. Inside a folder, the broker makes them in the copy.

The root itself is a mountpoint, so making and removing that is done here.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable

from sandbox_core.broker.verdicts import COPY, DONE, GO, Question, Verdict
from sandbox_core.fs import disk
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.patterns import join
from sandbox_core.writes.held import stubs, versions
from sandbox_core.writes.held.copy import UNKNOWN, HeldCopy
from sandbox_core.writes.held.store import REMOVED, HeldStore
from sandbox_core.writes.terms import Failure, Refusal, Terms

_HARMLESS_IF_ABSENT = (".mcp.json", ".envrc")
_SHARED = (".claude", ".mcp.json")
_GROWS = ("write", "create", "mkdir", "symlink")


def is_empty_folder(path: str) -> bool:
    return disk.kind(path) == stat.S_IFDIR and not os.listdir(path)


class HeldWrites:
    """`show` mounts the store's copies. Use it under the store's lock."""

    def __init__(
        self, place: Place, store: HeldStore, terms: Callable[[], Terms], show: Callable[[], None]
    ) -> None:
        self._place, self._store, self._terms, self.show = place, store, terms, show

    def decide(self, question: Question, root: str, nature: str) -> Verdict:
        action, path = question.action, question.path
        if action == "enter" or (action == "mkdir" and question.kind == stat.S_IFDIR):
            # `mkdir -p` and `cd` go on from inside, where they must find the copy.
            if disk.kind(root) == stat.S_IFDIR:
                with logged(OSError):  # a write will say why there is none
                    self.copy_of(root, True, nature)
            if action == "enter":
                return Verdict(GO)
        if action == "mknod" or (action == "symlink" and path == root):
            if question.kind:
                raise Failure(errno.EEXIST)
            raise Refusal("make", path, "a link, a pipe or a socket cannot be held there")
        if path == root:
            verdict = self._at_root(question, nature)
            self._terms().ignore_removed(self._store.lingering())
            return verdict
        copy = self.copy_of(root, True, nature)
        if action in _GROWS:
            self._store.admit(copy.source + path[len(root) :])
        return self._into(copy)

    def copy_of(self, root: str, is_folder: bool, nature: str) -> HeldCopy:
        if (copy := self._store.at(root)) is None:
            copy = self._store.begin(
                root, is_folder, self._terms().plan.files, nature, self._model_of(root)
            )
            self.show()
        return copy

    def can_remove(self, root: str) -> bool:
        return self._is_harmless_if_absent(root) or stubs.is_stub(root)

    def check_removal(self, root: str) -> None:
        """Of a file. No mount can show that it is gone, so it would really have to go."""
        if not self.can_remove(root):
            raise Refusal("remove", root, "it is protected, and its removal cannot be held")

    def vacate(self, folder: str) -> bool:
        """Let a worktree go whose protected folders hold only what the project's own do."""
        copies = [
            c for c in self._store.copies if c.is_removed and os.path.dirname(c.root) == folder
        ]
        if not copies or folder == self._place.root:
            return False
        if {*os.listdir(folder)} - {os.path.basename(copy.root) for copy in copies}:
            return False
        for copy in copies:
            self._store.sync_one(copy, self._terms().plan.files)
            faithful = (copy.is_faithful(below, version) for below, version in copy.base.items())
            if copy.skipped or not all(faithful):
                return False
        for copy in copies:
            for below in sorted(copy.base, reverse=True):
                versions.put(copy.root + below, None)
            self._store.drop(copy)
        return True

    def _is_harmless_if_absent(self, root: str) -> bool:
        is_unknown = self._terms().git.unknown(root, False) == root
        return is_unknown or os.path.basename(root) in _HARMLESS_IF_ABSENT

    def _model_of(self, root: str) -> str:
        """The project's own counterpart of a worktree's protected path. No command wrote that."""
        place, (folder, name) = self._place, os.path.split(root)
        if name in _SHARED and os.path.dirname(folder) == join(place.root, ".claude/worktrees"):
            return join(place.root, name)
        named = (each for each in self._terms().git.accepted_hooks() if root.endswith(f"/{each}"))
        model = next((join(place.root, each) for each in named), root)
        return "" if model == root or "/.git/" in root else model

    def _at_root(self, question: Question, nature: str) -> Verdict:
        action, root, store = question.action, question.path, self._store
        if copy := store.at(root):
            store.sync_one(copy, self._terms().plan.files)
        copy = store.at(root)
        exists = not copy.is_removed if copy else bool(disk.kind(root)) and not stubs.is_stub(root)
        if exists and action in ("mkdir", "create"):
            raise Failure(errno.EEXIST)
        lingers = bool(copy and copy.is_removed and question.kind)  # removed, and still in sight
        if lingers and action == "unlink" and question.other == "git":
            return Verdict(DONE)
        if not exists and action in ("unlink", "rmdir", "chmod"):
            raise Failure(errno.ENOENT)
        if action == "unlink":
            return self._unlink(question, copy, nature)
        is_folder = action == "mkdir" if not exists else question.kind == stat.S_IFDIR
        if action == "rmdir" and not is_folder:
            raise Failure(errno.ENOTDIR)
        if copy and copy.is_folder != is_folder:
            if copy.base:
                raise Refusal("make", root, "a protected file or folder cannot change its type")
            store.drop(copy)
        if not exists:
            self._put_back(root)
        copy = self.copy_of(root, is_folder, nature)
        if action == "rmdir":
            return self._rmdir(copy)
        if action != "chmod":
            store.admit(copy.source)
        if not exists:
            copy.is_removed = False
            copy.save()
            self.show()
        is_new = not exists and not (lingers and action == "write")
        return Verdict(DONE) if action == "mkdir" else self._into(copy, is_new=is_new)

    def _unlink(self, question: Question, copy: HeldCopy | None, nature: str) -> Verdict:
        root = question.path
        if question.kind == stat.S_IFDIR:
            raise Failure(errno.EISDIR)
        if question.other == "git" and not self._is_harmless_if_absent(root):
            # git removes a file to write it anew. If it does not, the removal is held.
            copy = self.copy_of(root, False, nature)
            if copy.base:
                copy.is_removed = True
                copy.save()
                return Verdict(DONE)
        self.check_removal(root)
        copy = self.copy_of(root, False, nature)
        if item := copy.real_item(""):
            if (item.data or nature != UNKNOWN) and not copy.is_faithful("", item.version):
                self._store.keep(root, item, REMOVED)
            versions.put(root, None)
        self._store.drop(copy)
        return Verdict(DONE)

    def _put_back(self, root: str) -> None:
        """A command that removes a file and makes it again has only changed it."""
        kept = [k for k in self._store.kept if (k.path, k.reason, k.told) == (root, REMOVED, False)]
        if kept and not disk.kind(root):
            versions.put(root, kept[-1].item)
            self._store.forget(kept[-1])

    def _rmdir(self, copy: HeldCopy) -> Verdict:
        unheld = (f"/{name}" for name in os.listdir(copy.source))
        if not all(
            below in copy.skipped and is_empty_folder(copy.root + below) for below in unheld
        ):
            raise Failure(errno.ENOTEMPTY)
        if copy.base.keys() <= {""} and not os.listdir(copy.root):
            versions.put(copy.root, None)
            self._store.drop(copy)
        else:  # commands go on seeing it, empty
            copy.is_removed = True
            copy.save()
        return Verdict(DONE)

    def _into(self, copy: HeldCopy, is_new: bool = False) -> Verdict:
        found = os.lstat(copy.source)
        return Verdict(COPY, root=copy.root, identity=(found.st_dev, found.st_ino), is_new=is_new)
