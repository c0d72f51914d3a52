"""Takes what looks like a secret out of text that is about to be stored."""

from __future__ import annotations

import re
from collections.abc import Mapping

from sandbox_core.policy.variables import VariableRules

REDACTED = "[redacted]"
MAX_TEXT = 2000
MIN_VALUE = 8  # a shorter one is too like ordinary text
_SCANNED = 4 * MAX_TEXT
_QUOTES = ("'\"'\"'", "'\\''")  # how a shell line spells ' between single quotes

_NAME = (
    r"(?:token|secret|pass(?:w(?:or)?d|phrase|code)|credential|mnemonic|(?<!by)pass(?==)"
    r"|(?:api|access|priv(?:ate)?|signing|license|master|encryption|auth)key"
    r"|[_-](?:key|pass|pwd?|psw|pat|auth|jwt|dsn|creds))"
)
_QUOTE = f"(?:{'|'.join(map(re.escape, _QUOTES))})"
# A quote with a space after it closes the name's own word, as in `grep "token=" file`. A command
# that works out the value is no secret, and the log has to show that it ran.
_VALUE = (
    rf"(?!\"?\$\()(?:{_QUOTE}(?! )[^']*{_QUOTE}?"
    r"""|"(?! )(?:[^"\\]|\\.)*"?"""
    rf"|\$?'(?! )(?:{_QUOTE}|[^'])*'?"
    r"""|(?:\\ |[^\s"'&;|])+)"""
)
_IS = r"[ \t]{0,40}(?:=>|[=:]=?)[ \t]{0,40}"  # This stands between a name and its value.
_NAME_SIGNS = "token secret pass cred key pw psw pat auth jwt dsn mnemonic"
# Group 1 stays; the rest of a match goes. Compiling one takes half a millisecond, so it waits for
# a text that holds one of its signs.
_PRIVATE_KEY = (
    "-----begin",
    # Code and searches name the first line too, and what follows that is no key.
    r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY(?=.{0,500}?(?:[A-Za-z0-9+/]{32}|-----END [A-Z ]*-----))"
    r".*?(?:-----END [A-Z ]*-----|\Z)",
)
# People leave a password's slashes unescaped. After a port, a slash begins the path.
_LOGIN = ("://", r"(://)(?:[^/\s\"']+|[\w.-]+:(?![\d$]|{)[^\s\"'@]{1,100})(?=@)")
# A header's value ends with its quote, or where the shell's next command begins.
_HEADER_VALUE = r"""(?:=\\"[^"]*"|(?! ?(?:&&|\|)|; (?![\w.-]+=))[^"'\n])+"""
_BEARER = ("bearer", r"(?i)(\bbearer\s)[\w.~+/=-]{8,}")
_PREFIXED = (
    "gh github_pat_ glpat- k_ k- xox npm_ hf_ pypi- aiza",
    r"()\b(?:gh[pousr]_|github_pat_|glpat-|[sr]k[_-]|xox[a-z]-|npm_|hf_|pypi-|AIza)[\w-]{16,}",
)
# A search ends where the next one would begin, or a word of many beginnings takes quadratic time.
_AWS_OR_JWT = r"A[KS]IA[A-Z0-9]{16}|eyJ(?:(?!-eyJ)[\w-]){8,}\.[\w.-]+"
_SHAPES = (
    _PRIVATE_KEY,
    _LOGIN,
    (
        "authorization cookie",
        rf"(?i)((?:authorization|cookie)[\"']?\s?[:=]\s?[\"']?){_HEADER_VALUE}",
    ),
    _BEARER,
    (_NAME_SIGNS, rf"(?i)({_NAME}[\w-]{{0,30}}\\?[\"']?{_IS}\s?\\?){_VALUE}"),
    (
        _NAME_SIGNS,
        rf"(?i)((?<![\w-])(?:--?[\w-]{{0,30}}?|\w{{1,30}}_\w{{0,30}}?){_NAME}\s+)(?!-){_VALUE}",
    ),
    (
        "? & --pass",
        rf"(?i)([?&](?:key|sig|signature|x-amz-signature|code|auth)=|--pass[= ]){_VALUE}",
    ),
    (
        "-u curl",
        rf"((?<!\S)(?:-[fsSkLv]{{0,6}}u|--user|--proxy-user)[= ]?)"
        rf"(?=[\"']?[^\s:]{{1,100}}:){_VALUE}",
    ),
    (
        "mysql mariadb sshpass login",
        rf"(\b(?:mysql\w{{0,9}}|mariadb|sshpass|login)\b[^\n;|&]{{0,200}}?\s-p\s?){_VALUE}",
    ),
    ("redis valkey", rf"(\b(?:redis|valkey)-cli\b[^\n;|&]{{0,200}}?\s-a\s){_VALUE}"),
    ("pass:", rf"(\spass:){_VALUE}"),  # This is how openssl takes one.
    _PREFIXED,
    ("", rf"()\b(?:{_AWS_OR_JWT}|[0-9a-fA-F]{{32,}})"),
)
# In source code, `token = read_token()` is no secret. So a value counts only if it is one quoted
# word, or a bare word with a digit in it.
_BARE = r"[\w+/=!#$%&*@^~?-]"
_LITERAL = (
    r"""(?:(?<=["'])(?!\$)[^\s"'<{]{6,200}(?=["'])"""
    rf"|(?![$&*])(?={_BARE}{{0,99}}\d){_BARE}{{8,}}(?![\w.(\[]))"
)
_SOURCE_SHAPES = (
    _PRIVATE_KEY,
    _LOGIN,
    _BEARER,
    _PREFIXED,
    (_NAME_SIGNS, rf"(?i)({_NAME}[\w-]{{0,30}}[\"']?\]?(?:: ?\w+)??{_IS}[\"']?){_LITERAL}"),
    ("basic", r"(?i)(authorization\W{1,8}basic )[\w+/=]{8,}"),
    ("akia asia eyj", rf"()\b(?:{_AWS_OR_JWT})"),
)
# A long word, or 40 characters of base64 such as an AWS secret key.
_RANDOM = r"(?<![\w/+.-])[A-Za-z0-9+][A-Za-z0-9/+]{39}(?![\w/+.-])|[A-Za-z0-9+_-]{24,}"


