"""The words for what the broker refuses by itself, which go into a command's result."""

from __future__ import annotations

from typing import NamedTuple

from sandbox_core.broker.lock import describe_holder


class Wording(NamedTuple):
    action: str
    reason: str
    rule: str
    fix: str


_OUTSIDE = "Ask the user to run it in their own terminal."
_UNCHECKED = "every change to a file has to pass the broker"
_WORDINGS = {
    "32-bit": Wording(
        "run",
        "it is a 32-bit program, and the sandbox can check only the system calls of 64-bit ones",
        _UNCHECKED,
        "Use a 64-bit build, or list the command in sandbox.excludedCommands.",
    ),
    "ioctl": Wording(
        "change",
        "the file system's own request {detail} (ioctl) could make or change files unchecked",
        _UNCHECKED,
        _OUTSIDE,
    ),
    "handle": Wording(
        "open",
        "openat2 with O_PATH works only for a folder or a file that can be read",
        _UNCHECKED,
        f"Most programs fall back on openat. If this one has failed: {_OUTSIDE}",
    ),
    "pipe": Wording(
        "write",
        "it is a named pipe that this session did not make, so a program outside may be reading it",
        "commands reach no program outside the sandbox",
        "If it is left over, remove it and make it again. If a program of the user's is meant to "
        "read it, add its own path to sandbox.filesystem.allowWrite.",
    ),
    "linked": Wording(
        "change",
        "it has a hard link that commands may not write, and could not be given a copy of its own "
        "({detail})",
        "commands write only the writable folders",
        "Copy it to a new name, and change the copy.",
    ),
    "group": Wording(
        "set the group of",
        "the user's further groups all show as one in the sandbox, so it is unclear which is meant",
        "the sandbox has only the user's own user and group ids",
        "Name the group: chgrp GROUP PATH",
    ),
}


def wording(cause: str, detail: str, lock: int) -> Wording:
    """`lock` is the brokers' lock, for the refusal that says who has it."""
    if cause == "locked":
        reason, fix = describe_holder(lock)
        return Wording("write", reason.rstrip("."), "one change at a time in a repository", fix)
    words = _WORDINGS[cause]
    return words._replace(reason=words.reason.format(detail=detail))
