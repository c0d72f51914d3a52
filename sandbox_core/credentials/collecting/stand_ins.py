"""Makes up values that have the shape of a secret or a JSON Web Token, and nothing else of it."""

from __future__ import annotations

import hashlib
import json
import re
from base64 import b64decode, b64encode, urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from string import ascii_lowercase, ascii_uppercase, digits
from typing import Any

from sandbox_core.credentials.masking import NoMatch

MIN_SHAPED = 12  # a shorter stand-in could turn up in a request by chance
_UNSHAPED = "x" * 16
_PUBLIC_PREFIX = re.compile(
    r"(Bearer |Basic |token )?"
    r"(gh[pousr]_|github_pat_|gl[a-z]{2,4}-|npm_|pypi-|hf_|xox[a-z]-|xapp-|AIza|A[KS]IA|SG\."
    r"|sk-ant-[a-z]+\d\d-|sk-proj-|sk-or-v1-|sk-|[sr]k_(live|test)_|whsec_|do[opr]_v1_|hv[sb]\.|dckr_pat_"
    r"|gsk_|xai-|r8_|lin_api_|ya29\.|eyJ|[a-z][a-z0-9+]{1,15}://)?"
)
_LOGIN = re.compile(rb"[\w.@$+-]{2,}:[\s!-~]{6,}")
_SEPARATORS = "-_.:/+=|@ \r\n"
_ALPHABETS = (
    digits,
    digits + "abcdef",
    digits + "ABCDEF",
    ascii_uppercase + "234567",
    ascii_uppercase + digits,
    ascii_lowercase + digits,
    ascii_uppercase + ascii_lowercase + digits,
)

JWT = re.compile(r"(?<![\w-])eyJ[\w-]+\.[\w-]+\.[\w-]*", re.ASCII)
_TIMES = ("exp", "iat", "nbf")  # a client renews its token by these


def stand_in(real: str, seed: bytes) -> str:
    """Return a value with the length, well-known prefix, separators and alphabet of `real`.

    The rest comes from `seed` alone, so a stand-in cannot confirm a guess at the secret.
    """
    with suppress(ValueError):  # Docker decodes such a login, and refuses one without its colon.
        if _LOGIN.fullmatch(login := b64decode(real, validate=True)):
            letters, colon = stand_in("x" * len(login), seed), login.index(b":")
            return b64encode(f"{letters[:colon]}:{letters[colon + 1 :]}".encode()).decode()
    prefix = match[0] if (match := _PUBLIC_PREFIX.match(real)) else ""
    # One character per byte: a stand-in of the same length leaves Content-Length true.
    shape = real[len(prefix) :].encode().decode("latin-1")
    if sum(c not in _SEPARATORS for c in shape) < MIN_SHAPED:
        prefix, shape, alphabet = "", _UNSHAPED, _ALPHABETS[-1]
    else:
        used = set(shape) - set(_SEPARATORS)
        alphabet = next((a for a in _ALPHABETS if used <= set(a)), _ALPHABETS[-1])
    noise = hashlib.shake_256(seed).digest(len(shape))
    return prefix + "".join(
        c if c in _SEPARATORS else alphabet[n % len(alphabet)]
        for c, n in zip(shape, noise, strict=True)
    )


def mask_token(token: str, claims: tuple[str, ...], seed: bytes) -> dict[str, str]:
    """Return stand-ins, by real value, for a JSON Web Token, its signature and `claims`.

    Clients decode a token before they send it, so its stand-in is a token too. With no claim named,
    only the times are left of the payload. Raises NoMatch.
    """
    if not JWT.fullmatch(token):
        raise NoMatch("it is not a JSON Web Token")
    header, body, signature = token.split(".")
    _decode(header)
    payload = _decode(body)
    found: dict[str, str] = {}
    if not claims:
        times = {name: payload[name] for name in _TIMES if name in payload}
        payload = {"sub": stand_in("", seed + b"/sub"), **times}
    elif not any(name in payload for name in claims):
        raise NoMatch("the token has none of the claims in maskClaims")
    for name in filter(payload.__contains__, claims):
        value = payload[name] if isinstance(payload[name], str) else json.dumps(payload[name])
        payload[name] = found.setdefault(value, stand_in(value, seed + ascii(name).encode()))
    # The signature is a secret of its own: with it, the rest of a token can often be guessed.
    found[signature] = _encode(stand_in("x" * (len(signature) * 3 // 4), seed + b"/signature"))
    body = _encode(json.dumps(payload, separators=(",", ":")))
    return {**found, token: f"{header}.{body}.{found[signature]}"}


def _encode(text: str) -> str:
    return urlsafe_b64encode(text.encode()).decode().rstrip("=")


def _decode(part: str) -> dict[str, Any]:
    try:
        decoded = json.loads(urlsafe_b64decode(part + "=="))
        json.dumps(decoded, ensure_ascii=False).encode()  # half a surrogate pair is no text
    except (ValueError, RecursionError):
        decoded = None
    if not isinstance(decoded, dict):
        raise NoMatch("it is not a JSON Web Token")
    return decoded
