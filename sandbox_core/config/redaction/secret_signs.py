"""Tells a secret from a setting, by its name or by its shape."""

from __future__ import annotations

import re
from collections.abc import Callable
from urllib.parse import unquote

_SECRET_NAME = re.compile(
    r"token|secret|passw|passphrase|passcode|credential|authorization|bearer|cookie"
    r"|(api|access|private|signing|license|auth)_?keys?(_(?!id)|$)"
    r"|(^|_)(key|pat|pw|otp|jwt|dsn|creds|ident|login|sig|signature)\d*$"
    r"|(auth|pwd|(?<!by)pass|key)\d*$|(^|_)(pass|pwd?|psw)(_|$)|webhook"
)
_WORD_BREAK = re.compile(r"[^A-Za-z0-9]+|(?<=[a-z0-9])(?=[A-Z])")
_SWITCH = re.compile(r"true|false|yes|no|on|off|[01]|", re.IGNORECASE)
TOKEN_START = (
    r"\beyJ[\w-]{8,}\.|\bA[KS]IA[A-Z0-9]{16}"
    r"|\b(gh[pousr]_|github_pat_|gl[a-z]{2,4}-|sk-|xox[a-z]-|pypi-Ag|hf_|AKCp|cmVmdGtu)[\w-]{20}"
    r"|\bnpm_[A-Za-z0-9]{20}"
)
_SECRET_VALUE = re.compile(rf"PRIVATE KEY|\b(?i:bearer|basic) +[\w+/.~=-]{{8}}|{TOKEN_START}")
_REFERENCE = re.compile(r"\$\{(?:env\.)?([\w.-]+)(?:\?|:?-)?\}|\$([A-Z_][A-Z0-9_]*)")
# A URL's login runs to the last `@`. A password may hold `/` or a space, but a port is none.
_LOGIN = re.compile(
    r"(?<=//)(?:[^/\s:\[]*:(?!//|\d+(?:[/,|]|$))(?:(?!://).)*?@)?(?:[^/\s]*@)?(?<=@)"
)
_BARE_LOGIN = re.compile(r"(?<![^\s=])[^\s:/=]+:(?!//)\S*@(?=[\w.-]+:\d+\b|(?:[\w-]+\.)+[A-Za-z])")
_PATH_TOKEN = re.compile(r"(://[^/\s]+(?:/conda)?)/t/([^/\s]+)")  # as conda spells it
_URL_PATH = re.compile(r"(://[^/\s]+)(/[^\s,|]*)")
_LONG_SEGMENT = re.compile(r"(?<=/)[\w-]{16,}(?![^/])")
_PARAMETER = re.compile(r"(?<=[?&])([^=&?\s]+)=([^&\s]*)&?")
_OPTION = re.compile(
    r"""(?<![^\s,;"'])(?:(--[\w.-]+) +(?!-)|([\w.-]+) *= *|([\w-]+): +)("[^"]*"|'[^']*'|\S+)"""
)
_TOKEN_LIKE = re.compile(r"\b(?=\w*\d)(?=\w*[A-Za-z])\w{16,}")
_GIVEN_A_VALUE = re.compile(r"""(?<![\w.-])([\w.-]+)["']?(?: *[=:>] *| is )(?=[^\s<])""")
# Their keys are names that the user chose, such as a scope called `auth`.
_NAMING_TABLES = (
    "npmScopes", "npmRegistries", "scopes", "registries", "source", "repositories", "pypi",
    "profile", "custom_channels",
)  # fmt: skip
_CARGOS_PROVIDER = re.compile(r"cargo:(token|libsecret|macos-keychain|wincred)")
MAX_VALUE = 16 << 10  # room for a chain of certificates. A longer value goes unread


def names_providers(value: object) -> bool:
    """Whether it names only cargo's own credential providers, which a masked token needs."""
    values = value if isinstance(value, list) and value else [value]
    return all(isinstance(each, str) and _CARGOS_PROVIDER.fullmatch(each) for each in values)


