"""Tells the keys of outside services from the rest of a dotenv file, which an app needs real."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from sandbox_core.credentials.collecting.entry import MIN_SECRET, is_http, passwords_in
from sandbox_core.credentials.envfiles.syntax import Statement
from sandbox_core.policy.network import is_loopback
from sandbox_core.policy.variables import VariableRules

AWS = ("*.amazonaws.com",)
# The shape of each provider's keys, and the hosts that take them. With no hosts, the user is asked.
PROVIDERS: dict[str, tuple[str, ...]] = {
    r"(?:gh[pousr]|github_pat)_\w{20,}": ("github.com", "api.github.com", "uploads.github.com"),
    r"glpat-[\w.-]{20,}": ("gitlab.com",),
    r"sk-ant-[\w-]{20,}": ("api.anthropic.com",),
    r"sk-or-v1-\w{20,}": ("openrouter.ai",),
    r"sk-(?:(?:proj|svcacct|admin)-[\w-]{20,}|\w{20}T3BlbkFJ\w{20})": ("api.openai.com",),
    r"[sr]k_(?:live|test)_5[A-Za-z0-9]{90,}": ("api.stripe.com", "files.stripe.com"),
    r"(?:xox[abeprs]|xapp)-[\w.-]{20,}": ("slack.com",),
    r"SG\.[\w-]{16,}\.[\w-]{16,}": ("api.sendgrid.com",),
    r"A[KS]IA[A-Z0-9]{16}\b": AWS,
    r"AIza[\w-]{35}": ("generativelanguage.googleapis.com", "maps.googleapis.com"),
    r"gsk_\w{40,}": ("api.groq.com",),
    r"xai-\w{40,}": ("api.x.ai",),
    r"r8_\w{30,}": ("api.replicate.com",),
    r"lin_api_\w{30,}": ("api.linear.app",),
    r"do[opr]_v1_\w{40,}": ("api.digitalocean.com",),
    # Several providers share the first two shapes, and the others' hosts are the user's choice.
    r"[sr]k_(?:live|test)_\w{16,}|sk-\w{32,}|(?:npm|hf)_[A-Za-z0-9]{30,}"
    r"|(?:pypi-Ag|dckr_pat_|hv[sb]\.)[\w-]{20,}": (),
}
_SHAPED = re.compile(rf"(?<![\w-])(?:{'|'.join(f'({shape})' for shape in PROVIDERS)})", re.ASCII)
_KEY_WORD = r"(?:TOKEN|API_?KEY|ACCESS_?KEY)"
_KEY_NAME = re.compile(_KEY_WORD + r"\Z", re.IGNORECASE)
# A key can also be named in a comment, in a quoted block, or after another value on its line.
_NAMED_INSIDE = re.compile(_KEY_WORD + r"""["']?[ \t]*[=:][ \t]*["']?([^\s"'`\\&;,]+)""", re.I)
# With these, a web framework signs or encrypts its own cookies and tokens.
_SIGNING_KEY = re.compile(
    r"SECRET(_KEY(_BASE)?)?|(DJANGO|FLASK|APP|(NEXT|BETTER_)?AUTH|PAYLOAD)_(SECRET(_KEY)?|KEYS?)"
    r"|(\w+_)?(JWT|SESSION|COOKIE|CSRF|SIGNING|ENCRYPTION)_(\w+_)?(SECRET|KEY)",
    re.IGNORECASE,
)
_URL = re.compile(r"""(?<![\w+.-])[A-Za-z][\w+.-]{0,40}://[^\s"'`]+""")
_HOST = re.compile(r"(\[[^\]]*\]|[^:/?#;,]*)(?::(\d{1,5})\b)?")
_LOCAL_SUFFIXES = (".localhost", ".local", ".docker.internal", ".containers.internal")
_DEFAULT_VALUE = re.compile(r"\$\{\w+:?[-=]([^}]*)\}")
_REFERENCE = re.compile(r"\$\{\w+\}|\$[A-Z_][A-Z0-9_]*|\$\(.*|op://.*")
# Templates and test fixtures hold these. Masking them would only make the files harder to edit.
_PLACEHOLDER = re.compile(
    r"<.*>|[a-z]{1,15}|\d{1,11}|(?i:[a-z_ -]{0,20}?(?<![a-z])"
    r"(?:your|example|change[_-]?me|replace|dummy|fake|placeholder|test|x{4})"
    r"[a-z_. -]{0,60}\d{0,3})"
)


class KeySpan(NamedTuple):
    """The place of one key in a statement's text, and the hosts that are known to take it."""

    span: tuple[int, int]
    hosts: tuple[str, ...] = ()
    is_sendable: bool = True  # A database's password is not, since the proxy reads only HTTP.


