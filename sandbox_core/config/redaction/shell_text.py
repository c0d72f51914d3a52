"""Takes the secrets out of shell functions and aliases, and leaves their syntax as it is."""

from __future__ import annotations

import re
from collections.abc import Iterable

from sandbox_core.config.redaction.secret_signs import TOKEN_START
from sandbox_core.policy.variables import SECRET_NAME

HIDDEN = "hidden-by-pinfold"
_MIN_COPY = 8  # A shorter value could be any word.
# The text may itself be quoted, so a quote may be written as \' or as '\''.
_QUOTE = r"""(?:"|'\\''|\\?')"""
_WORD = r"""[^\s'"\\$`;&|()<>{}]+"""
_VALUE = rf"""(?:{_QUOTE}(?P<quoted>[^\n'"\\$`]+)(?={_QUOTE})|{_QUOTE}?(?P<bare>{_WORD}))"""
_LINE = r"(?:(?!\\n)[^\n;|&]){0,300}?"
_GIVEN_BY_NAME = re.compile(
    rf"""(?<![\w-])(?:(?P<name>[\w-]+)(?:=|\\?"?: ?)|(?P<option>--[\w-]+) ){_VALUE}"""
)
_LOWER_CASE_SECRET = re.compile(r"(token|secret|passw(or)?d|pass(phrase)?|(api|access).?key)$")
_GIVEN_BY_PLACE = tuple(
    map(
        re.compile,
        (
            rf"(?i:\b(?:bearer|basic|authorization: token)) +(?P<bare>(?=\S{{8}}){_WORD})",
            rf"""://[^/\s:@'"]*:(?P<bare>{_WORD})(?=@)""",
            rf"\bcurl\b{_LINE} (?:-[A-Za-z]*u|--user) ?{_QUOTE}?[^\s:]{{0,100}}:(?P<bare>{_WORD})",
            rf"\b(?:mysql|mariadb)[\w-]{{0,20}}{_LINE} -p{_VALUE}",
            rf"(?:\bsshpass|\bmongo|\bdocker login){_LINE} -p ?{_VALUE}",
            rf"\bredis-cli{_LINE} -a {_VALUE}",
            r"://(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/(?P<bare>[\w/-]+)",
            r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?P<bare>(?:[\w\s+/=]|\\n)+)",
            rf"(?P<bare>(?:{TOKEN_START})[\w.-]*)",
        ),
    )
)


def without_secrets(text: str, secrets: Iterable[str] = ()) -> str:
    """Replace each literal that a name, a place or a shape gives away, and each of `secrets`."""
    for secret in secrets:
        if len(secret) >= _MIN_COPY and re.fullmatch(_WORD, secret) and secret[0] not in "/~":
            text = text.replace(secret, HIDDEN)
    for pattern in _GIVEN_BY_PLACE:
        text = pattern.sub(_hidden, text)
    return _by_name(text)


def _by_name(text: str) -> str:
    """A harmless name's value is searched too, since that of an alias is a whole command."""
    pieces, done, at = list[str](), 0, 0
    while found := _GIVEN_BY_NAME.search(text, at):
        group = found.lastgroup or "bare"
        at = found.start(group)
        if _is_secret(found["name"] or found["option"], found[group]):
            pieces += (text[done:at], HIDDEN)
            done = at = found.end(group)
    return "".join(pieces) + text[done:]


def _is_secret(name: str, value: str) -> bool:
    """Shell code has many a `key` and `auth` of its own, so in lower case fewer names count."""
    if len(value) < 4 or value[0] in "/~-" or value in ("true", "false"):
        return False
    return bool(re.search(SECRET_NAME, name) or _LOWER_CASE_SECRET.search(name.lower()))


def _hidden(found: re.Match[str]) -> str:
    return found.string[found.start() : found.start(found.lastgroup or 0)] + HIDDEN
