"""Stand-ins for JSON Web Tokens, which clients decode before they send them."""

from __future__ import annotations

import json
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Any

from sandbox_core.credentials.collecting.stand_ins import stand_in
from sandbox_core.credentials.refusal import NoMatch

TOKEN = re.compile(r"(?<![\w-])eyJ[\w-]+\.[\w-]+\.[\w-]*", re.ASCII)
_TIMES = ("exp", "iat", "nbf")  # a client renews its token by these


def mask_token(token: str, claims: tuple[str, ...], seed: bytes) -> dict[str, str]:
    """Stand-ins by real value: for the token, its signature and the named claims.

    With no claim named, only the times are left of the payload. Raises NoMatch.
    """
    if not TOKEN.fullmatch(token):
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
    # Anyone who has the rest of the token lacks only this.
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
