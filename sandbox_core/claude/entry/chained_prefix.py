"""The shell prefix that the user had before pinfold's."""

from __future__ import annotations

import shlex
from collections.abc import Mapping

CHAINED = "PINFOLD_CHAINED_PREFIX"


def shell_argv(shell: str, text: str, environ: Mapping[str, str]) -> list[str]:
    """The user's own prefix wraps the script closely, so it is confined when the script is."""
    if not environ.get(CHAINED):
        return [shell, "-c", text]
    program, options = split_prefix(environ[CHAINED])
    return ["/bin/sh", "-c", f'exec {shlex.quote(program)} {options} "$1"', "sh", text]


def split_prefix(prefix: str) -> tuple[str, str]:
    """As Claude Code reads one: the program's path ends at the last space before a dash."""
    program, found, options = prefix.rpartition(" -")
    return (program, f"-{options}") if found else (prefix, "")
