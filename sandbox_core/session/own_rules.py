"""The path rules that a session adds to the settings' own."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from sandbox_core.egress.masking.masking import Masking
from sandbox_core.policy.files import Effect, PathRule
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import PathPattern

_SESSION = Origin(Scope.BUILTIN, "this session's own files")
_MASKED = Origin(Scope.BUILTIN, "masked credentials, of which commands see a stand-in")
_PRIVATE_TMP = Origin(Scope.DEFAULT, "the host's /tmp, since commands have a private one")
_WAYS_OUT = Origin(Scope.BUILTIN, "services that look up names or start Windows programs")
# Hidden even with allowAllUnixSockets.
_SERVICES = ("/run/WSL", "/run/nscd", "/var/run/nscd", "/run/systemd/resolve/io.systemd.Resolve")


def own_rules(
    policy: Policy, masking: Masking, public: Path, scratch: Path, shared_tmp: str
) -> tuple[PathRule, ...]:
    """The policy's rules too, since none of them may lock `scratch`."""
    spared = PathPattern(str(scratch))
    rules = [
        replace(rule, unless=(*rule.unless, spared))
        if rule.effect is Effect.DENY_WRITE and rule.pattern.depth(spared.base) is not None
        else rule
        for rule in policy.files.rules
    ]
    rules.append(PathRule(Effect.ALLOW_READ, PathPattern(str(public)), _SESSION))
    rules.append(PathRule(Effect.ALLOW_WRITE, spared, _SESSION))
    hidden = {
        **dict.fromkeys(_SERVICES, _WAYS_OUT),
        **dict.fromkeys(masking.files, _MASKED),
        **({shared_tmp: _PRIVATE_TMP} if policy.private_tmp else {}),
        **masking.denied_files,
    }
    for path, origin in hidden.items():
        rules.append(PathRule(Effect.DENY_READ, PathPattern(path), origin, evicts=False))
    return tuple(rules)
