"""Judges a path that Claude Code's own process is about to open."""

from __future__ import annotations

import os
import re
import unicodedata
from typing import TYPE_CHECKING, Literal

from sandbox_core.policy.decision import Decision
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import MAX_LINKS, join, tilde

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

# Commands see their own copies of these. The host's hold Claude Code's environment and open
# files, and links such as /proc/self/cwd lead elsewhere for it than they do here.
_HOST_ONLY = re.compile(r"/proc/([0-9]+|self|thread-self|kcore)|/dev/(?!null\Z).+", re.I | re.S)
# Other names for every file of a macOS volume, which hold no link to resolve.
_ALIASES = re.compile(r"/\.(vol|nofollow|resolve)", re.I)
_RULE = Origin(Scope.BUILTIN, "the host's processes and devices")


def judge_path(session: Session, action: Literal["read", "write"], path: str) -> Decision:
    if leads_to_the_host(path):
        reason = "it leads to the host's processes or devices, which the sandbox does not show"
        fix = "A command sees the sandbox's own /proc and /dev."
        return Decision(False, action, tilde(path, session.place.home), reason, _RULE, (fix,))
    decision = session.judge(action, path)
    composed = unicodedata.normalize("NFC", path)  # Claude Code may open this spelling instead
    if decision.allowed and composed != path and os.path.lexists(composed):
        return judge_path(session, action, composed)
    return decision


def leads_to_the_host(path: str) -> bool:
    """Whether any step of resolving `path` passes through a place that commands do not share."""
    reached, names, links = "/", path.split("/")[::-1], 0
    while names:
        step = os.path.normpath(join(reached, names.pop()))
        if _HOST_ONLY.fullmatch(step) or _ALIASES.fullmatch(step):
            return True
        try:
            target = os.readlink(step)
        except OSError:
            reached = step
            continue
        if (links := links + 1) > MAX_LINKS:
            return False  # nothing can open it
        reached = "/" if target.startswith("/") else reached
        names += target.split("/")[::-1]
    return False
