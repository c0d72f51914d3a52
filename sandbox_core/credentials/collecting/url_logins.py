"""Where a URL keeps its password, so that the rest can stay as it is."""

from __future__ import annotations

import re

from sandbox_core.credentials.collecting.extract import Span

_URL = re.compile(r"[A-Za-z][\w+.:-]{0,40}://\S+")
_HTTP = re.compile(r"(\w+\+)?(https?|wss?)://", re.IGNORECASE)
_LOGIN = re.compile(r"://([^/:]*):(?!\d+(?:[/,?]|$))((?:[^@]*@)(?:[^/?#]*@)?)")
_PARAMETER = re.compile(
    r"[?&;][\w.-]*?(?:password|passwd|pwd|pass|token|secret|key|sig|signature|auth)=([^&;]+)", re.I
)
_NO_PASSWORD = ("", "x", "X", "x-oauth-basic")  # the user's name is then the token


def is_url(text: str) -> bool:
    return bool(_URL.fullmatch(text))


def is_http(text: str, span: Span) -> bool:
    return bool(_HTTP.match(text, *span))


def passwords_in(text: str, span: Span) -> list[Span]:
    """Empty if `span` is no URL, or has no password: a webhook's secret is its path."""
    if not _URL.fullmatch(text, *span):
        return []
    found, (start, end) = [], span
    if login := _LOGIN.match(text, text.index("://", start), end):
        password = (login.start(2), login.end() - 1)
        found.append(login.span(1) if login[2][:-1] in _NO_PASSWORD and login[1] else password)
        start = login.end()
    elif re.match(r"[^/]*@", text[text.index("://", start) + 3 : end]):
        return []  # a lone name may be a token, as in a DSN
    found += (parameter.span(1) for parameter in _PARAMETER.finditer(text, start, end))
    return [(first, last) for first, last in found if first < last]
