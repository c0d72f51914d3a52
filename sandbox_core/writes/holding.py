"""What a session does about protected paths around each command: copies, or else placeholders."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from sandbox_core.confine.backend import Broker, Sandbox, Unavailable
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


class Holding:
    """Not thread-safe, though the judge that it gives the broker is."""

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

    def start(self, sandbox: Sandbox, wanted: bool) -> None:
        self._broker, self.why_off = None, "" if wanted else "pinfold.broker is false"
        try:
            if wanted:
                self._broker = sandbox.start_broker(self._judge, self._store.turn)
                self._judge.broker = self._broker
        except Unavailable as cause:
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
        """Before a command. It lasts until `rest`."""
        self._store.use(self._holds or self._broker is None)

    def place(self, files: FileRules) -> bool:
        """For a backend that shuts only what exists. True if the disk has changed."""
        self._files, self._has_placed = files, True
        with self._store.locked():
            return self._placeholders.place(files)

    def follow(self, terms: Terms) -> None:
        """Before the plan is applied."""
        self._judge.terms, self._files = terms, terms.plan.files
        if not self._store.is_empty():
            with self._store.locked():
                self._store.sync(self._files)

    def show(self, cwd: str | None = None) -> None:
        """After it. `cwd` is that of a command about to start."""
        if self._broker is None:
            return
        if self._store.is_empty():
            self._broker.show({})
        else:
            with self._store.locked():
                self._judge.show()
        if cwd:
            self._judge.enter(cwd)

    def settle(self, ended: bool) -> list[str]:
        """Returns what there is to tell. Without `ended`, a command may be halfway through."""
        if self._broker and not self._broker.alive():
            raise PinfoldError("the broker has ended, so no command could write.")
        if ended and self._broker and self._judge.checked.has_drafts:
            self._broker.flush()
        if self._store.is_empty():
            return []
        with self._store.locked():
            self._store.sync(self._files)
            dropped = self._store.drop_largest()
            told = news.take_news(self._store, self._place) if ended else []
        return [*([news.too_large(dropped, self._place)] if dropped else []), *told]

    def stop(self) -> None:
        """The sandbox has been closed."""
        self._broker = None

    def rest(self, ending: bool = False) -> None:
        """Nothing runs in this session any more."""
        self._store.use(False)
        self._judge.checked.has_drafts = False
        if self._has_placed and self._files:
            with self._store.locked(), self._store.unused() as unused:
                if unused:
                    self._placeholders.clear(self._files)
                    self._has_placed = False
        if not self._store.is_empty():
            with self._store.locked():
                self._store.sync(self._files)
                self._store.release(ending)
