"""The commits that a session made and the branches that it changed, from git's reflogs.

Only the lines that its own calls wrote are read, so the user's commits are not among them.
Without the broker, those that came while a job ran are, and are marked as uncertain.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from sandbox_core.review.file_history import FileHistory, PathChange

_LINE = re.compile(r"^(\w+) (\w+) .* \d+ [+-]\d{4}\t(.*)$", re.MULTILINE)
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


class GitHistory(NamedTuple):
    commits: list[Commit]  # The oldest comes first.
    branches: list[Branch]
    uncertain: list[str]  # These name those of both that may be the user's, made beside a job.


def git_changes(history: FileHistory) -> GitHistory:
    commits: dict[str, Commit] = {}
    branches, uncertain = [], []
    for ref, change in history.reflogs():
        lines = [
            (line[1], line[2], line[3], stretch.is_uncertain)
            for stretch in change.stretches
            for line in _LINE.finditer(history.appended(stretch).decode(errors="replace"))
        ]
        if branch := _branch(ref, change, [message for _, _, message, _ in lines]):
            branches.append(branch)
            uncertain += [f"branch {branch.name}"] * change.is_uncertain
        for old, new, message, is_uncertain in lines if ref == "HEAD" else ():
            if made := _MAKES_A_COMMIT.fullmatch(message):
                if made["amends"]:
                    commits.pop(old, None)
                commits[new] = Commit(new, made["merge"] or made["subject"])
                uncertain += [f"commit {new[:8]}"] * is_uncertain
    return GitHistory([*commits.values()], branches, uncertain)


def _branch(ref: str, change: PathChange, messages: list[str]) -> Branch | None:
    if ref.startswith("refs/heads/"):
        return Branch(ref.removeprefix("refs/heads/"), _BRANCH_CHANGES[change.change])
    if ref.startswith("refs/remotes/") and "update by push" in messages:
        return Branch(ref.removeprefix("refs/remotes/"), "pushed")
    return Branch("stash", "changed") if ref == "refs/stash" else None
