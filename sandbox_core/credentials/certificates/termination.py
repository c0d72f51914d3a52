"""Both ends of the TLS that the proxy ends, under one value of `tlsTerminate`."""

from __future__ import annotations

import ssl
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path

from sandbox_core.credentials.certificates import system_stores, trust
from sandbox_core.credentials.certificates.authority import Authority, protocols
from sandbox_core.credentials.masking import JAVA_OPTIONS, Unmaskable
from sandbox_core.credentials.source import Writable, read_source
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.masks import TlsTermination

_KEY = "sandbox.network.tlsTerminate"
_CACHED_HOSTS = 64


class Termination:
    """The TLS contexts for both sides of the proxy, and the variables that make clients trust it.

    `own` is the session's authority, which is used unless the user names one that works.
    `private` takes the copies of the system's stores, where commands can be shown such.
    """

    def __init__(
        self,
        folder: Path,
        environ: Mapping[str, str],
        settings: TlsTermination,
        writable: Writable,
        own: Authority,
        private: Path | None,
    ) -> None:
        self.problems: list[Problem] = []
        authority = self._users_authority(settings, writable) or own
        roots = trust.users_authorities(environ, writable)
        for path in settings.extra_ca_certs:
            if not (extra := trust.read_certificates(path)):
                message = f"{path} in {_KEY}.extraCaCertPaths holds no readable PEM certificate."
                self.problems.append(Problem(message))
            roots += extra
        if "javax.net.ssl.trustStore=" in environ.get(JAVA_OPTIONS, ""):
            message = f"The trust store in {JAVA_OPTIONS} is replaced while TLS ends at the proxy."
            self.problems.append(Problem(message, fix=f"Add its CAs to {_KEY}.extraCaCertPaths."))
        self._roots = trust.as_pem(dict.fromkeys(roots))
        self.variables = trust.publish(folder, list(dict.fromkeys([*authority.chain, *roots])))
        self.stores: dict[str, str] = {}
        if private:
            java = (folder / trust.JAVA_STORE).read_bytes()
            self.stores = system_stores.stand_ins(private, authority.chain, java)
        self.server_context = lru_cache(_CACHED_HOSTS)(
            lambda host, http2: authority.server_context(host, folder, http2=http2)
        )
        self.client_context = cache(self._client_context)

    def _client_context(self, http2: bool) -> ssl.SSLContext:
        """Return the context that verifies real servers.

        `create_default_context` is avoided, because it writes keys to SSLKEYLOGFILE.
        """
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_alpn_protocols(protocols(http2))
        if self._roots:
            context.load_verify_locations(cadata=self._roots)
        return context

    def _users_authority(self, settings: TlsTermination, writable: Writable) -> Authority | None:
        if not (settings.ca_cert or settings.ca_key):
            return None
        try:
            if not (settings.ca_cert and settings.ca_key):
                raise Unmaskable("one of them is not set")
            paths = (settings.ca_cert, settings.ca_key)
            return Authority.load(*(read_source(path, writable)[1] for path in paths))
        except (FileNotFoundError, Unmaskable) as error:
            cause = error if isinstance(error, Unmaskable) else "one of the files does not exist"
            message = f"caCertPath and caKeyPath in {_KEY} cannot be used: {cause}."
            self.problems.append(Problem(message, fix="A CA made for this session stands in."))
            return None
