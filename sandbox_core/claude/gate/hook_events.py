"""Answers each of Claude Code's hook events, and tells the entry what was admitted."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass

from sandbox_core import log
from sandbox_core.claude import wire
from sandbox_core.claude.admissions import Admission, Admissions
from sandbox_core.claude.client_settings import Flags
from sandbox_core.claude.gate import config_change
from sandbox_core.claude.gate.briefing import briefing, start_line, waiting_line
from sandbox_core.claude.gate.extension_questions import ExtensionQuestions
from sandbox_core.claude.gate.host_questions import HostQuestions
from sandbox_core.claude.gate.mirrored_refusals import MirroredRefusals
from sandbox_core.claude.gate.session_news import News
from sandbox_core.claude.gate.settings_sync import BuiltinSandbox, SettingsSync
from sandbox_core.claude.gate.switch import Switch
from sandbox_core.claude.gate.typed_commands import VERBS, TypedCommands
from sandbox_core.claude.gate.unconfined_starts import UnconfinedStarts
from sandbox_core.claude.protocol import (
    GRANT,
    REVOKE,
    STATUS,
    Json,
    ToolCall,
    block,
    failure,
    telling_model,
    telling_user,
)
from sandbox_core.claude.tools import grant_requests
from sandbox_core.claude.tools.dispatch import Tools
from sandbox_core.claude.tools.own_commands import Proposer
from sandbox_core.fs.links import real_path
from sandbox_core.fs.stamps import Stamp, target_stamp
from sandbox_core.host import client_version
from sandbox_core.log import logged
from sandbox_core.policy.decision import Decision, PinfoldError
from sandbox_core.policy.grants import Grant
from sandbox_core.policy.proposal import Proposal
from sandbox_core.report.audit.audit_log import carry_out_and_log
from sandbox_core.report.mailbox import Topic
from sandbox_core.session.session import Session

_ONLY_NEWS = ("Stop", "PostToolUseFailure", "UserPromptSubmit")
_SHOWN_TO_THE_USER = ("SessionStart", "PreToolUse", "PostToolUse", *_ONLY_NEWS)
# Claude Code itself shows the user why a call of these tools was denied.
_UNFOLDED = ("Bash", "Edit", "Write")
_PROTECTED_SKILLS = ("plugin", "userSettings", "policySettings", "bundled", "builtin")
AWAY = "away"  # Only the user can invoke the skill of this name.
_GOING_AWAY = "pinfold: until your next message, each question is a no at once, and is noted."
_NOT_IN_EFFECT = (
    "nothing ran: commands would not be confined, since CLAUDE_CODE_SHELL_PREFIX is not pinfold's "
    "entry.\n  Try again in a few seconds. If this stays, the user must run `pinfold enable` and "
    "restart Claude Code, without a --settings or --setting-sources that overrides the local file."
)


@dataclass(frozen=True)
class HookContext:
    """The hook's own CLAUDE_CODE_SHELL_PREFIX and PINFOLD."""

    prefix: str
    switch: str


