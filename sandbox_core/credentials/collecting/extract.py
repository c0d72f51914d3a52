"""Runs an entry's `extract`, a JavaScript regular expression, at a bounded cost."""

from __future__ import annotations

import json
import re
import subprocess
import sys

from sandbox_core.credentials.masking import Unmaskable

Span = tuple[int, int]
MAX_MATCHES = 1000
MAX_SECONDS = 1
MAX_PATTERN = 1000  # The pattern is compiled in this process, where no timer runs.

_SPACE = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_NOT_SPACE = (
    r"\x00-\x08\x0e-\x1f!-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e"
    r"\u2030-\u205e\u2060-\u2fff\u3001-\ufefe\uff00-\U0010ffff"
)
_ESCAPE = r"\\(?:c[A-Za-z]|x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|.)"
_TOKEN = re.compile(
    rf"\\k<\w+>|{_ESCAPE}|\[(?:\\.|[^\]\\])*\]|\(\?(?:<[=!]|.)|\{{,|[.$]", re.DOTALL
)
_CLASS_TOKEN = re.compile(rf"{_ESCAPE}|[\[&~|]|(?<=\\[dDwWsS])-|-(?=\\[dDwWsS])", re.DOTALL)
_DIFFERENT = {
    ".": r"[^\n\r\u2028\u2029]",
    "$": r"\Z",
    "[]": "(?!)",
    "[^]": r"[\s\S]",
    "(?<": "(?P<",
    "{,": r"\{,",
    r"\s": f"[{_SPACE}]",
    r"\S": f"[^{_SPACE}]",
}
# `re` cannot be interrupted in a thread, and holds the interpreter lock, so it gets a process.
# The text travels on standard input. The timer counts processor time, and ends an orphan too.
_MATCHER = f"""
import itertools, json, re, signal, sys
signal.setitimer(signal.ITIMER_VIRTUAL, {MAX_SECONDS})
pattern, text = json.load(sys.stdin)
spans = (m.span(1) for m in re.finditer(pattern, text, re.ASCII) if m[1])
json.dump(list(itertools.islice(spans, {MAX_MATCHES + 1})), sys.stdout)
"""


def translate(pattern: str) -> str:
    """Return the Python spelling, for re.ASCII, of a JavaScript pattern without flags."""
    try:
        if len(pattern) > MAX_PATTERN:
            raise re.error(f"it is over {MAX_PATTERN} characters long")
        translated = _TOKEN.sub(lambda token: _translate_token(token[0]), pattern)
        groups = re.compile(translated, re.ASCII).groups
    except (re.error, RecursionError, OverflowError) as error:
        cause = error.msg if isinstance(error, re.error) else "it is too large"
        raise Unmaskable(f"`extract` is not a usable regular expression ({cause})") from None
    if not groups:
        raise Unmaskable("`extract` has no capture group", "Put ( ) around the secret part.")
    return translated


def find_spans(pattern: str, text: str) -> list[Span]:
    """Return the span of group 1 in each match. Raises Unmaskable."""
    job = json.dumps([translate(pattern), text]).encode()
    argv = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _MATCHER]
    try:
        matcher = subprocess.run(argv, input=job, capture_output=True, cwd="/", timeout=30)
        spans = [(start, end) for start, end in json.loads(matcher.stdout)]
    except OSError as error:
        raise Unmaskable(f"`extract` could not be run ({error.strerror})") from None
    except (subprocess.TimeoutExpired, ValueError):
        fix = "Simplify it: a repeat inside a repeat is the usual cause."
        raise Unmaskable(f"`extract` took over {MAX_SECONDS} second", fix) from None
    if len(spans) > MAX_MATCHES:
        raise Unmaskable(f"`extract` matches over {MAX_MATCHES} times")
    return spans


def _translate_token(token: str) -> str:
    if token in _DIFFERENT:
        return _DIFFERENT[token]
    if token.startswith("["):
        return "[" + _CLASS_TOKEN.sub(lambda item: _translate_member(item[0]), token[1:])
    if token.startswith(r"\k<"):
        return f"(?P={token[3:-1]})"
    if token.startswith("("):
        if token[2] not in ":=!<":
            raise re.error(f"JavaScript has no {token}")
        return token
    return token if token == r"\B" else _translate_escape(token)


def _translate_member(token: str) -> str:
    if len(token) == 1:
        return "\\" + token
    return {r"\s": _SPACE, r"\S": _NOT_SPACE}.get(token) or _translate_escape(token)


def _translate_escape(token: str) -> str:
    if len(token) == 3:  # \cJ
        return f"\\x{ord(token[2]) % 32:02x}"
    if len(token) > 2 or token[1] in "bdDwWfnrtv0123456789":
        return token
    return re.escape(token[1])  # JavaScript reads \A and \Z as letters
