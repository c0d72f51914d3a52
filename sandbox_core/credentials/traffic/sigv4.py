"""Signs an AWS request again: the client signed it with a stand-in for the secret key."""

from __future__ import annotations

import hashlib
import hmac
import posixpath
import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote_to_bytes

from sandbox_core.credentials.keyring import Permit
from sandbox_core.credentials.masking import Withheld
from sandbox_core.credentials.spellings import in_url
from sandbox_core.credentials.traffic import headers as fields
from sandbox_core.credentials.traffic.headers import Headers

ALGORITHM = b"AWS4-HMAC-SHA256"
PAYLOAD_HASH = b"x-amz-content-sha256"
_KEY_ID = re.compile(rb"AWS4-\S+ +Credential=([^/]+)/")
_AUTHORIZATION = re.compile(
    ALGORITHM
    + rb" +Credential=(?P<id>[^/]+)/(?P<scope>\d{8}/[^/]*/(?P<service>[^/]+)/aws4_request)"
    rb", *SignedHeaders=(?P<names>[^, ]+), *Signature=\w+"
)
_PRESIGNED_KEY_ID = re.compile(rb"[?&](?:X-Amz-Credential|AWSAccessKeyId)=([^/&]+)")
# These sign a path as it is sent. S3 Tables, S3 Vectors and S3 Files are not among them.
_OBJECT_STORES = (b"s3", b"s3-outposts", b"s3-object-lambda", b"s3express")
_UNSIGNABLE = {
    "presigned": "a presigned URL",
    "sigv4a": "a SigV4A request",
    "streaming": "an upload whose chunks are each signed",
}


class Passthrough(Exception):
    """The settings ask for this request to go out as the client signed it."""


@dataclass(frozen=True)
class Signer:
    key: bytes = field(repr=False)

    @classmethod
    def of(cls, target: bytes, headers: Headers, permit: Permit) -> Signer | None:
        """Return a signer if the request names a masked key.

        Raises Withheld or Passthrough.
        """
        authorization = fields.value(headers, b"authorization")
        signed = _KEY_ID.match(authorization)
        named = signed or _PRESIGNED_KEY_ID.search(unquote_to_bytes(target))
        if not named or named[1] not in permit.signing_keys:
            return None
        if not signed:
            kind = "presigned"
        elif not authorization.startswith(ALGORITHM):
            kind = "sigv4a"
        elif fields.value(headers, PAYLOAD_HASH).startswith(b"STREAMING-AWS4"):
            kind = "streaming"
        else:
            return cls(permit.signing_keys[named[1]].real)
        if kind in permit.sigv4_passthrough:
            raise Passthrough
        raise Withheld(
            f"{_UNSIGNABLE[kind]} cannot be signed again with the masked AWS key",
            f'To send it as it is, set sandbox.credentials.sigv4.{kind} to "passthrough".',
        )

    def sign(self, method: bytes, target: bytes, headers: Headers, body: bytes) -> Headers:
        """Return `headers` with a new signature.

        `body` is hashed only if no header has its hash.
        """
        old = _AUTHORIZATION.fullmatch(fields.value(headers, b"authorization"))
        moment = fields.value(headers, b"x-amz-date") or fields.value(headers, b"date")
        # Without the host in it, a signature would be good for hosts outside injectHosts too.
        if not old or not moment or b"host" not in old["names"].split(b";"):
            raise Withheld("its AWS signature is malformed, has no date or leaves out the host")
        path, _, query = target.partition(b"?")
        canonical = [
            method,
            path if old["service"] in _OBJECT_STORES else _canonical_path(path),
            _canonical_query(query),
            *(_canonical_header(headers, name) for name in old["names"].split(b";")),
            b"",
            old["names"],
            fields.value(headers, PAYLOAD_HASH) or _sha256(body),
        ]
        statement = b"\n".join([ALGORITHM, moment, old["scope"], _sha256(b"\n".join(canonical))])
        digest = b"AWS4" + self.key
        for part in (*old["scope"].split(b"/"), statement):
            digest = hmac.digest(digest, part, "sha256")
        new = old[0].rpartition(b"=")[0] + b"=" + digest.hex().encode()
        return fields.replaced(headers, b"Authorization", new)


def signs_header(headers: Headers, name: bytes) -> bool:
    signature = _AUTHORIZATION.fullmatch(fields.value(headers, b"authorization"))
    return signature is not None and name in signature["names"].split(b";")


def _sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


def _canonical_path(path: bytes) -> bytes:
    """Drop dot segments and encode the path a second time, as all but the object stores do."""
    normal = posixpath.normpath(b"/" + path.lstrip(b"/"))
    return quote(normal.rstrip(b"/") + b"/" if path.endswith(b"/") else normal).encode()


def _canonical_query(query: bytes) -> bytes:
    items = (item.replace(b"+", b" ").partition(b"=") for item in query.split(b"&") if item)
    pairs = [(in_url(unquote_to_bytes(k)), in_url(unquote_to_bytes(v))) for k, _, v in items]
    return b"&".join(b"=".join(pair) for pair in sorted(pairs))


def _canonical_header(headers: Headers, name: bytes) -> bytes:
    lines = (b" ".join(value.split()) for value in fields.values(headers, name))
    return name + b":" + b",".join(lines)
