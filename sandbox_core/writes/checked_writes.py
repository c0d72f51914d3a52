"""Carries out commands' calls on the files whose content is checked, such as git's configuration.

A command never gets a descriptor on such a file. It writes a draft in memory, or renames another
file into place, and what is harmless of that content goes to a new inode.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from sandbox_core.broker import operations as op
from sandbox_core.broker.verdicts import DONE, DRAFT, GO, Verdict
from sandbox_core.fs import atomic, disk, nofollow
from sandbox_core.fs.links import follow, real_path
from sandbox_core.fs.nofollow import Content
from sandbox_core.git.checks.contents import Contents, Unsafe, size_limit
from sandbox_core.git.checks.paths import COMPLETING, Role
from sandbox_core.git.formats import index, index_editor, layout
from sandbox_core.git.formats.gitconfig import Values
from sandbox_core.git.process import GitError
from sandbox_core.git.rules.protected import MIGRATION
from sandbox_core.log import logged
from sandbox_core.policy.decision import some
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import inside, join
from sandbox_core.writes.held import stubs, versions
from sandbox_core.writes.held.copy import CONFIG, STATE
from sandbox_core.writes.held.store import HeldStore
from sandbox_core.writes.held.users_git import UsersGit
from sandbox_core.writes.held_writes import HeldWrites
from sandbox_core.writes.terms import IN_THEIR_TERMINAL, Failure, Refusal, Terms

_PART_WAY = (
    "git may have changed other files already: see `git status`. Ask the user to run this git"
    " command in their own terminal."
)
_NOT_BEGUN = "Nothing was changed. Ask the user to run this git command in their own terminal."


class CheckedWrites:
    """The judge's part for checked files. Use it under the lock of the held store.

    `private` is a folder for temporary files. `is_new` says whether a command made the hidden file
    at a path, and so may stage it.
    """

    def __init__(
        self,
        private: Path,
        store: HeldStore,
        held: HeldWrites,
        users_git: UsersGit,
        is_new: Callable[[str], bool],
    ) -> None:
        self._users_git = users_git
        self._private, self._store, self._held, self._is_new = private, store, held, is_new
        self.has_drafts = False
        self._begun: set[str] = set()  # These were created empty, for a draft to fill.
        # This is each configuration as it was when a draft of it began.
        self._seen: dict[str, bytes] = {}

    def decide(
        self, terms: Terms, operation: op.Operation, role: Role, is_ruled: bool, content: int
    ) -> Verdict:
        """The verdict on a call at a checked path. Raises Failure.

        `is_ruled` says that a rule protects the path too. `content` is a descriptor on what a
        delivery brings.
        """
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
            with _refusing(path):
                self._contents(terms).pointer(path, b"../..")
        if not operation.kind:  # The name must exist at once, as after any open.
            self.before_making(terms, path, is_folder=False)
            atomic.replace(path, Content(b"../..\n" if is_commondir else b""))
            self._begun.add(path)
        if role is Role.CONFIG:
            self._seen[path] = self._shown(terms, path)
        self.has_drafts = True
        return Verdict(DRAFT)

    def write_through(self, operation: op.Operation, is_held: bool, content: int) -> Verdict:
        """Take a delivery for a path that is not checked, perhaps since its repository has gone."""
        if isinstance(operation, op.Install):
            return Verdict(GO)
        if is_held:
            raise Refusal("write", operation.path, "it became protected while it was being written")
        atomic.rewrite(
            operation.path, nofollow.read_open(content, operation.path, versions.MAX_BYTES)
        )
        return Verdict(DONE)

    def harmless(
        self, terms: Terms, path: str, role: Role, wanted: bytes, was_obeyed: bool
    ) -> bytes:
        """What undo may write in place of `wanted`. Raises Refusal.

        A configuration that `was_obeyed` at this path has only the user's keys and harmless ones.
        It goes back as it was, unless a key leads to where a command may have put something since.
        """
        contents, real = self._contents(terms), b""
        try:
            if role in (Role.CONFIG, Role.STATE):
                real = _read(path)
            if role is Role.STATE:
                return contents.state(path, real, wanted)
            if role is Role.CONFIG:
                saved, rest = contents.config(path, real, real, wanted)
                if was_obeyed and not any(_leads_in(terms, path, *each) for each in rest.items()):
                    return wanted
                if rest:
                    raise Unsafe(f"git would obey {some([*rest])}")
                return saved
            if role is Role.INDEX:
                contents.index(path, wanted, None, self._is_new)
                return self._with_todays_marks(terms, path, wanted)
            contents.pointer(path, wanted)
        except Unsafe as cause:
            raise Refusal("write", path, str(cause)) from None
        return wanted

    def check_removal(self, terms: Terms, path: str, role: Role, is_ruled: bool) -> None:
        """Refuse a removal that would lose the user's settings, or untrack a hidden file."""
        if is_ruled:
            raise Failure(errno.EROFS)
        if role is Role.CONFIG:
            with logged(OSError, GitError):  # git can make nothing of such a file either.
                if not self._contents(terms).runs_nothing(path):
                    raise Refusal("remove", path, "it holds settings that only the user can make")
        hidden = terms.hidden.get(path)
        is_own = hidden and terms.git.is_the_projects(os.path.dirname(path))
        if hidden and is_own and hidden.tracked(self._private):
            raise Refusal("remove", path, "git would record the hidden files as deleted")

    def refuse_migration(self, terms: Terms, path: str) -> None:
        """Stop `git refs migrate` at its first step. Its last ones could not be judged."""
        folder, name = os.path.split(path)
        is_scratch = name.startswith(layout.MIGRATION_PREFIX)
        if is_scratch and terms.git.is_checked(path) and terms.git.is_git_dir(folder):
            reason = "commands cannot change how a repository stores its refs"
            raise Refusal("make", path, reason, _NOT_BEGUN, rule=Origin(Scope.BUILTIN, MIGRATION))

    def before_making(self, terms: Terms, path: str, is_folder: bool) -> None:
        """Refuse a new name that would make git obey what is in its folder already."""
        git, (folder, name) = terms.git, os.path.split(path)
        name = name.lower()
        if not git.is_checked(path):
            return
        if name == layout.TICKET_MARK and git.is_git_dir(folder):
            raise Refusal("write", path, "it is pinfold's name")
        if name == ".git":
            self._check_hooks(terms, path, folder, as_worktree=not is_folder)
            self._users_git.before_filling(path)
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

    def _with_todays_marks(self, terms: Terms, path: str, earlier: bytes) -> bytes:
        """An earlier index without the bits that held changes had then, which may be long over."""
        if not index_editor.may_skip(earlier):
            return earlier
        repository = self._contents(terms).repository("", os.path.dirname(path))
        then, now = (
            index_editor.IndexEditor(data, repository, self._private)
            for data in (earlier, _read(path, index.MAX_BYTES))
        )
        for name in then.skipped():
            if terms.plan.held_root(join(terms.git.place.root, os.fsdecode(name))):
                then.compare_as(now, name)
        return then.content() if then.is_changed else earlier

    def _complete(self, terms: Terms, path: str, folder: str, name: str) -> None:
        """Check a folder that `name` would complete as a bare repository, and begin to guard it."""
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
        """Refuse to make `folder` a checkout if unprotected files in it would become its hooks."""
        files = terms.plan.files
        for hooks in terms.git.hooks_waiting_in(folder, as_worktree):
            if files.access(hooks) == "write" and not self._store.at(hooks):
                raise Refusal("make", path, f"git would then run what is in {hooks} as hooks")

    def _install(self, terms: Terms, operation: op.Operation, role: Role, fd: int) -> None:
        """Put a delivery's content in place, as far as its role allows."""
        path = operation.path
        content = nofollow.read_open(fd, path, size_limit(role))
        with _refusing(path, _PART_WAY if role is Role.INDEX else IN_THEIR_TERMINAL):
            if role is Role.CONFIG:
                self._install_config(terms, operation, content.data)
            elif role is Role.STATE:
                self._install_state(terms, path, content.data)
            elif role is Role.INDEX:
                self._check_stash(terms, path, content.data)
                hidden = terms.hidden.get(path)
                self._contents(terms).index(path, content.data, hidden, self._is_new)
                if self._store.is_empty():
                    atomic.rewrite(path, content)
                else:
                    atomic.rewrite(path, self._users_git.staging(path, content, terms.plan.files))
                    self._held.show()
            else:
                if layout.is_dot_git(path) and not disk.kind(path):
                    self._check_hooks(terms, path, os.path.dirname(path), as_worktree=True)
                self._contents(terms).pointer(path, content.data)
                atomic.rewrite(path, content)

    def _check_stash(self, terms: Terms, path: str, data: bytes) -> None:
        """Refuse `git stash -u` at its list of untracked files, if it could not remove them all.

        It has changed nothing by then. Later it would stop halfway, and `pop` would fail too.
        """
        place, files = terms.git.place, terms.plan.files
        if not path.startswith(f"{place.git_dir}/index.stash."):
            return
        repository = self._contents(terms).repository(place.root, os.path.dirname(path))
        names = set(index.entries(data, repository, self._private))
        with logged(GitError):  # git cannot stash with a damaged index either.
            if tracked := _read(repository.index, index.MAX_BYTES):
                names.difference_update(index.entries(tracked, repository, self._private))
        for file in sorted(join(place.root, os.fsdecode(name)) for name in names):
            if files.access(file) == "write" or not disk.kind(file):
                continue
            root = files.held_root(file)
            if root is None or (root == file and not self._held.can_remove(file)):
                fix = "Nothing was changed. Leave it out with `-- . ':!NAME'`, or ignore it."
                raise Refusal("stash", file, "it is protected, so git could not remove it", fix)

    def _install_config(self, terms: Terms, operation: op.Operation, wanted: bytes) -> None:
        """Save the harmless changes to a configuration, and hold the others."""
        path, is_draft = operation.path, isinstance(operation, op.Submit)
        shown = self._shown(terms, path)
        seen = self._seen.get(path, shown) if is_draft else shown
        copy, real = self._store.at(path), _read(path)
        saved, rest = self._contents(terms).config(path, real, seen, wanted)
        self._seen[path] = wanted
        if saved != real or not disk.kind(path):
            # With a rename, the command's git holds the lock itself.
            with nofollow.locked(path) if is_draft else nullcontext():
                if _read(path) != real:
                    raise OSError(errno.EBUSY, "the user changed it at the same moment")
                atomic.rewrite(path, Content(saved))
        if rest or copy:
            copy = self._held.copy_of(path, False, CONFIG)
            earlier = {key: values for key, (_, values) in copy.keys.items()}
            copy.hold_keys(saved, self._contents(terms).still_wanted(earlier, seen, wanted) | rest)
            self._held.show()

    def _install_state(self, terms: Terms, path: str, wanted: bytes) -> None:
        """Save what is safe of a state file, and show commands all that they wrote."""
        real = _read(path, size_limit(Role.STATE))
        safe = self._contents(terms).state(path, real, wanted)
        atomic.rewrite(path, Content(safe))
        if safe != wanted or self._store.at(path):
            self._held.copy_of(path, False, STATE).hold_content(wanted, safe)
            self._held.show()

    def _shown(self, terms: Terms, path: str) -> bytes:
        """The content that commands see at `path` now."""
        if copy := self._store.at(path):
            self._store.sync_one(copy, terms.plan.files)
        copy = self._store.at(path)
        return nofollow.read(copy.source).data if copy else _read(path)

    def _contents(self, terms: Terms) -> Contents:
        return Contents(terms.git, self._private)


