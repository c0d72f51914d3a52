"""How much of the machine a sandbox may take, and the words for having met a limit."""

from __future__ import annotations

from typing import NamedTuple

from sandbox_core.policy.decision import printable
from sandbox_core.policy.origin import Origin, Scope

MB = 1 << 20
PROCESSES = "pinfold.limits.processes"
MEMORY = "pinfold.limits.memoryMB"
FILE_SIZE = "pinfold.limits.fileSizeMB"
DEFAULT_PROCESSES = 4096


class Limit(NamedTuple):
    key: str
    value: int
    origin: Origin | None = None  # none for a default

    def __str__(self) -> str:
        return f"{self.key} is {self.value} ({self.origin.file if self.origin else 'the default'})"

    def explain(self, what: str) -> str:
        if self.origin is None:
            fix = "the user can set a higher value in ~/.claude/settings.json"
        elif self.origin.scope is Scope.MANAGED:
            fix = "only the administrator can raise it"
        else:
            fix = "the user can raise it in that file"
        lines = (f"pinfold: {what}.", f"  Limit: {self}", f"  If the work needs more, {fix}.")
        return "\n".join(map(printable, lines))


class Limits(NamedTuple):
    processes: Limit = Limit(PROCESSES, DEFAULT_PROCESSES)  # each thread counts as one
    memory: Limit | None = None
    file_size: Limit | None = None
