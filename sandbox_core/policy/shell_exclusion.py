"""Whether `excludedCommands` takes a command line out of the sandbox."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from sandbox_core.policy.decision import Decision
from sandbox_core.policy.model import ListItem
from sandbox_core.policy.shell_syntax import (
    Words,
    every_command,
    is_assignment,
    plain_commands,
    variables_in,
)

# Outside the sandbox, any other variable may expand to a secret that the sandbox hides.
_HARMLESS_VARIABLES = frozenset({"HOME", "PWD", "UID", "USER"})
_HARMLESS_ASSIGNMENT = re.compile(
    r"(CI|FORCE_COLOR|LANG|LC_[A-Z]+|NO_COLOR|TERM|TZ)=[A-Za-z0-9_.-]*"
)
_WRAPPER = re.compile(
    r"(timeout [0-9.]+[smhd]?|time|nice( -n -?[0-9]+)?|nohup|command|stdbuf( -[ioe][0L])+) (?!-)"
)
_PROGRAM = re.compile(r"[A-Za-z0-9_@%+:,./~-]+")
# These change what a later word of the line means. pinfold itself could grant without asking.
_NEVER = frozenset(
    {".", "alias", "builtin", "cd", "chdir", "declare", "enable", "eval", "exec", "export", "hash"}
    | {"pinfold", "popd", "pushd", "readonly", "set", "source", "trap", "typeset", "unset"}
)


def rule_matches(rule: str, command: str) -> bool:
    """Match as Claude Code's Bash rules do: `*` is any text, and a final ` *` is optional."""
    rule = rule[:-2] + " *" if rule.endswith(":*") else rule
    if rule.endswith(" *") and command == rule[:-2]:
        return True
    first, *rest = rule.split("*")
    if not rest:
        return command == rule
    # This is no regular expression, in which each star would multiply a long line's cost.
    position = len(first)
    for piece in rest[:-1]:
        if (position := command.find(piece, position)) < 0:
            return False
        position += len(piece)
    return command.startswith(first) and command[position:].endswith(rest[-1])


def exclusion(line: str, rules: Sequence[ListItem]) -> Decision:
    """Decide whether the line runs outside the sandbox, which is what "allowed" means here."""
    stays = Decision(False, "run", line, "no entry of excludedCommands matches it")
    rules = _mentioned(line, rules)
    if not rules:
        return stays
    if (commands := plain_commands(line)) is None:
        reason = "a line with a substitution, a redirect, a group or a comment is never excluded"
        return replace(stays, reason=reason)
    matched = [_covering(words, rules) for words in commands]
    first = next(filter(None, matched), None)
    if first is None:
        return stays
    if None in matched:
        part = " ".join(commands[matched.index(None)])
        reason = f"every part of a line must be excluded, and `{part}` is not"
        return replace(stays, reason=reason, origin=first.origin)
    return Decision(True, "run", line, "every part of it is excluded", first.origin)


def near_miss(line: str, rules: Sequence[ListItem]) -> str | None:
    """Say why a line stayed in the sandbox, if a part of it is excluded."""
    named = _mentioned(line, rules)
    if not named or not any(_covering(words, named) for words in every_command(line) if words):
        return None
    decision = exclusion(line, rules)
    return None if decision.allowed else decision.reason


def _mentioned(line: str, rules: Sequence[ListItem]) -> list[ListItem]:
    """Return the rules whose first word is in the line. With none, the line needs no parse."""
    return [rule for rule in rules if re.split(r"[ *:]", rule.value)[0] in line]


def _covering(words: Words, rules: Sequence[ListItem]) -> ListItem | None:
    """Return the rule that excludes one command, behind harmless variables and wrappers."""
    if any(variables_in(word) - _HARMLESS_VARIABLES for word in words):
        return None
    while words and _HARMLESS_ASSIGNMENT.fullmatch(words[0]):
        words = words[1:]
    text = " ".join(words)
    while wrapper := _WRAPPER.match(text):
        text = text[wrapper.end() :]
    program = text.partition(" ")[0]
    if is_assignment(program) or not _PROGRAM.fullmatch(program):
        return None
    if program.rpartition("/")[2] in _NEVER:
        return None
    for rule in rules:
        if rule_matches(rule.value, text) and _names_the_path(rule.value, program):
            return rule
    return None


def _names_the_path(rule: str, program: str) -> bool:
    """Whether the rule spells out the program's folder, if it is run by its path.

    `docker*` must not match `docker/planted`, nor `bin/*` match `bin/../planted`.
    """
    if rule == "*" or "/" not in program:
        return True
    return rule.startswith(program.rpartition("/")[0] + "/")
