"""Keeps the policy fresh, and gathers what there is to tell."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from sandbox_core.config.loader import LivePolicy
from sandbox_core.confine.platforms import REMAPS
from sandbox_core.credentials.source import within_reach
from sandbox_core.credentials.vault import Vault
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.model import Policy
from sandbox_core.report.audit.audit_log import AuditLog
from sandbox_core.report.audit.export.exporter import Exporter
from sandbox_core.report.audit.scrub import scrub
from sandbox_core.session.additions import Additions
from sandbox_core.session.look import Planner, State
from sandbox_core.undo.recording import Recording
from sandbox_core.writes.holding import Holding

_MAX_NOTES = 20


class LiveState:
    """Only `settings`, `one_reading` and `note` may be called from any thread."""

    def __init__(
        self,
        place: Place,
        environ: Mapping[str, str],
        folder: Path,
        settings: LivePolicy,
        holds: bool = True,
    ) -> None:
        self._place = place
        self._settings = settings
        self._notes: dict[str, None] = {}
        self._reading = threading.local()
        self._noting = threading.Lock()
        self.notices: deque[str] = deque(maxlen=_MAX_NOTES)  # for the user as well as the model
        self.refusals: deque[Decision] = deque(maxlen=_MAX_NOTES)  # for the user to hear of
        self.commands_ran = False  # whether the sandbox may have acted since the last look
        self.additions = Additions(folder)
        self.vault = Vault(folder / "public", environ, can_mask_files=REMAPS)
        state = place.folders.project_state(place.root)
        self.audit = AuditLog(state, 30, self.vault.redact, environ=environ)
        self.exporter = Exporter(state, place.root, environ)
        self.audit.on_entry = self.exporter.notice_entry
        self.planner = Planner(place, environ, folder)
        self.holding = Holding(place, folder, self._refused, holds)
        self.undo = Recording(place, folder, self._scrubbed)
        self.last: State | None = None

    def settings(self) -> Policy:
        if (kept := getattr(self._reading, "settings", None)) is not None:
            return cast(Policy, kept)
        self.additions.refresh()
        settings = self._settings.current(self.additions.grants, self.additions.directories)
        self.audit.hidden.follow(settings.variables)
        self.exporter.follow(settings.collector)
        if hasattr(self._reading, "settings"):
            self._reading.settings = settings
        return settings

    @contextmanager
    def one_reading(self) -> Iterator[None]:
        """This thread checks the files once, for all the questions that one call raises."""
        if hasattr(self._reading, "settings"):
            yield
            return
        self._reading.settings = None
        try:
            yield
        finally:
            del self._reading.settings

    def look(self, reload: bool = True) -> State:
        """Without `reload`, keep the settings that were last read: nobody waits for an error."""
        settings = self.settings() if reload or self.last is None else self.last.settings
        self.audit.days = settings.audit_days
        writable = within_reach(settings.files, self._place.root)
        masking = self.vault.update(settings.credentials, writable)
        self.last = self.planner.state(settings, masking, self.holding.configs())
        return self.last

    def settle(self, ended: bool = True, idle: bool = False) -> State:
        """Without `ended`, a command may be in the middle of its work. If `idle`, none is left."""
        for_both = self.holding.settle(ended) + self.undo.settle(ended)
        # The broker has judged every write, so only a job that goes on needs another look.
        last, guard = self.last, self.planner.guard
        state = last if last and idle and self.planner.brokered else self.look(reload=False)
        for_both += guard.unguarded() if ended else ()
        self.notices.extend(for_both)
        self.note(*for_both, *guard.settle(state.policy, ended=ended))
        return state

    def note(self, *notes: str) -> None:
        more = "pinfold: there is more of this; see `pinfold log`."
        with self._noting:
            for note in notes:
                self._notes[note if len(self._notes) < _MAX_NOTES else more] = None

    def take_notes(self) -> tuple[str, ...]:
        with self._noting:
            notes, self._notes = tuple(self._notes), {}
        return (*notes, *self.audit.notes())

    def _scrubbed(self, text: str) -> str:
        return scrub(self.audit.hidden.redact(self.vault.redact(text)))

    def _refused(self, decision: Decision) -> None:
        """From the judge's thread. A job that tries again and again is logged once a result."""
        if (text := decision.explain()) not in self._notes and len(self._notes) < _MAX_NOTES:
            self.audit.decision(decision)
        self.note(text)
        self.refusals.append(decision)
