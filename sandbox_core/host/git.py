"""Running git outside the sandbox, in a repository that the sandbox can write."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping, Sequence

from sandbox_core.fs.faults import raise_if_fault
from sandbox_core.host.git_sources import as_counted, counted
from sandbox_core.host.programs import system_path, system_program
from sandbox_core.policy.decision import PinfoldError, printable

_INERT = {
    "core.fsmonitor": "false",
    "core.hooksPath": os.devnull,
    "core.alternateRefsCommand": "true",
    "safe.bareRepository": "explicit",
    "protocol.ext.allow": "never",
    "submodule.recurse": "false",
    "diff.ignoreSubmodules": "all",
    "log.showSignature": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
}
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "false",
    "LC_ALL": "C",
}
# These verbs can pass a file's content through a filter that the repository's config names.
_FILTERING = frozenset(
    {"add", "checkout", "diff", "diff-files", "diff-index", "merge", "read-tree", "reset"}
    | {"restore", "stash", "status", "switch", "update-index", "worktree"}
)


class GitError(PinfoldError):
    """git is missing, or failed."""


def git(
    args: Sequence[str],
    cwd: str | os.PathLike[str],
    *,
    env: Mapping[str, str] | None = None,
    input: bytes | None = None,
    check: bool = True,
    timeout: float | None = 60,
) -> subprocess.CompletedProcess[bytes]:
    """Run git with no hook, monitor or filter of the repository's.

    `env` is added to this process's environment, from which every GIT_ variable is taken first.
    """
    program = system_program("git")
    if program is None:
        raise GitError("git is not installed. Install it with the system's package manager.")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment = {**inherited, "PATH": system_path(), **_VARIABLES, **(env or {})}
    settings = dict(_INERT)
    if _FILTERING.intersection(args):
        settings |= dict.fromkeys(own_filter_keys(cwd, env), "")
    # Through the environment, since `-c` cannot spell a key that holds `=`.
    environment |= as_counted((*counted(environment), *settings.items()))
    try:
        result = subprocess.run(
            [program, *args],
            cwd=cwd,
            env=environment,
            input=input or b"",
            capture_output=True,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:  # a command can put a pipe where git expects a file
        raise GitError(printable(f"git gave no answer in {cwd} within {timeout} s.")) from None
    except OSError as error:
        raise_if_fault(error, cwd)  # callers take a GitError for git's own verdict
        raise GitError(printable(f"cannot run git in {cwd}: {error.strerror}")) from None
    if check and result.returncode != 0:
        cause = " ".join(os.fsdecode(result.stderr).split())
        raise GitError(printable(f"`git {' '.join(args)}` failed in {cwd}: {cause}"))
    return result


def own_filter_keys(cwd: str | os.PathLike[str], env: Mapping[str, str] | None) -> list[str]:
    """The filters in the repository's own configuration, which `git` here never runs."""
    query = ["config", "-z", "--show-scope", "--name-only", "--get-regexp", r"^filter\."]
    fields = os.fsdecode(git(query, cwd, env=env, check=False).stdout).split("\0")
    pairs = zip(fields[::2], fields[1::2], strict=False)
    return [key for scope, key in pairs if scope in ("local", "worktree")]
