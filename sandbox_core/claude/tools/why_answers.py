"""Works out, for `pinfold why`, what the gate and the sandbox would decide."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from typing import TYPE_CHECKING

from sandbox_core.claude.client_settings import bash_rules
from sandbox_core.claude.tools.file_tools import judge_path, masked
from sandbox_core.claude.tools.web_tools import addresses_of, judge_fetch, judge_host
from sandbox_core.credentials.masking import ABOUT_DOTENV
from sandbox_core.fs.access import decide_access
from sandbox_core.fs.links import real_path
from sandbox_core.policy.decision import Decision, PinfoldError, printable
from sandbox_core.policy.files import Effect
from sandbox_core.policy.hosts import parse_authority, url_target
from sandbox_core.policy.masks import TOOL_FILES
from sandbox_core.policy.network import is_loopback
from sandbox_core.policy.origin import Origin
from sandbox_core.policy.patterns import tilde
from sandbox_core.policy.shell_exclusion import exclusion, rule_matches
from sandbox_core.policy.shell_intent import named_hosts, removes_root_or_home
from sandbox_core.policy.shell_syntax import every_command, unwrapped
from sandbox_core.report.explain.fixes import with_narrowest_fix

if TYPE_CHECKING:
    from sandbox_core.session.session import Session


def verdict(session: Session, kind: str, target: str, cwd: str) -> Decision:
    """Return the decision on a read, write, host, request or command, without trying it."""
    if not target or "\0" in target:
        raise PinfoldError(f"say which {'path' if kind in ('read', 'write') else kind} you mean.")
    if kind == "host":
        return _on_host(session, target)
    if kind == "request":
        return _on_request(session, target)
    if kind == "command":
        return _on_command(session, target, cwd)
    home = session.place.home
    path = os.path.join(cwd, home + target[1:] if f"{target}/".startswith("~/") else target)
    # To the kernel, `..` after a link means the folder above the link's target.
    path = real_path(path) if ".." in path.split("/") else os.path.normpath(path)
    if (now := session.look()).stand_in(path):
        if kind != "read" and now.command_files.held_root(real_path(path)):
            reason = "a command's change is held until the user accepts it, and tools are refused"
            return Decision(False, "write", tilde(path, home), reason, fixes=(ABOUT_DOTENV,))
        real, tool_files = real_path(path), session.settings().credentials.tool_files
        if any(file.is_shown and file.real == real for file in tool_files):
            reason = "commands see its settings, without its secrets and comments"
            shown = Decision(True, "read", tilde(path, home), reason, TOOL_FILES)
        else:
            shown = Decision(True, "read", tilde(path, home), "stand-ins take its secrets' place")
        return shown if kind == "read" else masked("write", shown.subject)
    decision = judge_path(session, "read" if kind == "read" else "write", path)
    return _with_exception(session, with_narrowest_fix(session.look(), decision, path), path)


def _with_exception(session: Session, decision: Decision, path: str) -> Decision:
    """Add to a refusal that commands are exempt, where a rule binds only the file tools."""
    files = session.policy().files
    if decision.allowed or not decide_access(files.for_commands(), decision.action, path).allowed:
        return decision
    rules = ((r, p) for p in (path, real_path(path)) for r, _ in files.matches(p))
    spared = {r.effect: kind for r, p in rules if (kind := r.spared_as(p, files.folding))}
    if kind := spared.get(Effect.DENY_READ):
        state, rule = "hidden from", "a Read()"
        fix = "To hide it from commands too, add it to sandbox.filesystem.denyRead."
    elif kind := spared.get(Effect.DENY_WRITE):
        state, rule = "write-protected for", "an Edit()"
        fix = "To protect it from commands too, add it to sandbox.filesystem.denyWrite."
    else:
        return decision
    reason = (
        f"it is {state} the file tools. Commands may {decision.action} it, "
        f"since {rule} rule does not bind them for {kind}"
    )
    return replace(decision, reason=reason, fixes=(*decision.fixes, fix))


def _on_host(session: Session, target: str) -> Decision:
    try:
        host, port = url_target(target) if "://" in target else parse_authority(target)
    except ValueError as error:
        raise PinfoldError(printable(f"cannot judge the host {target}: {error}.")) from None
    rules = session.policy().network
    if port is None and is_loopback(host):
        raise PinfoldError("a service on this machine is judged by its port: localhost:5432.")
    decision = judge_host(rules, host, port or 443, addresses_of)
    if decision.allowed and rules.about(host, port or 443):
        fix = "It has rules on requests. For one, run: pinfold why request METHOD URL"
        return replace(decision, fixes=(fix,))
    return decision


def _on_request(session: Session, text: str) -> Decision:
    method, _, url = text.partition(" ")
    if not (method.isascii() and method.isalpha() and re.match(r"(?i)https?://", url)):
        raise PinfoldError("the form is: pinfold why request METHOD https://HOST/PATH")
    decision = _on_host(session, url)
    if not (decision.allowed or decision.grantable):
        return decision
    request = judge_fetch(session.settings().network, method.upper(), url)
    return request if request and (decision.allowed or not request.allowed) else decision


def _on_command(session: Session, line: str, cwd: str) -> Decision:
    parts = {" ".join(form) for words in every_command(line) for form in (words, unwrapped(words))}

    def rule_to(kind: str) -> Origin | None:
        rules = bash_rules(session.place, kind)
        return next((r.origin for r in rules if any(rule_matches(r.value, p) for p in parts)), None)

    if denial := rule_to("deny"):
        return Decision(False, "run", line, "a permission rule denies it", denial)
    decision = _where_it_runs(session, line)
    if not decision.allowed:
        return decision
    if asking := rule_to("ask"):
        why = "a permission rule says so"
    elif removes_root_or_home(line, cwd, session.place.home):
        why = "it aims `rm` at the home folder, or at or just under /"
    else:
        return decision
    reason = f"the user is asked first, since {why}. After a yes, {decision.reason}"
    return replace(decision, reason=reason, origin=asking or decision.origin, asks=True)


def _where_it_runs(session: Session, line: str) -> Decision:
    policy = session.policy()
    outside = exclusion(line, policy.excluded_commands)
    if outside.allowed:
        return replace(outside, reason=f"it runs OUTSIDE the sandbox, since {outside.reason}")
    for host, port in named_hosts(line):
        if not is_loopback(host) and not (reach := policy.network.decide(host, port)).allowed:
            return reach
    return replace(outside, allowed=True, reason=f"it runs in the sandbox, since {outside.reason}")
