"""What to say when a program fails on a hidden `.env`, or with a password that is masked."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from sandbox_core.confine.platforms import REMAPS
from sandbox_core.fs import disk
from sandbox_core.fs.links import real_path
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.masks import is_dotenv
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import PathPattern, join
from sandbox_core.report.explain.evidence import complaints
from sandbox_core.report.mailbox import Mailbox
from sandbox_core.snapshot import Snapshot

_REFUSED_LOGIN = re.compile(
    r"(?i)authentication (failed|credentials invalid)|access denied for user|login failed for user"
    r"|WRONGPASS|invalid (username-)?password|ACCESS_REFUSED|bad auth|ORA-01017|\b28P01\b"
    r"|\b535[ -]"
)
_REFUSED_KEY = re.compile(
    r"(?i)\b401\b|unauthori[sz]ed|(invalid|incorrect|bad)[ _](api[ _-]?key|token|credentials)"
)
_MISSES_SETTINGS = re.compile(
    r"(?i)(?<![\w.])\.env\b.{0,80}(not found|no such|missing|fail|could ?n)"
    r"|(missing|invalid|undefined|required).{0,40} env(ironment)? var|error loading \.env"
    r"|env(ironment)? var.{0,80} (not (set|found|defined)|missing|required|undefined)"
)
_MAX_NAMED = 3


def offering_a_mask(now: Snapshot, decision: Decision, path: str) -> Decision | None:
    """The refusal to read `path`, with the offer of a mask, if one would let programs load it."""
    real = real_path(path)
    if not (REMAPS and decision.action == "read" and is_dotenv(real) and disk.is_file(real)):
        return None
    policy = now.settings
    files = policy.files.for_commands()
    hiders = files.hiders(files.matches(real))
    # No mask beats an administrator's rule, or a profile's.
    firm = any(r.origin.scope is Scope.MANAGED or r.origin.file.endswith(".toml") for r in hiders)
    if firm or not hiders or any(mask.source == real for mask in policy.credentials.masks):
        return None
    exact = (r for r in hiders if r.pattern == PathPattern(real) and r.origin.file and not r.asks)
    first = "".join(dict.fromkeys(f"remove {rule.origin}, then " for rule in exact))
    fixes = (
        f"To let programs load it without its secrets, ask the user to {first}run: "
        f"pinfold credentials mask {shlex.quote(real)}",
        "With --host HOST, requests to that host get the real values.",
    )
    return replace(decision, fixes=fixes)


def about_secrets(now: Snapshot, output: str, mailbox: Mailbox) -> list[str]:
    """Advice on hidden or masked secrets, for the output of a command that may have failed."""
    found = [*_about_a_silent_loader(now, output, mailbox)]
    if now.masking.unsendable and _REFUSED_LOGIN.search(output):
        found += (
            f"{text}   (in the user's terminal)" for text in now.masking.unsendable[:_MAX_NAMED]
        )
    if now.masking.unbound and _REFUSED_KEY.search(output):
        found += (
            f"{name} is masked, and its real value goes to no host. To send it to one, ask the "
            f"user to run: pinfold credentials mask {shlex.quote(path)} --only {name} --host HOST"
            for path, name in now.masking.unbound[:_MAX_NAMED]
        )
    return found


def _about_a_silent_loader(now: Snapshot, output: str, mailbox: Mailbox) -> Iterator[str]:
    """Names a hidden `.env`, since most loaders take one that they cannot read for missing."""
    if not _MISSES_SETTINGS.search(output) or any(".env" in line for _, line in complaints(output)):
        return
    files = now.settings.files.for_commands()
    folders = dict.fromkeys((now.place.start, now.place.root))
    for path in (join(folder, name) for folder in folders for name in (".env", ".env.local")):
        offer = offering_a_mask(now, files.read(path), path)
        if offer and not offer.allowed and mailbox.first_mention(("unloaded", path)):
            yield f"{offer.subject} is hidden, by {offer.origin}. {' '.join(offer.fixes)}"
