"""Claude Code's own sandbox, which can be turned on or forced on while a session runs.

The two cannot nest, and that one hides less. So pinfold stays in charge, unless it is forced to
hand its policy over.
"""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from sandbox_core.claude.gate.upkeep import Upkeep
from sandbox_core.policy.decision import printable
from sandbox_core.policy.origin import Origin
from sandbox_core.report.mailbox import Topic
from sandbox_core.setup import handover

if TYPE_CHECKING:
    from sandbox_core.session.session import Session


class BuiltinSandbox:
    """Thread-safe. `flag` is Claude Code's, if it forces that sandbox on."""

    def __init__(self, session: Session, upkeep: Upkeep, flag: Origin | None) -> None:
        self._session, self._upkeep, self._flag = session, upkeep, flag
        self._lock = threading.Lock()
        self._was_forced: bool | None = None

    def forced(self) -> Origin | None:
        return self._session.settings().builtin_forced or self._flag

    def settle(self) -> bool:
        """Bring the local file in step. Whether commands need Claude Code to load it again."""
        forced, chosen = self.forced(), handover.chosen(self._session.settings())
        with self._lock:
            if self._was_forced not in (None, forced is not None):
                self._tell(_change_of_charge(forced))
            self._was_forced = forced is not None
            turned_off = chosen is not None and forced is None and self._upkeep.wire()
            if turned_off:
                self._tell(
                    f"pinfold: Claude Code's own sandbox was turned on by {chosen}, and is off "
                    "again in the local settings, since the two cannot nest. Commands stay in "
                    "pinfold's sandbox, which /sandbox does not show. To use Claude Code's "
                    "instead, run: pinfold disable"
                )
        synced = self._upkeep.sync()
        return turned_off or (synced and forced is not None)

    def _tell(self, notice: str) -> None:
        self._session.mailbox.post(Topic.USER, printable(notice))


def _change_of_charge(forced: Origin | None) -> str:
    if forced is None:
        return "pinfold: Claude Code's own sandbox is no longer forced on, so pinfold's takes over."
    return (
        f"pinfold: Claude Code's own sandbox now confines commands, because of {forced}. It was "
        "given pinfold's hidden paths, variables and hosts. Masking, the git guard, this "
        "session's grants and the log of commands do not apply there."
    )
