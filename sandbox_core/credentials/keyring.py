"""The secrets that are in force, and which connection may receive which."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from sandbox_core.credentials import spellings
from sandbox_core.credentials.replacer import Pair, Replacer
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.hosts import HostPattern
from sandbox_core.policy.masks import Credentials
from sandbox_core.policy.network import covers, is_loopback

MAX_RETIRED = 32
_HTTPS_PORTS = (443, 8443)
_COMMON_WORDS = {"api", "key", "apikey", "token", "access", "secret", "auth", "app", "public"}
_INCLUDE_IT = "Take the host out of sandbox.network.tlsTerminate.excludeDomains."


def _listed(patterns: tuple[HostPattern, ...], host: str, port: int | None) -> bool:
    return any(covers(pattern, host, port) for pattern in patterns)


@dataclass(frozen=True)
class Secret:
    """A real value, its stand-in, and the hosts that may receive the real one."""

    real: bytes = field(repr=False)
    stand_in: bytes
    hosts: tuple[HostPattern, ...] = ()
    in_bodies: bool = False
    name: str = field(default="", compare=False)  # The audit log has its variable or its file.

    def goes_to(self, host: str, port: int) -> bool:
        return _listed(self.hosts, host, port)

    @cached_property
    def echoes(self) -> tuple[Pair, ...]:
        """Each form in which a reply may repeat the real value, with the stand-in's."""
        return tuple(dict.fromkeys(spellings.echoes(self.real, self.stand_in)))


@dataclass(frozen=True)
class UnboundKey:
    """A key in a dotenv file for which no host is known, so that the user has to be asked."""

    path: str
    name: str
    secret: Secret
    named_hosts: tuple[HostPattern, ...]  # The URLs in the same file name these.

    def may_be_for(self, host: str, port: int, commands: Iterable[str]) -> bool:
        """Whether the host could be this key's. Only then is TLS ended, to look for the key.

        It could be if the file names it, if a running command names both, if the variable is named
        after it, or if it is some unknown provider's API.
        """
        if _listed(self.named_hosts, host, port):
            return True
        if is_loopback(host) or port not in _HTTPS_PORTS:
            return False
        words = {*self.name.lower().split("_")} - _COMMON_WORDS
        return (
            any(self.name in command and host in command for command in commands)
            or any(len(word) > 2 and word in host.rpartition(".")[0] for word in words)
            or ("api" in re.split(r"[.-]", host) and not _is_a_providers(host))
        )


def _is_a_providers(host: str) -> bool:
    from sandbox_core.credentials.envfiles.keys import PROVIDERS

    return any(host in hosts for hosts in PROVIDERS.values())


@dataclass(frozen=True)
class Permit:
    """What the requests to one host may carry."""

    secrets: tuple[Secret, ...] = ()
    signing_keys: Mapping[bytes, Secret] = field(default_factory=dict)  # by the id commands see
    sigv4_passthrough: frozenset[str] = frozenset()


class Keyring:
    """The secrets at one moment. It never changes, so the proxy's threads need no lock."""

    def __init__(
        self,
        credentials: Credentials,
        secrets: Iterable[Secret],
        signing_keys: Iterable[tuple[bytes, Secret]],
        earlier: Keyring | None,
        unbound: Iterable[UnboundKey] = (),
    ) -> None:
        self._unbound = tuple(unbound)
        self._credentials = credentials
        self.secrets = tuple(secrets)
        self._signing_keys = tuple(signing_keys)
        # A value that was rotated or unlisted may still be valid, so it is still redacted.
        known = (*earlier.secrets, *earlier._retired) if earlier else ()
        self._retired: list[Secret] = [s for s in known if s not in self.secrets][:MAX_RETIRED]
        self.redactor = Replacer(pair for s in (*self.secrets, *self._retired) for pair in s.echoes)

    @property
    def needs_tls(self) -> bool:
        tls = self._credentials.tls
        is_sent = bool(self._unbound) or any(secret.hosts for secret in self.secrets)
        return tls.everywhere or bool(tls.judged) or is_sent

    def leaves_tls_alone(self, host: str, port: int) -> bool:
        return _listed(self._credentials.tls.exclude, host, port)

    def unbound(self, host: str, port: int) -> tuple[UnboundKey, ...]:
        """Return the keys without a host, unless TLS to this one has to be left alone."""
        return () if self.leaves_tls_alone(host, port) else self._unbound

    def ends_tls(self, host: str, port: int) -> bool:
        tls = self._credentials.tls
        if _listed(tls.exclude, host, port):
            return False
        if _listed(tls.judged, host, port):
            return True
        return tls.everywhere or any(secret.goes_to(host, port) for secret in self.secrets)

    def permit(self, host: str, port: int, tls: bool) -> Permit | None:
        """Return what requests to the host may carry, or None if nothing needs rewriting."""
        secrets = [secret for secret in self.secrets if secret.goes_to(host, port)]
        if not self.redactor.pairs or not (tls or secrets):
            return None
        # A client can hand the proxy a whole https:// URL, for an excluded host too.
        if not (self.ends_tls(host, port) if tls else self._credentials.plaintext):
            return Permit()
        # AWS never needs the secret key itself, and a request could store it in a bucket.
        only_signing = {secret.real for _, secret in self._signing_keys}
        return Permit(
            tuple(secret for secret in secrets if secret.real not in only_signing),
            {key_id: secret for key_id, secret in self._signing_keys if secret in secrets},
            self._credentials.sigv4_passthrough,
        )

    def problems(self) -> Iterator[Problem]:
        for host in self._credentials.tls.judged:
            if _listed(self._credentials.tls.exclude, host.host, host.port):
                message = f"TLS to {host} is left alone, so its requests cannot be told apart."
                yield Problem(message, fix=_INCLUDE_IT)
        for mask in self._credentials.masks:
            for host in mask.inject_hosts:
                if _listed(self._credentials.tls.exclude, host.host, host.port):
                    message = f"{mask.source} is not sent to {host}, where TLS is left alone."
                    yield Problem(message, mask.origin, _INCLUDE_IT)
