"""Asking the user, once, about what a confined hook or server lacks."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Literal, NamedTuple

from sandbox_core.claude.dialog.dialogs import NO, Dialogs
from sandbox_core.claude.dialog.forms import Form
from sandbox_core.claude.gate.host_questions import ALWAYS, MAX_NOES, SESSION
from sandbox_core.config.rules import server_rules
from sandbox_core.config.settings.reader import Settings, container_at
from sandbox_core.policy.decision import Decision, PinfoldError, printable
from sandbox_core.report.mailbox import Topic
from sandbox_core.report.waiting import MAX_WAITING, Wish
from sandbox_core.setup.local_file import editing_local

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

Kind = Literal["host", "variable", "port", "outside"]
_WISHES = {
    "host": "reach the host {}",
    "variable": "read the variable {}",
    "port": "reach the session's server on port {}",
}
_KEYS = {"host": "allowedDomains", "variable": "allowVariables", "port": "allowDevServer"}


class Need(NamedTuple):
    """Something that the server of this name wants, or with no name, the hooks."""

    kind: Kind
    target: str
    server: str = ""

    @property
    def wish(self) -> str:
        if self.kind == "outside":
            return "let a hook run the project's code outside the sandbox"
        who = f'the MCP server "{self.server}"' if self.server else "confined hooks"
        return f"let {who} {_WISHES[self.kind].format(self.target)}"

    @property
    def key(self) -> str:
        """The setting that allows it for good."""
        if self.kind == "outside":
            return server_rules.EXCLUDED_HOOKS
        entry = f"{server_rules.SERVERS}.{self.server}" if self.server else server_rules.FOR_HOOKS
        return f"{entry}.{_KEYS[self.kind]}"


class ExtensionQuestions:
    """Asks about one session's hooks and servers, and keeps the answers. Thread-safe."""

    def __init__(self, session: Session, dialogs: Dialogs) -> None:
        self._session, self._dialogs = session, dialogs
        self._turn = threading.Lock()
        self._answers: dict[Need, bool] = {}
        self._unasked: set[Need] = set()  # Nobody was there, so these are asked once somebody is.

    def allowed(self, kind: Kind) -> tuple[str, ...]:
        """Return what the user has said yes to for the hooks."""
        yeses = (need for need, yes in self._answers.copy().items() if yes)
        return tuple(need.target for need in yeses if (need.kind, need.server) == (kind, ""))

    def allows(self, need: Need, note: str = "") -> bool:
        """Return whether the user allows it, and ask if need be. `note` says who wants it."""
        if need.kind == "port":
            if int(need.target) in self._session.proxy_ports:
                return False
            if self._session.settings().extensions.reaches_dev_server(need.server):
                return True
        if need not in self._answers and not (need in self._unasked and self._dialogs.obstacle()):
            with self._turn:
                if need not in self._answers:
                    self._ask(need, note)
        return self._answers.get(need, False)

    def _ask(self, need: Need, note: str) -> None:
        session = self._session
        # The agent's code causes these questions at will, so it gets only so many.
        if sum(not yes for yes in self._answers.values()) >= MAX_NOES:
            self._tell(need, "the user has said no too often")
            return
        notes = (*filter(None, [note]), "It may run code that the model can change.")
        details = (need.target,) if need.kind == "outside" else ()
        try:
            form = Form(f"pinfold: {need.wish}?", notes, details, (SESSION, ALWAYS))
            answer = self._dialogs.ask(form, [Wish(f"{need.wish} (set {need.key})")])
            if answer.choice == ALWAYS:
                self._save(need)
        except (PinfoldError, OSError) as error:
            self._answers[need] = False
            self._tell(need, session.describe(error).removeprefix("pinfold: ").rstrip("."))
            return
        if answer.yes or answer == NO:
            self._answers[need] = answer.yes
        elif len(self._unasked) < MAX_WAITING:
            self._unasked.add(need)
        if answer.yes:
            saved = answer.choice == ALWAYS
            session.audit.record("grant", grant=need.key, target=need.target, saved=saved)
        elif answer.advice or need.kind in ("variable", "port"):
            # A no to the other kinds is explained where it bites.
            self._tell(need, answer.why_not, answer.advice)

    def _tell(self, need: Need, reason: str, advice: str = "") -> None:
        text = f"pinfold: did not {need.wish}: {reason}. To allow it, set {need.key}."
        if self._session.mailbox.first_mention(need):
            self._session.mailbox.post(Topic.USER, printable(text))
            self._session.mailbox.post(Topic.MODEL, printable(f"{text} {advice}".rstrip()))
            if need.kind in ("variable", "port"):  # The proxy and the gate log the other kinds.
                what = need.wish.removeprefix("let ")
                self._session.audit.decision(Decision(False, "let", what, reason))

    def _save(self, need: Need) -> None:
        place = self._session.place
        if place.local_settings in self._session.settings().kept_files:
            raise PinfoldError(f"{place.local_settings} is empty or broken.")
        with editing_local(place) as settings:
            if need.kind == "outside":
                container_at(settings, need.key, list).append(need.target)
            elif need.kind == "port":
                self._entry(settings, need)[_KEYS["port"]] = True
            else:
                container_at(self._entry(settings, need), _KEYS[need.kind], list).append(
                    need.target
                )

    def _entry(self, settings: Settings, need: Need) -> Settings:
        if not need.server:
            return container_at(settings, server_rules.FOR_HOOKS, dict)
        # A server with an entry of its own gets nothing from `*`, so it starts with a copy of that.
        inherited = server_rules.inherited_entry(self._session.place, need.server)
        entry: Settings = container_at(settings, server_rules.SERVERS, dict).setdefault(
            need.server, inherited
        )
        return entry
