"""Puts the real values in place of the stand-ins in one request."""

from __future__ import annotations

import binascii
import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator

import h11

from sandbox_core.credentials.keyring import Permit, Secret
from sandbox_core.credentials.masking import Withheld
from sandbox_core.credentials.replacer import Pair, Replacer, StreamReplacer
from sandbox_core.credentials.spellings import (
    JSON_SPELLINGS,
    URL_SPELLINGS,
    in_json,
    in_url,
)
from sandbox_core.credentials.traffic import grpc, sigv4
from sandbox_core.credentials.traffic import headers as fields
from sandbox_core.credentials.traffic.headers import Headers

MAX_HELD_BODY = 16 << 20
_BASIC = re.compile(rb"(basic +)([A-Za-z0-9+/]+=*)", re.IGNORECASE)


class RequestRewriter:
    """Swaps in the real values in a request's query and headers, and where allowed its body."""

    def __init__(self, permit: Permit) -> None:
        self._permit = permit
        self._signer: sigv4.Signer | None = None
        self._swapper: StreamReplacer | None = None
        self._head: tuple[bytes, bytes, Headers] | None = None
        self._body = bytearray()
        # These pairs turn an echo of this very request back into what the client sent. They are
        # tried before each secret's general forms.
        self.sent: list[Pair] = []
        self.used: set[str] = set()  # These are the names of the secrets that were swapped in.

    @property
    def holding(self) -> bool:
        return self._head is not None

    def finds_a_stand_in(self, request: h11.Request) -> bool:
        """Whether `head` would swap anything in the request's query or headers."""
        self._swapped_target(request.target)
        self._swapped_headers(request.headers.raw_items())
        return bool(self.sent)

    def head(self, method: bytes, target: bytes, headers: Headers) -> Iterator[h11.Event]:
        try:
            self._signer = sigv4.Signer.of(target, headers, self._permit)
        except sigv4.Passthrough:
            yield _request(method, target, headers)
            return
        target, headers = self._swapped_target(target), self._swapped_headers(headers)
        length = fields.body_length(headers)
        has_body = bool(length or fields.values(headers, b"transfer-encoding"))
        hold = False  # The head waits for the body if its signature or its length depends on it.
        if self._signer:
            keys = self._permit.signing_keys.values()
            self.used.update(key.name for key in keys if key.real == self._signer.key)
            hold = has_body and not fields.values(headers, sigv4.PAYLOAD_HASH)
        elif has_body and (swaps := self._body_swaps(headers)).pairs:
            self._swapper = StreamReplacer(swaps)
            if length and not swaps.keeps_length:
                # Many servers refuse a chunked request, so only a large one becomes that.
                hold = length <= MAX_HELD_BODY
                headers = headers if hold else fields.framed(headers, None)
        if not hold:
            yield self._signed(method, target, headers)
            return
        _check_size(length or 0)
        if not sigv4.signs_header(headers, b"expect"):
            headers = fields.without(headers, b"expect")
        self._head = method, target, headers

    def data(self, data: bytes, *, final: bool = False) -> Iterator[h11.Event]:
        if self._swapper:
            data = self._swapper.feed(data, final=final)
            for secret in (each for each in self._permit.secrets if each.in_bodies):
                if any(spell(secret.real) in data for spell in (bytes, in_url, in_json)):
                    self.used.add(secret.name)
        if self._head:
            self._body += data
            if self._signer:
                _check_size(len(self._body))
        elif data:
            yield h11.Data(data=data)

    def end(self, event: h11.EndOfMessage) -> Iterator[h11.Event]:
        yield from self.data(b"", final=True)
        if self._head:
            (method, target, headers), self._head = self._head, None
            if self._swapper:
                headers = fields.framed(headers, len(self._body))
            yield self._signed(method, target, headers)
            yield h11.Data(data=bytes(self._body))
            self._body.clear()
        yield event

    def _signed(self, method: bytes, target: bytes, headers: Headers) -> h11.Request:
        if self._signer:
            headers = self._signer.sign(method, target, headers, bytes(self._body))
        return _request(method, target, headers)

    def _swapped_target(self, target: bytes) -> bytes:
        path, mark, query = target.partition(b"?")
        if not query:
            return target
        self._note(query)
        return path + mark + _url_swaps(self._permit.secrets).replace(query)

    def _swapped_headers(self, headers: Headers) -> Headers:
        swaps = Replacer((secret.stand_in, secret.real) for secret in self._permit.secrets)
        return [
            (name, value if name.lower() == b"host" else self._swapped_value(swaps, value))
            for name, value in headers
        ]

    def _swapped_value(self, swaps: Replacer, value: bytes) -> bytes:
        """Swap the stand-ins in a header's value, also inside the base64 of a Basic login."""
        if (swapped := swaps.replace(value)) != value:
            self._note(value)
            return swapped
        if not (basic := _BASIC.fullmatch(value)):
            return value
        try:
            login = b64decode(basic[2] + b"==")
        except binascii.Error:
            return value
        if (swapped := swaps.replace(login)) == login:
            return value
        self.sent.append((b64encode(swapped), basic[2]))
        self._note(login)
        return basic[1] + b64encode(swapped)

    def _note(self, text: bytes) -> None:
        """Remember the stand-ins in `text`, so that an echo gets the one that the client used.

        Two entries may hold the same secret, each with a stand-in of its own.
        """
        for secret in self._permit.secrets:
            if secret.stand_in in text:
                self.sent += secret.echoes
                self.used.add(secret.name)

    def _body_swaps(self, headers: Headers) -> Replacer:
        codings = set(fields.tokens(headers, b"content-encoding")) - {b"identity"}
        encoded = codings or grpc.is_grpc(headers)  # A swap would spoil a message's lengths.
        secrets = [secret for secret in self._permit.secrets if secret.in_bodies and not encoded]
        media_type = fields.value(headers, b"content-type").partition(b";")[0].strip().lower()
        if media_type == b"application/x-www-form-urlencoded":
            return _url_swaps(secrets)
        if media_type.endswith(b"json"):
            return Replacer(
                (spell(s.stand_in), in_json(s.real)) for s in secrets for spell in JSON_SPELLINGS
            )
        return Replacer((secret.stand_in, secret.real) for secret in secrets)


def _url_swaps(secrets: Iterable[Secret]) -> Replacer:
    return Replacer((spell(s.stand_in), in_url(s.real)) for s in secrets for spell in URL_SPELLINGS)


def _check_size(length: int) -> None:
    if length > MAX_HELD_BODY:
        raise Withheld(
            f"a body over {MAX_HELD_BODY >> 20} MiB can be signed with the masked AWS key "
            "only if the request states its hash in X-Amz-Content-SHA256"
        )


def _request(method: bytes, target: bytes, headers: Headers) -> h11.Request:
    try:
        return h11.Request(method=method, target=target, headers=headers)
    except h11.LocalProtocolError:
        pass  # Its text quotes the header, so it must not even be the next error's context.
    raise Withheld("the request has no Host, or the masked value cannot be written in a header")
