"""A ticket: one linked worktree and its own branches, for unattended work."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass

from sandbox_core.fs import atomic, disk, nofollow
from sandbox_core.fs.links import real_path
from sandbox_core.fs.nofollow import Content
from sandbox_core.fs.observations import Observations
from sandbox_core.git.formats import layout
from sandbox_core.git.process import git, own_filter_keys
from sandbox_core.git.rules import access
from sandbox_core.git.worktrees import forget_ticket, is_recorded, other_worktrees, record_ticket
from sandbox_core.host.git_sources import GitSources
from sandbox_core.host.place import Place, trusted_folders
from sandbox_core.host.programs import system_path
from sandbox_core.host.run_folders import temporary_folder
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError, printable, some
from sandbox_core.policy.patterns import inside, join

# git names a worktree's own folder after it, and would respell anything else.
_NAME = re.compile(r"(?!.*\.\.|.*\.lock\Z|.*\.\Z|HEAD\Z)[A-Za-z0-9][A-Za-z0-9._-]{0,79}")
_LOGIN_VARIABLES = ("GIT_SSH", "GIT_ASKPASS", "GIT_SSL_")


@dataclass(frozen=True)
class Ticket:
    """A ticket by its name, whether or not it has been started."""

    name: str
    main_root: str
    common_dir: str
    place: Place  # This is where the user is, which may be any worktree.

    @classmethod
    def named(cls, place: Place, name: str) -> Ticket:
        if not _NAME.fullmatch(name):
            raise PinfoldError(
                f'"{printable(name[:100])}" cannot name a ticket. Use up to 80 letters, digits,'
                " dots, dashes and underscores, as in a branch name: PAY-142"
            )
        if place.common_dir is None:
            raise PinfoldError(f"{printable(place.start)} is not in a git repository.")
        return cls(name, place.main_root, place.common_dir, place)

    @property
    def branch(self) -> str:
        return f"{access.branch_folder(self.name)}/work"

    @property
    def git_dir(self) -> str:
        return join(self.common_dir, f"worktrees/{self.name}")

    @property
    def folder(self) -> str:
        """The worktree. It starts beside the project, where the project's sandbox cannot write."""
        with logged(OSError):
            back = os.fsdecode(nofollow.read(join(self.git_dir, "gitdir")).data).rstrip("\n")
            return os.path.dirname(os.path.normpath(os.path.join(self.git_dir, back)))
        return self._first_folder

    @property
    def _first_folder(self) -> str:
        return join(real_path(f"{self.main_root}-tickets"), self.name)

    def start(self, base: str) -> list[str]:
        """Make the worktree and its branch at `base`, and return warnings."""
        if os.path.isdir(join(self.common_dir, "reftable")):
            raise PinfoldError(
                "this repository keeps all branches in one table, so a ticket's cannot be opened"
                " alone. To change that, run: git refs migrate --ref-format=files"
            )
        folder = self.folder
        if os.path.lexists(self.git_dir) or os.path.lexists(folder) or self._branches():
            raise PinfoldError(
                f"{self.name} is taken, by {printable(folder)} or by a branch under"
                f" {access.branch_folder(self.name)}/. Choose another name, or run:"
                f" pinfold ticket finish {self.name}"
            )
        # The record comes first, so that the worktree is never there without being a ticket.
        record_ticket(self.place.folders, folder, self.git_dir)
        try:
            self._git("worktree", "add", "-q", "--no-track", "-b", self.branch, "--", folder, base)
        except PinfoldError:
            if not os.path.lexists(folder):
                forget_ticket(self.place.folders, folder, self.git_dir)
            raise
        atomic.replace(join(self.git_dir, layout.TICKET_MARK), Content(b"version 1\n"))
        access.make_ref_folders(self.common_dir, self.name)
        keys = (
            key.removeprefix("filter.").rpartition(".") for key in own_filter_keys(folder, None)
        )
        names = dict.fromkeys(name for name, _, kind in keys if kind in ("smudge", "process"))
        return [
            f"pinfold runs no filter from this repository's own configuration, so files with"
            f" filter={name} are as git stores them. To filter them, delete them in the worktree"
            " and run `git restore .` there."
            for name in names
        ]

    def push(self, remote: str | None, environ: Mapping[str, str], *, may_prompt: bool) -> str:
        """Push the one branch, never by force. Returns what git said."""
        self._require()
        remote = self._remote(remote)
        ref = f"refs/heads/{self.branch}"
        commit = self._branches().get(ref)
        if commit is None:
            raise PinfoldError(f"the branch {self.branch} is gone, or only points at another one.")
        self._refuse_stray_work(commit)
        env = {name: value for name, value in environ.items() if name.startswith(_LOGIN_VARIABLES)}
        env |= GitSources.of(environ, self.place.home).environment()
        env["GIT_TERMINAL_PROMPT"] = str(int(may_prompt))
        env["PATH"] = self._search_path()
        self._push_large_files(remote, commit, env)
        options = ("--no-follow-tags", "--no-recurse-submodules", "--no-verify")
        push = ["push", *options, "--", remote, f"{commit}:{ref}"]
        done = git(push, self.main_root, env=env, check=False, timeout=None)
        said = "\n".join(map(printable, os.fsdecode(done.stderr).splitlines()))
        if done.returncode:
            raise PinfoldError(f"could not push {self.branch}, and it is never forced.\n{said}")
        return said

    def finish(self, *, force: bool) -> None:
        """Remove the worktree and its branches. Without `force`, refuse if work would be lost."""
        self._require()
        if not force and (reasons := self._unsaved()):
            lines = (
                f"refused to finish {self.name}: {'; and '.join(reasons)}.",
                f"  To keep the work, commit it to {self.branch} and run:"
                f" pinfold ticket push {self.name}",
                f"  To drop it, run: pinfold ticket finish --force {self.name}",
            )
            raise PinfoldError("\n".join(map(printable, lines)))
        folder = self.folder
        # It is forced, since git's own check would run `git status` in nested repositories.
        if os.path.lexists(self.git_dir) or os.path.lexists(folder):
            self._git("worktree", "remove", "--force", "--force", "--", folder)
        for ref in self._branches():
            self._git("update-ref", "--no-deref", "-d", ref)
        self._remove_folders(folder)
        forget_ticket(self.place.folders, self._first_folder, self.git_dir)

    def _refuse_stray_work(self, commit: str) -> None:
        tips = {ref.removeprefix("refs/heads/"): tip for ref, tip in self._branches().items()}
        stray = [name for name, tip in tips.items() if tip and self._only_in([tip], commit)]
        if not stray and self._only_in([self._head], commit):
            stray = [self._git("rev-parse", "--short", self._head).strip()]  # HEAD is detached.
        if stray:
            lines = (
                f"nothing was pushed: {self.branch} lacks work that is on {some(stray)}.",
                f"  To include it, run in the worktree: git switch {self.branch} && git merge NAME",
                f"  To leave it out, switch to {self.branch} there, and run: git branch -D NAME",
            )
            raise PinfoldError("\n".join(map(printable, lines)))

    def _push_large_files(self, remote: str, commit: str, env: Mapping[str, str]) -> None:
        """Upload what Git LFS's pre-push hook would have, since no hook runs here."""
        query = ["grep", "-q", "^[^#]*filter=lfs", commit, "--", ":(glob)**/.gitattributes"]
        if git(query, self.main_root, check=False).returncode == 1:
            return
        if not shutil.which("git-lfs", path=env["PATH"]):
            raise PinfoldError(
                f"nothing was pushed: {self.branch} uses Git LFS, and git-lfs is not on your PATH."
                " Install it, then try again."
            )
        git(["lfs", "push", "--", remote, self.branch], self.main_root, env=env, timeout=None)

    def _search_path(self) -> str:
        """A PATH with the user's ssh wrappers and credential helpers, and no worktree's files."""
        worktrees = (self.folder, *other_worktrees(self.place, Observations()))
        folders = (
            folder
            for folder in trusted_folders(self.place)
            if not any(inside(real_path(folder), top) for top in worktrees)
        )
        return os.pathsep.join((*folders, system_path()))

    def _require(self) -> None:
        marked = disk.kind(join(self.git_dir, layout.TICKET_MARK))
        if not (marked or is_recorded(self.place.folders, self.git_dir)):
            raise PinfoldError(f"there is no ticket {self.name}. `git worktree list` shows them.")

    def _remote(self, chosen: str | None) -> str:
        remotes = self._git("remote").split()
        preferred = self._git("config", "--default", "origin", "remote.pushDefault").strip()
        remote = chosen or (remotes[0] if len(remotes) == 1 else preferred)
        if remote not in remotes:
            fix = f"Choose with --remote: {some(remotes)}" if remotes else "Add one first."
            raise PinfoldError(f"there is no remote {printable(remote)} to push to. {fix}")
        return remote

    def _branches(self) -> dict[str, str | None]:
        """Each of the ticket's refs with its commit, or None if it only points at another."""
        own = f"refs/heads/{access.branch_folder(self.name)}"
        listing = self._git("for-each-ref", "--format=%(refname) %(objectname) %(symref)", own)
        rows = (line.split(" ") for line in listing.split("\n") if line)
        return {ref: None if target else commit for ref, commit, target in rows}

    @property
    def _head(self) -> str:
        return f"worktrees/{self.name}/HEAD"

    def _only_in(self, tips: list[str], *but: str) -> int:
        """How many commits of `tips` are on no remote, no branch outside the ticket, nor `but`."""
        elsewhere = ("--remotes", f"--exclude={access.branch_folder(self.name)}/*", "--branches")
        query = ("rev-list", "--count", "--ignore-missing", *tips, "--not", *but, *elsewhere)
        return int(self._git(*query))

    def _unsaved(self) -> list[str]:
        reasons = []
        if count := self._only_in([*filter(None, self._branches().values()), self._head]):
            reasons.append(f"{count} of its commits are neither pushed nor on another branch")
        if os.path.isdir(self.folder) and (names := self._uncommitted()):
            reasons.append(f"it has work that is not committed, in {some(names)}")
        return reasons

    def _uncommitted(self) -> list[str]:
        env = {"GIT_DIR": self.git_dir, "GIT_COMMON_DIR": self.common_dir}
        env["PATH"] = self._search_path()

        def ask(*args: str, input: str = "") -> list[str]:
            done = git(args, self.folder, env=env, input=os.fsencode(input))
            return os.fsdecode(done.stdout).split("\0")[:-1]

        options = ("--no-renames", "--untracked-files=normal", "--ignore-submodules=all")
        names = [line[3:] for line in ask("status", "--porcelain", "-z", *options)]
        entries = [(e[0], e[2:], e.partition("\t")[2]) for e in ask("ls-files", "-z", "-s", "-v")]
        links = (name for _, entry, name in entries if entry.startswith("160000"))
        # Status passes over assume-unchanged and skip-worktree files. A new index has no such flag.
        if flagged := [
            entry
            for tag, entry, name in entries
            if (tag.islower() or tag == "S") and os.path.lexists(join(self.folder, name))
        ]:
            with temporary_folder(self.place.folders) as scratch:
                env["GIT_INDEX_FILE"] = str(scratch / "index")
                ask("update-index", "-z", "--index-info", input="\0".join((*flagged, "")))
                ask("update-index", "-q", "--ignore-submodules", "--unmerged", "--refresh")
                names += ask("diff-files", "--name-only", "-z", "--ignore-submodules=all")
        # A submodule's own commits would go with the worktree, and we run no git in there.
        return names + [name for name in links if disk.kind(f"{self.folder}/{name}/.git")]

    def _remove_folders(self, worktree: str) -> None:
        for folder in access.ref_folders(self.common_dir, self.name):
            nofollow.remove(join(folder, access.KEEP_FILE))
            nofollow.remove_folder(folder)
            nofollow.remove_folder(os.path.dirname(folder))
        if os.path.dirname(worktree) == f"{self.main_root}-tickets":
            with logged(OSError):  # This fails while other tickets are in it.
                os.rmdir(os.path.dirname(worktree))

    def _git(self, *args: str) -> str:
        env = {"PATH": self._search_path()}  # The user's own filters, such as git-lfs, need it.
        return os.fsdecode(git(args, self.main_root, env=env, timeout=None).stdout)
