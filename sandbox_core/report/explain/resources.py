"""Whether commands get a variable, a Unix socket or containers, and what would open each."""

from __future__ import annotations

import os
import stat
import sys
from dataclasses import replace

from sandbox_core.fs import disk
from sandbox_core.fs.links import real_path
from sandbox_core.host.symptoms import DOCKER_OUTSIDE, SERVICES
from sandbox_core.host.ways_out import programs_on, service_at
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.grants import Grant, how_to_ask
from sandbox_core.policy.model import ListItem, Policy
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import inside, tilde
from sandbox_core.policy.variables import is_claude_codes

_CONTAINERS = "pinfold.containers"
_SOCKETS = "sandbox.network.allowUnixSockets"


def decide_variable(policy: Policy, name: str, value: str | None) -> Decision:
    """Judge a variable. `value` is None if it is not set here, though it may be in a session."""
    rules = policy.variables
    shut = Decision(False, "show", name, "it is unset for commands")
    for mask in policy.credentials.masks:
        if (mask.kind, mask.source) == ("variable", name):
            fix = "For the real value, ask the user to remove that entry first."
            return replace(shut, reason="it is masked", origin=mask.origin, fixes=(fix,))
    rule = rules.hidden_by(name, value or "")
    if not rule and (listed := rules.listing(name)):
        return Decision(True, "show", name, "it is on the allow list", listed)
    if not rule and value is not None:
        return Decision(True, "show", name, "it does not look like a secret")
    if rule and rule.scope is not Scope.DEFAULT:
        return replace(shut, origin=rule, fixes=(rule.how_to_lift,))
    if is_claude_codes(name):
        fix = "No grant opens it, since commands could act as Claude Code with it."
        return replace(shut, origin=rule, fixes=(fix,))
    if lock := policy.grant_locks.get("variable"):
        return _locked(shut, lock, "pinfold.allowVariables")
    fix = f"To allow it, run: {how_to_ask('variable', name)}"
    return replace(shut, origin=rule, fixes=(fix,), grantable=True)


def decide_socket(policy: Policy, path: str) -> Decision:
    """Judge a connection to the socket at an absolute path."""
    real, files = real_path(path), policy.files
    shown = tilde(path, files.home)
    for entry in policy.unix_sockets:
        if inside(real, entry.value) and not socket_hider(files, entry):
            return Decision(True, "connect to", shown, "it is on the allow list", entry.origin)
    if policy.all_unix_sockets:
        return Decision(True, "connect to", shown, "all Unix sockets are open")
    shut = Decision(False, "connect to", shown, "the host's Unix sockets are shut")
    if service := service_at(path, real) or service_at(*programs_on(real)):
        reason = f"it is the socket of {service}, which would open the whole host"
        return replace(shut, reason=reason, fixes=(SERVICES[service].fix,))
    if rule := socket_hider(files, ListItem(real, Grant("socket", real).origin)):
        return replace(shut, reason="it is hidden", origin=rule, fixes=(rule.how_to_lift,))
    if lock := policy.grant_locks.get("socket"):
        return _locked(shut, lock, _SOCKETS)
    if disk.kind(real) != stat.S_IFSOCK:
        # What listens there cannot be told, and a folder would open every socket in it.
        fix = "Name one socket in it." if os.path.isdir(real) else "Start its service first."
        return replace(shut, reason="it is not a socket", fixes=(fix,))
    fixes = (
        f"To allow it, run: {how_to_ask('socket', path, files.home)}",
        f'To keep it, add "{shown}" to {_SOCKETS}.',
    )
    # The question names this rule, since a yes opens the socket in spite of it.
    hiders = (rule.origin for rule in files.hiders(files.matches(real)) if not rule.catch_all)
    return replace(shut, origin=next(hiders, None), fixes=fixes, grantable=True)


def decide_containers(policy: Policy) -> Decision:
    if policy.containers:
        return Decision(True, "run", "containers", "they are on", policy.origins.get(_CONTAINERS))
    shut = Decision(False, "run", "containers", "they are off")
    if sys.platform != "linux":
        return replace(shut, reason="they need Linux", fixes=(DOCKER_OUTSIDE,))
    if lock := policy.grant_locks.get("containers"):
        return replace(shut, origin=lock, fixes=(lock.way_out or lock.how_to_lift,))
    return replace(shut, fixes=(SERVICES["Docker"].fix,), grantable=True)


def socket_hider(files: FileRules, socket: ListItem) -> Origin | None:
    """The rule that keeps a listed socket hidden, if there is one.

    The user may list an agent's socket inside a hidden credential store. A repository may not.
    """
    lister = socket.origin.scope
    hiders = files.hiders(files.matches(socket.value))
    for origin in (rule.origin for rule in hiders if not rule.catch_all):
        outranks = origin.scope is Scope.MANAGED and lister is not Scope.MANAGED
        if (
            origin.scope is Scope.BUILTIN
            or outranks
            or (origin.scope.trusted and not lister.trusted)
        ):
            return origin
    return None


def _locked(shut: Decision, lock: Origin, key: str) -> Decision:
    fix = f"That setting rules out a grant. The user can add it to {key} in their user settings."
    return replace(shut, origin=lock, fixes=(lock.way_out or fix,))