def keys_in(statement: Statement) -> list[KeySpan]:
    """Return the statement's keys in order. Of two that overlap, the first found counts."""
    taken, keys = bytearray(len(statement.text)), []
    for key in _found(statement):
        start, end = key.span
        if 1 not in taken[start:end] and not _REFERENCE.fullmatch(statement.text, start, end):
            taken[start:end] = b"\1" * (end - start)
            keys.append(key)
    return sorted(keys)


def is_named_as_a_key(name: str) -> bool:
    """Whether the name is one that services give their keys, unlike SECRET_KEY or DB_PASSWORD."""
    return bool(_KEY_NAME.search(name))


def has_a_providers_key(value: str) -> bool:
    return bool(_SHAPED.search(value))


def opens_something_outside(statement: Statement) -> bool:
    """Whether it holds a secret, other than a template's, a signing key or a local URL's."""
    name, value = statement.name, statement.text[slice(*statement.unquoted)]
    if keys_in(statement):
        return True
    is_idle = not value or _PLACEHOLDER.fullmatch(value) or _REFERENCE.fullmatch(value)
    if (
        statement.is_comment
        or is_idle
        or _SIGNING_KEY.fullmatch(name)
        or (_URL.match(value) and _is_local(_host_of(value)[0]))
    ):
        return False
    return bool(VariableRules().hidden_by(name, value))


def may_hold_a_key(line: str) -> bool:
    """Whether a line that cannot be read shows any sign of a key. UTF-16 has NULs in between."""
    return bool(keys_in(Statement(line.replace("\0", ""))))


def web_hosts(text: str) -> Iterator[str]:
    """Yield the other hosts that the HTTP URLs in `text` name, each with its port."""
    for url in _URL.finditer(text):
        host, port = _host_of(url[0])
        if is_http(text, url.span()) and not _is_local(host):
            yield f"{host}:{port or 443}"


def _found(statement: Statement) -> Iterator[KeySpan]:
    text, (start, end) = statement.text, statement.unquoted
    if _KEY_NAME.search(statement.name):
        if default := _DEFAULT_VALUE.fullmatch(text, start, end):
            start, end = default.span(1)
        shaped = _SHAPED.search(text, start, end)
        if shaped or _is_worth_masking(text[start:end]):
            yield KeySpan((start, end), _hosts(shaped, statement.name) if shaped else ())
    for shaped in _SHAPED.finditer(text):
        yield KeySpan(shaped.span(), _hosts(shaped, statement.name))
    for url in _URL.finditer(text):
        host, port = _host_of(url[0])
        if not _is_local(host):
            on_the_web = is_http(text, url.span())
            hosts = (f"{host}:{port or 443}",) if on_the_web else ()
            for span in passwords_in(text, url.span()):
                if not _is_template(text[slice(*span)]):
                    yield KeySpan(span, hosts, on_the_web)
    for named in _NAMED_INSIDE.finditer(text, statement.span[0]):
        if _is_worth_masking(named[1]):
            yield KeySpan(named.span(1))


def _hosts(shaped: re.Match[str], name: str) -> tuple[str, ...]:
    assert shaped.lastindex, "each shape is a group"
    hosts = [*PROVIDERS.values()][shaped.lastindex - 1]
    # Stripe's older keys have a shape that others use too, so there the name has to say it.
    if shaped[0].startswith(("sk_", "rk_")) and "STRIPE" in name.upper():
        return next(each for each in PROVIDERS.values() if "api.stripe.com" in each)
    return hosts


def _is_worth_masking(value: str) -> bool:
    return len(value) >= MIN_SECRET and not _PLACEHOLDER.fullmatch(value)


def _is_template(password: str) -> bool:
    is_word = password.lower() in ("password", "pass", "changeme")
    return is_word or password[0] + password[-1] in ("<>", "[]")


def _host_of(url: str) -> tuple[str, str | None]:
    rest = url.partition("://")[2]
    # A password may hold any character, so a login is taken to run to the last `@` before a query.
    login, at, after = rest.partition("?")[0].rpartition("@")
    has_login = at and not re.match(r"[^:@]*(:\d+)?/", login)
    found = _HOST.match(after if has_login else rest)
    assert found, "the pattern matches any text"
    return found[1].lower(), found[2]


def _is_local(host: str) -> bool:
    """Whether it is this machine, or a container: a name without a dot is a compose service."""
    bare = host.strip("[]")
    is_one_word = not re.search(r"[.:]", bare)
    return is_one_word or is_loopback(bare) or bare.endswith(_LOCAL_SUFFIXES)
