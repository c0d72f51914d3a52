"""Runs git outside the sandbox, so that it runs nothing from a repository that commands write."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from sandbox_core.fs.faults import raise_if_fault
from sandbox_core.git.program import git_program
from sandbox_core.host.git_sources import as_counted, counted
from sandbox_core.host.programs import system_path
from sandbox_core.policy.decision import PinfoldError, printable

_INERT = {
    "core.fsmonitor": "",  # Before 2.36, `false` would name a program.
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
_UNKNOWN_OPTION = 129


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
    program = git_program()
    if program is None:
        raise GitError("git is not installed. Install it with the system's package manager.")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment = {**inherited, "PATH": system_path(), **_VARIABLES, **(env or {})}
    settings = dict(_INERT)
    if _FILTERING.intersection(args):
        settings |= dict.fromkeys(own_filter_keys(cwd, env), "")
    # The settings go through the environment, since `-c` cannot spell a key that holds `=`.
    environment |= as_counted((*counted(environment), *settings.items()))
    environment["GIT_CONFIG_PARAMETERS"] = _for_an_old_git(settings, cwd)
    try:
        result = subprocess.run(
            [program, *args],
            cwd=cwd,
            env=environment,
            input=input or b"",
            capture_output=True,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:  # A command can put a pipe where git expects a file.
        raise GitError(printable(f"git gave no answer in {cwd} within {timeout} s.")) from None
    except OSError as error:
        raise_if_fault(error, cwd)  # Callers take a GitError for git's own verdict.
        raise GitError(printable(f"cannot run git in {cwd}: {error.strerror}")) from None
    if check and result.returncode != 0:
        cause = " ".join(os.fsdecode(result.stderr).split())
        raise GitError(printable(f"`git {' '.join(args)}` failed in {cwd}: {cause}"))
    return result


def own_filter_keys(cwd: str | os.PathLike[str], env: Mapping[str, str] | None) -> list[str]:
    """The filters in the repository's own configuration, which `git` here never runs."""
    query = ["-z", "--name-only", "--get-regexp", r"^filter\."]
    done = git(["config", "--show-scope", *query], cwd, env=env, check=False)
    if done.returncode == _UNKNOWN_OPTION:  # git before 2.26 has no --show-scope.
        scopes = (["config", scope, "--includes", *query] for scope in ("--local", "--worktree"))
        names = b"".join(git(each, cwd, env=env, check=False).stdout for each in scopes)
        return list(dict.fromkeys(os.fsdecode(names).split("\0")[:-1]))
    fields = os.fsdecode(done.stdout).split("\0")
    pairs = zip(fields[::2], fields[1::2], strict=False)
    return [key for scope, key in pairs if scope in ("local", "worktree")]


@contextmanager
def empty_repository(
    private: Path, common_dir: str, object_format: str
) -> Iterator[dict[str, str]]:
    """The variables for a git with the objects of `common_dir`, and no configuration or hooks."""
    import tempfile

    with tempfile.TemporaryDirectory(dir=private) as folder:
        Path(folder, ".git/refs").mkdir(parents=True)
        Path(folder, ".git/HEAD").write_text("ref: refs/heads/none\n")
        if object_format == "sha256":
            config = "[core]\nrepositoryFormatVersion = 1\n[extensions]\nobjectFormat = sha256\n"
            Path(folder, ".git/config").write_text(config)
        yield {
            "GIT_DIR": f"{folder}/.git",
            "GIT_WORK_TREE": folder,
            "GIT_OBJECT_DIRECTORY": f"{common_dir}/objects",  # A sparse index needs the objects.
            "GIT_CONFIG_GLOBAL": os.devnull,
            "HOME": folder,  # Before 2.32, it takes this and the next to hide the user's files.
            "XDG_CONFIG_HOME": folder,
            "GIT_CONFIG_NOSYSTEM": "1",
        }


def _for_an_old_git(settings: Mapping[str, str], cwd: str | os.PathLike[str]) -> str:
    """The settings as GIT_CONFIG_PARAMETERS, since git before 2.31 ignores GIT_CONFIG_COUNT."""
    if (odd := next((key for key in settings if "=" in key), None)) and version() < (2, 31):
        raise GitError(printable(f"git before 2.31 cannot be kept from running {odd} in {cwd}."))
    entries = (f"{key}={value}" for key, value in settings.items() if "=" not in key)
    return " ".join("'" + entry.replace("'", r"'\''") + "'" for entry in entries)


def version() -> tuple[int, ...]:
    return _version_of(git_program())


@cache
def _version_of(_: str | None) -> tuple[int, ...]:
    return tuple(map(int, re.findall(rb"\d+", git(["version"], "/").stdout)[:2]))
