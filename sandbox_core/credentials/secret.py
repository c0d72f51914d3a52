"""A real value, its stand-in, and where the real one may go."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from sandbox_core.credentials import spellings
from sandbox_core.credentials.replacer import Pair
from sandbox_core.policy.hosts import HostPattern
from sandbox_core.policy.network import is_loopback


def listed(patterns: tuple[HostPattern, ...], host: str, port: int | None) -> bool:
    """A client that dials `localhost` arrives by address, so this machine's names are one host."""
    local = is_loopback(host)
    return any(p.matches(p.host if local and is_loopback(p.host) else host, port) for p in patterns)


@dataclass(frozen=True)
class Secret:
    real: bytes = field(repr=False)
    stand_in: bytes
    hosts: tuple[HostPattern, ...] = ()
    in_bodies: bool = False

    def goes_to(self, host: str, port: int) -> bool:
        return listed(self.hosts, host, port)

    @cached_property
    def echoes(self) -> tuple[Pair, ...]:
        return tuple(dict.fromkeys(spellings.echoes(self.real, self.stand_in)))


@dataclass(frozen=True)
class Permit:
    """What the requests to one host may carry."""

    secrets: tuple[Secret, ...] = ()
    signing_keys: Mapping[bytes, Secret] = field(default_factory=dict)  # by the id commands see
    sigv4_passthrough: frozenset[str] = frozenset()
