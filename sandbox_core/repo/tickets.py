"""A ticket: one linked worktree and its own branches, for unattended work."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from sandbox_core.config.git import git
from sandbox_core.config.place import Place
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.patterns import join
from sandbox_core.repo import access, layout, untrusted
from sandbox_core.repo.untrusted import Content
from sandbox_core.repo.wording import some

# git names a worktree's own folder after it, and would respell anything else.
_NAME = re.compile(r"(?!.*\.\.|.*\.lock\Z|.*\.\Z|HEAD\Z)[A-Za-z0-9][A-Za-z0-9._-]{0,79}")
_LOGIN_VARIABLES = ("GIT_SSH", "GIT_ASKPASS", "GIT_SSL_", "GIT_CONFIG_GLOBAL")


@dataclass(frozen=True)
class Ticket:
    name: str
    main_root: str
    common_dir: str

    @classmethod
    def named(cls, place: Place, name: str) -> Ticket:
        if not _NAME.fullmatch(name):
            raise PinfoldError(
                f'"{printable(name[:100])}" cannot name a ticket. Use up to 80 letters, digits,'
                " dots, dashes and underscores, as in a branch name: PAY-142"
            )
        if place.common_dir is None:
            raise PinfoldError(f"{printable(place.start)} is not in a git repository.")
        return cls(name, place.main_root, place.common_dir)

    @property
    def branch(self) -> str:
        return f"{access.branch_folder(self.name)}/work"

    @property
    def git_dir(self) -> str:
        return join(self.common_dir, f"worktrees/{self.name}")

    @property
    def folder(self) -> str:
        """Beside the project, where the project's own sandbox cannot write."""
        with suppress(OSError):
            back = os.fsdecode(untrusted.read(join(self.git_dir, "gitdir")).data).rstrip("\n")
            return os.path.dirname(os.path.normpath(os.path.join(self.git_dir, back)))
        return f"{self.main_root}-tickets/{self.name}"

    def start(self, base: str) -> None:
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
        self._git("worktree", "add", "-q", "--no-track", "-b", self.branch, "--", folder, base)
        untrusted.replace(join(self.git_dir, layout.TICKET_MARK), Content(b"version 1\n"))
        access.make_ref_folders(self.common_dir, self.name)

    def push(self, remote: str | None, environ: Mapping[str, str], *, may_prompt: bool) -> str:
        """Push the one branch, never by force. Returns what git said."""
        self._require()
        remote = self._remote(remote)
        ref = f"refs/heads/{self.branch}"
        commit = self._branches().get(ref)
        if commit is None:
            raise PinfoldError(f"the branch {self.branch} is gone, or only points at another one.")
        env = {name: value for name, value in environ.items() if name.startswith(_LOGIN_VARIABLES)}
        env["GIT_TERMINAL_PROMPT"] = str(int(may_prompt))
        options = ("--no-follow-tags", "--no-recurse-submodules", "--no-verify")
        push = ["push", *options, "--", remote, f"{commit}:{ref}"]
        done = git(push, self.main_root, env=env, check=False, timeout=None)
        said = "\n".join(map(printable, os.fsdecode(done.stderr).splitlines()))
        if done.returncode:
            raise PinfoldError(f"could not push {self.branch}, and it is never forced.\n{said}")
        return said

    def finish(self, *, force: bool) -> None:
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
        # Forced, since git's own check would run `git status` in the ticket's nested repositories.
        self._git("worktree", "remove", "--force", "--force", "--", folder)
        for ref in self._branches():
            self._git("update-ref", "--no-deref", "-d", ref)
        self._remove_folders(folder)

    def _require(self) -> None:
        if not untrusted.kind(join(self.git_dir, layout.TICKET_MARK)):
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
        """Each one's commit, or None for one that only points at another branch."""
        own = f"refs/heads/{access.branch_folder(self.name)}"
        listing = self._git("for-each-ref", "--format=%(refname) %(objectname) %(symref)", own)
        rows = (line.split(" ") for line in listing.split("\n") if line)
        return {ref: None if target else commit for ref, commit, target in rows}

    def _unsaved(self) -> list[str]:
        reasons = []
        tips = [*filter(None, self._branches().values()), f"worktrees/{self.name}/HEAD"]
        elsewhere = ("--remotes", f"--exclude={access.branch_folder(self.name)}/*", "--branches")
        counted = self._git("rev-list", "--count", "--ignore-missing", *tips, "--not", *elsewhere)
        if count := int(counted):
            reasons.append(f"{count} of its commits are neither pushed nor on another branch")
        if os.path.isdir(self.folder) and (names := self._uncommitted()):
            reasons.append(f"it has work that is not committed, in {some(names)}")
        return reasons

    def _uncommitted(self) -> list[str]:
        def ask(*args: str) -> list[str]:
            env = {"GIT_DIR": self.git_dir, "GIT_COMMON_DIR": self.common_dir}
            return os.fsdecode(git(args, self.folder, env=env).stdout).split("\0")[:-1]

        options = ("--no-renames", "--untracked-files=normal", "--ignore-submodules=all")
        names = [line[3:] for line in ask("status", "--porcelain", "-z", *options)]
        links = (e.partition("\t")[2] for e in ask("ls-files", "-z", "-s") if e[:6] == "160000")
        # A submodule's own commits would go with the worktree, and we run no git in there.
        return names + [name for name in links if untrusted.kind(f"{self.folder}/{name}/.git")]

    def _remove_folders(self, worktree: str) -> None:
        for folder in access.ref_folders(self.common_dir, self.name):
            untrusted.remove(join(folder, access.KEEPER))
            untrusted.remove_folder(folder)
            untrusted.remove_folder(os.path.dirname(folder))
        if os.path.dirname(worktree) == f"{self.main_root}-tickets":
            with suppress(OSError):  # other tickets are in it
                os.rmdir(os.path.dirname(worktree))

    def _git(self, *args: str) -> str:
        return os.fsdecode(git(args, self.main_root, timeout=None).stdout)
