"""The authorities that the user trusts, and the files that add the session's own to them."""

from __future__ import annotations

import glob
import os
import re
import shutil
import ssl
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from sandbox_core.credentials.masking import JAVA_OPTIONS, Unmaskable
from sandbox_core.credentials.source import Writable, read_source
from sandbox_core.fs import atomic
from sandbox_core.fs.links import real_path
from sandbox_core.host.certificate_bundles import HOMEBREW_BUNDLES, SYSTEM_BUNDLES
from sandbox_core.host.git_sources import GitSources
from sandbox_core.log import logged

BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",  # OpenSSL, Python, Go, Ruby, uv
    "NIX_SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "HTTPLIB2_CA_CERTS",
    "AWS_CA_BUNDLE",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "NODE_EXTRA_CA_CERTS",
    "npm_config_cafile",  # With `cafile` in an npmrc, npm ignores NODE_EXTRA_CA_CERTS.
    "NPM_CONFIG_CAFILE",
    "DENO_CERT",
    "CARGO_HTTP_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)
JAVA_STORE = "java.p12"
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")

_FILES = (
    "~/.npmrc", "/etc/npmrc",
    "~/.config/pip/pip.conf", "~/.pip/pip.conf", "/etc/pip.conf",
    "~/Library/Application Support/pip/pip.conf",
    "~/.aws/config", "~/.cargo/config.toml",
)  # fmt: skip
_SETTING = re.compile(
    rb"(?im)^[ \t]*(?:cafile|sslcainfo|cert|ca_bundle|cainfo)[ \t]*=[ \t]*"
    rb"""["']?([~/][^\0\r\n"']*)"""
)


def read_certificates(path: str) -> list[x509.Certificate]:
    """Return a PEM file's certificates alone, so that a key in it never reaches a bundle."""
    try:
        _, content = read_source(os.path.abspath(path), lambda _: False)
    except (FileNotFoundError, Unmaskable):
        return []
    certificates = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some old roots have a serial number of 0
        for block in _CERTIFICATE.findall(content):
            with logged(ValueError):
                certificates.append(x509.load_pem_x509_certificate(block))
    return certificates


def users_authorities(environ: Mapping[str, str], writable: Writable) -> list[x509.Certificate]:
    """Return the system's authorities, and those that the user has given to any client."""
    paths = [ssl.get_default_verify_paths().openssl_cafile, *SYSTEM_BUNDLES]
    paths += (path for path in HOMEBREW_BUNDLES if not writable(real_path(path)))
    paths += (environ[name] for name in BUNDLE_VARIABLES if environ.get(name))
    paths += configured_bundles(environ, writable)
    for folder in filter(None, environ.get("SSL_CERT_DIR", "").split(":")):
        paths += glob.glob(os.path.join(glob.escape(folder), "*.[0-9]"))
    files = dict.fromkeys(map(real_path, paths))
    return [certificate for path in files for certificate in read_certificates(path)]


def as_pem(certificates: Iterable[x509.Certificate]) -> str:
    return b"".join(c.public_bytes(serialization.Encoding.PEM) for c in certificates).decode()


def publish(folder: Path, certificates: list[x509.Certificate]) -> dict[str, str]:
    """Write the bundles, and return the variables that point clients at them."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    bundle = _write(folder / "bundle.pem", as_pem(certificates).encode())
    entries = [pkcs12.PKCS12Certificate(c, b"%d" % n) for n, c in enumerate(certificates)]
    store = pkcs12.serialize_java_truststore(entries, serialization.NoEncryption())
    option = f"-Djavax.net.ssl.trustStore={_write(folder / JAVA_STORE, store)}"
    # The JVM splits at spaces and knows quotes, but no backslash.
    quoted = '"' + option.replace('"', '"\'"\'"') + '"' if re.search(r"[\s'\"]", option) else option
    java = f"{quoted} -Djavax.net.ssl.trustStoreType=PKCS12"
    return {**dict.fromkeys(BUNDLE_VARIABLES, bundle), JAVA_OPTIONS: java}


def _write(file: Path, content: bytes) -> str:
    atomic.replace(real_path(file), content)  # a running command never reads half of it
    return str(file)


def configured_bundles(environ: Mapping[str, str], writable: Writable) -> Iterator[str]:
    """Yield the CA files that tools' settings name, since pinfold's variables override those.

    A file that commands can write never counts: these CAs vouch for the hosts that get secrets.
    """

    def trusted(names: list[str]) -> Iterator[str]:
        paths = (environ.get("HOME", "") + n[1:] if n.startswith("~/") else n for n in names)
        return (p for p in paths if os.path.isfile(p) and not writable(real_path(p)))

    # With no PATH, only the system's git is considered.
    gits = GitSources.of({**environ, "PATH": ""}, environ.get("HOME", ""))
    names = [*_FILES, *gits.files("/")]
    if node := shutil.which("node", path=environ.get("PATH", "")):
        names.append(os.path.dirname(os.path.dirname(real_path(node))) + "/etc/npmrc")
    for file in trusted(names):
        with suppress(FileNotFoundError, Unmaskable):
            found = _SETTING.findall(read_source(file, writable)[1])
            yield from trusted([os.fsdecode(name.strip()) for name in found])
