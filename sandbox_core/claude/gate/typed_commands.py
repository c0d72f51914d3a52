"""pinfold's commands that no tool call brought: slash commands, `!` lines, and its own offers."""

from __future__ import annotations

import shlex
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from sandbox_core.claude.dialog.dialogs import READING_SECONDS, Dialogs
from sandbox_core.claude.dialog.forms import Form
from sandbox_core.claude.gate.session_news import News
from sandbox_core.claude.protocol import Json, stopping
from sandbox_core.claude.tools import own_commands
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.proposal import Proposal
from sandbox_core.writes.held import proposals as held_commands

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

VERBS = ("allow", "changes", "undo")  # of the skills that the model cannot invoke
MAX_WAITING = 5
_MAX_LINES_SHOWN = 60
_SHOWING_SECONDS = 1  # so that what a dialog is about reaches the screen before it
_NEXT = "A dialog will now ask the user. Nothing is done until they accept."


class TypedCommands:
    """Thread-safe. `carry_out` does a proposal, and keeps the settings in step with it."""

    def __init__(
        self,
        session: Session,
        dialogs: Dialogs,
        news: News,
        carry_out: Callable[[Proposal], tuple[int, str]],
    ) -> None:
        self._session, self._dialogs, self._news = session, dialogs, news
        self._carry_out = carry_out
        self._room = threading.Semaphore(MAX_WAITING)
        self._offered: set[str] = set()

    def ungated(self, line: str, cwd: str) -> Proposal | None:
        """A `!` line and a skill's inline shell look the same, so only a dialog can tell."""
        arguments = own_commands.own_arguments(line, cwd, self._session.place.home)
        proposal = arguments and own_commands.propose(self._session, arguments, cwd)
        if not proposal or not proposal.question:
            return proposal or None
        # No dialog shows while a `!` command runs, so this one ends first.
        return Proposal(lambda: (0, self._confirming(proposal, 0)))

    def slash(self, verb: str, text: str, cwd: str) -> Json:
        """Only the user can type these. What they did not spell out is shown and confirmed."""
        home = self._session.place.home
        arguments = own_commands.own_arguments(f"pinfold {verb} {text}", cwd, home)
        proposal = arguments and own_commands.propose(self._session, arguments, cwd)
        if not (arguments and proposal):
            raise PinfoldError(printable(f"cannot read {shlex.quote(text[:200])} as arguments."))
        if verb == "changes" and not self._dialogs.obstacle():
            offer = held_commands.offer(self._session, set(), arguments[1:], cwd)
            proposal = offer or proposal
        if proposal.details and not {"--yes", "-y"} & {*arguments}:
            return stopping(self._confirming(proposal, _SHOWING_SECONDS))
        return stopping(self._carry_out(proposal)[1])

    def offer_held_changes(self) -> None:
        """Those that have not been offered yet. A no leaves them held."""
        if self._dialogs.obstacle():
            return
        if proposal := held_commands.offer(self._session, self._offered, (), "/"):
            self._news.add(_beginning(proposal.details))
            self._confirming(proposal, _SHOWING_SECONDS)

    def _confirming(self, proposal: Proposal, delay: float) -> str:
        """Has the user asked in a moment. Returns what to show meanwhile."""
        if obstacle := self._dialogs.look_for_hooks():
            raise PinfoldError(
                f"nothing was done: it needs the user's yes, and {obstacle.why_not}.\n"
                "  The user can run it in their own terminal."
            )
        form = Form(proposal.question, proposal.remarks, details=proposal.details.splitlines())
        form.parameters()  # so that one which is too long is refused now
        if not self._room.acquire(blocking=False):
            raise PinfoldError(f"nothing was done: {MAX_WAITING} questions are waiting already.")
        threading.Thread(target=self._confirm, args=(proposal, form, delay), daemon=True).start()
        shown = self._session.redact(_beginning(proposal.details))  # the model reads it too
        return "\n".join(filter(None, (proposal.question, shown, _NEXT)))

    def _confirm(self, proposal: Proposal, form: Form, delay: float) -> None:
        try:
            time.sleep(delay)
            if self._dialogs.ask(form, READING_SECONDS).yes:
                status, text = self._carry_out(proposal)
                self._news.add_for_model(f"{proposal.question} The user said yes.\n{text}")
                if status:  # else it went as the dialog said
                    self._news.add(f"pinfold: {text.removeprefix('pinfold: ')}")
        except (PinfoldError, OSError) as error:
            self._news.add(f"pinfold: {self._session.describe(error).removeprefix('pinfold: ')}")
        finally:
            self._room.release()


def _beginning(details: str) -> str:
    lines = details.strip().splitlines()
    if (more := len(lines) - _MAX_LINES_SHOWN) > 0:
        lines[_MAX_LINES_SHOWN:] = [f"… and {more} more lines, which the dialog has in full."]
    return "\n".join(lines)