@contextmanager
def _refusing(path: str, fix: str = IN_THEIR_TERMINAL) -> Iterator[None]:
    """Turn a failed check of the content for `path` into a refusal."""
    try:
        yield
    except Unsafe as cause:
        raise Refusal("write", path, str(cause), fix) from None
    except GitError:
        raise Refusal("write", path, "git cannot read what was written", "Correct it.") from None


def _read(path: str, limit: int = nofollow.MAX_TEXT) -> bytes:
    """The real content of a file, which is empty if there is none or only a stub."""
    return nofollow.read(path, limit).data if disk.kind(path) and not stubs.is_stub(path) else b""


def _leads_in(terms: Terms, config: str, key: str, values: Values) -> bool:
    """Whether a key of a repository's `config` names a path that commands can write."""
    if not key.lower().endswith(("url", "path", "worktree", "insteadof")):
        return False
    git_dir, files = os.path.dirname(config), terms.plan.files
    for value in (str(each).removeprefix("file://") for each in values):
        if ":" not in value.partition("/")[0]:  # Otherwise it is on another host.
            value = files.home + value[1:] if value.startswith("~/") else value
            path = os.path.join(os.path.dirname(git_dir), value)
            route = follow(os.path.normpath(path))
            if any(files.access(each) == "write" for each in (real_path(path), *route.links)):
                return True
    return False
