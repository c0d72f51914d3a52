"""Bash and Monitor: where each command will run, and whether the user is asked first."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from sandbox_core.claude.admissions import SANDBOXED, Admission, Admissions, Prompts
from sandbox_core.claude.protocol import Json, ToolCall, permission, specific
from sandbox_core.claude.tools import grant_requests
from sandbox_core.claude.tools.own_commands import Proposer, own_arguments
from sandbox_core.confine.backend import Unavailable
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.grants import Grant
from sandbox_core.policy.model import Policy
from sandbox_core.policy.network import is_loopback
from sandbox_core.policy.shell_exclusion import exclusion
from sandbox_core.policy.shell_intent import named_hosts, removes_root_or_home

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

_LEAVING = (
    "pinfold: this command would run OUTSIDE the sandbox, with all your files, keys and network."
)
_EXCLUDED = "pinfold: this runs OUTSIDE the sandbox, since it is in excludedCommands."
_REMOVING = "pinfold: this command aims `rm` at your home folder, or at or just under /."
_UNCONFINED = "Running WITHOUT a sandbox, since sandbox.failIfUnavailable is false."
# In these modes Claude Code judges each command itself, and a hook's "allow" would skip that.
_NO_AUTO_ALLOW = ("plan", "auto")


class ShellTools:
    """Decides on each command, and leaves an admission that tells the entry what to do."""

    def __init__(
        self, session: Session, admissions: Admissions, prompts: Prompts, propose: Proposer
    ) -> None:
        self._propose = propose
        self._session = session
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
            admission = Admission("own", proposal=proposal)
            if proposal.question:
                return self._admit(call, admission, None, proposal.for_a_prompt(arguments[0]))
            return self._admit(call, admission, _auto(call, policy))
        questions = [_REMOVING] if removes_root_or_home(line, call.cwd, home) else []
        if exclusion(line, policy.excluded_commands).allowed:
            questions = [_EXCLUDED, *questions] if questions else []
            return self._admit(call, Admission("outside"), None, *questions) or _labelled(call)
        if leaving:
            return self._admit(call, Admission("outside"), None, _LEAVING, *questions)
        if builtin:
            return self._admit(call, SANDBOXED, None, *questions)
        if warning := self._unconfined_warning(policy):
            return self._admit(call, Admission("outside", warning=warning), None, *questions)
        if grants := self._new_hosts(line, policy):
            questions.append(grant_requests.question(self._session, grants, save=False))
        return self._admit(call, Admission(grants=grants), _auto(call, policy), *questions)

    def _admit(
        self,
        call: ToolCall,
        admission: Admission,
        verdict: Literal["allow"] | None,
        *questions: str,
    ) -> Json:
        """Leave the admission. With `questions`, it holds only once the user is really asked."""
        line = call.text("command")
        prompt = self._prompts.expect(call, line) if questions else None
        admission = replace(admission, harmful=_REMOVING in questions)
        if not self._admissions.offer(call, line, admission, prompt):
            raise PinfoldError(
                "a call with this very text is still waiting for the sandbox, and the two could "
                "be mistaken for each other. Try again, with the text changed a little."
            )
        if questions:
            # Over a file that it guards, Claude Code shows its own prompt, without the reason.
            described = {**call.input, "description": " ".join(questions)}
            return permission("ask", "\n".join(questions), updatedInput=described)
        return permission(verdict, "pinfold confines this command.") if verdict else {}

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
