"""Finds the secrets in a file of NAME=value lines."""

from __future__ import annotations

import os
import re

from sandbox_core.policy.variables import SECRET_NAME, VariableRules

_FILE_NAME = re.compile(r"\.env(rc|\..*)?|.*\.env")
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export +)?(\w+) *= *["']?([^\s"'#].*)""", re.MULTILINE)
_SECRET_NAME = r"\w*?(?:" + re.sub(r"[$^]", r"\\b", SECRET_NAME) + ")"
# Quoted either way, or bare up to a comment. Under six characters, a value cannot be masked.
_VALUE = (
    r"""["']?((?<=")(?:[^"\\]|\\.){6,}|(?<=')[^']{6,}"""
    r"""|(?<!["'])[^\s"'#](?:\S|[ \t]+(?=[^\s#])){5,})"""
)


def is_dotenv(path: str) -> bool:
    return bool(_FILE_NAME.fullmatch(os.path.basename(path)))


def secret_names(text: str) -> list[str]:
    """Those that would be hidden as variables."""
    pairs = _ASSIGNMENT.findall(text.removeprefix("\ufeff"))
    return [*dict.fromkeys(name for name, value in pairs if VariableRules().hidden_by(name, value))]


def default_extract(text: str) -> str:
    """Covers the secrets in `text`, and any that is added later under a name in capitals."""
    others = (rf"{name}\b" for name in secret_names(text) if not re.match(_SECRET_NAME, name))
    names = "|".join((_SECRET_NAME, *others))
    return rf"(?:^\ufeff?|\n)[ \t#]*(?:export +)?(?={names})\w+[ \t]*=[ \t]*{_VALUE}"
