"""The encodings in which clients and servers write one value: in URLs, JSON, HTML and base64."""

from __future__ import annotations

import html
import json
import re
from base64 import b64encode, urlsafe_b64encode
from binascii import hexlify
from collections.abc import Callable, Iterator
from urllib.parse import quote, quote_plus

from sandbox_core.credentials.replacer import Pair

Spelling = Callable[[bytes], bytes]
_MIN_BASE64 = 8  # a shorter run would turn up in downloads by chance


def in_url(value: bytes) -> bytes:
    return quote(value, safe="").encode()


def in_json(value: bytes) -> bytes:
    return json.dumps(value.decode())[1:-1].encode()


URL_SPELLINGS: tuple[Spelling, ...] = (
    bytes,
    in_url,
    lambda value: quote(value).encode(),
    lambda value: quote(value, safe="!*'()").encode(),  # JavaScript
    lambda value: quote_plus(value).encode(),
    lambda value: re.sub(rb"%..", lambda escape: escape[0].lower(), in_url(value)),  # curl
)
JSON_SPELLINGS: tuple[Spelling, ...] = (
    in_json,
    lambda value: json.dumps(value.decode(), ensure_ascii=False)[1:-1].encode(),
    lambda value: in_json(value).replace(b"/", b"\\/"),  # PHP
    lambda value: re.sub(rb"[&<>]", lambda c: b"\\u%04x" % ord(c[0]), in_json(value)),  # Go
)
_ECHO_SPELLINGS: tuple[Spelling, ...] = (
    *URL_SPELLINGS,
    *JSON_SPELLINGS,
    lambda value: in_url(in_url(value)),  # a URL inside a URL, as in a redirect to a login page
    lambda value: html.escape(value.decode()).encode(),
    lambda value: html.escape(value.decode(), quote=False).encode(),
    hexlify,
    lambda value: hexlify(value).upper(),
    b64encode,
)


def echoes(real: bytes, stand_in: bytes) -> Iterator[Pair]:
    """Yield each form in which a reply may hold `real`, with the same form of `stand_in`."""
    for spell in _ECHO_SPELLINGS:
        yield spell(real), spell(stand_in)
    for encode in (b64encode, urlsafe_b64encode):
        for offset in range(3):
            if len(run := _base64_run(encode, real, offset)) >= _MIN_BASE64:
                yield run, _base64_run(encode, stand_in, offset)


def _base64_run(encode: Spelling, value: bytes, offset: int) -> bytes:
    """Return the characters that depend on `value` alone, in a longer base64 text.

    Base64 encodes three bytes at a time, so they differ with the `offset` at which `value` starts.
    """
    first, last = -(-offset * 8 // 6), (offset + len(value)) * 8 // 6
    return encode(bytes(offset) + value)[first:last]
