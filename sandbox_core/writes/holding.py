"""Keeps protected paths safe around each command: with held copies, or else with placeholders."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from sandbox_core.confine.backend import Broker, Sandbox, Unavailable
from sandbox_core.confine.platforms import REMAPS
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import Decision, PinfoldError
from sandbox_core.policy.files import FileRules
from sandbox_core.writes.held import news
from sandbox_core.writes.held.store import EmptyStore, HeldStore
from sandbox_core.writes.judge import WriteJudge
from sandbox_core.writes.placeholders import Placeholders
from sandbox_core.writes.terms import Terms

_WITHOUT = (
    "The broker is off, since {cause}. So protected files are read-only and no change is held:"
    " a pull that changes one stops, and git cannot save its configuration. Placeholders stand at"
    " absent names while a command runs. What a command plants in git's data, such as the hooks of"
    " a repository that it makes, is reported afterwards and not refused. A file that you replace"
    " is open until it is covered again."
)
_CHOICE = """\
{cause}
  Until then, or until the user sets pinfold.broker to false in their own settings, nothing runs.
  Without the broker, a repository that a command makes has live hooks and keys, which the user's
  next `git status` there runs. Protected files are read-only, no change is held, and undo tells
  the user's changes from a command's only by their time."""


class Holding:
    """One session's side of the held changes, and the judge that answers its broker.

    It is not thread-safe, though that judge is. Each method that needs the store first checks that
    it is not empty, since that is the usual case and costs no lock.
    """

    def __init__(
        self, place: Place, folder: Path, report: Callable[[Decision], None], holds: bool = True
    ) -> None:
        self._place, self._holds = place, holds
        self._store = HeldStore(place) if holds else EmptyStore(place)
        self._judge = WriteJudge(place, folder, self._store, report)
        self.refused_writes = self._judge.refused
        self._placeholders = Placeholders(place)
        self._broker: Broker | None = None
        self._files: FileRules | None = None  # as commands last had them
        self._has_placed = False
        self.why_off = ""

    @property
    def limits(self) -> list[str]:
        return [_WITHOUT.format(cause=self.why_off)] if self.why_off else []

    @property
    def broker(self) -> Broker | None:
        return self._broker

    @property
    def needs_watching(self) -> bool:
        """Whether `rest` has to be repeated while no job runs, to follow the user's edits."""
        return self._judge.users_git.is_needed

    def start(self, sandbox: Sandbox, wanted: bool) -> None:
        """Starts the sandbox's broker if it is `wanted`. If there is none, `why_off` says why.

        On Linux, only the user may choose to go without one, so it raises PinfoldError.
        """
        self._broker, self.why_off = None, "" if wanted else "pinfold.broker is false"
        try:
            if wanted:
                self._broker = sandbox.start_broker(self._judge, self._store.turn)
                self._judge.broker = self._broker
        except Unavailable as cause:
            if REMAPS:  # Unavailable could let commands run with no sandbox at all.
                raise PinfoldError(_CHOICE.format(cause=cause)) from None
            self.why_off = str(cause)

    def configs(self) -> dict[str, str]:
        """The copy of each of git's configuration files that has held keys."""
        if self._store.is_empty():
            return {}
        with self._store.locked():
            return self._store.configs()

    def lingering(self) -> frozenset[str]:
        """The files that git has removed, and that commands go on seeing."""
        if self._store.is_empty():
            return frozenset()
        with self._store.locked():
            return self._store.lingering()

    def claim(self) -> None:
        """Marks the store as in use until `rest`, so that nothing is taken from under a command."""
        self._store.use(self._holds or self._broker is None)

    def place(self, files: FileRules) -> bool:
        """Makes placeholders, for a sandbox without a broker. True if the disk has changed."""
        self._files, self._has_placed = files, True
        with self._store.locked():
            return self._placeholders.place(files)

    def follow(self, terms: Terms) -> None:
        """Gives the judge a new plan's terms, and brings the user's changes into the copies."""
        self._judge.terms, self._files = terms, terms.plan.files
        if not self._store.is_empty():
            with self._store.locked():
                self._store.sync(self._files)

    def show(self, cwd: str | None = None) -> None:
        """Has the broker mount the copies in the newest view, and any that `cwd` lies in.

        `cwd` is that of a command about to start.
        """
        if self._broker is None:
            return
        if self._store.is_empty() and not self.needs_watching:
            self._broker.show({})
        else:
            with self._store.locked():
                self._judge.show()
        if cwd:
            self._judge.enter(cwd)

    def settle(self, ended: bool, log: Callable[[list[str]], None]) -> list[str]:
        """Takes in what commands have written to the copies, and returns notices about it.

        Without `ended`, a command may be halfway through, and its changes are not told yet. `log`
        gets the names of those that are.
        """
        if self._broker:
            self._broker.check()
        if ended and self._broker and self._judge.checked.has_drafts:
            self._broker.flush()
        if ended:
            self._judge.users_git.end_call()
        if self._store.is_empty():
            return []
        with self._store.locked():
            self._store.sync(self._files)
            dropped = self._store.drop_largest()
            told = news.take_news(self._store, self._place, log) if ended else []
        return [*([news.too_large(dropped, self._place)] if dropped else []), *told]

    def stop(self) -> None:
        """Forgets the broker, whose sandbox has been closed."""
        self._broker = None

    def rest(self, ending: bool = False) -> None:
        """Removes the placeholders and the unchanged copies, now that no job runs here."""
        self._store.use(False)
        self._judge.checked.has_drafts = False
        if self._has_placed and self._files:
            with self._store.locked(), self._store.unused() as unused:
                if unused:
                    self._placeholders.clear(self._files)
                    self._has_placed = False
        if self.needs_watching or not self._store.is_empty():
            with self._store.locked():
                users_git = self._judge.users_git
                self._store.sync(self._files)
                self._store.release(ending, users_git.staged())
                users_git.follow(patient=ending)
