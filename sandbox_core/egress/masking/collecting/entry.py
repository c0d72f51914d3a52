"""Finds the secrets in one entry's text, and writes the text again with stand-ins."""

from __future__ import annotations

import re
from dataclasses import dataclass

from sandbox_core.egress.masking.collecting import jwt
from sandbox_core.egress.masking.collecting.extract import Span, find_spans
from sandbox_core.egress.masking.collecting.fakes import stand_in
from sandbox_core.egress.masking.refusal import NoMatch, Unmaskable
from sandbox_core.egress.masking.replacer import Replacer
from sandbox_core.egress.masking.secret import Secret
from sandbox_core.policy.masks import Mask

MIN_SECRET = 6
MAX_SECRET = 64 << 10
MAX_SECRETS = 100  # each one slows the search of every reply
REFERENCE = re.compile(r"\$\{(\w+)\??\}")  # no secret: the client looks the variable up


@dataclass(frozen=True)
class Masked:
    shown: str
    secrets: tuple[Secret, ...] = ()


def mask_text(mask: Mask, earlier: Masked, seed: bytes) -> Masked:
    """Mask what the earlier entries for the same source have left. Raises Unmaskable."""
    text = earlier.shown
    spans = [span for span in _spans(mask, text) if not REFERENCE.fullmatch(text, *span)]
    values = dict.fromkeys(text[start:end] for start, end in spans)
    if len(values) > MAX_SECRETS:
        raise Unmaskable(f"it holds over {MAX_SECRETS} secrets")
    known = {secret.stand_in.decode(): secret.real.decode() for secret in earlier.secrets}
    found: dict[str, str] = {}
    for number, value in enumerate(values, len(earlier.secrets)):
        if value in known:  # masked already: this entry only adds its hosts
            found[known[value]] = value
        elif any(value in other or other in value for other in known):
            raise Unmaskable("two entries mask parts of it that overlap", "Keep one of them.")
        else:
            own_seed = seed + ascii((mask.kind, mask.source, number)).encode()
            found = {**_stand_ins(mask, value, own_seed), **found}
    secrets = tuple(
        Secret(real.encode(), shown.encode(), mask.inject_hosts, mask.inject_body)
        for real, shown in found.items()
        if len(real) >= MIN_SECRET  # a short claim is hidden in its token, and not on its own
    )
    repeats = Replacer((s.real, s.stand_in) for s in secrets if mask.duplicates)
    pieces, done = [], 0
    for start, end in spans:
        value = text[start:end]
        shown = value if value in known else found[value]
        pieces += [repeats.replace(text[done:start].encode()).decode(), shown]
        done = end
    pieces.append(repeats.replace(text[done:].encode()).decode())
    return Masked("".join(pieces), (*earlier.secrets, *secrets))


def _stand_ins(mask: Mask, value: str, seed: bytes) -> dict[str, str]:
    if len(value) < MIN_SECRET:
        raise Unmaskable(f"a secret under {MIN_SECRET} characters is too like ordinary text")
    if len(value) > MAX_SECRET:
        fix = "Add `extract` to mask only the secret part."
        raise Unmaskable(f"a secret may hold at most {MAX_SECRET >> 10} KiB", fix)
    return jwt.mask_token(value, mask.claims, seed) if mask.jwt else {value: stand_in(value, seed)}


def _spans(mask: Mask, text: str) -> list[Span]:
    if mask.extract is not None:
        if not (spans := sorted(find_spans(mask.extract, text))):
            raise NoMatch("`extract` matches nothing in it")
        return _merged(spans)
    if mask.jwt and mask.kind == "file":
        if not (spans := [match.span() for match in jwt.TOKEN.finditer(text)]):
            raise NoMatch("it holds no JSON Web Token")
        return spans
    # The final newline is no part of the secret: `$(cat file)` drops it.
    return [(len(text) - len(text.lstrip()), len(text.rstrip()))] if text.strip() else []


def _merged(spans: list[Span]) -> list[Span]:
    """Groups inside a lookahead can overlap."""
    merged = spans[:1]
    for start, end in spans[1:]:
        if start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
