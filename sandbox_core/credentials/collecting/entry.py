"""Finds the secrets in one entry's text, and writes the text again with stand-ins."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from urllib.parse import unquote

from sandbox_core.credentials.collecting import dotenv
from sandbox_core.credentials.collecting.extract import Span, find_spans
from sandbox_core.credentials.collecting.stand_ins import JWT, MIN_SHAPED, mask_token, stand_in
from sandbox_core.credentials.keyring import Secret
from sandbox_core.credentials.masking import NoMatch, Unmaskable
from sandbox_core.credentials.replacer import Replacer
from sandbox_core.policy.masks import Mask

MIN_SECRET = 6
MAX_SECRET = 64 << 10
MAX_SECRETS = 100  # each one slows the search of every reply
# `${NAME}` is no secret: the client looks that variable up itself.
REFERENCE = re.compile(r"\$\{(\w+)\??\}")
Rewrite = Callable[[str], str]

_URL = re.compile(r"[A-Za-z][\w+.:-]{0,40}://\S+")
_HTTP = re.compile(r"(\w+\+)?(https?|wss?)://", re.IGNORECASE)
_LOGIN = re.compile(r"://([^/:]*):(?!\d+(?:[/,?]|$))((?:[^@]*@)(?:[^/?#]*@)?)")
_PARAMETER = re.compile(
    r"[?&;][\w.-]*?(?:password|passwd|pwd|pass|token|secret|key|sig|signature|auth)=([^&;]+)", re.I
)
# With one of these as the password, the user's name is the token.
_NO_PASSWORD = ("", "x", "X", "x-oauth-basic")


@dataclass(frozen=True)
class Masked:
    """A variable's or a file's text as commands see it, and the secrets taken out of it."""

    shown: str
    secrets: tuple[Secret, ...] = ()


def mask_text(mask: Mask, earlier: Masked, seed: bytes) -> Masked:
    """Mask what the earlier entries for the same source have left. Raises Unmaskable."""
    text = earlier.shown
    # First find what to replace. Of a URL with a password, that is the password alone.
    named = {span: [] if mask.jwt else passwords_in(text, span) for span in _spans(mask, text)}
    parts = (part for span, passwords in named.items() for part in passwords or [span])
    spans = [span for span in parts if not REFERENCE.fullmatch(text, *span)]
    in_urls = {text[start:end] for passwords in named.values() for start, end in passwords}
    alone = {text[start:end] for (start, end), passwords in named.items() if not passwords}
    only_in_urls = in_urls - alone
    values = dict.fromkeys(text[start:end] for start, end in spans)
    if len(values) > MAX_SECRETS:
        raise Unmaskable(f"it holds over {MAX_SECRETS} secrets")
    # Then give each value a stand-in.
    known = {secret.stand_in.decode(): secret.real.decode() for secret in earlier.secrets}
    found: dict[str, str] = {}
    for number, value in enumerate(values, len(earlier.secrets)):
        if value in known:  # An earlier entry masked it, so this one only adds its hosts.
            found[known[value]] = value
        elif any(value in other or other in value for other in known):
            raise Unmaskable("two entries mask parts of it that overlap", "Keep one of them.")
        else:
            own_seed = seed + ascii((mask.kind, mask.source, number)).encode()
            if value in only_in_urls and len(value) < MIN_SECRET:
                found[value] = stand_in(value, own_seed)
            else:
                found = {**_stand_ins(mask, value, own_seed), **found}
    # A client decodes a URL's password before it sends it.
    sent = {real: unquote(real) if real in only_in_urls else real for real in found}
    # A database's password never passes the proxy. If it is short it may be an ordinary word, which
    # must not be replaced in replies.
    on_the_web = {text[a:b] for url, parts in named.items() if is_http(text, url) for a, b in parts}
    words = {real for real in only_in_urls - on_the_web if len(real) < MIN_SHAPED}
    secrets = tuple(
        Secret(
            sent[real].encode(), shown.encode(), mask.inject_hosts, mask.inject_body, mask.source
        )
        for real, shown in found.items()
        # Such a value is replaced in this text alone, and the proxy never hears of it.
        if len(real) >= MIN_SECRET and real not in words
    )
    copies = {each: found[r] for r in found for each in (r, sent[r]) if mask.duplicates}
    # Last, write the text again. maskDuplicates also replaces copies of a value, but not those of a
    # short password in a URL: "postgres" is also a scheme, a user and a database.
    in_a_url = _replacer({r: s for r, s in copies.items() if len(r) >= MIN_SHAPED})
    elsewhere = _replacer({r: s for r, s in copies.items() if len(r) >= MIN_SHAPED or r in alone})
    shown = {**found, **{masked: masked for masked in known}}
    zones: dict[Span, Rewrite] = {span: in_a_url for span, parts in named.items() if parts}
    zones |= dict.fromkeys(dotenv.left_real(mask.extract or "", text), str)
    pieces, done = [], 0
    for start, end in spans:
        pieces += [_between(text, (done, start), zones, elsewhere), shown[text[start:end]]]
        done = end
    pieces.append(_between(text, (done, len(text)), zones, elsewhere))
    return Masked("".join(pieces), (*earlier.secrets, *secrets))


def _between(text: str, gap: Span, zones: dict[Span, Rewrite], elsewhere: Rewrite) -> str:
    """Return the text between two secrets, with each part rewritten by its zone's function."""
    edges = {*gap, *(edge for zone in zones for edge in zone if gap[0] < edge < gap[1])}
    pieces = []
    for start, end in pairwise(sorted(edges)):
        around = (rewrite for zone, rewrite in zones.items() if zone[0] <= start < zone[1])
        pieces.append(next(around, elsewhere)(text[start:end]))
    return "".join(pieces)


