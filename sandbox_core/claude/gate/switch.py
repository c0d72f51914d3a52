"""Whether pinfold holds this session."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sandbox_core.config.loader import ENABLED, opted_in
from sandbox_core.config.settings.reader import SettingsError
from sandbox_core.config.settings.registry import Registry
from sandbox_core.policy.decision import printable
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Origin
from sandbox_core.setup.local_file import project_of

if TYPE_CHECKING:
    from sandbox_core.session.session import Session


class Switch:
    """Decides whether pinfold is on, from the settings and the variable PINFOLD."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.value = session.environ.get("PINFOLD", "")  # Each hook updates this.
        # The lock is kept, since a variable that a repository's settings set outlives the setting
        # that locked it.
        self._lock: Origin | None = None
        self._held = False
        self._marked: bool | None = None

    @property
    def skipped(self) -> bool:
        return self.value == "off" and self._lock is None

    def is_on(self) -> bool:
        """Return whether pinfold is on. Raises SettingsError if it is, but has no valid policy."""
        on = self._wanted()
        if on != self._marked:  # The entry reads this mark from inside Claude Code's own sandbox.
            mark = self._session.folder / "on"
            if on:
                mark.touch()
            else:
                mark.unlink(missing_ok=True)
            self._marked = on
        return on

    def _wanted(self) -> bool:
        try:
            settings = self._session.settings()
        except SettingsError:
            if opted_in(self._session.place):
                raise
            return False
        if self.value == "off":
            self._lock = self._lock or settings.locked_on
        self._held = settings.enabled or (self._held and self._only_mislaid(settings))
        return self._held and not self.skipped

    def notices(self) -> list[str]:
        if self.skipped:
            return ["pinfold is OFF for this session (PINFOLD=off). Nothing is confined."]
        if self.value == "off":
            return [printable(f"pinfold: PINFOLD=off is ignored. Rule: {self._lock}")]
        if self.value not in ("", "on"):
            return [printable(f"pinfold: PINFOLD={self.value[:40]} is ignored: only `off` counts.")]
        return []

    def _only_mislaid(self, settings: Policy) -> bool:
        """Return whether the opt-in was lost by accident, as to a save or a change of branch.

        `pinfold disable` also takes the project off the list of enabled ones, and an accident does
        not.
        """
        place = self._session.place
        listed = Registry.of_projects(place.folders).read()
        return ENABLED not in settings.origins and project_of(place.local_settings) in listed
