"""Makes up values that have the shape of a secret and nothing else of it."""

from __future__ import annotations

import hashlib
import re
from string import ascii_lowercase, ascii_uppercase, digits

MIN_SHAPED = 12  # a shorter stand-in could turn up in a request by chance
_UNSHAPED = "x" * 16
_PUBLIC_PREFIX = re.compile(
    r"(Bearer |Basic |token )?"
    r"(gh[pousr]_|github_pat_|gl[a-z]{2,4}-|npm_|pypi-|hf_|xox[a-z]-|xapp-|AIza|A[KS]IA|SG\."
    r"|sk-ant-[a-z]+\d\d-|sk-proj-|sk-|[sr]k_(live|test)_|whsec_|do[opr]_v1_|hv[sb]\.|dckr_pat_"
    r"|ya29\.|eyJ|[a-z][a-z0-9+]{1,15}://)?"
)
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


def stand_in(real: str, seed: bytes) -> str:
    """A value with the length, well-known prefix, separators and alphabet of `real`.

    The rest comes from `seed` alone, so a stand-in cannot confirm a guess at the secret.
    """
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
