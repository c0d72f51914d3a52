"""The certificate authority that lets the proxy pose as a host, and so read its HTTPS."""

from __future__ import annotations

import os
import ssl
import tempfile
from datetime import datetime, timedelta, timezone
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from sandbox_core.credentials.masking import Unmaskable
from sandbox_core.policy.hosts import as_address

Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey
_LIFETIME = timedelta(days=365)
_PEM = serialization.Encoding.PEM


class Authority:
    """Issues certificates for hosts. Its key stays in this process's memory.

    `chain` starts with the certificate of `key`.
    """

    def __init__(self, key: Key, chain: list[x509.Certificate]) -> None:
        self._key = key
        self._server_key = ec.generate_private_key(ec.SECP256R1())
        self.chain = chain

    @classmethod
    def generate(cls) -> Authority:
        key = ec.generate_private_key(ec.SECP256R1())
        name = _name(f"pinfold session {os.urandom(4).hex()}")
        certificate = (
            _draft(name, name, key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_key_usage(signs_certificates=True), critical=True)
            .sign(key, hashes.SHA256())
        )
        return cls(key, [certificate])

    @classmethod
    def load(cls, certificate_pem: bytes, key_pem: bytes) -> Authority:
        """Load an authority that the user supplies. Raises Unmaskable."""
        try:
            chain = x509.load_pem_x509_certificates(certificate_pem)
            key = serialization.load_pem_private_key(key_pem, password=None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise Unmaskable("they must be a PEM certificate and an unencrypted PEM key") from None
        if not isinstance(key, Key) or key.public_key() != chain[0].public_key():
            raise Unmaskable("the key is not the certificate's own RSA or elliptic-curve key")
        extensions = (extension.value for extension in chain[0].extensions)
        if not any(isinstance(e, x509.BasicConstraints) and e.ca for e in extensions):
            raise Unmaskable("the certificate is not that of a certificate authority")
        if chain[0].not_valid_after_utc < datetime.now(timezone.utc):
            raise Unmaskable("the certificate has expired")
        return cls(key, chain)

    def server_context(self, host: str, folder: Path, *, http2: bool = False) -> ssl.SSLContext:
        """Return a context for posing as `host`. The sandbox must not be able to write `folder`."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(protocols(http2))
        # `ssl` loads keys only from files. This one is encrypted with a password kept in memory.
        password = os.urandom(32).hex().encode()
        encryption = serialization.BestAvailableEncryption(password)
        key = self._server_key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, encryption)
        with tempfile.NamedTemporaryFile(dir=folder) as file:
            file.writelines(
                [key, *(c.public_bytes(_PEM) for c in (self._issue(host), *self.chain))]
            )
            file.flush()
            context.load_cert_chain(file.name, password=password)
        return context

    def _issue(self, host: str) -> x509.Certificate:
        address = as_address(host)
        name = x509.DNSName(host) if address is None else x509.IPAddress(address)
        return (
            _draft(_name("pinfold proxy"), self.chain[0].subject, self._server_key)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_key_usage(signs_certificates=False), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(self._identifier(), critical=False)
            .sign(self._key, hashes.SHA256())
        )

    def _identifier(self) -> x509.AuthorityKeyIdentifier:
        """Return the extension that names the issuer's key, on which Python 3.13 insists.

        It must repeat the identifier that the authority's certificate gives its own key.
        """
        for extension in self.chain[0].extensions:
            if isinstance(own := extension.value, x509.SubjectKeyIdentifier):
                return x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(own)
        return x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())


def protocols(http2: bool) -> list[str]:
    """The versions of HTTP to offer in a handshake, the preferred one first."""
    return ["h2", "http/1.1"] if http2 else ["http/1.1"]


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _draft(subject: x509.Name, issuer: x509.Name, key: Key) -> x509.CertificateBuilder:
    now = datetime.now(timezone.utc)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _key_usage(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
