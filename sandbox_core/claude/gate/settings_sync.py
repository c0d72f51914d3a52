"""Keeps what pinfold wrote in the local settings in step with a live session."""

from __future__ import annotations

import threading
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from sandbox_core.config.loader import load
from sandbox_core.credentials.masking import ABOUT_DOTENV
from sandbox_core.fs.stamps import target_stamp
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError, Problem, printable, some
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Origin
from sandbox_core.report.mailbox import Topic
from sandbox_core.setup import enabling, handover
from sandbox_core.writes.held.news import short

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

_RELOAD_SECONDS = 5  # Claude Code notices a changed settings file after about a second.
_APPLY_SECONDS = 1  # It applies the change once every ConfigChange hook has answered.


class SettingsSync:
    """Writes the prefix and the mirrored denials into the local settings. Thread-safe.

    `builtin` is Claude Code's flag, if that forces its own sandbox on.
    """

    def __init__(self, session: Session, builtin: Origin | None) -> None:
        self._session = session
        self._builtin = builtin
        self._lock = threading.Lock()
        self._synced: Policy | None = None
        self._masked: tuple[str, ...] = ()  # These dotenv files were masked at the last sync.
        self._has_new_masks = False
        self._reloaded = threading.Event()
        self.problems: tuple[Problem, ...] = ()

    def ensure_prefix(self) -> bool:
        """Write the prefix, which a team's opt-in does not bring.

        Return whether the file changed.
        """
        if self._session.place.local_settings in self._session.settings().kept_files:
            # The file is broken. Written afresh, it would parse, and lack the user's denials.
            return False
        with self._lock:
            self._reloaded.clear()
            if changed := enabling.ensure_prefix(self._session.place, self._session.settings):
                self._synced = None
            return changed

    def sync(self) -> bool:
        """Mirror the denials as they stand now. Return whether the file changed."""
        place, settings = self._session.place, self._session.settings()
        with self._lock:
            masked = self._session.env_files.masked
            if settings is self._synced and masked == self._masked:
                return False
            new, self._masked = [path for path in masked if path not in self._masked], masked
            self._synced, self.problems = settings, ()
            before = target_stamp(place.local_settings)
            self._reloaded.clear()
            try:
                forced = settings.builtin_forced or self._builtin
                enabling.sync(place, replace(settings, builtin_forced=forced))
            except (PinfoldError, OSError) as error:
                self.problems = (Problem(f"An @-mention may show a hidden file: {error}"),)
            changed = target_stamp(place.local_settings) != before
            self._has_new_masks |= changed and bool(new)
            if new:
                names = some([short(path, place) for path in new])
                note = f"pinfold: the keys in {names} are masked. {ABOUT_DOTENV}"
                self._session.mailbox.post(Topic.MODEL, printable(note))
            return changed

    def await_new_masks(self) -> None:
        """Wait until Claude Code denies each masked dotenv file, which a Read could import."""
        self.sync()
        if self._has_new_masks:
            self.await_reload()
            self._has_new_masks = False

    def saw_reload(self) -> None:
        self._reloaded.set()

    def await_reload(self) -> None:
        """Wait for Claude Code to load the file, since a call that comes sooner is refused."""
        if self._reloaded.wait(_RELOAD_SECONDS):
            time.sleep(_APPLY_SECONDS)

    def close(self) -> None:
        """Put back the denials that this session's grants lifted."""
        if self._synced and (self._session.additions.grants or self._builtin):
            with logged(PinfoldError, OSError):  # The next session's start does it too.
                enabling.sync(self._session.place, load(self._session.place))


class BuiltinSandbox:
    """Keeps Claude Code's own sandbox off, which can be turned on in mid-session. Thread-safe.

    The two cannot nest, and that one hides less. So pinfold stays in charge, unless managed
    settings or `flag` force the other on, and pinfold then hands its policy over.
    """

    def __init__(self, session: Session, settings_sync: SettingsSync, flag: Origin | None) -> None:
        self._session, self._settings_sync, self._flag = session, settings_sync, flag
        self._lock = threading.Lock()
        self._was_forced: bool | None = None

    def forced(self) -> Origin | None:
        return self._session.settings().builtin_forced or self._flag

    def settle(self) -> bool:
        """Bring the local file in step. Return whether commands must wait for it to be loaded."""
        forced, chosen = self.forced(), handover.chosen(self._session.settings())
        with self._lock:
            if self._was_forced not in (None, forced is not None):
                self._tell(_change_of_charge(forced))
            self._was_forced = forced is not None
            turned_off = (
                chosen is not None and forced is None and self._settings_sync.ensure_prefix()
            )
            if turned_off:
                self._tell(
                    f"pinfold: Claude Code's own sandbox was turned on by {chosen}, and is off "
                    "again in the local settings, since the two cannot nest. Commands stay in "
                    "pinfold's sandbox, which /sandbox does not show. To use Claude Code's "
                    "instead, run: pinfold disable"
                )
        synced = self._settings_sync.sync()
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
