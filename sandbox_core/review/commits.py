"""The commits that a session made and the branches that it changed, from git's reflogs.

Only the lines that its own calls wrote are read, so the user's commits are not among them.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from sandbox_core.review.file_history import FileHistory

_LINE = re.compile(r"^(\w+) (\w+) .* (\d+) [+-]\d{4}\t(.*)$", re.MULTILINE)
_MAKES_A_COMMIT = re.compile(
    r"(?:commit|cherry-pick|revert|am)(?P<amends> \(amend\))?(?: \(\w+\))?: (?P<subject>.*)"
    r"|(?P<merge>(?:merge|pull)\b.*?): Merge made by .*"
)
_BRANCH_CHANGES = {"added": "created", "changed": "moved", "removed": "deleted"}


class Commit(NamedTuple):
    id: str
    subject: str


class Branch(NamedTuple):
    name: str
    change: str  # It is "created", "moved", "deleted", or "pushed". The stash is "changed".


def git_changes(history: FileHistory) -> tuple[list[Commit], list[Branch]]:
    """Return the commits, oldest first, and the branches."""
    commits: dict[str, Commit] = {}
    branches = []
    for ref, change in history.reflogs():
        text = b"".join(map(history.appended, change.stretches)).decode(errors="replace")
        lines = _LINE.findall(text)
        if ref.startswith("refs/heads/"):
            branches.append(Branch(ref.removeprefix("refs/heads/"), _BRANCH_CHANGES[change.change]))
        elif ref.startswith("refs/remotes/") and any(n[3] == "update by push" for n in lines):
            branches.append(Branch(ref.removeprefix("refs/remotes/"), "pushed"))
        elif ref == "refs/stash":
            branches.append(Branch("stash", "changed"))
        for old, new, _, message in lines if ref == "HEAD" else ():
            if made := _MAKES_A_COMMIT.fullmatch(message):
                if made["amends"]:
                    commits.pop(old, None)
                commits[new] = Commit(new, made["merge"] or made["subject"])
    return [*commits.values()], branches
