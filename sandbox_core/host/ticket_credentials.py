"""The credentials that `pinfold ticket start` gave one ticket, in pinfold's private folder."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from sandbox_core.fs import atomic, disk
from sandbox_core.host.folders import Folders
from sandbox_core.policy.decision import PinfoldError, printable

VERSION = 1


@dataclass(frozen=True)
class TicketCredential:
    name: str
    hosts: tuple[str, ...]
    value: str = field(repr=False)


def file_of(folders: Folders, worktree: str) -> Path:
    """Name the file by the worktree's path, since a command could forge git's own pointers."""
    return folders.project_state(worktree) / "ticket-credentials.json"


def keep(folders: Folders, worktree: str, credentials: Sequence[TicketCredential]) -> None:
    """Store a ticket's credentials, in place of any that an earlier ticket of that name left."""
    if not credentials:
        forget(folders, worktree)
        return
    file = file_of(folders, worktree)
    folders.make_private(file.parent).chmod(0o700)
    content = {"version": VERSION, "credentials": [*map(asdict, credentials)]}
    atomic.replace(file, json.dumps(content).encode(), 0o600, draft=_draft(file), durable=True)


def forget(folders: Folders, worktree: str) -> None:
    file = file_of(folders, worktree)
    for path in (file, Path(_draft(file))):
        path.unlink(missing_ok=True)


def kept(file: Path) -> tuple[TicketCredential, ...]:
    """Read a ticket's credentials. Inside the sandbox the file is hidden, so there are none."""
    if not disk.lexists(str(file)):
        return ()
    try:
        content = json.loads(file.read_bytes())
        if content["version"] == VERSION:
            rows = content["credentials"]
            return tuple(
                TicketCredential(row["name"], tuple(row["hosts"]), row["value"]) for row in rows
            )
    except FileNotFoundError:  # the ticket was finished just now
        return ()
    except (ValueError, KeyError, TypeError):
        pass
    message = f"{file} is damaged, or from a later pinfold. Remove it to go on without credentials."
    raise PinfoldError(printable(message))


def _draft(file: Path) -> str:
    return f"{file}{atomic.DRAFT}"
