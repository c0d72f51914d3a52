"""What in a git folder would run, or write elsewhere, when the user next runs git there."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from sandbox_core.config.git import GitError
from sandbox_core.policy.patterns import join
from sandbox_core.repo import gitconfig, harmless, layout, untrusted
from sandbox_core.repo.gitconfig import Values
from sandbox_core.repo.watch import Watch
from sandbox_core.repo.wording import some

SET_ASIDE = "quarantined-"  # how `evict` renames what it cannot move to another file system
_EXEC = re.compile(rb"^[ \t\r]*(?:exec|x)\b.*", re.MULTILINE)
_APPLY_OPTIONS = re.compile(
    rb"(?: '(?:-[Cp]\d+|--reject|--ignore-(?:whitespace|space-change)"
    rb"|--(?:whitespace|directory|exclude|include)=[^'\0]*)')*\n?"
)
# Folders in which git writes to files of known names, and would write through a link.
_WRITTEN = frozenset(
    {"branches", "info", "logs", "rebase-apply", "rebase-merge", "refs", "reftable", "remotes"}
    | {"rr-cache", "sequencer", "notes_merge_worktree"}
)


class Finding(NamedTuple):
    path: str
    why: str
    substance: tuple[bytes, ...] = ()  # the parts that matter, to know them again
    mended: bytes | None = None  # to put in its place
    in_place: bool = False  # keep the file, and so the mount that guards it. A copy is evicted.
    shut: bool = False  # a folder whose mode keeps us out. Opening it is all that is needed.
    in_use: bool = False  # an honest git may be working through it, until its command ends

    @property
    def marks(self) -> frozenset[str]:
        parts = (os.fsencode(self.path) + b"\0" + part for part in self.substance or (b"",))
        return frozenset(hashlib.sha256(part).hexdigest()[:32] for part in parts)


def leads_back(git_dir: str, values: Values, watch: Watch) -> bool:
    """Whether a `core.worktree` names a folder whose `.git` points at `git_dir`."""
    folder = worktree_named(git_dir, values, watch)
    with suppress(OSError):
        back = layout.pointed_at(join(folder, ".git"), watch) if folder else None
        return back is not None and back.end == git_dir
    return False


def worktree_named(git_dir: str, values: Values, watch: Watch) -> str | None:
    if len(values) != 1 or not values[0]:
        return None
    return layout.route(os.path.join(git_dir, values[0]), watch).end


class Inspection:
    """`whole` adds the hooks and the configuration, for a folder in which no rule shuts them."""

    def __init__(self, git_dir: str, whole: bool, writable: Callable[[str], bool]) -> None:
        self.watch = Watch(git_dir)
        self.findings: list[Finding] = []
        self._git_dir = git_dir
        self._writable = writable
        checks: dict[str, Callable[[str], Iterator[Finding]]] = {
            "commondir": self._common_dir,
            "rebase-merge/git-rebase-todo": self._todo,
            "rebase-merge/strategy": self._strategy,
            "rebase-apply/apply-opt": self._apply_options,
            "sequencer/opts": self._sequencer_options,
            "remotes": partial(self._files, "it names a remote outside the configuration"),
            "branches": partial(self._files, "it names a remote outside the configuration"),
        }
        if whole:
            checks["hooks"] = partial(self._files, "git would run this hook outside the sandbox")
            checks[layout.TICKET_MARK] = lambda path: iter([Finding(path, "it is pinfold's name")])
            checks |= dict.fromkeys(layout.CONFIGS, self._config)
        self._shut = () if whole else ("hooks", *layout.CONFIGS)
        self._check(git_dir, self._links)
        for name, check in checks.items():
            path = self.watch.add(join(git_dir, name))
            if untrusted.kind(path) and not untrusted.follow(path).links:
                self._check(path, check)

    def _check(self, path: str, check: Callable[[str], Iterator[Finding]]) -> None:
        try:
            self.findings += check(path)
        except (OSError, GitError) as error:
            if untrusted.kind(path):
                cause = error.strerror if isinstance(error, OSError) else "git cannot read it"
                self.findings.append(Finding(path, f"it cannot be checked ({cause})"))

    def _links(self, _: str) -> Iterator[Finding]:
        pending = [self._git_dir]
        while pending:
            folder = pending.pop()
            try:
                found = layout.entries(folder, self.watch)
            except FileNotFoundError:
                continue
            except PermissionError:
                yield Finding(folder, "it cannot be listed", shut=True)
                continue
            except OSError as error:
                yield Finding(folder, f"it cannot be checked ({error.strerror})")
                continue
            for entry in found:
                if folder == self._git_dir and entry.name in self._shut:
                    continue
                if entry.is_symlink():
                    with suppress(OSError):
                        target = os.fsencode(os.readlink(entry.path))
                        yield Finding(entry.path, "git would follow this link", (target,))
                elif entry.is_dir() and self._is_searched(entry.path):
                    pending.append(entry.path)

    def _is_searched(self, folder: str) -> bool:
        top, *below = os.path.relpath(folder, self._git_dir).lower().split("/")
        if top == "modules":  # down to the git folders, which get their own inspection
            return not layout.is_git_dir(folder, self.watch)
        return top in _WRITTEN or (top in ("worktrees", "objects") and not below)

    def _files(self, why: str, folder: str) -> Iterator[Finding]:
        for entry in layout.entries(folder, self.watch):
            inert = entry.name.endswith(".sample") or entry.name.startswith(SET_ASIDE)
            if not (inert and os.path.basename(folder) == "hooks"):
                yield Finding(entry.path, why)

    def _common_dir(self, path: str) -> Iterator[Finding]:
        route = layout.pointed_at(path, self.watch)
        above, name = os.path.split(os.path.dirname(self._git_dir))
        usual = route and route.end == above and name == "worktrees"
        if not (usual and layout.may_be_git_dir(above, self.watch)):
            why = "git would take hooks and configuration from the folder that it names"
            yield Finding(path, why, (untrusted.read(path).data,))

    def _todo(self, path: str) -> Iterator[Finding]:
        text = untrusted.read(path).data
        if lines := _EXEC.findall(text):
            # `break`, so that whoever continues sees that a step was left out.
            why = "`git rebase --continue` would run its exec lines; each is now `break`"
            yield Finding(path, why, tuple(lines), _EXEC.sub(b"break", text), in_use=True)

    def _strategy(self, path: str) -> Iterator[Finding]:
        name = untrusted.read(path).data
        if os.fsdecode(name).removesuffix("\n") not in harmless.STRATEGIES:
            yield Finding(path, "git would run the merge strategy that it names", (name,))

    def _apply_options(self, path: str) -> Iterator[Finding]:
        text = untrusted.read(path).data
        if not _APPLY_OPTIONS.fullmatch(text):
            yield Finding(path, "its options could make `git am` write anywhere", (text,))

    def _sequencer_options(self, path: str) -> Iterator[Finding]:
        text = untrusted.read(path).data
        options = gitconfig.parse(text)
        includes = any(key.startswith("include") for key in options)
        if includes or not harmless.STRATEGIES.issuperset(options.get("options.strategy", ())):
            yield Finding(path, "git would run the merge strategy that it names", (text,))

    def _config(self, path: str) -> Iterator[Finding]:
        settings = gitconfig.parse(untrusted.read(path).data)
        kept = {key: values for key, values in settings.items() if self._may_stay(key, values)}
        if dropped := [key for key in settings if key not in kept]:
            why = f"it set {some(dropped)}, which git would obey outside; the other keys were kept"
            yield Finding(path, why, mended=gitconfig.render(kept))

    def _may_stay(self, key: str, values: Values) -> bool:
        if key != "core.worktree":
            return harmless.is_harmless(key, values, harmless.IN_A_NEW_ONE)
        if leads_back(self._git_dir, values, self.watch):
            return True
        folder = worktree_named(self._git_dir, values, self.watch)
        # A submodule's folder is gone, or empty, on a branch that does not have it.
        if folder is None or untrusted.kind(self.watch.add(join(folder, ".git"))):
            return False
        return self._writable(folder)
