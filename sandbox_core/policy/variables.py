"""Which environment variables a command may see."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from sandbox_core.policy.origin import Origin, Scope

SECRET_NAME = (
    r"(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|PASSCODE|CREDENTIAL)S?(?:_|$)"
    r"|(?:API|ACCESS|PRIV|PRIVATE|SECRET|SIGNING|LICENSE|MASTER|ENCRYPTION|AUTH)KEYS?(?:_|$)"
    r"|(?:^|_)(?:KEY|KEYS|PASS|PAT|AUTH|JWT|COOKIE|DSN|CREDS|MNEMONIC)$|_PWD?$"
    r"|(?:API|ACCESS|PRIVATE|SIGNING|LICENSE)_KEY|WEBHOOK(?:_?UR[LI])?$"
)
_SECRET_NAME = re.compile(SECRET_NAME, re.IGNORECASE)
_SECRET_VALUE = re.compile(
    r"://[^/\s:@]*:[^/\s@]+@|-----BEGIN [A-Z ]*PRIVATE KEY"
    r"|(?i:;\s?(password|pwd|accountkey|sharedaccesskey)=[^;\s])"
    r"|(?i:-D\S*proxypassword=\S)"  # Every JVM prints the options that it takes from a variable.
    r"|^https://(hooks\.slack\.com/services|discord\.com/api/webhooks)/."
    r"|^(gh[pousr]_|github_pat_|glpat-|sk-ant-|sk-proj-|xox[abpr]-|npm_)[\w-]{20}"
)
_CLAUDE_CODES = ("ANTHROPIC_", "CLAUDE_CODE_MESSAGING_", "CLAUDE_CODE_OAUTH_")
_LOOKS_SECRET = Origin(Scope.DEFAULT, "variables that look like tokens, keys or passwords")
_CLAUDES_OWN = Origin(Scope.DEFAULT, "Claude Code's own variables")


class VariableRule(NamedTuple):
    name: str  # may hold `*`
    origin: Origin


@dataclass(frozen=True)
class VariableRules:
    deny: tuple[VariableRule, ...] = ()
    # These bring back what a default hides, but not a denied name.
    allow: tuple[VariableRule, ...] = ()

    def hidden_by(self, name: str, value: str) -> Origin | None:
        for rule in self.deny:
            if fnmatchcase(name, rule.name):
                return rule.origin
        if self.listing(name):
            return None
        if is_claude_codes(name):
            return _CLAUDES_OWN
        return _LOOKS_SECRET if _looks_secret(name, value) else None

    def listing(self, name: str) -> Origin | None:
        return next((rule.origin for rule in self.allow if fnmatchcase(name, rule.name)), None)

    def visible(self, environ: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in environ.items() if not self.hidden_by(name, value)}


def is_claude_codes(name: str) -> bool:
    return name.startswith(_CLAUDE_CODES)


def secret_variables(env: object) -> set[str]:
    """Return the names in a settings file's `env` that hold a secret, by their look."""
    pairs = env.items() if isinstance(env, dict) else ()
    return {name for name, value in pairs if _looks_secret(name, str(value))}


def _looks_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name) or _SECRET_VALUE.search(value))
