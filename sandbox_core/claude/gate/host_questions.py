"""Asking about a new host while the connection to it waits."""

from __future__ import annotations

import copy
import threading
from dataclasses import replace
from typing import TYPE_CHECKING

from sandbox_core.claude.client_settings import Flags
from sandbox_core.claude.dialog.dialogs import NO, Answer, Dialogs
from sandbox_core.claude.dialog.forms import Form, TooLong
from sandbox_core.claude.tools import grant_requests
from sandbox_core.egress.outbound.asking import Asker
from sandbox_core.log import logged
from sandbox_core.policy.decision import Decision, PinfoldError, printable
from sandbox_core.policy.grants import Grant
from sandbox_core.policy.hosts import as_address, authority
from sandbox_core.policy.network import is_loopback
from sandbox_core.report.mailbox import Topic
from sandbox_core.report.waiting import Wish

if TYPE_CHECKING:
    from sandbox_core.claude.gate.request_questions import RequestApprovals
    from sandbox_core.credentials.keyring import UnboundKey
    from sandbox_core.policy.requests.rules import Request
    from sandbox_core.policy.requests.rulings import Ruling
    from sandbox_core.session.session import Session

SESSION, ALWAYS, READS = "this session", "always", "this session, reads only"
MAX_FOR_A_COMMAND = 5
MAX_NOES_FOR_A_COMMAND = 3
MAX_NOES = 10
_REVOKED = "the user revoked it"
_TRUST_COMES_LATER = "pinfold: {host} is open for reads. After a TLS error, run the command again."


