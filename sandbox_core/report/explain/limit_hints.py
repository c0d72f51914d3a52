"""Names the limit behind an error that the kernel gave a command, and told pinfold nothing of."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence

from sandbox_core.policy.model import Limits

_TOO_LARGE = r"(?i)file too large|file ?size limit exceeded|EFBIG:"
# As shells and C programs, Node, Python, the JVM and Go put it. A socket gives EAGAIN too.
_NO_TASK = (
    r"(?i)(fork|spawn|thread)[^\n]{0,200}resource temporarily unavailable|can(not|'t) fork"
    r"|spawn[^\n]{0,200} EAGAIN|can't start new thread|(fork|spawn)(?s:.{0,600})BlockingIOError"
    r"|unable to create native thread|failed to create new OS thread"
)


def limit_hints(
    limits: Limits, command: str, output: str, status: int, said: Sequence[str]
) -> list[str]:
    """`said` are the result's other notes, which may have named the limit already."""
    if not (output and (status or re.search(r"[|;&\n]", command))):
        return []
    processes = limits.processes if sys.platform == "linux" else None
    signs = (
        (limits.file_size, _TOO_LARGE, "a file seems to have met the size limit"),
        (processes, _NO_TASK, "the sandbox seems to have met its limit on processes and threads"),
    )
    return [
        limit.explain(text)
        for limit, sign, text in signs
        if limit and limit.key not in "".join(said) and re.search(sign, output)
    ]
