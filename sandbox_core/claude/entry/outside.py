"""Prepares a command that may leave the sandbox, so that nothing in the sandbox can steer it."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from sandbox_core.claude.entry.script import Script
from sandbox_core.fs.links import resolve
from sandbox_core.host.programs import system_path
from sandbox_core.policy.files import FileRules

# These variables list places from which programs load code.
_LOADED_FROM = re.compile(
    r"PATH|FPATH|BASH_ENV|ENV|ZDOTDIR|LD_(LIBRARY_PATH|PRELOAD|AUDIT)|DYLD_\w+(_PATH|_LIBRARIES)"
    r"|PYTHON(PATH|HOME|USERBASE)|NODE_PATH|PERL5?LIB|RUBYLIB|GEM_(PATH|HOME)|CLASSPATH"
    r"|GIT_EXEC_PATH"
)
_SNAPSHOT_PATH = re.compile(r"^export PATH=(.*)$", re.MULTILINE)
# The command was judged as plain shell syntax; the user's options must not make more of it.
_PLAIN_SYNTAX = (
    r"{ \builtin shopt -u extglob failglob || \builtin setopt NO_EXTENDED_GLOB NO_BARE_GLOB_QUAL"
    " NO_BRACE_CCL NO_MAGIC_EQUAL_SUBST NO_RC_QUOTES NO_EQUALS; } >/dev/null 2>&1"
)


def outside_environment(environ: Mapping[str, str], files: FileRules) -> dict[str, str]:
    """Return `environ` without the search paths that sandboxed commands can write."""
    kept = dict(environ)
    for name in filter(_LOADED_FROM.fullmatch, environ):
        kept[name] = _fixed_places(environ[name], files)
        if not kept[name]:
            del kept[name]
    kept.setdefault("PATH", system_path())  # With no PATH, a shell searches the working folder.
    return kept


def outside_body(script: Script, environ: Mapping[str, str], files: FileRules) -> str:
    """Rebuild the script around its command, keeping the user's aliases and functions.

    The env file is left out, since any of its lines may come from or load a file of the project.
    """
    steps = []
    path = environ["PATH"]
    if script.snapshot and not sandbox_can_change(script.snapshot, files):
        steps.append(f"source {shlex.quote(script.snapshot)} 2>/dev/null")
        path = _fixed_places(_path_in(script.snapshot), files) or path
    steps += [f"export PATH={shlex.quote(path)}", _PLAIN_SYNTAX]
    return "".join(f"{step} || true; " for step in steps) + script.evaluation()


def sandbox_can_change(path: str, files: FileRules) -> bool:
    """Whether commands can write `path`, or any folder or link on the way to it."""
    if not os.path.isabs(path) or files.write("/").allowed:
        return True
    return resolve(path, stop=lambda step: files.write(step).allowed).end is None


def _fixed_places(places: str, files: FileRules) -> str:
    # The last name stands for whatever is loaded from there, which a glob may have opened.
    return ":".join(
        place
        for place in places.split(":")
        if place and not sandbox_can_change(f"{place}/any", files)
    )


def _path_in(snapshot: str) -> str:
    try:
        text = os.fsdecode(Path(snapshot).read_bytes())
        (path,) = shlex.split(_SNAPSHOT_PATH.findall(text)[-1])
    except (OSError, IndexError, ValueError):
        return ""
    return path