def _replacer(stand_ins: dict[str, str]) -> Rewrite:
    replacer = Replacer((real.encode(), shown.encode()) for real, shown in stand_ins.items())
    return lambda text: replacer.replace(text.encode()).decode()


def _stand_ins(mask: Mask, value: str, seed: bytes) -> dict[str, str]:
    if len(value) < MIN_SECRET:
        raise Unmaskable(f"a secret under {MIN_SECRET} characters is too like ordinary text")
    if len(value) > MAX_SECRET:
        fix = "Add `extract` to mask only the secret part."
        raise Unmaskable(f"a secret may hold at most {MAX_SECRET >> 10} KiB", fix)
    return mask_token(value, mask.claims, seed) if mask.jwt else {value: stand_in(value, seed)}


def _spans(mask: Mask, text: str) -> list[Span]:
    if mask.extract is not None:
        if not (spans := sorted(find_spans(mask.extract, text))):
            raise NoMatch("`extract` matches nothing in it")
        return _merged(spans)
    if mask.jwt and mask.kind == "file":
        if not (spans := [match.span() for match in JWT.finditer(text)]):
            raise NoMatch("it holds no JSON Web Token")
        return spans
    # The final newline is no part of the secret: `$(cat file)` drops it.
    return [(len(text) - len(text.lstrip()), len(text.rstrip()))] if text.strip() else []


def _merged(spans: list[Span]) -> list[Span]:
    """Join the spans that overlap, as groups inside a lookahead can."""
    merged = spans[:1]
    for start, end in spans[1:]:
        if start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def is_url(text: str) -> bool:
    return bool(_URL.fullmatch(text))


def is_http(text: str, span: Span) -> bool:
    return bool(_HTTP.match(text, *span))


def passwords_in(text: str, span: Span) -> list[Span]:
    """Return the spans of the passwords and tokens in the URL at `span`.

    With none, the caller masks the whole span. That is right for a webhook, whose path is secret.
    """
    if not _URL.fullmatch(text, *span):
        return []
    found, (start, end) = [], span
    if login := _LOGIN.match(text, text.index("://", start), end):
        password = (login.start(2), login.end() - 1)
        found.append(login.span(1) if login[2][:-1] in _NO_PASSWORD and login[1] else password)
        start = login.end()
    elif re.match(r"[^/]*@", text[text.index("://", start) + 3 : end]):
        return []  # A name without a password may be a token, as in a Sentry DSN.
    found += (parameter.span(1) for parameter in _PARAMETER.finditer(text, start, end))
    return [(first, last) for first, last in found if first < last]
