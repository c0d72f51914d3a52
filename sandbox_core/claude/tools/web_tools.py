"""WebFetch and Monitor's WebSocket form, which connect from Claude Code's own process."""

from __future__ import annotations

import re
import socket
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from sandbox_core.claude.admissions import Prompt, Prompts
from sandbox_core.claude.dialog.dialogs import Dialogs
from sandbox_core.claude.dialog.forms import Form
from sandbox_core.claude.protocol import Json, ToolCall, permission, telling_model, telling_user
from sandbox_core.claude.tools import grant_requests, questions
from sandbox_core.egress.outbound.addresses import objection
from sandbox_core.host.ways_out import without_open_port
from sandbox_core.policy.decision import Decision, PinfoldError, printable
from sandbox_core.policy.grants import Grant
from sandbox_core.policy.hosts import HostPattern, as_address, url_target
from sandbox_core.policy.network import HostRule, NetworkRules, is_loopback
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.report.waiting import Wish

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

MAX_ASKED = 256
_AS_IF = Origin(Scope.DEFAULT, "as if its host were allowed")
Resolver = Callable[[str], list[str]]


def addresses_of(host: str) -> list[str]:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except OSError:  # Behind a company proxy, only the proxy resolves names.
        return []
    return [str(address[0]).partition("%")[0] for *_, address in found]


def judge_host(rules: NetworkRules, host: str, port: int, resolve: Resolver) -> Decision:
    """Judge a host by name, then by address. A name that is not allowed is never looked up."""
    decision = without_open_port(rules.decide(host, port))
    if is_loopback(host) or not (decision.allowed or decision.grantable):
        return decision
    addresses = [host] if as_address(host) else resolve(host) if decision.allowed else []
    objections = (objection(rules, host, address, port) for address in addresses)
    return next(filter(None, objections), decision)


def judge_fetch(rules: NetworkRules, method: str, url: str) -> Decision | None:
    """Judge a URL by its host's rules on requests, if any. An empty `method` means any traffic."""
    if not rules.requests:
        return None
    from sandbox_core.policy.requests.rules import Request
    from sandbox_core.policy.requests.rulings import judge

    host, port = url_target(url)
    # Clients drop tabs and line breaks, and do not send the fragment.
    target = "/" + re.sub(r"\A\w+://[^/?#]*/?|[\t\r\n]", "", url).partition("#")[0]
    ports = (80, 443) if port == 80 else (port,)  # WebFetch upgrades to HTTPS.
    listed = (HostRule(HostPattern(host, each), _AS_IF) for each in ports)
    rules = replace(rules, allow=(*rules.allow, *listed), ask=())
    requests = (Request(host, each, method, target) for each in ports if rules.about(host, each))
    decisions = [judge(rules, request).decision for request in requests]
    return min(decisions, key=lambda each: (each.allowed, each.asks), default=None)


class WebTools:
    """Asks about a new host before the call, and grants it afterwards if the user was asked."""

    def __init__(
        self, session: Session, dialogs: Dialogs, prompts: Prompts, resolve: Resolver = addresses_of
    ) -> None:
        self._session, self._dialogs = session, dialogs
        self._prompts = prompts
        self._resolve = resolve
        self._lock = threading.Lock()
        # For each call that was asked about: its URL, what a yes opens, and the prompt.
        self._asked: dict[str, tuple[str, Grant, Prompt]] = {}

    def before(self, call: ToolCall) -> Json:
        url = url_of(call)
        try:
            host, port = url_target(url)
        except ValueError as error:
            raise PinfoldError(f"refused {call.tool}: cannot tell its host: {error}.") from None
        rules = self._session.settings().network
        decision = judge_host(rules, host, port, self._resolve)
        if decision.allowed and call.tool == "WebFetch" and port == 80:
            secure = judge_host(rules, host, 443, self._resolve)  # WebFetch upgrades to HTTPS.
            decision = decision if secure.allowed else secure
        # A host that is allowed by name, and refused for its address, is not asked about.
        is_new = decision.grantable and not rules.decide(host, port).allowed
        if decision.allowed or is_new:
            request = judge_fetch(rules, "GET" if call.tool == "WebFetch" else "", url)
            if request and not (request.allowed or request.asks):
                decision = request
            elif request and not request.allowed:  # A yes covers this call, and opens nothing.
                return questions.once(self._session, self._dialogs, call, request)
            elif request and decision.allowed:
                decision = request
        if not (is_new and decision.grantable):
            self._session.audit.decision(decision)
            return {} if decision.allowed else permission("deny", decision.explain())
        return self._ask_about_host(call, url, host, decision)

    def _ask_about_host(self, call: ToolCall, url: str, host: str, decision: Decision) -> Json:
        session, grant = self._session, Grant("host", decision.subject)
        question = grant_requests.question(session, (grant,), save=False)
        if questions.uses_prompt(self._dialogs, call):
            reply, prompt = permission("ask", question), self._prompts.expect(call, url)
        elif why_not := session.asker.why_not(host):
            return questions.denied(session, replace(decision, reason=why_not))
        else:
            form = Form(question, (f"{call.tool}: {url}",))
            wishes = [Wish.for_grant(grant, session.place.home)]
            if refusal := questions.ask(session, self._dialogs, call, form, decision, wishes):
                return questions.denied(session, refusal)
            reply, prompt = questions.agreed(call), Prompt.answered_in_a_dialog(call)
        with self._lock:
            self._asked[call.id] = (url, grant, prompt)
            if len(self._asked) > MAX_ASKED:
                del self._asked[next(iter(self._asked))]
        return reply

    def after(self, call: ToolCall) -> Json:
        with self._lock:
            asked = self._asked.pop(call.id, None)
        if asked is None or asked[0] != url_of(call):
            return {}
        _, grant, prompt = asked
        if prompt.was_put():
            grant_requests.apply(self._session, grant, save=False)
            return {}
        note = printable(
            f"pinfold: {grant.target} was not opened, since {prompt.why_not()}. "
            f"To open it, run: pinfold allow host {grant.target}"
        )
        return telling_user(telling_model({}, "PostToolUse", note), [note])


def url_of(call: ToolCall) -> str:
    holder = call.input if call.tool == "WebFetch" else call.input.get("ws")
    url = holder.get("url") if isinstance(holder, dict) else None
    if not isinstance(url, str):
        raise PinfoldError(f"refused {call.tool}: its `url` is not text.")
    return url
