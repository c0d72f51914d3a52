"""Notices `git worktree remove` at its first removal, while it can still be refused whole."""

from __future__ import annotations

import os
from collections.abc import Callable

from sandbox_core.broker import operations as op
from sandbox_core.broker.caller import Caller
from sandbox_core.broker.resolving import Entry
from sandbox_core.broker.verdicts import Verdict
from sandbox_core.host.linux.syscalls import failure

_MAX_THREADS = 64
_VERB = b"\0worktree\0remove\0"


class WorktreeRemoval:
    """Asks the judge about a whole worktree, when a process's arguments say that it removes one.

    A process can choose its arguments, but they only ever get it refused sooner.
    """

    def __init__(self, caller: Caller, ask: Callable[[op.Operation], Verdict]) -> None:
        self._caller, self._ask = caller, ask
        self._errors: dict[int, int] = {}  # This maps a thread to the error for its removals, or 0.

    def guard(self, entry: Entry) -> None:
        """Raise OSError for every removal by a git that has been refused.

        git would go on to a worktree's data even though its files could not go.
        """
        thread = self._caller.thread
        if thread not in self._errors:
            if len(self._errors) >= _MAX_THREADS:
                self._errors.clear()
            self._errors[thread] = self._first_error(entry)
        if error := self._errors[thread]:
            raise failure(error)

    def _first_error(self, entry: Entry) -> int:
        before, is_removal, after = self._caller.arguments().partition(_VERB)
        if not (is_removal and before.partition(b"\0")[0].endswith(b"git")):
            return 0
        named = next((word for word in after.split(b"\0") if not word.startswith(b"-")), b"")
        try:
            self._ask(op.RemoveWorktree(entry.path, 0, os.fsdecode(named)))
        except OSError as refusal:
            return refusal.errno or 0
        return 0
