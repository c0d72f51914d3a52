"""Applies the file rules to a path as the kernel would meet it: through its links."""

from __future__ import annotations

import os
import sys
from dataclasses import replace

from sandbox_core.fs.links import DATA_VOLUME, UNSEEN, is_too_long
from sandbox_core.fs.lookup import Lookup
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.patterns import fold, inside, join, tilde

# On macOS, these open a file without its name, so no rule about names could judge them.
_BY_NUMBER = ("/.vol", "/.nofollow", "/.resolve", "/.file")


def decide_access(files: FileRules, action: str, path: str) -> Decision:
    """Whether `files` let the path be "read" or "write". What cannot be resolved is refused."""
    if "\0" in path:
        return Decision(False, action, path, "a path cannot hold a NUL character")
    lookup = Lookup()
    target, links, _, loops = lookup.resolve(
        os.path.join(os.getcwd(), path) if path[:1] != "/" else path
    )
    for mount, cause in lookup.faults.items():
        return Decision(False, action, path, f"{tilde(mount, files.home)} cannot be read ({cause})")
    if lookup.closed or any(map(is_too_long, lookup.examined)):
        return Decision(False, action, path, UNSEEN)
    if loops:
        return Decision(False, action, path, "it leads through too many links")
    if sys.platform == "darwin":
        if any(inside(fold(target), folder) for folder in _BY_NUMBER):
            return Decision(False, action, path, "it names a file by its number")
        if inside(fold(target), fold(DATA_VOLUME)):  # This is a second way to most of the disk.
            target = join("/", target[len(DATA_VOLUME) + 1 :])
    for link in links:
        # Commands cannot see a link in a hidden folder, so they cannot follow it.
        if files.access(os.path.dirname(link)) == "hide" == files.access(link):
            return files.read(link) if action == "read" else files.write(link)
    decision = files.read(target) if action == "read" else files.write(target)
    if links and not decision.allowed:
        return replace(
            decision, reason=f"{decision.reason} ({tilde(path, files.home)} leads there)"
        )
    return decision
