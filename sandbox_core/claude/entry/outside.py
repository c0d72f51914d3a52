"""Prepares a command that may leave the sandbox, so that nothing in the sandbox can steer it."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from sandbox_core.claude.entry.script import Script
from sandbox_core.claude.search_paths import fixed_places
from sandbox_core.host.programs import sandbox_can_change
from sandbox_core.policy.files import FileRules

_SNAPSHOT_PATH = re.compile(r"^export PATH=(.*)$", re.MULTILINE)
# The command was judged as plain shell syntax; the user's options must not make more of it.
_PLAIN_SYNTAX = (
    r"{ \builtin shopt -u extglob failglob || \builtin setopt NO_EXTENDED_GLOB NO_BARE_GLOB_QUAL"
    " NO_BRACE_CCL NO_MAGIC_EQUAL_SUBST NO_RC_QUOTES NO_EQUALS; } >/dev/null 2>&1"
)


def outside_body(script: Script, environ: Mapping[str, str], files: FileRules) -> str:
    """Rebuild the script around its command, keeping the user's aliases and functions.

    The env file is left out, since any of its lines may come from or load a file of the project.
    """
    steps = []
    path = environ["PATH"]
    if script.snapshot and not sandbox_can_change(script.snapshot, files):
        steps.append(f"source {shlex.quote(script.snapshot)} 2>/dev/null")
        path = fixed_places(_path_in(script.snapshot), files) or path
    steps += [f"export PATH={shlex.quote(path)}", _PLAIN_SYNTAX]
    return "".join(f"{step} || true; " for step in steps) + script.evaluation()


def _path_in(snapshot: str) -> str:
    try:
        text = os.fsdecode(Path(snapshot).read_bytes())
        (path,) = shlex.split(_SNAPSHOT_PATH.findall(text)[-1])
    except (OSError, IndexError, ValueError):
        return ""
    return path
