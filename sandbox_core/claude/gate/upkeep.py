"""Keeps what pinfold wrote in the local settings in step with a live session."""

from __future__ import annotations

import threading
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from sandbox_core.config.loader import load
from sandbox_core.fs.stamps import target_stamp
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError, Problem
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Origin
from sandbox_core.setup import enabling

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

_RELOAD_SECONDS = 5  # Claude Code notices a changed settings file after about one
_APPLY_SECONDS = 1  # it applies the change once every ConfigChange hook has answered


class Upkeep:
    """`builtin` is a flag that forces Claude Code's own sandbox on."""

    def __init__(self, session: Session, builtin: Origin | None) -> None:
        self._session = session
        self._builtin = builtin
        self._lock = threading.Lock()
        self._synced: Policy | None = None
        self._reloaded = threading.Event()
        self.problems: tuple[Problem, ...] = ()

    def wire(self) -> bool:
        """Write the prefix, if the opt-in was someone else's. Whether the file changed."""
        if self._session.place.local_settings in self._session.settings().kept_files:
            return False  # written afresh, it would parse, and lack the user's denials
        with self._lock:
            self._reloaded.clear()
            self._synced = None
            return enabling.ensure_prefix(self._session.place)

    def sync(self) -> bool:
        """Mirror the denials as they stand now. Whether the file changed."""
        place, settings = self._session.place, self._session.settings()
        with self._lock:
            if settings is self._synced:
                return False
            self._synced, self.problems = settings, ()
            before = target_stamp(place.local_settings)
            self._reloaded.clear()
            try:
                forced = settings.builtin_forced or self._builtin
                enabling.sync(place, replace(settings, builtin_forced=forced))
            except (PinfoldError, OSError) as error:
                self.problems = (Problem(f"An @-mention may show a hidden file: {error}"),)
            return target_stamp(place.local_settings) != before

    def saw_reload(self) -> None:
        self._reloaded.set()

    def await_reload(self) -> None:
        """Only so that the next call works: one that comes sooner is refused."""
        if self._reloaded.wait(_RELOAD_SECONDS):
            time.sleep(_APPLY_SECONDS)

    def close(self) -> None:
        """Put back the denials that this session's grants lifted."""
        if self._synced and (self._session.additions.grants or self._builtin):
            with logged(PinfoldError, OSError):  # the next session's start does it too
                enabling.sync(self._session.place, load(self._session.place))