class SecretFilter:
    """Judges one file's settings, and notes in `found` whether any held a secret.

    `is_set` says whether commands have a variable, even if only as a stand-in.
    """

    def __init__(self, secret_keys: str, is_set: Callable[[str], bool]) -> None:
        self._secret_keys, self._is_set = secret_keys, is_set
        self._referred_to: set[str] = set()  # A secret refers to these keys, as it can in Maven.
        self._copies: set[str] = set()
        self.found = False

    def is_secret(self, key: str) -> bool:
        if key in self._referred_to or (self._secret_keys and re.fullmatch(self._secret_keys, key)):
            return True
        name = key.rpartition(":")[2] if "/" in key or key.startswith("@") else key
        return bool(_SECRET_NAME.search(_WORD_BREAK.sub("_", name).lower()))

    def keeps_table(self, parent: str, key: str) -> bool:
        """Whether a list or a table under `key` may stay, with each of its values judged."""
        secret = self.text(key) != key or (parent not in _NAMING_TABLES and self.is_secret(key))
        self.found |= secret
        return not secret

    def value(self, key: str, value: str) -> str | None:
        """Return what may stay of a setting's value, or None if the whole setting must go."""
        if self.text(key) != key:
            return None
        if not self.is_secret(key) or _SWITCH.fullmatch(value):
            return self.text(value)
        if reference := _REFERENCE.fullmatch(value):
            self._referred_to.update(filter(None, [reference[1]]))
            # yarn and pnpm give up on a file that refers to a variable which is not set.
            return value if self._is_usable(value) else None
        self._note(value)
        return None

    def text(self, text: str) -> str | None:
        """Return `text` without the logins in its URLs and options, or None if it must all go."""
        if len(text) > MAX_VALUE:
            self.found = True
            return None
        text = _LOGIN.sub(self._login, text)
        text = _BARE_LOGIN.sub(self._login, text)
        text = _PATH_TOKEN.sub(lambda found: found[1] + self._note(found[2]), text)
        text = _URL_PATH.sub(lambda url: url[1] + _LONG_SEGMENT.sub(self._segment, url[2]), text)
        text = _PARAMETER.sub(self._option, text)
        text = _OPTION.sub(self._option, text) if not _SECRET_VALUE.search(text) else text
        if _SECRET_VALUE.search(text) or any(copy in text for copy in self._copies):
            self.found = True
            return None
        return text

    def comment(self, text: str) -> None:
        """Note whether a comment seems to hold a secret. No comment is ever shown."""
        for line in text.splitlines():
            named = any(map(self.is_secret, _GIVEN_A_VALUE.findall(line[:MAX_VALUE])))
            self.found |= self.text(line) != line or named or bool(_TOKEN_LIKE.search(line))

    def _login(self, found: re.Match[str]) -> str:
        user, colon, password = found[0][:-1].partition(":")
        over_ssh = not colon and found.string.endswith("ssh://", 0, found.start())
        if over_ssh or self._is_usable(password if colon else user):
            return found[0]
        return self._note(password if colon else user)

    def _segment(self, found: re.Match[str]) -> str:
        """Hide a part of a URL's path that changes case as often as a random token does.

        The URL stays: without it, a tool would take a private package's name from the public
        registry.
        """
        runs = re.findall(r"[a-z]+|[A-Z]+|\d+", word := found[0])
        is_random = word.lower() != word != word.upper() and 2 * len(runs) > len(word)
        return self._note(word) + "hidden" if is_random else word

    def _option(self, found: re.Match[str]) -> str:
        *_, name, value = (group for group in found.groups() if group is not None)
        if not self.is_secret(unquote(name)):
            inner = _OPTION.sub(self._option, value) if value.count("=") < 20 else ""
            return found[0].replace(value, inner) if value else found[0]
        # In a shell line, such as git's credential helper, quotes may stand around a variable.
        harmless = _SWITCH.fullmatch(value) or self._is_usable(value.strip("\"';"))
        return found[0] if harmless else self._note(value)

    def _is_usable(self, value: str) -> bool:
        reference = _REFERENCE.fullmatch(value)
        return reference is not None and self._is_set(reference[1] or reference[2])

    def _note(self, secret: str) -> str:
        """Remember a secret so that its copies go too, unless it is a plain word. Return ""."""
        self.found = True
        if len(secret) >= 12 and re.search(r"\d", secret) and not _REFERENCE.fullmatch(secret):
            self._copies.update((secret, unquote(secret)))
        return ""
