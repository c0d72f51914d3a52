"""Chooses the git that pinfold runs outside the sandbox.

The system's may be too old for a repository that the user's has made. The user's is safe to run
only if no command can change it, so the system's serves until a policy has shown that.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

from sandbox_core.fs import nofollow
from sandbox_core.fs.links import real_path
from sandbox_core.host.place import Place
from sandbox_core.host.programs import sandbox_can_change, system_program
from sandbox_core.host.tool_folders import on_path
from sandbox_core.log import logged
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.patterns import inside, lineage

# What git loads from the folder above its `bin`. A last name stands for all in its folder.
_LOADED = ("lib/any", "lib64/any", "libexec/git-core/any", "etc/gitconfig", "share/git-core/any")
_users: str | None = None
# One process may serve several policies. A git that any of them leaves open stays out of use.
_changeable: set[str] = set()


def git_program() -> str | None:
    """The path of the git to run, if there is one."""
    return _users or system_program("git")


def choose_git(place: Place, files: FileRules, worktrees: Callable[[], Iterable[str]]) -> None:
    """Use the first git on the user's PATH from now on, unless `files` let commands change it.

    `worktrees` lists the repository's other worktrees, which other sessions write.
    """
    global _users
    named = on_path("git", {"PATH": ":".join(place.pointed("PATH"))})
    program = real_path(named) if named and named != system_program("git") else ""
    if program:
        prefix = os.path.dirname(os.path.dirname(program))
        paths = (named, *(os.path.join(prefix, name) for name in _LOADED))
        others = tuple(worktrees())
        ways = (named, real_path(os.path.dirname(named)), program)
        is_theirs = any(_other_sessions_write(path, place, others) for path in ways)
        if is_theirs or any(sandbox_can_change(path, files) for path in paths):
            _changeable.add(program)
    _users = program if program and program not in _changeable and _is_git(program) else None


def _other_sessions_write(path: str, place: Place, worktrees: Iterable[str]) -> bool:
    """Whether it is in a worktree, the sandboxes' caches, or a project where pinfold has run.

    PATH often keeps the virtual environment of the project that the user was in before.
    """
    if any(inside(path, folder) for folder in (str(place.folders.cache), *worktrees)):
        return True
    above = (folder for folder in lineage(path) if not inside(place.home, folder))
    return any(os.path.isdir(place.folders.project_state(folder)) for folder in above)


def _is_git(program: str) -> bool:
    """Whether it is git itself. A wrapper or a shim may let the project choose what it runs."""
    if os.path.basename(program) == "git" and os.access(program, os.X_OK):
        with logged(OSError), nofollow.regular(program, os.O_RDONLY) as fd:
            return os.read(fd, 2) != b"#!"
    return False
