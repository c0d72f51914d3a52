"""What a command line plainly sets out to do. These readings only ever lead to a prompt."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from sandbox_core.policy.hosts import url_target
from sandbox_core.policy.patterns import inside
from sandbox_core.policy.shell_syntax import (
    Words,
    every_command,
    program_of,
    unwrapped,
    value_of,
    variables_in,
)

_SHELLS = frozenset({"bash", "dash", "eval", "ksh", "sh", "zsh"})
_MAX_SHELL_DEPTH = 3
_MAX_FOLDER = 1024  # This bounds the time that a long chain of `cd`s adds to each later `rm`.
_NAME = re.compile(r"(?<![a-z0-9])[a-z0-9]+(?![\w:])")

_INSTALLS = frozenset({"add", "ci", "download", "i", "install", "pip", "sync"})
# Each network client has the verbs with which it connects, or None if any use of it does.
_CLIENTS: dict[str, frozenset[str] | None] = {
    **dict.fromkeys(("aria2c", "curl", "http", "https", "websocat", "wget", "xh")),
    **dict.fromkeys(("bun", "cargo", "npm", "pip", "pip3", "pnpm", "uv", "yarn"), _INSTALLS),
    "git": frozenset({"clone", "fetch", "ls-remote", "pull", "push", "submodule"}),
}
# What follows these options is sent to a host, and is not the host.
_DATA_OPTION = re.compile(r"-[dHeAFm]|--(data.*|header|referer|user-agent|form.*|json|post-data)")
_URL = re.compile(r"(?:--[a-z-]+=)?(?:git\+)?((?:https?|wss?|ssh|git)://.*)", re.IGNORECASE)


def removes_root_or_home(line: str, cwd: str, home: str) -> bool:
    """Whether an `rm` is aimed at `/`, a folder in it, or home; or at all that one holds."""
    if not re.search(r"\brm\b", re.sub(r"""['"\\]""", "", line)):
        return False
    for program, arguments in _calls(line):
        known = {"HOME": home, "PWD": cwd}
        operands = [word for word in arguments if not word.startswith("-")]
        if program in ("cd", "pushd"):
            folder = value_of(operands[0], known) if operands else home
            cwd = posixpath.normpath(posixpath.join(cwd, folder or "unknown"))[:_MAX_FOLDER]
        elif program == "rm":
            for word in operands:
                # `"$BUILD"/*` is `/*` on the day that the variable is unset.
                target = value_of(word, {**dict.fromkeys(variables_in(word), ""), **known})
                unset = bool(variables_in(word) - known.keys())
                if target and _is_vital(target, cwd, home, unset):
                    return True
    return False


def last_folder(line: str, cwd: str, home: str) -> str | None:
    """Return the folder in which the line's `cd`s end, or None if that cannot be known."""
    for program, arguments in _calls(line) if re.search(r"\b(cd|pushd)\b", line) else ():
        if program in ("cd", "pushd"):
            folder = value_of(arguments[-1], {"HOME": home, "PWD": cwd}) if arguments else home
            if folder in (None, "-") or len(cwd) > _MAX_FOLDER:
                return None
            cwd = posixpath.normpath(posixpath.join(cwd, folder or ""))
    return cwd


def named_hosts(line: str) -> list[tuple[str, int]]:
    """Return the hosts and ports in the URLs that the line hands to a known network client."""
    if "://" not in line or not _CLIENTS.keys() & set(_NAME.findall(line)):
        return []
    found = []
    for program, arguments in _calls(line):
        verbs = _CLIENTS.get(program, frozenset())
        if verbs is not None and verbs.isdisjoint(arguments):
            continue
        for before, word in zip(("", *arguments), arguments, strict=False):
            # A variable may stand in the path, but `$` in the host makes it no host.
            value = value_of(word, dict.fromkeys(variables_in(word), "$")) or ""
            url = _URL.fullmatch(value)
            if url and not any(_DATA_OPTION.fullmatch(w.partition("=")[0]) for w in (before, word)):
                try:
                    found.append(url_target(url[1]))
                except ValueError:
                    continue
    return list(dict.fromkeys(found))


def _is_vital(target: str, cwd: str, home: str, unset: bool) -> bool:
    if unset and not re.fullmatch(r"/[/*]*", target):
        return False
    names = posixpath.normpath(posixpath.join(cwd, target)).lstrip("/").split("/")
    while names and re.fullmatch(r"\.?\*+", names[-1]):
        names.pop()
    folder = "/" + "/".join(names)
    return inside(home, folder) or folder.count("/") == 1


def _calls(line: str, depth: int = 0) -> Iterator[tuple[str, Words]]:
    """Yield each program and its arguments, looking through wrappers and `sh -c`."""
    for words in filter(None, map(unwrapped, every_command(line))):
        program, arguments = program_of(words[0]), words[1:]
        if program not in _SHELLS:
            yield program, arguments
        elif depth < _MAX_SHELL_DEPTH:
            kept = (value_of(w, {name: f"${name}" for name in variables_in(w)}) for w in arguments)
            script = " ".join(word for word in kept if word and not word.startswith("-"))
            yield from _calls(script, depth + 1)
