"""A command's calls on git's own files. It never gets a descriptor on one that git would obey."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable
from pathlib import Path

from sandbox_core.broker import operations as op
from sandbox_core.broker.verdicts import DONE, DRAFT, GO, Verdict
from sandbox_core.fs import atomic, disk, nofollow
from sandbox_core.fs.nofollow import Content
from sandbox_core.git.checks.contents import Contents, Unsafe, size_limit
from sandbox_core.git.checks.paths import COMPLETING, Role
from sandbox_core.git.formats import index, layout
from sandbox_core.git.process import GitError
from sandbox_core.git.rules.protected import MIGRATION
from sandbox_core.log import logged
from sandbox_core.policy.decision import some
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import inside, join
from sandbox_core.writes.held import stubs, versions
from sandbox_core.writes.held.copy import CONFIG, STATE
from sandbox_core.writes.held.store import HeldStore
from sandbox_core.writes.held_writes import HeldWrites
from sandbox_core.writes.terms import Failure, Refusal, Terms

_PART_WAY = (
    "git may have changed other files already: see `git status`. Ask the user to run this git"
    " command in their own terminal."
)
_NOT_BEGUN = "Nothing was changed. Ask the user to run this git command in their own terminal."


class CheckedWrites:
    """`is_new` says whether a command made the hidden file at a path. Needs the store's lock."""

    def __init__(
        self, workshop: Path, store: HeldStore, held: HeldWrites, is_new: Callable[[str], bool]
    ) -> None:
        self._workshop, self._store, self._held, self._is_new = workshop, store, held, is_new
        self.leaning: set[str] = set()  # what has been given a relative path to follow
        self.has_drafts = False
        self._begun: set[str] = set()  # made empty for a draft
        self._seen: dict[str, bytes] = {}  # a configuration, as a draft of it began

    def decide(
        self, terms: Terms, operation: op.Operation, role: Role, is_ruled: bool, content: int
    ) -> Verdict:
        path = operation.path
        if isinstance(operation, op.Delivery):
            try:
                self._install(terms, operation, role, content)
            except Refusal:
                is_begun = isinstance(operation, op.Submit) and path in self._begun
                if is_begun and not os.lstat(path).st_size:
                    nofollow.remove(path)
                raise
            finally:
                self._begun.discard(path)
            return Verdict(DONE)
        if isinstance(operation, op.Unlink):
            self.check_removal(terms, path, role, is_ruled)
            if (copy := self._store.at(path)) is None:
                return Verdict(GO)
            versions.put(path, None)
            self._store.drop(copy)
            return Verdict(DONE)
        if isinstance(operation, op.SetAttributes):
            if is_ruled:
                raise Failure(errno.EROFS)
            return Verdict(GO)
        if operation.kind and not isinstance(operation, op.Write):
            raise Failure(errno.EEXIST)
        is_special = isinstance(operation, op.Mknod | op.Symlink)
        if is_special or operation.kind not in (0, stat.S_IFREG):
            raise Refusal("write", path, "git reads it, so it has to be a plain file")
        is_commondir = os.path.basename(path).lower() == "commondir"
        if is_commondir:
            self._checking(path, lambda: self._contents(terms).pointer(path, b"../.."))
        if not operation.kind:  # the name is there at once, as after any open
            self.before_making(terms, path, is_folder=False)
            atomic.replace(path, Content(b"../..\n" if is_commondir else b""))
            self._begun.add(path)
        if role is Role.CONFIG:
            self._seen[path] = self._shown(terms, path)
        self.has_drafts = True
        return Verdict(DRAFT)

    def write_through(self, operation: op.Operation, is_held: bool, content: int) -> Verdict:
        """For a path that is not checked, or is no longer: its repository may have gone."""
        if isinstance(operation, op.Install):
            return Verdict(GO)
        if is_held:
            raise Refusal("write", operation.path, "it became protected while it was being written")
        atomic.rewrite(
            operation.path, nofollow.read_open(content, operation.path, versions.MAX_BYTES)
        )
        return Verdict(DONE)

    def harmless(self, terms: Terms, path: str, role: Role, wanted: bytes) -> bytes:
        """For undo: what may be written in place of `wanted`. Raises Refusal."""
        contents, real = self._contents(terms), b""
        try:
            if role in (Role.CONFIG, Role.STATE):
                real = _read(path)
            if role is Role.STATE:
                return contents.state(path, real, wanted)
            if role is Role.CONFIG:
                saved, rest = contents.config(path, real, real, wanted)
                if rest:
                    raise Unsafe(f"git would obey {some([*rest])}")
                return saved
            if role is Role.INDEX:
                contents.index(path, wanted, None, self._is_new)
            else:
                contents.pointer(path, wanted)
        except Unsafe as cause:
            raise Refusal("write", path, str(cause)) from None
        return wanted

    def check_removal(self, terms: Terms, path: str, role: Role, is_ruled: bool) -> None:
        if is_ruled:
            raise Failure(errno.EROFS)
        if role is Role.CONFIG:
            with logged(OSError, GitError):  # git can make nothing of it either
                if not self._contents(terms).runs_nothing(path):
                    raise Refusal("remove", path, "it holds settings that only the user can make")
        hidden = terms.hidden.get(path)
        is_own = hidden and terms.git.is_the_projects(os.path.dirname(path))
        if hidden and is_own and hidden.tracked(self._workshop):
            raise Refusal("remove", path, "git would record the hidden files as deleted")

    def refuse_migration(self, terms: Terms, path: str) -> None:
        """Stop `git refs migrate` at its first step. Its last ones could not be judged."""
        folder, name = os.path.split(path)
        is_scratch = name.startswith(layout.MIGRATION_PREFIX)
        if is_scratch and terms.git.is_checked(path) and terms.git.is_git_dir(folder):
            reason = "commands cannot change how a repository stores its refs"
            raise Refusal("make", path, reason, _NOT_BEGUN, rule=Origin(Scope.BUILTIN, MIGRATION))

    def before_making(self, terms: Terms, path: str, is_folder: bool) -> None:
        """Of any new name. Some would have git obey what is in the folder already."""
        git, (folder, name) = terms.git, os.path.split(path)
        name = name.lower()
        if not git.is_checked(path):
            return
        if name == layout.TICKET_MARK and git.is_git_dir(folder):
            raise Refusal("write", path, "it is pinfold's name")
        if name == ".git":
            self._check_hooks(terms, path, folder, as_worktree=not is_folder)
        if name in COMPLETING and not git.is_git_dir(folder):
            has = {
                each.lower() for each in ("HEAD", *COMPLETING[1:]) if disk.kind(join(folder, each))
            } | {name}
            if "head" in has and ("commondir" in has or {"objects", "refs"} <= has):
                self._complete(terms, path, folder, name)

    def absorbs(self, terms: Terms, old: str, new: str) -> bool:
        """Whether a folder's rename takes a submodule's `.git` into its parent's. Raises Refusal.

        `git rm` and `git submodule deinit` begin with that, and cannot fall back on copying.
        """
        if not terms.git.is_absorbing(old, new):
            return False
        # git goes on to put a pointer in the folder's place, and that must not be refused.
        self._check_hooks(terms, old, os.path.dirname(old), as_worktree=True)
        try:
            self._contents(terms).check_movable(old)
        except Unsafe as cause:
            raise Refusal("move", old, str(cause), _NOT_BEGUN) from None
        terms.git.announce(new)
        return True

    def _complete(self, terms: Terms, path: str, folder: str, name: str) -> None:
        is_checkout = disk.kind(join(folder, ".git")) or inside(terms.git.place.start, folder)
        if is_checkout or name == "commondir":
            raise Refusal("make", path, "git would take the folder's own files for its settings")
        self._check_hooks(terms, path, folder, as_worktree=False)
        try:
            self._contents(terms).adopt(folder)
        except (Unsafe, OSError, GitError) as cause:
            raise Refusal(
                "make", path, f"its folder would become a repository, and {cause}"
            ) from None

    def _check_hooks(self, terms: Terms, path: str, folder: str, as_worktree: bool) -> None:
        files = terms.plan.files
        for hooks in terms.git.hooks_waiting_in(folder, as_worktree):
            if files.access(hooks) == "write" and not self._store.at(hooks):
                raise Refusal("make", path, f"git would then run what is in {hooks} as hooks")

    def _install(self, terms: Terms, operation: op.Operation, role: Role, fd: int) -> None:
        path = operation.path
        content = nofollow.read_open(fd, path, size_limit(role))
        contents = self._contents(terms)
        if role is Role.CONFIG:
            self._checking(path, lambda: self._install_config(terms, operation, content.data))
            return
        if role is Role.STATE:
            self._checking(path, lambda: self._install_state(terms, path, content.data))
            return
        if role is Role.INDEX:
            hidden = terms.hidden.get(path)
            self._check_stash(terms, path, content.data)
            self._checking(
                path, lambda: contents.index(path, content.data, hidden, self._is_new), _PART_WAY
            )
        else:
            if layout.is_dot_git(path) and not disk.kind(path):
                self._check_hooks(terms, path, os.path.dirname(path), as_worktree=True)
            self._checking(path, lambda: contents.pointer(path, content.data))
        atomic.rewrite(path, content)

    def _check_stash(self, terms: Terms, path: str, data: bytes) -> None:
        """Refuse `git stash -u` at its list of untracked files, if it could not remove them all.

        It has changed nothing by then. Later it would stop halfway, and `pop` would fail too.
        """
        place, files = terms.git.place, terms.plan.files
        if not path.startswith(f"{place.git_dir}/index.stash."):
            return
        repository = self._contents(terms).repository(place.root, os.path.dirname(path))
        with logged(GitError):  # The check of the index reports it.
            names = set(index.entries(data, repository, self._workshop))
            if tracked := _read(repository.index, index.MAX_BYTES):
                names.difference_update(index.entries(tracked, repository, self._workshop))
            for file in sorted(join(place.root, os.fsdecode(name)) for name in names):
                if files.access(file) == "write" or not disk.kind(file):
                    continue
                root = files.held_root(file)
                if root is None or (root == file and not self._held.can_remove(file)):
                    fix = "Nothing was changed. Leave it out with `-- . ':!NAME'`, or ignore it."
                    raise Refusal("stash", file, "it is protected, so git could not remove it", fix)

    def _install_config(self, terms: Terms, operation: op.Operation, wanted: bytes) -> None:
        path, is_draft = operation.path, isinstance(operation, op.Submit)
        shown = self._shown(terms, path)
        seen = self._seen.get(path, shown) if is_draft else shown
        copy, real = self._store.at(path), _read(path)
        saved, rest = self._contents(terms).config(path, real, seen, wanted)
        self._seen[path] = wanted
        if saved != real or not disk.kind(path):
            if is_draft:  # git itself holds the lock while it renames
                with nofollow.locked(path):
                    self._replace(path, real, saved)
            else:
                self._replace(path, real, saved)
        if rest or copy:
            copy = self._held.copy_of(path, False, CONFIG)
            earlier = {key: values for key, (_, values) in copy.keys.items()}
            copy.hold_keys(saved, self._contents(terms).still_wanted(earlier, seen, wanted) | rest)
            self._held.show()

    def _replace(self, path: str, expected: bytes, data: bytes) -> None:
        if _read(path) != expected:
            raise OSError(errno.EBUSY, "the user changed it at the same moment")
        atomic.rewrite(path, Content(data))

    def _install_state(self, terms: Terms, path: str, wanted: bytes) -> None:
        real = _read(path, size_limit(Role.STATE))
        safe = self._contents(terms).state(path, real, wanted)
        atomic.rewrite(path, Content(safe))
        if safe != wanted or self._store.at(path):
            self._held.copy_of(path, False, STATE).hold_content(wanted, safe)
            self._held.show()

    def _shown(self, terms: Terms, path: str) -> bytes:
        if copy := self._store.at(path):
            self._store.sync_one(copy, terms.plan.files)
        copy = self._store.at(path)
        return nofollow.read(copy.source).data if copy else _read(path)

    def _contents(self, terms: Terms) -> Contents:
        return Contents(terms.git, self._workshop, self.leaning)

    def _checking(self, path: str, check: Callable[[], None], *fix: str) -> None:
        try:
            check()
        except Unsafe as cause:
            raise Refusal("write", path, str(cause), *fix) from None
        except GitError:
            raise Refusal(
                "write", path, "git cannot read what was written", "Correct it."
            ) from None


def _read(path: str, limit: int = nofollow.MAX_TEXT) -> bytes:
    return nofollow.read(path, limit).data if disk.kind(path) and not stubs.is_stub(path) else b""
