"""pinfold's commands that no tool call brought: slash commands, `!` lines, and its own offers.

Claude Code shows no prompt for these, so where the user's yes is needed, a dialog asks for it.
"""

from __future__ import annotations

import shlex
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from sandbox_core.claude.dialog.dialogs import Dialogs
from sandbox_core.claude.dialog.forms import Form
from sandbox_core.claude.protocol import Json, stopping
from sandbox_core.claude.tools.own_commands import Proposer, own_arguments
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.proposal import Proposal
from sandbox_core.report.mailbox import Topic

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

# The verbs that are also slash commands. Each has a skill that the model cannot invoke.
VERBS = ("allow", "changes", "review", "undo")
MAX_WAITING = 5
_MAX_LINES_SHOWN = 60
_SHOWING_SECONDS = 1  # What a dialog is about should reach the screen before the dialog does.
_NEXT = "A dialog will now ask the user. Nothing is done until they accept."


class TypedCommands:
    """Answers those commands, from any thread.

    `carry_out` carries out a proposal, and keeps the settings files in step with it.
    """

    def __init__(
        self,
        session: Session,
        dialogs: Dialogs,
        propose: Proposer,
        carry_out: Callable[[Proposal], tuple[int, str]],
    ) -> None:
        self._session, self._dialogs, self._mailbox = session, dialogs, session.mailbox
        self._propose, self._carry_out = propose, carry_out
        self._room = threading.Semaphore(MAX_WAITING)
        self._offered: set[str] = set()

    def ungated(self, line: str, cwd: str) -> Proposal | None:
        """Answer a `pinfold` line that reached the entry without passing the gate.

        The user's `!` line and a skill's inline shell look the same, so only a dialog can tell
        whether the user wants it.
        """
        proposal = self._proposal(line, cwd)
        if not (proposal and proposal.question):
            return proposal
        # No dialog shows while a `!` command runs, so this one ends first.
        return Proposal(lambda: (0, self._confirming(proposal, 0)))

    def slash(self, verb: str, text: str, cwd: str) -> Json:
        """Answer a slash command. Only the user can type one, so what they spelled out is done."""
        if (proposal := self._proposal(f"pinfold {verb} {text}", cwd)) is None:
            raise PinfoldError(printable(f"cannot read {shlex.quote(text[:200])} as arguments."))
        if (offer := proposal.offer()) and not self._dialogs.obstacle(called_up=True):
            proposal = offer
        if proposal.question and not proposal.spelled_out:
            return stopping(self._confirming(proposal, _SHOWING_SECONDS))
        return stopping(self._carry_out(proposal)[1])

    def offer_held_changes(self) -> None:
        """Ask whether to accept the held changes that have not been offered. A no keeps them."""
        if self._dialogs.obstacle():
            return
        from sandbox_core.undo.recording import recorded_accept
        from sandbox_core.writes.held import proposals

        place, files = self._session.place, self._session.policy().files
        found = proposals.find(place, lambda path: files.access(path) != "hide")
        if proposal := proposals.offer(place, found, self._offered, recorded_accept):
            self._mailbox.post(Topic.USER, _beginning(proposal.details))
            self._confirming(proposal, _SHOWING_SECONDS, called_up=False)

    def _proposal(self, line: str, cwd: str) -> Proposal | None:
        arguments = own_arguments(line, cwd, self._session.place.home)
        return self._propose(self._session, arguments, cwd) if arguments else None

    def _confirming(self, proposal: Proposal, delay: float, *, called_up: bool = True) -> str:
        """Open a dialog after `delay` seconds, and return the text to show in the meantime."""
        if obstacle := self._dialogs.look_for_hooks(called_up=called_up):
            raise PinfoldError(
                f"nothing was done: it needs the user's yes, and {obstacle.why_not}.\n"
                "  The user can run it in their own terminal."
            )
        form = Form(proposal.question, proposal.remarks, details=proposal.details.splitlines())
        form.parameters()  # A form that is too long is refused now, while the caller can be told.
        if not self._room.acquire(blocking=False):
            raise PinfoldError(f"nothing was done: {MAX_WAITING} questions are waiting already.")
        arguments = (proposal, form, delay, called_up)
        threading.Thread(target=self._confirm, args=arguments, daemon=True).start()
        shown = self._session.redact(_beginning(proposal.details))  # The model reads it too.
        return "\n".join(filter(None, (proposal.question, shown, _NEXT)))

    def _confirm(self, proposal: Proposal, form: Form, delay: float, called_up: bool) -> None:
        try:
            time.sleep(delay)
            # No request is noted: a held change is listed anyway, and a user can type again.
            if self._dialogs.ask(form, (), called_up=called_up).yes:
                status, text = self._carry_out(proposal)
                self._mailbox.post(Topic.MODEL, f"{proposal.question} The user said yes.\n{text}")
                if status:  # A success needs no news, since it went as the dialog said.
                    self._mailbox.post(Topic.USER, f"pinfold: {text.removeprefix('pinfold: ')}")
        except (PinfoldError, OSError) as error:
            cause = self._session.describe(error).removeprefix("pinfold: ")
            self._mailbox.post(Topic.USER, f"pinfold: {cause}")
        finally:
            self._room.release()


def _beginning(details: str) -> str:
    lines = details.strip().splitlines()
    if (more := len(lines) - _MAX_LINES_SHOWN) > 0:
        lines[_MAX_LINES_SHOWN:] = [f"… and {more} more lines, which the dialog has in full."]
    return "\n".join(lines)
