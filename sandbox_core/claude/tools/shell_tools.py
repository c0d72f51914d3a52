"""Bash and Monitor: where each command will run, and whether the user is asked first."""

from __future__ import annotations

import shlex
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from sandbox_core.claude.admissions import SANDBOXED, Admission, Admissions, Prompt, Prompts
from sandbox_core.claude.dialog.dialogs import Dialogs
from sandbox_core.claude.dialog.forms import Form
from sandbox_core.claude.protocol import Json, ToolCall, permission, specific
from sandbox_core.claude.tools import grant_requests, questions
from sandbox_core.claude.tools.own_commands import Proposer, own_arguments
from sandbox_core.confine.backend import Unavailable
from sandbox_core.policy.decision import Decision, PinfoldError
from sandbox_core.policy.grants import Grant
from sandbox_core.policy.model import Policy
from sandbox_core.policy.network import is_loopback
from sandbox_core.policy.proposal import Proposal
from sandbox_core.policy.shell_exclusion import exclusion
from sandbox_core.policy.shell_intent import named_hosts, removes_root_or_home
from sandbox_core.report.waiting import Wish

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

_LEAVING = (
    "pinfold: this command would run OUTSIDE the sandbox, with all your files, keys and network."
)
_EXCLUDED = "pinfold: this runs OUTSIDE the sandbox, since it is in excludedCommands."
_REMOVING = "pinfold: this command aims `rm` at your home folder, or at or just under /."
_MAX_NAMED = 200
_NEEDS_A_YES = "it needs the user's yes"
_UNCONFINED = "Running WITHOUT a sandbox, since sandbox.failIfUnavailable is false."
# In these modes Claude Code judges each command itself, and a hook's "allow" would skip that.
_NO_AUTO_ALLOW = ("plan", "auto")


