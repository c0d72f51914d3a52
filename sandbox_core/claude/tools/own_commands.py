"""Recognises a line that is one `pinfold` command, which the supervisor may answer itself.

Inside the sandbox such a command could grant nothing and would see too little. No shell runs for
one that is answered here, so it does not matter what `pinfold` means on the PATH.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from sandbox_core.policy.proposal import Proposal
from sandbox_core.policy.shell_syntax import plain_commands, value_of

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

# Takes the words after `pinfold` and the caller's folder. It returns None for a command that runs
# in the sandbox, as any other program does. The supervisor is started with cli/in_session.py's.
Proposer = Callable[["Session", tuple[str, ...], str], Proposal | None]


def own_arguments(line: str, cwd: str, home: str) -> tuple[str, ...] | None:
    """Return the words after `pinfold`, if the line is that one command and nothing else."""
    if not re.match(r"\s*pinfold\s", line):
        return None
    commands = plain_commands(line)
    if not commands or len(commands) > 1:
        return None
    values = [value_of(word, {"HOME": home, "PWD": cwd}) for word in commands[0][1:]]
    arguments = tuple(value for value in values if value is not None)
    return arguments if len(arguments) == len(values) else None