class Gate:
    """Answers one session's hooks. Thread-safe. `in_background` runs a function on a thread."""

    def __init__(
        self,
        session: Session,
        flags: Flags,
        claude_version: client_version.Version | None,
        in_background: Callable[[Callable[[], None]], object],
        propose: Proposer,
    ) -> None:
        self._session, self._flags, self._in_background = session, flags, in_background
        self._switch = Switch(session)
        self._settings_sync = SettingsSync(session, flags.builtin)
        self._builtin = BuiltinSandbox(session, self._settings_sync, flags.builtin)
        self._too_old = client_version.too_old(claude_version)
        self._code = _code_stamp()
        self._reloaded: Stamp | None = None  # These are the local settings as last reloaded.
        self._admissions = Admissions()
        self._news = News(session.mailbox)
        self._mirrored = MirroredRefusals(session)
        assert isinstance(session.asker, HostQuestions)
        self.dialogs, self.hosts = session.asker.dialogs, session.asker
        self.questions = ExtensionQuestions(session, self.dialogs)
        self._unconfined = UnconfinedStarts(session, flags, self.questions)
        self.typed = TypedCommands(session, self.dialogs, propose, self.carry_out)
        self._tools = Tools(session, self._admissions, self.dialogs, propose)
        for directory in flags.directories:
            session.additions.add_directory(directory)

    def answer(self, event: Json, hook: HookContext) -> Json:
        """Return the reply to `event`. An error becomes a reply that refuses, where one can."""
        name = str(event["hook_event_name"])
        if name in (GRANT, REVOKE, STATUS):
            return self._from_the_terminal(name, event)
        self._switch.value = hook.switch
        if name == "ConfigChange" and event.get("source") == "local_settings":
            self._reloaded = target_stamp(self._session.place.local_settings)
        try:
            if name == "PermissionRequest":  # Any decision here would answer for the user.
                self._tools.prompted(ToolCall.of(event))
                return {}
            with self._session.one_reading() if name == "PreToolUse" else nullcontext():
                if not self._switch.is_on():
                    return self._news.to_user(
                        {}, self._switch.notices() if self._opted_in() else []
                    )
                reply = self._with_news(name, event, self._dispatch(name, event, hook))
                # This is last, so that it overlaps Claude Code's own work.
                if name == "SessionStart":
                    self._in_background(self._warm_up)
                return reply
        except (PinfoldError, OSError) as error:
            log.refusal("a hook's event", error)
            if name in _ONLY_NEWS:  # The next tool call will be refused, and will say why.
                return {}
            cause = self._session.describe(error)
            # A rule's refusal was logged where it was decided.
            if name == "PreToolUse" and not cause.startswith("pinfold: refused to "):
                self._session.audit.decision(_refused_call(event, cause))
            return failure(name, str(event.get("tool_name")), cause)

    def is_on(self) -> bool:
        return self._switch.is_on()

    def news(self) -> Json:
        """Return a reply with what the user has yet to hear, for a confined hook to give."""
        return self._news.to_user({}, (*self._switch.notices(), *self._problems()))

    def admit(self, command: str) -> Admission:
        """Return how `command` is to run, now that it has reached the entry."""
        admission = self._admissions.take(command)
        return admission if self._switch.is_on() else Admission("outside", untouched=True)

    def admit_unless_outside(self, command: str) -> Admission | None:
        """Do as `admit` does, for an entry that cannot run a command outside by itself.

        For such a command it returns None, and leaves the admission for the relay to take.
        """
        # The gate has then just seen that pinfold is on, and the start reads the settings again.
        is_on = self._admissions.expects_in_the_sandbox(command) or self._switch.is_on()
        return self._admissions.take_unless_outside(command) if is_on else None

    def carry_out(self, proposal: Proposal) -> tuple[int, str]:
        """Carry out a proposal, for which the caller has got the user's yes if it needs one."""
        outcome = carry_out_and_log(self._session.place, proposal)
        # A mirrored deny rule would go on refusing what has just been opened.
        if proposal.question and self._settings_sync.sync():
            self._settings_sync.await_reload()
        return outcome

    def open_hosts(self, grants: Iterable[Grant]) -> str:
        """Grant hosts to which the user has said yes, and return what to print."""
        return "\n".join(grant_requests.apply(self._session, g, save=False) for g in grants)

    def close(self) -> None:
        self._mirrored.catch_up()
        self._tools.pins.release_all()
        self._settings_sync.close()

    def _dispatch(self, name: str, event: Json, hook: HookContext) -> Json:
        in_effect = config_change.is_entry(hook.prefix, self._session.place)
        if name == "SessionStart":
            self._session.begin_conversation(str(event.get("session_id", "")))
            self._tools.skills.at_start(str(event.get("transcript_path", "")))
            return self._start(str(event.get("source")), in_effect)
        if name == "ConfigChange":
            return self._change(event, in_effect)
        if name == "UserPromptSubmit":
            self._prompted(event)
        if name == "Stop" and not event.get("agent_id"):
            self._tools.pins.release_all(agent="")
            self._session.undo.end_turn()
        if name in _ONLY_NEWS:
            return {}
        if name == "UserPromptExpansion":
            return self._slash(event)
        if name == "DirectoryAdded":
            self._session.additions.add_directory(real_path(str(event.get("directory"))))
            return {}
        if name == "PostToolUse":
            return self._tools.after(ToolCall.of(event), event.get("tool_response"))
        if self._too_old:
            raise PinfoldError(f"refused {event.get('tool_name')}: {self._too_old}")
        if _code_stamp() != self._code:
            raise PinfoldError(f"refused {event.get('tool_name')}: {wire.UPGRADED}")
        call = ToolCall.of(event)
        if Tools.runs_commands(call) and not in_effect:
            self._settings_sync.ensure_prefix()
            raise PinfoldError(_NOT_IN_EFFECT)
        self._unconfined.before_a_tool(in_effect)
        if self._builtin.settle():
            self._settings_sync.await_reload()
        reply = self._tools.before(call, builtin=self._builtin.forced() is not None)
        if call.tool == "Read":
            self._settings_sync.await_new_masks()
        return reply

    def _start(self, source: str, in_effect: bool) -> Json:
        session = self._session
        self._admissions.lapse()
        self._unconfined.at_start(in_effect)
        if source in ("clear", "resume"):  # Another conversation begins in the same process.
            session.revoke(*session.additions.grants)
            self.hosts.forget()
            self._news.forget()
            self.dialogs.presence.arrive()
        builtin = self._builtin.forced() is not None
        is_watched = session.environ.get("CLAUDE_CODE_SESSION_ATTENDED") == "1"
        unsettled, wired = self._builtin.settle(), self._settings_sync.ensure_prefix()
        synced = self._settings_sync.sync()
        if self._too_old:
            return telling_user({}, [f"{self._too_old} Until then, tool calls are refused."])
        if unsettled or (wired and not in_effect) or (synced and builtin):
            self._settings_sync.await_reload()
        text = briefing(session.place, session.settings(), builtin=builtin)
        reply = telling_model({}, "SessionStart", text)
        if source == "compact":
            return reply
        self.dialogs.look_for_hooks()
        # The sandbox's start is waited for only if a user is there to read how it went.
        line = start_line(session, self.dialogs, builtin=builtin, try_out=is_watched)
        return telling_user(reply, [line, waiting_line(session)])

    def _prompted(self, event: Json) -> None:
        """Take a prompt as the user's return, and tell them how many requests wait."""
        if str(event.get("prompt")).startswith("<task-notification>"):
            return  # Claude Code sends this itself, when a background task ends.
        self.hosts.user_spoke()  # The model can forge a prompt, which gains only another question.
        dialogs = self.dialogs
        is_due, dialogs.has_noted = dialogs.has_noted or dialogs.presence.is_away(), False
        dialogs.presence.prompted(str(event.get("prompt_id")), str(event.get("transcript_path")))
        if is_due and (line := waiting_line(self._session)):
            self._session.mailbox.post(Topic.USER, line)

    def _slash(self, event: Json) -> Json:
        name, source = str(event.get("command_name")), event.get("command_source")
        plugin, _, verb = name.partition(":")
        call = ToolCall.of({**event, "tool_input": {}})
        if (plugin, source, verb) == ("pinfold", "plugin", AWAY):
            self.dialogs.presence.leave()
            return telling_user({}, [_GOING_AWAY])  # The skill then sends the model on.
        if (plugin, source) == ("pinfold", "plugin") and verb in VERBS:
            return self.typed.slash(verb, str(event.get("command_args") or ""), call.cwd)
        # The model can schedule a prompt that names any other skill.
        if source not in _PROTECTED_SKILLS and (
            decision := self._tools.skills.refusal(name, call.transcript)
        ):
            self._session.audit.decision(decision)
            return block(decision.explain())
        self._admissions.expect_inline_shell(call)
        return {}

    def _change(self, event: Json, in_effect: bool) -> Json:
        source, file = event.get("source"), event.get("file_path")
        self._unconfined.settings_changed()
        if source == "skills":
            return {}
        if source == "policy_settings":  # Claude Code lets no hook refuse this change.
            self._builtin.settle()
            return {}
        reason = config_change.objection(self._session.place, str(file), in_effect)
        if source == "local_settings":
            self._settings_sync.saw_reload()
        elif not (reason or in_effect):
            self._settings_sync.ensure_prefix()
        self.dialogs.look_for_hooks()
        if reason:
            # Claude Code shows nothing of this reply.
            self._session.mailbox.post(Topic.USER, reason.partition("\n")[0])
            return block(reason)
        self._builtin.settle()  # Claude Code reads the files once its hooks have answered.
        return {}

    def _from_the_terminal(self, name: str, event: Json) -> Json:
        """Apply any grant or revocation from the terminal, and return the session's state."""
        session = self._session
        if event.get("walks"):
            return {"walks": session.walks()}
        revoked = False
        if name != STATUS:
            kind, target = str(event.get("kind")), str(event.get("target"))
            grant = grant_requests.parse_grant(kind, target, "/")
            grant = grant._replace(makes=str(event.get("makes", "")))
            if name == GRANT:
                grant_requests.apply(session, grant, save=False)
            else:
                revoked = session.revoke(grant)
            self._settings_sync.sync()
        builtin = self._builtin.forced()
        return {
            "grants": [(grant.kind, grant.target) for grant in session.additions.grants],
            "read_only": [grant.target for grant in session.additions.grants if grant.read_only],
            "directories": session.additions.directories,
            "revoked": revoked,
            "reloaded": self._reloaded == target_stamp(session.place.local_settings),
            "skipped": self._switch.skipped,
            "builtin": builtin and str(builtin),
        }

    def _warm_up(self) -> None:
        with logged(PinfoldError):  # The first command will say what is wrong.
            if not (self._builtin.forced() or self._too_old):
                self._session.ready()
                self._settings_sync.sync()  # The first look may have found a dotenv file to mask.

    def _opted_in(self) -> bool:
        return self._switch.value != "" and self._session.settings().enabled

    def _problems(self) -> list[str]:
        problems = (*self._session.problems(), *self._flags.problems, *self._settings_sync.problems)
        return [f"pinfold: {problem}" for problem in (*self._unconfined.problems, *problems)]

    def _with_news(self, name: str, event: Json, reply: Json) -> Json:
        """Add to `reply` what the user and the model have yet to hear, if it can carry that."""
        session, mailbox, agent = self._session, self._session.mailbox, event.get("agent_id")
        fields = reply.get("hookSpecificOutput", {})
        is_denied = fields.get("permissionDecision") == "deny"
        is_folded = agent or event.get("tool_name") not in _UNFOLDED
        denial = fields["permissionDecisionReason"] if is_denied and is_folded else ""
        if agent or name not in _SHOWN_TO_THE_USER:
            if denial:
                mailbox.post(Topic.REFUSAL, denial)
            return reply
        transcript, cwd = str(event.get("transcript_path")), str(event.get("cwd"))
        for decision in self._mirrored.new(transcript, cwd):
            mailbox.refused(decision)
            earlier = f"About a call that was denied earlier:\n{decision.explain()}"
            mailbox.post(Topic.MODEL, earlier)
        if name == "Stop":
            self._mirrored.catch_up()
        if notices := mailbox.take(Topic.NOTICE):
            for notice in notices:
                mailbox.post(Topic.USER, _headline(notice))
            with logged(PinfoldError, OSError):  # The notice names the changes anyway.
                self.typed.offer_held_changes()
        if name in ("PreToolUse", "UserPromptSubmit"):
            for text in session.undo.news():
                mailbox.post(Topic.MODEL, text)
            reply = self._news.to_model(reply, name)
        return self._news.to_user(reply, (*self._switch.notices(), *self._problems()), denial)


