"""Requests for a grant: what can be granted, the question, and the yes."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, cast

from sandbox_core.claude.tools.file_tools import judge_path
from sandbox_core.config.settings.reader import SettingsError
from sandbox_core.confine.platforms import REMAPS
from sandbox_core.egress.outbound.addresses import objection
from sandbox_core.fs.links import real_path
from sandbox_core.host.ways_out import programs_on, service_on
from sandbox_core.policy.decision import Decision, PinfoldError, printable
from sandbox_core.policy.files import Effect, PathRule
from sandbox_core.policy.grants import CONTAINERS, PATH_KINDS, Grant, GrantKind
from sandbox_core.policy.hosts import HostPattern, as_address, canonical_entry, for_each_port
from sandbox_core.policy.network import NetworkRules, is_loopback
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import PathPattern, inside, tilde
from sandbox_core.report.explain.resources import decide_containers, decide_socket, decide_variable
from sandbox_core.report.waiting import WaitingList, Wish
from sandbox_core.session.reachable import cannot_be_made, is_a_file
from sandbox_core.setup.saved_grants import save_grant

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

# How a read-only grant travels to a session. As a field beside "host", it could be overlooked by
# the receiver, which would then open the host for everything.
HOST_FOR_READS = "host-reads"
MAX_TARGET = 1024
MAX_AT_ONCE = 5  # The most targets that one question names.


def parse_grant(kind: str, target: str, cwd: str) -> Grant:
    """Check a target. A path is resolved here, so that the question names what really opens."""
    if kind == "containers":
        if target:
            raise PinfoldError("`containers` takes no target.")
        return CONTAINERS
    if not target or len(target) > MAX_TARGET or not target.isprintable():
        raise PinfoldError(f"a target is printable text of 1 to {MAX_TARGET} characters.")
    if kind in PATH_KINDS:
        return Grant(cast("GrantKind", kind), real_path(os.path.join(cwd, target)))
    if kind == "variable":
        if not (target.isascii() and target.isidentifier()):  # The text may hold a value.
            raise PinfoldError("give a variable's name alone, with no $, value or wildcard.")
        return Grant("variable", target)
    if kind not in ("host", HOST_FOR_READS):
        raise PinfoldError(printable(f"there is no grant of the kind {kind}."))
    try:
        pattern = for_each_port(target)[0]
    except ValueError as error:
        raise PinfoldError(f"cannot allow the host {target}: {error}.") from None
    if "*" in ".".join(pattern.host.split(".")[-2:]):
        raise PinfoldError(f"cannot allow {target}: name one domain, such as *.example.com.")
    if is_loopback(pattern.host) and (pattern.wild or not pattern.port):
        raise PinfoldError("a service on this machine opens only by its port: localhost:5432.")
    return Grant("host", canonical_entry(target), read_only=kind == HOST_FOR_READS)


def standing(session: Session, grant: Grant) -> Decision:
    """Return whether the target is open now, shut but `grantable`, or shut for good."""
    if grant.kind == "host":
        rules = session.settings().network
        ports = (_port_standing(rules, pattern, grant.read_only) for pattern in grant.hosts)
        return min(ports, key=lambda each: (each.allowed, each.grantable))
    if grant.kind == "variable":
        return decide_variable(session.settings(), grant.target, session.environ.get(grant.target))
    if grant.kind == "socket":
        return decide_socket(session.policy(), grant.target)
    if grant.kind == "containers":
        return decide_containers(session.settings())
    return _path_standing(session, grant.kind, grant.target)


def check(session: Session, grant: Grant) -> None:
    """Raise PinfoldError if the target is shut and no yes from the user can open it."""
    decision = standing(session, grant)
    if not decision.allowed and not decision.grantable:
        session.audit.decision(decision)
        raise PinfoldError(decision.explain())


def question(session: Session, grants: Sequence[Grant], save: bool) -> str:
    """Return the whole text of a prompt that asks for these grants."""
    return " ".join((effect(session, grants, save), *remarks(session, grants)))


def effect(session: Session, grants: Sequence[Grant], save: bool) -> str:
    """Return the sentence that tells the user what their yes would open, and for how long."""
    saved = "from now on (it is saved in the project's local settings)"
    span = saved if save else "for the rest of this session"
    what = " and ".join(_opens(session, grant) for grant in grants)
    return printable(f"pinfold: a yes lets all commands and tools {what}, {span}.")


def remarks(session: Session, grants: Sequence[Grant]) -> Iterator[str]:
    """Yield what else the user should know before they answer."""
    for grant in grants:
        if (decision := standing(session, grant)).origin and not decision.allowed:
            yield printable(f"It overrides this rule: {decision.origin}.")
        if grant.kind == "write" and not os.path.lexists(grant.target):
            yield "It does not exist, and will be made."
        if grant.kind == "variable" and grant.target not in session.environ:
            yield f"{grant.target} is not set here. It has to be when Claude Code starts."
        if grant == CONTAINERS:
            from sandbox_core.containers.requirements import missing

            yield "They get no more files or hosts than a command, but reach more of the kernel."
            if lacks := missing():
                yield f"They cannot start yet: {lacks[0].what}. `pinfold doctor` has the fixes."
        local = (service_on(each.port) for each in grant.hosts if is_loopback(each.host))
        for service in dict.fromkeys(filter(None, local)):
            yield f"That takes in the port of {service}, which OPENS THE WHOLE HOST."


def _opens(session: Session, grant: Grant) -> str:
    if grant.kind == "host":
        (pattern, *more), target = grant.hosts, grant.target
        if grant.read_only:
            return f"read from {target}, by GET, HEAD and git fetch"
        if is_loopback(pattern.host) and more:
            return f"use the services on ports {pattern.port} to {more[-1].port} of this machine"
        if is_loopback(pattern.host):
            return f"use the service on port {pattern.port} of this machine ({pattern})"
        hosts = f"every host that matches {target}" if pattern.wild else target
        return f"exchange data with {hosts}" + ("" if pattern.port else " on any port")
    if grant.kind == "variable":
        return f"see the real value of {grant.target}, which the model can then read too"
    if grant == CONTAINERS:
        return "run containers, on a Docker engine inside the sandbox"
    home = session.place.home
    if grant.kind == "socket":
        programs = ", ".join(dict.fromkeys(programs_on(grant.target))) or "the program there"
        return f"use the socket {tilde(grant.target, home)}, to do whatever {programs} lets you do"
    verb = "read" if grant.kind == "read" else "read, change and delete"
    if is_a_file(grant.target, grant.makes):
        return f"{verb} the file {tilde(grant.target, home)}"
    wide = " (YOUR WHOLE HOME FOLDER)" if inside(home, grant.target) else ""
    return f"{verb} everything in {tilde(grant.target, home)}{wide}"


def apply(session: Session, grant: Grant, save: bool) -> str:
    """Act on a yes. The rules and the disk are checked again: a prompt can wait for hours."""
    if grant.kind in PATH_KINDS and real_path(grant.target) != grant.target:
        raise PinfoldError(printable(f"nothing was opened: {grant.target} has become a link."))
    check(session, grant)
    if save:
        if (file := session.place.local_settings) in session.settings().kept_files:
            raise SettingsError(file, "nothing was opened or saved, since it is empty or broken")
        save_grant(session.place, grant, session.settings().network)
    session.grant(grant)
    WaitingList(session.place).settle(Wish.for_grant(grant, session.place.home).id)
    limit = {"readOnly": True} if grant.read_only else {}
    session.audit.record("grant", grant=grant.kind, target=grant.target, saved=save, **limit)
    return opened(session, grant, save, "the session")


def opened(session: Session, grant: Grant, save: bool, lasts_for: str) -> str:
    """Return the sentences that report a grant which has been made."""
    span = f"Saved in {session.place.local_settings}." if save else f"This lasts for {lasts_for}."
    return printable(f"pinfold: commands and tools may now {_opens(session, grant)}. {span}")


def _can_read(rules: NetworkRules, pattern: HostPattern) -> bool:
    found = rules.about(pattern.host, pattern.port or 443)
    opening = (rule.match for rule in found if rule.effect == "allow" and not rule.unless)
    return any(each.access == "read" and not (each.paths or each.when) for each in opening)


def _port_standing(rules: NetworkRules, pattern: HostPattern, read_only: bool) -> Decision:
    decision = _host_standing(rules, pattern)
    narrow = decision.allowed and rules.narrowed_by(pattern.host, pattern.port or 443)
    if not narrow or (read_only and _can_read(rules, pattern)):
        return decision
    reason, origin = "it is open only for some requests", rules.lock or narrow
    return replace(decision, allowed=False, reason=reason, origin=origin, grantable=not rules.lock)


def _host_standing(rules: NetworkRules, pattern: HostPattern) -> Decision:
    if pattern.wild:
        # The allow list is left out: that one such host is open says nothing of the rest.
        sample = pattern.host.replace("*", "any")
        decision = replace(rules, allow=(), ask=()).decide(sample, pattern.port)
        return replace(decision, subject=str(pattern))
    if pattern.port is None:
        rules = replace(rules, allow=tuple(r for r in rules.allow if r.pattern.port is None))
    decision = rules.decide(pattern.host, pattern.port)
    if decision.grantable and as_address(pattern.host) and not is_loopback(pattern.host):
        return objection(rules, pattern.host, pattern.host, pattern.port or 80) or decision
    return decision


def _path_standing(session: Session, action: Literal["read", "write"], path: str) -> Decision:
    policy = session.policy()
    decision = judge_path(session, action, path)
    if decision.allowed and action == "write" and REMAPS and cannot_be_made(path, policy.files):
        reason = "it has to be made outside the sandbox"
        return replace(decision, allowed=False, reason=reason, origin=None, grantable=True)
    if decision.allowed or not decision.grantable:
        return decision
    shut = replace(decision, grantable=False, asks=False)
    if lock := policy.grant_locks.get(action):
        return replace(
            shut, origin=lock, fixes=(lock.way_out or "That setting rules out a grant.",)
        )
    if path == "/" or any(inside(path, folder) for folder in ("/proc", "/sys", "/dev")):
        return replace(shut, fixes=("No grant opens the root folder, /proc, /sys or /dev.",))
    effect = Effect.ALLOW_READ if action == "read" else Effect.ALLOW_WRITE
    opened = policy.files.extended([PathRule(effect, PathPattern(path), Origin(Scope.GRANT, path))])
    after = opened.read(path) if action == "read" else opened.write(path)
    if not after.allowed:
        return replace(shut, origin=after.origin, fixes=("A grant would not lift that rule.",))
    return decision
