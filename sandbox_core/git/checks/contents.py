"""Decides which content may reach the files that the user's git obeys."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from sandbox_core.fs import atomic, disk, nofollow
from sandbox_core.fs.links import follow
from sandbox_core.fs.nofollow import Content
from sandbox_core.fs.observations import Observations
from sandbox_core.git.checks.paths import GitPaths, Role, role_within
from sandbox_core.git.discovery.configuration import Configuration
from sandbox_core.git.formats import gitconfig, harmless, index, layout, metadata
from sandbox_core.git.formats.gitconfig import Settings, Values
from sandbox_core.git.formats.index import Repository
from sandbox_core.git.overlay.stand_ins import HiddenFiles
from sandbox_core.git.process import GitError
from sandbox_core.log import logged
from sandbox_core.policy.decision import some
from sandbox_core.policy.patterns import inside, join

MAX_CHANGES = 1000  # Each value costs one run of git.
EXEC = re.compile(rb"^[ \t\r]*(?:exec|x)\b.*", re.MULTILINE)
_COMMENT = re.compile(rb"^[ \t]*[#;].*", re.MULTILINE)
_APPLY_OPTIONS = re.compile(
    rb"(?: '(?:-[Cp]\d+|--reject|--ignore-(?:whitespace|space-change)"
    rb"|--(?:whitespace|directory|exclude|include)=[^'\0]*)')*\n?"
)
_CLIMBS_LATER = re.compile(r"(?:^|/)(?!\.\.?/)[^/]+/(?:\./)*\.\.(?:/|$)")
_MAX_ENTRIES = 100_000


class Unsafe(Exception):
    """The content must not reach the disk. The message says what git would do with it."""


def size_limit(role: Role) -> int:
    """The most bytes that are read of a file with this role."""
    return nofollow.MAX_TEXT if role in (Role.CONFIG, Role.POINTER) else index.MAX_BYTES


def _is_empty(path: str) -> bool:
    found = disk.status(path)
    return not (found and found.st_size)


class Contents:
    """The checks for each `Role` of file, and for a whole folder that is to become a repository.

    Each raises Unsafe, OSError or GitError for what must not reach the disk. `private` is a folder
    for temporary files.
    """

    def __init__(self, paths: GitPaths, private: Path) -> None:
        self._paths, self._private = paths, private

    def config(
        self, path: str, real: bytes, seen: bytes, wanted: bytes
    ) -> tuple[bytes, dict[str, Values]]:
        """Split a command's edit of a configuration into what is saved and what is held.

        The command saw `seen` and wrote `wanted`, while the disk has `real`. Returns `real` with
        the harmless changes applied, and the other changes.
        """
        before, after = gitconfig.parse(seen), gitconfig.parse(wanted)
        changes = {
            k: after.get(k, ()) for k in {**before, **after} if before.get(k) != after.get(k)
        }
        if sum(len(values) or 1 for values in changes.values()) > MAX_CHANGES:
            raise Unsafe(f"one write may change at most {MAX_CHANGES} values")
        git_dir = os.path.dirname(path)
        rest = {k: v for k, v in changes.items() if not self._is_harmless(git_dir, k, v, after)}
        same_notes = _COMMENT.findall(wanted) == _COMMENT.findall(real)
        if not rest and seen == real and same_notes and gitconfig.parse_plain(wanted) is not None:
            return wanted, {}
        kept = {key: values for key, values in changes.items() if key not in rest}
        return (gitconfig.edited(real, kept, self._private) if kept else real), rest

    def still_wanted(self, held: Settings, seen: bytes, wanted: bytes) -> dict[str, Values]:
        """Those of the keys that were held earlier which this write leaves as they were."""
        before, after = gitconfig.parse(seen), gitconfig.parse(wanted)
        return {key: values for key, values in held.items() if before.get(key) == after.get(key)}

    def runs_nothing(self, config: str) -> bool:
        """Whether a configuration file has only harmless keys, so that a command may remove it."""
        settings = gitconfig.parse(nofollow.read(config).data)
        plain = (item for item in settings.items() if item[0] != "core.worktree")
        return all(harmless.is_harmless(*item, harmless.IN_A_NEW_ONE) for item in plain)

    def state(self, path: str, real: bytes, wanted: bytes) -> bytes:
        """The content that may reach a `Role.STATE` file which now holds `real`.

        What the user's own git put there stays, even if a command could not have written it.
        """
        name = os.path.basename(path).lower()
        if name == "git-rebase-todo":
            # An `exec` becomes a `break`, so that the user sees that a step was left out.
            users = set(EXEC.findall(real))
            return EXEC.sub(lambda line: line[0] if line[0] in users else b"break", wanted)
        if name == "merge_rr":
            # The next commit copies each file that this names into `rr-cache`, through any link.
            users = set(real.split(b"\0"))
            return b"".join(e + b"\0" for e in wanted.split(b"\0") if e and e in users)
        if name == "alternates":
            added = set(wanted.splitlines()) - set(real.splitlines())
            safe = all(self._may_be_alternate(os.fsdecode(line)) for line in added)
        elif name == "tables.list":  # git opens and removes the files that it names.
            safe = b"/" not in wanted
        elif name.startswith(("journal", "undo")):
            safe = metadata.is_inert_journal(wanted)
        elif name == "strategy":
            safe = os.fsdecode(wanted).removesuffix("\n") in harmless.STRATEGIES
        elif name == "apply-opt":  # Unknown options could make `git am` write anywhere.
            safe = bool(_APPLY_OPTIONS.fullmatch(wanted))
        else:
            options = gitconfig.parse(wanted)
            safe = not any(key.startswith("include") for key in options) and (
                harmless.STRATEGIES.issuperset(options.get("options.strategy", ()))
            )
        return wanted if safe else real

    def index(
        self, path: str, data: bytes, hidden: HiddenFiles | None, is_new: Callable[[str], bool]
    ) -> None:
        """Refuse an index that names a path outside the working tree, or changes a hidden file.

        `is_new` says whether a command made the hidden file at a path, and so may stage it.
        """
        entries = index.entries(data, self.repository("", os.path.dirname(path)), self._private)
        if index.leads_out(entries):
            raise Unsafe("it names a file outside the working tree, or in git's data")
        if hidden is None or path != hidden.repository.index:
            return
        was, now = hidden.tracked(self._private), hidden.among(entries)
        staged = ({name: (e.mode, e.blob) for name, e in each.items()} for each in (was, now))
        names = {name for name, _ in next(staged).items() ^ next(staged).items()}
        if changed := sorted(os.fsdecode(n) for n in names if not is_new(hidden.path(n))):
            raise Unsafe(f"git would record a change to {some(changed)}, which is hidden")

    def pointer(self, path: str, data: bytes) -> None:
        """Refuse a `.git`, `commondir` or `gitdir` that would lead git to unguarded data."""
        folder, name = os.path.split(path)
        text = os.fsdecode(data).rstrip("\r\n").partition("\0")[0]
        if name.lower() == "commondir":
            above, within = os.path.split(os.path.dirname(folder))
            if within != "worktrees" or text not in ("../..", above):
                raise Unsafe("git would take hooks and configuration from the folder that it names")
        elif name.lower() == "gitdir":  # `git worktree repair` writes where it points.
            end = self._follow(path, os.path.join(folder, text), text)
            if not (layout.is_dot_git(end) and self._paths.writable.now(end)):
                raise Unsafe("it names a worktree outside the writable folders")
        elif data and layout.is_dot_git(path) and not text.startswith("gitdir: "):
            raise Unsafe("a file of that name has to point at git's data")
        elif text.startswith("gitdir: "):
            target = text.removeprefix("gitdir: ")
            end = self._follow(path, os.path.join(folder, target), target)
            if not (layout.is_dot_git(path) and self._paths.is_checked(join(end, "HEAD"))):
                raise Unsafe("it points git at data that pinfold does not guard")
            self._paths.added_targets.update((end, *follow(os.path.join(folder, target)).links))

    def dangers(
        self,
        git_dir: str,
        watch: Observations,
        files: dict[str, Content],
        *,
        has_placeholders: bool = False,
    ) -> Iterator[str]:
        """Describe each thing that git would run or follow in a folder that was not guarded.

        Each checked file that passes is added to `files`, with the content that was checked.
        """
        try:
            inside = list(self._inside(git_dir, watch))
        except (Unsafe, OSError):
            yield "it cannot be checked"
            return
        for path, kind in inside:
            name = os.path.relpath(path, git_dir).lower()
            is_sample = kind == stat.S_IFREG and layout.is_sample(name)
            if kind == stat.S_IFLNK or (name.startswith("hooks/") and not is_sample):
                yield f"git would run or follow its {name}"
            elif kind == stat.S_IFDIR:
                continue
            elif not (role := role_within(name)):
                unknown = metadata.first_unknown(metadata.TABLES[".git"], f"/{name}")
                # An empty file is harmless only while no command has it open.
                if unknown and not (has_placeholders and _is_empty(watch.add(path))):
                    yield f"its {name} is not known to be harmless"
            else:
                try:
                    watch.add(path)
                    may_be_one = has_placeholders and path == join(git_dir, "commondir")
                    if not (may_be_one and nofollow.read(path).data == layout.INERT_COMMONDIR):
                        files[path] = self._checked(path, role)
                except Unsafe as cause:
                    yield f"its {name} is unsafe, since {cause}"
                except (OSError, GitError):
                    yield f"its {name} cannot be checked"

    def adopt(self, git_dir: str) -> None:
        """Check a folder that is about to become a repository, and begin to guard it.

        Its checked files get new inodes, since a command may still have the old ones open.
        """
        files: dict[str, Content] = {}
        for cause in self.dangers(git_dir, Observations(), files):
            raise Unsafe(cause)
        if layout.entries(join(git_dir, "worktrees"), Observations()):
            raise Unsafe("its worktrees cannot be checked")
        for path, content in files.items():
            atomic.rewrite(path, content)
        self._paths.announce(git_dir)

    def check_movable(self, git_dir: str) -> None:
        """Raises Unsafe if the folder names something by a path that a move would change."""
        for path, kind in self._inside(git_dir, Observations()):
            if kind == stat.S_IFLNK:
                raise Unsafe(f"its link {os.path.relpath(path, git_dir)} would lead elsewhere")
        if any(layout.inner_git_dirs(git_dir, Observations())):
            raise Unsafe("it has worktrees or submodules of its own")
        files = [join(git_dir, name) for name in layout.CONFIGS]
        own = Configuration(files, self._paths.place.git_sources, Observations())
        if own.included or own.depends_on_its_place():
            raise Unsafe("its configuration includes a file, or has a relative path")

    def _may_be_alternate(self, folder: str) -> bool:
        """Whether git may copy objects from `folder`, which must be visible and stay in place."""
        paths, route = self._paths, follow(folder)
        if not (folder.startswith("/") and route.end) or route.links or "/../" in folder:
            return False
        folder = route.end
        is_own = folder == f"{paths.place.common_dir}/objects"
        return not paths.writable.is_hidden(folder) and (is_own or not paths.writable.ever(folder))

    def _checked(self, path: str, role: Role) -> Content:
        content = nofollow.read(path, size_limit(role))
        data = content.data
        if role is Role.INDEX:
            self.index(path, data, None, bool)
        elif role is Role.POINTER:
            self.pointer(path, data)
        elif role is Role.STATE and self.state(path, b"", data) != data:
            raise Unsafe("git would run what it names")
        elif role is Role.CONFIG:
            settings, git_dir = gitconfig.parse(data), os.path.dirname(path)
            rest = [
                k for k, v in settings.items() if not self._is_harmless(git_dir, k, v, settings)
            ]
            if rest:
                raise Unsafe(f"git would obey {some(rest)}")
        return content

    def _inside(self, git_dir: str, watch: Observations) -> Iterator[tuple[str, int]]:
        """The path and kind of each entry that git may open, leaving out the objects themselves."""
        pending = [git_dir]
        shallow = [join(git_dir, name) for name in ("objects", "lfs", "worktrees", "modules")]
        for count, folder in enumerate(pending):
            if count > _MAX_ENTRIES:
                raise Unsafe("it holds too much to be checked")
            for entry in layout.entries(folder, watch):
                yield entry.path, stat.S_IFMT(entry.stat(follow_symlinks=False).st_mode)
                if (
                    entry.is_dir(follow_symlinks=False) and folder not in shallow
                ) or entry.path == join(git_dir, "objects/info"):
                    pending.append(entry.path)

    def _is_harmless(self, git_dir: str, key: str, values: Values, settings: Settings) -> bool:
        """Whether one key may be saved. A remote on this machine is checked and guarded too."""
        if key == "core.worktree" and values:
            return len(values) == 1 and self._is_its_worktree(git_dir, values[0] or "")
        if key == "core.worktree":
            return True
        if key == "extensions.objectformat" and disk.kind(join(git_dir, "index")):
            # The index was checked as having this format.
            return values == (self.repository("", git_dir).object_format,)
        own = self._paths.is_the_projects(git_dir)
        if not harmless.is_harmless(
            key, values, harmless.IN_THE_USERS if own else harmless.IN_A_NEW_ONE
        ):
            return False
        if harmless.general(key) not in harmless.URL_KEYS:
            return True
        names = {other: () for other in settings if other.endswith(".url")}
        naming = Configuration(
            (), self._paths.survey.users.sources, Observations(), [{**names, key: values}]
        )
        try:
            for folder in self._folders_of(git_dir, settings):
                for path in naming.local_remotes(folder):
                    self._guard_remote(git_dir, path, path.removeprefix(f"{folder}/"))
        except (Unsafe, OSError, GitError):
            return False
        return True

    def _guard_remote(self, git_dir: str, path: str, written: str) -> None:
        """Guard a local remote from now on, even in a temp folder, since a push runs its hooks."""
        end, paths = self._follow(git_dir, path, written), self._paths
        if disk.kind(end) and paths.writable.is_hidden(end):
            raise Unsafe("the user's next fetch would copy what is hidden")
        if paths.writable.now(end):
            is_new = not paths.is_checked(join(end, "HEAD"))
            if is_new and disk.kind(end) == stat.S_IFDIR and paths.is_git_dir(end):
                self.adopt(end)
            elif disk.kind(end) == stat.S_IFREG and not (layout.is_dot_git(end) and not is_new):
                with logged(OSError):  # git takes no large file for a pointer.
                    self.pointer(end, nofollow.read(end).data)
            paths.added_targets.add(end)
        paths.added_targets.update(follow(path).links)

    def _follow(self, file: str, path: str, written: str) -> str:
        """Where `path` leads. `file` names it, and `written` is how it is spelled there."""
        end = follow(path).end
        if end is None or _CLIMBS_LATER.search(written):
            raise Unsafe("it leads to a place that cannot be checked")
        if not os.path.isabs(written):
            self._paths.added_relative.add(file)
        return end

    def _is_its_worktree(self, git_dir: str, named: str) -> bool:
        """Whether a core.worktree names the folder that points back at `git_dir`, or a free one."""
        with logged(Unsafe, OSError):
            folder = self._follow(git_dir, os.path.join(git_dir, named), named)
            if back := layout.pointed_at(join(folder, ".git"), Observations()):
                return bool(named) and back.end == git_dir
            # A submodule's folder is gone, or empty, on a branch that does not have it.
            vacant = not disk.kind(join(folder, ".git")) and self._paths.writable.now(folder)
            if vacant and not self._paths.is_the_projects(git_dir) and not inside(git_dir, folder):
                self._paths.added_targets.add(folder)
                return True
        return False

    def _folders_of(self, git_dir: str, settings: Settings) -> set[str]:
        """The folders from which git may resolve a relative path in this configuration."""
        checkouts = self._paths.survey.checkouts
        common_dir = self._paths.survey.common_dir
        folders = {git_dir, *(f for f, its in checkouts.items() if common_dir(its) == git_dir)}
        named = (os.path.join(git_dir, each or "") for each in settings.get("core.worktree", ()))
        above = [os.path.dirname(git_dir)] if layout.is_dot_git(git_dir) else []
        return {*folders, *map(os.path.normpath, named), *above}

    def repository(self, folder: str, git_dir: str) -> Repository:
        """The repository at `git_dir` as the disk has it now, and not as surveyed."""
        above, within = os.path.split(os.path.dirname(git_dir))
        common_dir = above if within == "worktrees" and self._paths.is_git_dir(above) else git_dir
        return index.repository_at(folder, git_dir, common_dir)