def _refused_call(event: Json, cause: str) -> Decision:
    """Return what to log of a tool call that the gate refused by an error, and not by a rule."""
    given = event.get("tool_input")
    command = given.get("command") if isinstance(given, dict) else None
    reason = cause.removeprefix("pinfold: ").partition("\n")[0].rstrip(".")
    return Decision(
        False, "run" if command else "use", str(command or event.get("tool_name")), reason
    )


def _code_stamp() -> tuple[int, int] | None:
    """Return a value that changes when pinfold's code is replaced or removed under this process.

    What it has yet to import would then be of another release. The change time is left out, since
    it also moves when an installer makes another hard link to the file.
    """
    return (found.inode, found.modified) if (found := target_stamp(__file__)) else None


def _headline(notice: str) -> str:
    """Return the part of a notice that is for the user. The rest is advice for the model."""
    first, _, rest = notice.partition("\n")
    is_held = "`pinfold changes`" in rest
    return f"{first} See /pinfold:changes, then `pinfold accept`." if is_held else first


def answer(gate: Gate, fields: list[bytes]) -> bytes:
    """Return the one-line reply to `fields`: the hook's prefix, its PINFOLD and its event."""
    try:
        prefix, switch, text = fields
        event = json.loads(text.decode(errors="replace"))
        event["hook_event_name"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise wire.BadMessage("the hook's input is not an event of Claude Code") from None
    hook = HookContext(os.fsdecode(prefix), os.fsdecode(switch))
    return json.dumps(gate.answer(event, hook)).encode()
