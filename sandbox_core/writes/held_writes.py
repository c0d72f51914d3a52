"""Carries out a command's operations on held paths.

Inside a held folder, the broker makes the call in the copy. The held path itself is a mount point,
so making and removing that is done here.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable

from sandbox_core.broker import operations as op
from sandbox_core.broker.verdicts import COPY, DONE, GO, Verdict
from sandbox_core.config.rules.protected import LINKED_SKILL
from sandbox_core.fs import disk
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.patterns import inside, join, lineage
from sandbox_core.policy.tool_names import is_in_a_dependency
from sandbox_core.writes.decision import Held
from sandbox_core.writes.held import stubs, versions
from sandbox_core.writes.held.copy import MASKED, PACKAGED, PLAIN, UNKNOWN, HeldCopy
from sandbox_core.writes.held.store import REMOVED, HeldStore, Kept
from sandbox_core.writes.held.versions import FOLDER
from sandbox_core.writes.terms import Failure, Refusal, Terms

_HARMLESS_IF_ABSENT = (".mcp.json", ".envrc")
_SHARED = (".claude", ".mcp.json")


def is_empty_folder(path: str) -> bool:
    return disk.kind(path) == stat.S_IFDIR and not os.listdir(path)


class HeldWrites:
    """Makes and changes the store's copies, which `show` mounts. Use it under the store's lock."""

    def __init__(
        self, place: Place, store: HeldStore, terms: Callable[[], Terms], show: Callable[[], None]
    ) -> None:
        self._place, self._store, self._terms, self.show = place, store, terms, show
        self.dismantled = ""  # git is removing this worktree, and its `.git` may go first.

    def carry_out(self, operation: op.Operation, held: Held) -> Verdict:
        """Have the copy ready, and tell the broker to use it or that nothing is left to do."""
        path, root, nature = operation.path, held.root, held.nature
        is_entering = isinstance(operation, op.Enter)
        if is_entering or (isinstance(operation, op.Mkdir) and operation.kind == stat.S_IFDIR):
            # `mkdir -p` and `cd` go on from inside, where they must find the copy.
            if disk.kind(root) == stat.S_IFDIR:
                with logged(OSError):  # If there is no copy, the first write will say why.
                    self.copy_of(root, True, nature)
            if is_entering:
                return Verdict(GO)
        if isinstance(operation, op.Mknod) or (isinstance(operation, op.Symlink) and path == root):
            if operation.kind:
                raise Failure(errno.EEXIST)
            raise Refusal("make", path, "a link, a pipe or a socket cannot be held there")
        if path == root:
            verdict = self._at_root(operation, nature)
            self._terms().ignore_removed(self._store.lingering())
            return verdict
        copy = self.copy_of(root, True, nature)
        if isinstance(operation, op.Write | op.Making):
            self._store.admit(copy.source + path[len(root) :])
        return self._into(copy)

    def copy_of(self, root: str, is_folder: bool, nature: str) -> HeldCopy:
        """The copy of `root`, which is made and mounted if there is none yet."""
        plan, copy = self._terms().plan, self._store.at(root)
        stand_in = plan.stand_ins[root] if plan.files.access(root) == "hide" else None
        if stand_in and copy and copy.nature != MASKED:
            # It dates from before the file was masked, and may hold the real keys.
            if copy.changed():
                fix = "Ask the user to run `pinfold accept` or `pinfold reject` in their terminal."
                raise Refusal("write", root, "an earlier change to it is still held", fix)
            self._store.drop(copy)
            copy = None
        if copy is None:
            nature = PACKAGED if nature == PLAIN and self._is_packaged_skill(root) else nature
            model = self._model_of(root)
            copy = self._store.begin(root, is_folder, plan.files, nature, model, stand_in)
            self.show()
        return copy

    def can_remove(self, root: str) -> bool:
        if (files := self._terms().plan.files).access(root) == "hide":
            return files.is_only_masked(root)
        is_by_name = self._terms().plan.is_held_by_name(root)
        return is_by_name or self._is_harmless_if_absent(root) or stubs.is_stub(root)

    def check_removal(self, root: str) -> None:
        """Refuse to remove a held file, unless that is harmless. No mount could show it as gone."""
        if not self.can_remove(root):
            raise Refusal("remove", root, "it is protected, and its removal cannot be held")

    def check_rename(self, root: str) -> None:
        """Refuse to rename a held file that could not be removed, or whose keys would be lost."""
        if self._terms().plan.files.access(root) == "hide":
            raise Refusal("move", root, "it is masked, and only its stand-ins would arrive")
        self.check_removal(root)

    def vacate(self, folder: str) -> bool:
        """Let a folder go in which only paths whose removal is held are left.

        They must hold what the project's own do, or be held only by their names. Nothing runs
        because the latter are gone along with their folder, and the user's files are kept.
        """
        plan = self._terms().plan
        copies = [
            c for c in self._store.copies if c.is_removed and os.path.dirname(c.root) == folder
        ]
        if not copies or folder == self._place.root:
            return False
        if {*os.listdir(folder)} - {os.path.basename(copy.root) for copy in copies}:
            return False
        for copy in copies:
            self._store.sync_one(copy, plan.files)
            faithful = (copy.is_faithful(below, version) for below, version in copy.base.items())
            if copy.skipped or not (plan.is_held_by_name(copy.root) or all(faithful)):
                return False
        for copy in copies:
            for below in sorted(copy.base, reverse=True):
                item = copy.real_item(below)
                if item and item.kind != FOLDER and not copy.is_faithful(below, item.version):
                    self._store.keep(copy.root + below, item, REMOVED)
                versions.put(copy.root + below, None)
            self._store.drop(copy)
        return True

    def _is_harmless_if_absent(self, root: str) -> bool:
        is_unknown = self._terms().git.unknown(root, False) == root
        return is_unknown or os.path.basename(root) in _HARMLESS_IF_ABSENT

    def _is_packaged_skill(self, root: str) -> bool:
        """Whether `root` is in a dependency folder, and held only since a skill links to it."""
        files, project = self._terms().plan.files, self._place.root
        reasons = {rule.origin.text for rule in files.lockers(files.matches(root))}
        is_installed = inside(root, project) and is_in_a_dependency(root[len(project) :])
        return is_installed and reasons == {LINKED_SKILL}

    def _is_checkout(self, folder: str) -> bool:
        is_known = folder == self.dismantled or folder in self._terms().git.survey.checkouts
        return is_known or bool(disk.kind(join(folder, ".git")))

    def _model_of(self, root: str) -> str:
        """The project's own counterpart of a worktree's protected path, which no command wrote."""
        place, (folder, name) = self._place, os.path.split(root)
        if name in _SHARED and os.path.dirname(folder) == join(place.root, ".claude/worktrees"):
            return join(place.root, name)
        plan = self._terms().plan
        checkout = next(filter(self._is_checkout, lineage(folder)), "")
        if plan.is_held_by_name(root) and checkout not in ("", place.root):
            model = place.root + root[len(checkout) :]
            return model if plan.held_root(model) == model else ""
        named = (each for each in self._terms().git.accepted_hooks() if root.endswith(f"/{each}"))
        model = next((join(place.root, each) for each in named), root)
        return "" if model == root or "/.git/" in root else model

    def _at_root(self, operation: op.Operation, nature: str) -> Verdict:
        """Carry out an operation on the held path itself."""
        root, store = operation.path, self._store
        if copy := store.at(root):
            store.sync_one(copy, self._terms().plan.files)
        copy = store.at(root)
        exists = not copy.is_removed if copy else bool(disk.kind(root)) and not stubs.is_stub(root)
        if exists and isinstance(operation, op.Making):
            raise Failure(errno.EEXIST)
        # No mount can show that a name is gone, so commands go on seeing one whose removal is held.
        lingers = bool(copy and copy.is_removed and operation.kind)
        if lingers and isinstance(operation, op.Unlink) and operation.program == "git":
            return Verdict(DONE)
        if not exists and isinstance(operation, op.Removal | op.SetAttributes):
            raise Failure(errno.ENOENT)
        if isinstance(operation, op.Unlink):
            return self._unlink(operation, copy, nature)
        is_folder = operation.kind == stat.S_IFDIR if exists else isinstance(operation, op.Mkdir)
        if isinstance(operation, op.Rmdir) and not is_folder:
            raise Failure(errno.ENOTDIR)
        if copy and copy.is_folder != is_folder:
            if copy.base:
                raise Refusal("make", root, "a protected file or folder cannot change its type")
            store.drop(copy)
        if not exists:
            self._put_back(root)
        copy = self.copy_of(root, is_folder, nature)
        if isinstance(operation, op.Rmdir):
            return self._rmdir(copy)
        if not isinstance(operation, op.SetAttributes):
            store.admit(copy.source)
        if not exists:
            copy.is_removed = False
            copy.save()
            self.show()
        if isinstance(operation, op.Mkdir):
            return Verdict(DONE)
        is_rewritten = lingers and isinstance(operation, op.Write)
        return self._into(copy, is_new=not (exists or is_rewritten))

    def _unlink(self, operation: op.Unlink, copy: HeldCopy | None, nature: str) -> Verdict:
        root = operation.path
        if operation.kind == stat.S_IFDIR:
            raise Failure(errno.EISDIR)
        if self._terms().plan.files.access(root) == "hide":
            return self._unlink_masked(root, copy)
        if operation.program == "git" and not self._is_harmless_if_absent(root):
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

    def _unlink_masked(self, root: str, copy: HeldCopy | None) -> Verdict:
        """Remove a masked file, as with its worktree. Unless it has a twin, it is kept."""
        self.check_removal(root)
        plan, item = self._terms().plan, versions.read(root)
        others = (path for path in plan.stand_ins if path != root and plan.files.held_root(path))
        twins = (twin.data for twin in map(versions.read, others) if twin)
        # The plan may not yet know that the command removed the file, and made this one itself.
        if item and not self._just_removed(root) and item.data not in twins:
            self._store.keep(root, item, REMOVED, has_keys=True)
        versions.put(root, None)
        if copy:
            self._store.drop(copy)
        return Verdict(DONE)

    def _put_back(self, root: str) -> None:
        """Restore a file that a command removed and now makes again. That is only a change."""
        kept = self._just_removed(root)
        if kept and not (kept[-1].has_keys or disk.kind(root)):
            versions.put(root, kept[-1].item)
            self._store.forget(kept[-1])

    def _just_removed(self, root: str) -> list[Kept]:
        return [k for k in self._store.kept if (k.path, k.reason, k.told) == (root, REMOVED, False)]

    def _rmdir(self, copy: HeldCopy) -> Verdict:
        unheld = (f"/{name}" for name in os.listdir(copy.source))
        if not all(
            below in copy.skipped and is_empty_folder(copy.root + below) for below in unheld
        ):
            raise Failure(errno.ENOTEMPTY)
        if copy.base.keys() <= {""} and not os.listdir(copy.root):
            versions.put(copy.root, None)
            self._store.drop(copy)
        else:  # Commands go on seeing the folder, empty.
            copy.is_removed = True
            copy.save()
        return Verdict(DONE)

    def _into(self, copy: HeldCopy, is_new: bool = False) -> Verdict:
        found = os.lstat(copy.source)
        return Verdict(COPY, root=copy.root, identity=(found.st_dev, found.st_ino), is_new=is_new)