class HiddenValues:
    """The values of the variables that are hidden from commands, or were earlier in the session."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = dict(environ)
        self._rules: VariableRules | None = None
        self._values: list[str] = []
        self.follow(VariableRules())

    def follow(self, rules: VariableRules) -> None:
        if rules == self._rules:
            return
        hidden = (v.strip() for name, v in self._environ.items() if rules.hidden_by(name, v))
        values = {value for value in hidden if len(value) >= MIN_VALUE}
        quoted = {value.replace("'", quote) for value in values for quote in _QUOTES}
        # The longest first, since one may hold another.
        self._values = sorted({*self._values, *values, *quoted}, key=len, reverse=True)
        self._rules = rules

    def redact(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, REDACTED)
        return text


def scrub(text: str) -> str:
    """`text` without token-like parts, and no longer than MAX_TEXT and a mark.

    It errs towards removing: a commit's full hash goes too, since some tokens look the same.
    """
    kept = text[:_SCANNED]
    if len(text) > _SCANNED:  # a token cut in half would no longer be recognised
        kept = kept[: max(kept.rfind(" "), kept.rfind("\n"), 0)]
    kept = re.sub(_RANDOM, _unless_a_name, _without(_SHAPES, kept))
    if len(kept) > MAX_TEXT or len(text) > _SCANNED:
        return f"{kept[:MAX_TEXT]}[cut from {len(text)} characters]"
    return kept


def scrub_source(text: str) -> str:
    """A file's text without token-like parts. It takes less than `scrub`, to spare code."""
    return re.sub(_RANDOM, _if_random, _without(_SOURCE_SHAPES, text))


def _without(shapes: tuple[tuple[str, str], ...], text: str) -> str:
    folded = text.casefold()
    for signs, shape in shapes:
        if any(sign in folded for sign in signs.split(" ")):
            text = re.sub(shape, rf"\1{REDACTED}", text)
    return text


def _if_random(word: re.Match[str]) -> str:
    """A name such as `parseHttp2ResponseHeaders` changes case far less often than a token does."""
    runs = len(re.findall(r"[a-z]+|[A-Z]+|\d+", word[0]))
    is_mixed = word[0].lower() != word[0] != word[0].upper()
    return REDACTED if is_mixed and 5 * runs > 2 * len(word[0]) else word[0]


def _unless_a_name(word: re.Match[str]) -> str:
    mixed = all(re.search(kind, word[0]) for kind in ("[a-z]", "[A-Z]", "[0-9]"))
    return REDACTED if mixed or re.search(r"(?:[0-9]+[a-z]+){4}", word[0].lower()) else word[0]
