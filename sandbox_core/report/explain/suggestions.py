"""Turns logged refusals into the smallest settings change that would have allowed them."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate

from sandbox_core.host.place import Place
from sandbox_core.host.ways_out import without_open_port
from sandbox_core.policy.background_hosts import is_background
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.hosts import authority, parse_authority
from sandbox_core.policy.model import Policy
from sandbox_core.policy.patterns import escape, inside, lineage, tilde
from sandbox_core.report.audit.audit_log import Record
from sandbox_core.report.audit.scrub import REDACTED
from sandbox_core.report.explain.fixes import is_shared, is_temporary

HOSTS = "sandbox.network.allowedDomains"
READ = "sandbox.filesystem.allowRead"
WRITE = "sandbox.filesystem.allowWrite"


@dataclass
class Suggestions:
    """What to add to the settings, by key and entry, and what stays shut, by subject and reason.

    Each has the number of refusals behind it.
    """

    additions: Counter[tuple[str, str]] = field(default_factory=Counter)
    left_shut: Counter[tuple[str, str]] = field(default_factory=Counter)

    def leave(self, decision: Decision, count: int, why: str = "") -> None:
        why = why or (f"the rule is {decision.origin}" if decision.origin else decision.reason)
        self.left_shut[f"{decision.action} {decision.subject}", why] += count


def suggest(
    records: Iterable[Record], policy: Policy, place: Place, runs_outside: Callable[[str], bool]
) -> Suggestions:
    """The settings that would allow the logged refusals, judged by today's policy.

    Sandboxed code chooses what gets refused, so nothing that a rule shuts on purpose is suggested.
    """
    refusals: Counter[tuple[str, str]] = Counter()
    for record in records:
        subject, count = record.get("subject"), record.get("count", 1)
        if record["kind"] == "refusal" and isinstance(subject, str) and isinstance(count, int):
            refusals[str(record.get("action")), subject] += count
    found = Suggestions()
    for (action, subject), count in refusals.items():
        if REDACTED in subject and action in ("reach", "read", "write"):
            why = "a part of its name looked like a secret, so the log lacks it"
            found.left_shut[f"{action} {subject}", why] += count
        elif action == "reach":
            _add_host(found, policy, subject, count)
    for action in ("read", "write"):
        subjects = {s: count for (a, s), count in refusals.items() if a == action}
        _add_paths(found, policy.files, place, action, subjects, runs_outside)
    for narrow in list(found.additions):
        if wide := next((each for each in _wider(*narrow) if each in found.additions), None):
            found.additions[wide] += found.additions.pop(narrow)
    return found


def _wider(key: str, entry: str) -> list[tuple[str, str]]:
    """The additions that would make this one needless.

    A host without a port has every port, and what is open for writing can be read.
    """
    if key == HOSTS:
        host, port = parse_authority(entry)
        return [(HOSTS, authority(host, None))] if port else []
    folders = accumulate(entry.split("/"), "{}/{}".format)
    return [(WRITE, folder) for folder in folders] if key == READ else []


def _add_host(found: Suggestions, policy: Policy, subject: str, count: int) -> None:
    try:
        host, port = parse_authority(subject)
    except ValueError:  # a request that named no host, which no entry could allow
        return
    decision = without_open_port(policy.network.decide(host, port or 443))
    if decision.allowed or host.endswith(".invalid"):
        return
    if is_background(host):
        found.leave(decision, count, "tools contact it on their own, and do without")
    elif decision.grantable and not decision.asks:
        found.additions[HOSTS, decision.subject] += count
    else:
        found.leave(decision, count)


def _add_paths(
    found: Suggestions,
    files: FileRules,
    place: Place,
    action: str,
    subjects: dict[str, int],
    runs_outside: Callable[[str], bool],
) -> None:
    @cache  # It lists a folder, which very many of the paths may share.
    def risk(path: str) -> str:
        if is_shared(path, place):
            return "it would open a folder that much else uses"
        if action == "write" and runs_outside(path):
            return "programs there run outside the sandbox"
        return ""

    wanted = {}
    for subject, count in subjects.items():
        path = files.home + subject[1:] if inside(subject, "~") else subject
        if not os.path.isabs(path) or REDACTED in path or "\0" in path:
            continue
        decision = files.read(path) if action == "read" else files.write(path)
        if decision.allowed:
            continue
        if not decision.grantable or decision.asks or _hidden_by_name(files, path):
            found.leave(decision, count)
        elif action == "write" and is_temporary(path) and risk(os.path.dirname(path)):
            found.leave(decision, count, "it is a temporary name, in a folder too wide to open")
        elif why := risk(path):
            found.leave(decision, count, why)
        else:
            wanted[path] = count
    siblings = Counter(map(os.path.dirname, wanted))
    entries: Counter[str] = Counter()
    for path, count in wanted.items():
        folder = os.path.dirname(path)
        whole = siblings[folder] > 1 or not os.path.lexists(path)
        entries[folder if whole and not risk(folder) else path] += count
    for path, count in entries.items():
        *_, outermost = (folder for folder in lineage(path) if folder in entries)
        key = READ if action == "read" else WRITE
        found.additions[key, escape(tilde(outermost, files.home))] += count


def _hidden_by_name(files: FileRules, path: str) -> bool:
    """Whether a rule hides it as a key or a .env is hidden, and not with the whole home."""
    hiders = files.hiders(files.matches(path))
    return any(r.pattern.parts or not inside(files.home, r.pattern.base) for r in hiders)
