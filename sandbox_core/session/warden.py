"""Keeps the policy fresh, and clears away what commands leave where they may not."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from sandbox_core.config.loader import LivePolicy
from sandbox_core.config.place import Place
from sandbox_core.confine.intruders import Intruders
from sandbox_core.confine.platforms import REMAPS
from sandbox_core.egress.masking.reach import within_reach
from sandbox_core.egress.masking.vault import Vault
from sandbox_core.policy.decision import Decision, printable
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Origin
from sandbox_core.policy.patterns import tilde
from sandbox_core.session.additions import Additions
from sandbox_core.session.audit import AuditLog
from sandbox_core.session.copies import is_faithful_copy
from sandbox_core.session.planner import Planner, State
from sandbox_core.session.quarantine import quarantine

_MAX_NOTES = 20
_SWEEPS = 3  # a job can put a name back at once; the next look then takes it again


class Warden:
    """Only `settings`, `one_reading` and `note` may be called from any thread."""

    def __init__(
        self, place: Place, environ: Mapping[str, str], folder: Path, settings: LivePolicy
    ) -> None:
        self._place = place
        self._settings = settings
        self._intruders = Intruders(is_faithful_copy)
        self._notes: dict[str, None] = {}
        self._reading = threading.local()
        self._noting = threading.Lock()
        self.evictions: deque[str] = deque(maxlen=_MAX_NOTES)  # for the user, who may be the owner
        self.commands_ran = False  # whether the sandbox may have acted since the last look
        self.additions = Additions(folder)
        self.vault = Vault(folder / "public", environ, can_mask_files=REMAPS)
        state = place.folders.project_state(place.root)
        self.audit = AuditLog(state, 30, self.vault.redact, environ=environ)
        self.planner = Planner(place, folder, self._evict)
        self.last: State | None = None

    def settings(self) -> Policy:
        if (kept := getattr(self._reading, "settings", None)) is not None:
            return cast(Policy, kept)
        self.additions.refresh()
        settings = self._settings.current(self.additions.grants, self.additions.directories)
        self.audit.hidden.follow(settings.variables)
        if hasattr(self._reading, "settings"):
            self._reading.settings = settings
        return settings

    @contextmanager
    def one_reading(self) -> Iterator[None]:
        """This thread checks the files once, for all the questions that one call raises."""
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
        for _ in range(_SWEEPS):
            self.last = state = self.planner.state(settings, masking, self.commands_ran)
            if not (found := self._intruders.find(state.findings, self.commands_ran)):
                break
            for path, rule in found.items():
                self._evict(path, "it is write-protected", rule.origin)
        return state

    def settle(self, ended: bool = True) -> State:
        """Without `ended`, a command may be in the middle of its work."""
        state = self.look(reload=False)
        self.note(*self.planner.guard.settle(state.policy, state.markers, ended=ended))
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

    def _evict(self, path: str, why: str, origin: Origin | None = None) -> None:
        store, home = self._place.folders.quarantine(self._place.root), self._place.home
        try:
            outcome = f"It was moved to {tilde(quarantine(path, store), home)}."
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            outcome = printable(f"It could not be moved ({error.strerror}). Tell the user.")
        fixes = (outcome, "If it is wanted, the user can put it back once no job is running.")
        decision = Decision(False, "write", tilde(path, home), why, origin, fixes)
        self.audit.decision(decision)
        self.note(decision.explain())
        self.evictions.append(
            printable(f"pinfold: {decision.subject} appeared while a command or job ran. {outcome}")
        )