class HostQuestions(Asker):
    """Asks the user about hosts and requests, and limits how often it does. Thread-safe."""

    _hooks: Session | None = None  # This is set if the questions come from the hooks' sandbox.

    def __init__(self, session: Session, flags: Flags) -> None:
        self._session, self._dialogs = session, Dialogs(session, flags)
        self._turn = threading.Lock()
        self._noes: dict[str, str] = {}  # This has the reason for each host that got a no.
        # This has the same for each request, by its subject.
        self._request_noes: dict[str, str] = {}
        self._questions_left, self._noes_left = MAX_FOR_A_COMMAND, MAX_NOES_FOR_A_COMMAND
        # These are the yeses to single requests, by host.
        self._yeses: dict[str, RequestApprovals] = {}
        # This has the file, the name and the host of each key that was asked about.
        self._offered: set[tuple[str, str, str]] = set()
        self.open = ""  # This is the subject of the question that is being put, if any.

    @property
    def dialogs(self) -> Dialogs:
        return self._dialogs

    def why_not(self, host: str) -> str:
        return self._noes.get(host, "")

    def why_not_sent(self, request: Request) -> str:
        return self._request_noes.get(request.subject, "")

    def would_ask(self, host: str) -> bool:
        has_room = self._questions_left > 0 and self._noes_left > 0 and len(self._noes) < MAX_NOES
        return has_room and host not in self._noes and not self._dialogs.obstacle()

    def is_named(self, host: str) -> bool:
        return any(host in text for text in (self._hooks or self._session).running_commands())

    def ask(self, host: str, subject: str) -> None:
        grant = Grant("host", subject)
        with self._turn:  # The other connections wait here, and then find the answer.
            try:
                now = grant_requests.standing(self._session, grant._replace(read_only=True))
                if self.would_ask(host) and now.grantable:
                    self._act_on(self._put(grant), host, grant)
                if self._hooks:
                    self._hooks.follow_grants()
            except TooLong:
                self._noes[host] = "its name is too long to ask about"
            except (PinfoldError, OSError) as error:
                self._noes[host] = "it could not be opened"
                cause = self._session.describe(error).removeprefix("pinfold: ")
                self._session.mailbox.post(Topic.USER, f"pinfold: {cause}")

    def approves(self, request: Request, ruling: Ruling) -> bool:
        from sandbox_core.claude.gate.request_questions import RequestApprovals, form

        yeses = self._yeses.setdefault(request.host, RequestApprovals())
        if yeses.cover(request, ruling):
            return True
        with self._turn, logged(TooLong):
            if yeses.cover(request, ruling):
                return True
            noes = self._request_noes
            if self._noes_left <= 0 or len(noes) >= MAX_NOES or request.subject in noes:
                return False
            question = form(request, ruling, self._command(), self._dialogs.seconds)
            answer = self._dialogs.ask(question, [_wish_to_send(ruling.decision)])
            if answer.yes:
                yeses.add(request, ruling)
            self._count_no(answer, noes, request.subject)
            return answer.yes
        return False

    def refused(self, decision: Decision) -> Decision:
        """Put a refusal on the waiting list, if it stands only because nobody could be asked."""
        if not (decision.grantable or decision.asks) or not (obstacle := self._dialogs.obstacle()):
            return decision
        if decision.reason in (NO.why_not, _REVOKED):
            return decision
        if not (wish := self._wish_behind(decision)):
            return decision
        self._dialogs.note(wish)
        advice = f"It needs the user's yes, and {obstacle.why_not}. {obstacle.advice}"
        mailbox = self._session.mailbox
        if self._hooks and mailbox.first_mention(wish):  # The model may never see a hook's result.
            mailbox.post(Topic.MODEL, printable(f"pinfold: a hook wanted to {wish.what}. {advice}"))
        return replace(decision, fixes=(*decision.fixes, advice))

    def declined(self, host: str) -> None:
        self._noes[host] = NO.why_not

    def would_offer(self, key: UnboundKey, host: str, port: int) -> bool:
        is_new = (key.path, key.name, host) not in self._offered and self._noes_left > 0
        # Where nobody can be asked, the key is still looked for, so that the request is noted.
        return is_new and key.may_be_for(host, port, self._session.running_commands())

    def offer(self, key: UnboundKey, host: str, port: int) -> None:
        from sandbox_core.claude.gate import key_questions

        session, target = self._session, authority(host, None if port == 443 else port)
        with self._turn:
            if not self.would_offer(key, host, port):
                return
            try:
                seconds = self._dialogs.seconds
                form = key_questions.form(key, target, self._command(), session.place, seconds)
                wish = Wish(f"send {target} the real {key.name}")
                answer = self._dialogs.ask(form, [wish])
                self._count_no(answer, {}, host)
                if answer.yes:
                    key_questions.save(session, key, target)
                elif answer != NO:  # A question that nobody answered may be put again.
                    note = f"pinfold: did not {wish.what}: {answer.why_not}. {answer.advice}"
                    session.mailbox.post(Topic.RESULT, printable(note))
                    return
            except (PinfoldError, OSError) as error:
                cause = session.describe(error).removeprefix("pinfold: ")
                session.mailbox.post(Topic.USER, f"pinfold: {key.name} was not sent: {cause}")
            # This is last, so that other requests with the key wait for the same answer.
            self._offered.add((key.path, key.name, host))

    def command_starts(self) -> None:
        self._questions_left, self._noes_left = MAX_FOR_A_COMMAND, MAX_NOES_FOR_A_COMMAND

    def revoked(self, host: str) -> None:
        """Count a revocation as a no, so that a retry does not bring the question straight back."""
        self._noes[host] = _REVOKED
        self._yeses.pop(host, None)

    def user_spoke(self) -> None:
        """Forget the noes to requests.

        No grant lifts an `ask` rule, so they would last for good.
        """
        self._request_noes = {}

    def for_hooks(self, hooks: Session) -> HostQuestions:
        """Return an asker for the hooks' sandbox, which shares the session's grants and dialogs."""
        theirs = copy.copy(self)
        theirs._hooks, theirs.open = hooks, ""
        theirs.forget()
        return theirs

    def forget(self) -> None:
        self._noes, self._request_noes, self._yeses = {}, {}, {}

    def _wish_behind(self, decision: Decision) -> Wish | None:
        """Return what a refused connection would have asked for, if it would have asked."""
        if decision.action != "reach" or not decision.grantable:
            return _wish_to_send(decision)
        with logged(PinfoldError, OSError):
            grant = grant_requests.parse_grant("host", decision.subject, "/")
            host = grant.hosts[0].host
            if as_address(host) and not grant_requests.standing(self._session, grant).grantable:
                return None
            if not is_loopback(host):
                return Wish.for_grant(grant, self._session.place.home)
        return None

    def _command(self) -> str:
        if not (commands := (self._hooks or self._session).running_commands()):
            return "A job that an earlier command left running wants it."
        several = f"The latest of {len(commands)} commands"
        return f"{several if commands[1:] else 'Command'}: {commands[-1]}"

    def _put(self, grant: Grant) -> Answer:
        seconds = self._dialogs.seconds
        notes = (
            self._command(),
            f"Commands could send it what they can read. No answer in {seconds} s is a no.",
        )
        form = Form(
            f"pinfold: allow the host {grant.target}?", notes, choices=(SESSION, ALWAYS, READS)
        )
        self.open = grant.target
        self._questions_left -= 1
        try:
            return self._dialogs.ask(form, [Wish.for_grant(grant, self._session.place.home)])
        finally:
            self.open = ""

    def _act_on(self, answer: Answer, host: str, grant: Grant) -> None:
        if answer.yes:
            grant = grant._replace(read_only=answer.choice == READS)
            grant_requests.apply(self._session, grant, save=answer.choice == ALWAYS)
            if grant.read_only:
                self._session.mailbox.post(
                    Topic.RESULT, _TRUST_COMES_LATER.format(host=grant.target)
                )
        self._count_no(answer, self._noes, host)

    def _count_no(self, answer: Answer, noes: dict[str, str], subject: str) -> None:
        if answer == NO:  # A question that nobody answered may be put again.
            noes[subject] = answer.why_not
            self._noes_left -= 1


def _wish_to_send(decision: Decision) -> Wish:
    """Return the wish for one request. No grant lifts an `ask` rule, so it names none."""
    return Wish(f"{decision.action} {decision.subject}")