class ShellTools:
    """Decides on each command, and leaves an admission that tells the entry what to do."""

    def __init__(
        self,
        session: Session,
        dialogs: Dialogs,
        admissions: Admissions,
        prompts: Prompts,
        propose: Proposer,
    ) -> None:
        self._propose = propose
        self._session, self._dialogs = session, dialogs
        self._admissions = admissions
        self._prompts = prompts

    def before(self, call: ToolCall, *, builtin: bool) -> Json:
        """Return the gate's reply to a call.

        With `builtin`, Claude Code's own sandbox confines commands, and decides about prompts.
        """
        line, policy = call.text("command"), self._session.settings()
        home = self._session.place.home
        leaving = call.input.get("dangerouslyDisableSandbox") is True and policy.allow_unsandboxed
        arguments = None if builtin else own_arguments(line, call.cwd, home)
        if arguments and (proposal := self._propose(self._session, arguments, call.cwd)):
            if proposal.question:
                return self._ask_about_own(call, arguments, proposal)
            return self._admit(call, Admission("own", proposal=proposal), _auto(call, policy))
        asked = [_REMOVING] if removes_root_or_home(line, call.cwd, home) else []
        verdict = None
        if exclusion(line, policy.excluded_commands).allowed:
            if not asked:
                return self._admit(call, Admission("outside"), None) or _labelled(call)
            admission, asked = Admission("outside"), [_EXCLUDED, *asked]
        elif leaving:
            admission, asked = Admission("outside"), [_LEAVING, *asked]
        elif builtin:
            admission = SANDBOXED
        elif warning := self._unconfined_warning(policy):
            admission = Admission("outside", warning=warning)
        else:
            admission, verdict = SANDBOXED, _auto(call, policy)
            # Without a prompt, the connection itself asks for its host, as a script's does.
            grants = self._new_hosts(line, policy)
            if grants and questions.uses_prompt(self._dialogs, call):
                admission = Admission(grants=grants)
                asked.append(grant_requests.question(self._session, grants, save=False))
        if not asked:
            if verdict:
                self._session.expect_command()
            return self._admit(call, admission, verdict)
        return self._ask_about_line(call, replace(admission, harmful=_REMOVING in asked), asked)

    def _ask_about_line(self, call: ToolCall, admission: Admission, asked: list[str]) -> Json:
        if questions.uses_prompt(self._dialogs, call):
            return self._prompting(call, admission, asked)
        line = call.text("command")
        action = "run outside the sandbox" if admission.kind == "outside" else "run"
        fix = "The user can run it in their own terminal."
        reason = f"it aims `rm` at the home or at /, so {_NEEDS_A_YES}"
        if not admission.harmful:
            reason, fix = _NEEDS_A_YES, f"{fix} Without dangerouslyDisableSandbox, it runs inside."
        refusal = Decision(False, action, self._named(line), reason, fixes=(fix,))
        form = questions.about_a_command(" ".join(asked), line)
        return self._after_a_dialog(call, admission, form, refusal, [Wish(f"{action}: {line}")])

    def _ask_about_own(
        self, call: ToolCall, arguments: tuple[str, ...], proposal: Proposal
    ) -> Json:
        admission = Admission("own", proposal=proposal)
        if questions.uses_prompt(self._dialogs, call):
            return self._prompting(call, admission, [proposal.for_a_prompt(arguments[0])])
        line, home = shlex.join(("pinfold", *arguments)), self._session.place.home
        wishes = [Wish.for_grant(grant, home) for grant in proposal.grants]
        # What an undo or an accept would do changes with time, so it is not stored to be run later.
        wishes = wishes or [Wish(f"run: {line}")]
        fix = f"The user can run it in their own terminal{', with --save' * bool(proposal.grants)}."
        refusal = Decision(False, "run", self._named(line), _NEEDS_A_YES, fixes=(fix,))
        form = Form(proposal.question, proposal.remarks, proposal.details.splitlines())
        return self._after_a_dialog(call, admission, form, refusal, wishes)

    def _after_a_dialog(
        self,
        call: ToolCall,
        admission: Admission,
        form: Form,
        refusal: Decision,
        wishes: list[Wish],
    ) -> Json:
        if refused := questions.ask(self._session, self._dialogs, call, form, refusal, wishes):
            return questions.denied(self._session, refused)
        self._offer(call, admission, Prompt.answered_in_a_dialog(call))
        return questions.agreed(call)

    def _prompting(self, call: ToolCall, admission: Admission, asked: list[str]) -> Json:
        """Have Claude Code ask. The admission holds only once it really has."""
        self._offer(call, admission, self._prompts.expect(call, call.text("command")))
        # Over a file that it guards, Claude Code shows its own prompt, without the reason.
        described = {**call.input, "description": " ".join(asked)}
        return permission("ask", "\n".join(asked), updatedInput=described)

    def _admit(
        self, call: ToolCall, admission: Admission, verdict: Literal["allow"] | None
    ) -> Json:
        self._offer(call, admission, None)
        return permission(verdict, "pinfold confines this command.") if verdict else {}

    def _offer(self, call: ToolCall, admission: Admission, prompt: Prompt | None) -> None:
        is_job = call.tool != "Bash" or call.input.get("run_in_background") is True
        self._session.undo.expect(call.text("command"), is_job)
        if not self._admissions.offer(call, call.text("command"), admission, prompt):
            raise PinfoldError(
                "a call with this very text is still waiting for the sandbox, and the two could "
                "be mistaken for each other. Try again, with the text changed a little."
            )

    def _named(self, line: str) -> str:
        """Return the start of a command. Secrets go first, since half of one is not recognised."""
        line = self._session.audit.clean(line)
        return f"`{line[:_MAX_NAMED]}{'…' * (len(line) > _MAX_NAMED)}`"

    def _unconfined_warning(self, policy: Policy) -> str:
        """Return a warning if there is no sandbox and the settings let commands run without."""
        if not policy.fail_if_unavailable:
            try:
                self._session.ready()
            except Unavailable as error:
                return f"pinfold: {error}\n  {_UNCONFINED}"
        return ""

    def _new_hosts(self, line: str, policy: Policy) -> tuple[Grant, ...]:
        """Return the hosts in the line's URLs that are shut now, and that a yes would open."""
        named = ((host, port) for host, port in named_hosts(line) if not is_loopback(host))
        refused = (policy.network.decide(host, port) for host, port in named)
        wanted = dict.fromkeys(Grant("host", d.subject) for d in refused if d.grantable)
        grants = (
            grant for grant in wanted if grant_requests.standing(self._session, grant).grantable
        )
        return tuple(grants)[: grant_requests.MAX_AT_ONCE]


def _labelled(call: ToolCall) -> Json:
    """Say in the call's description that it runs outside, for any prompt that Claude Code shows.

    The reply has no decision, so that the user's allow rules still spare them that prompt.
    """
    description = f"{_EXCLUDED} {call.text('description', '')}".strip()
    return specific("PreToolUse", updatedInput={**call.input, "description": description})


def _auto(call: ToolCall, policy: Policy) -> Literal["allow"] | None:
    return "allow" if policy.auto_allow and call.mode not in _NO_AUTO_ALLOW else None
