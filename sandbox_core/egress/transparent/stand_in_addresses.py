"""Gives each allowed name a stand-in address, so that what a client dials says whom it wants."""

from __future__ import annotations

from ipaddress import IPv4Network
from itertools import count

from sandbox_core.egress import limits
from sandbox_core.egress.outbound.dialler import LOOPBACK, Dialler
from sandbox_core.policy.network import is_loopback

STAND_INS = IPv4Network("198.18.0.0/15")  # RFC 2544: never routed
_RESERVED = 256  # at each end; the sandbox's own address is among the first


class Directory:
    """One thread looks names up. Any thread may ask for the host at an address."""

    def __init__(self, dialler: Dialler) -> None:
        self._dialler = dialler
        self._address_of: dict[str, str] = {}  # the least recently asked for comes first
        self._name_at: dict[str, str] = {}
        usable = STAND_INS.num_addresses - 2 * _RESERVED
        addresses = (str(STAND_INS[_RESERVED + number % usable]) for number in count(1))
        self._unused = (address for address in addresses if address not in self._name_at)

    def look_up(self, name: str, wanted: bool) -> str | None:
        """See names.LookUp."""
        if is_loopback(name):
            return LOOPBACK[0]
        decision = self._dialler.decide(name, None)
        if decision.allowed or self._dialler.would_ask(name, None):
            return self._stand_in(name) if wanted else ""
        if wanted:
            self._dialler.report(decision)
        return None

    def host_at(self, address: str) -> str:
        """Any address that is no stand-in means itself."""
        return self._name_at.get(address, address)

    def _stand_in(self, name: str) -> str:
        address = self._address_of.pop(name, None) or next(self._unused)
        self._address_of[name], self._name_at[address] = address, name
        if len(self._address_of) > limits.NAMES:
            del self._name_at[self._address_of.pop(next(iter(self._address_of)))]
        return address
