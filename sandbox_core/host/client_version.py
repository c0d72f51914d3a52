"""Claude Code's version, and whether pinfold can hold a session of it."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping

Version = tuple[int, ...]

# This is the first version with `onFailure`. In earlier ones, a hook that is killed or times out
# lets its call through.
OLDEST: Version = (2, 1, 295)
_SECONDS = 30


def version_of(program: str, environ: Mapping[str, str]) -> Version | None:
    """Ask `program` for its version. Return None if it does not say that it is Claude Code."""
    try:
        done = subprocess.run(
            [program, "--version"],
            cwd="/",
            env=environ,
            input=b"",
            capture_output=True,
            timeout=_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return _found(r"(?m)^(\d+)\.(\d+)\.(\d+)\S* \(Claude Code\)", os.fsdecode(done.stdout))


def running_version(pid: int, environ: Mapping[str, str]) -> Version | None:
    """Return the version of the process `pid`, whose hook has the variables `environ`.

    The program is asked first, since settings can set AI_AGENT. /proc has the very file that is
    running, which neither an update nor a command can have changed. macOS has only the variable.
    """
    announced = _found(r"^claude-code_(\d+)-(\d+)-(\d+)", environ.get("AI_AGENT", ""))
    return version_of(f"/proc/{pid}/exe", {}) or announced


def too_old(version: Version | None) -> str | None:
    """Return why pinfold refuses this version's tool calls, and the fix, or None if it does not."""
    if version and version >= OLDEST:
        return None
    found = f"this is {dotted(version)}" if version else "this one does not tell its version"
    fix = "Run `claude update`" + ("" if version else ", leave AI_AGENT unset")
    return (
        f"pinfold needs Claude Code {dotted(OLDEST)} or later, and {found}. {fix}, and restart it."
    )


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def _found(pattern: str, text: str) -> Version | None:
    match = re.search(pattern, text)
    return tuple(map(int, match.groups())) if match else None
