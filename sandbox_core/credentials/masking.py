"""What masking hands to the rest of pinfold: the stand-ins to show, or an error."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from sandbox_core.policy.decision import Problem
from sandbox_core.policy.origin import Origin

JAVA_OPTIONS = "JAVA_TOOL_OPTIONS"
# Claude Code applies the deny rule that keeps such a file from its own reads to `cat FILE` too.
ABOUT_DOTENV = (
    "Programs can load it, but the file tools and a plain `cat` are refused. To see it, run "
    "`sh -c 'cat FILE'`. To add a variable, run `echo NAME=value >> FILE`."
)


@dataclass(frozen=True)
class Masking:
    """What a session must show to commands in place of the secrets."""

    variables: dict[str, str] = field(default_factory=dict)  # stand-ins, by name
    files: dict[str, str] = field(default_factory=dict)  # stand-in files, by the real path
    denied_variables: dict[str, Origin] = field(default_factory=dict)
    denied_files: dict[str, Origin] = field(default_factory=dict)
    trust: dict[str, str] = field(default_factory=dict)  # variables that name the CA, or a copy
    trust_stores: dict[str, str] = field(default_factory=dict)  # copies with the CA, by real path
    problems: tuple[Problem, ...] = ()
    fatal: tuple[Problem, ...] = ()  # no command may run while there is one
    unsendable: tuple[str, ...] = ()  # This advises on each password that cannot work masked.
    copies: dict[str, str] = field(default_factory=dict, repr=False)  # stand-ins, by real value
    dotenvs: tuple[str, ...] = ()  # These of `files` are dotenv files.
    editable: frozenset[str] = frozenset()  # A command's change to these of `files` can be held.
    # This system cannot show commands a stand-in for these of `files`, so they read the real one.
    tools_only: frozenset[str] = frozenset()
    hosts: dict[str, tuple[str, ...]] = field(default_factory=dict)  # where each file's keys go
    unbound: tuple[tuple[str, str], ...] = ()  # the file and name of each key that has no host

    def environment(self, visible: Mapping[str, str]) -> dict[str, str]:
        """Return a command's variables, given those that the policy lets it see."""
        result = {n: value for n, value in visible.items() if n not in self.denied_variables}
        for real, stand_in in self.copies.items():
            result = {name: value.replace(real, stand_in) for name, value in result.items()}
        trust = dict(self.trust)
        if JAVA_OPTIONS in trust and JAVA_OPTIONS in result:
            trust[JAVA_OPTIONS] = f"{result[JAVA_OPTIONS]} {trust[JAVA_OPTIONS]}"
        return {**result, **trust, **self.variables}


class Unmaskable(Exception):
    """An entry of the settings cannot be masked, so its variable or file is hidden instead."""

    def __init__(self, reason: str, fix: str = "") -> None:
        super().__init__(reason)
        self.fix = fix


class NoMatch(Unmaskable):
    """`extract` or `decode` found nothing, so `onExtractNoMatch` decides."""


class Withheld(Exception):
    """An HTTP message cannot be rewritten safely. The proxy reports it, and ends the connection."""

    def __init__(self, reason: str, *fixes: str) -> None:
        super().__init__(reason)
        self.fixes = fixes
