"""The sandbox's resolver. It answers from the rules alone, so no query ever leaves it.

Each allowed name gets a stand-in address, so that the address a client dials says whom it wants.
"""

from __future__ import annotations

from collections.abc import Callable
from ipaddress import IPv4Network
from itertools import count

from sandbox_core.egress import limits
from sandbox_core.egress.outbound.dialler import LOOPBACK, Dialler
from sandbox_core.policy.hosts import as_address, parse_host
from sandbox_core.policy.network import is_loopback

STAND_INS = IPv4Network("198.18.0.0/15")  # RFC 2544: never routed
_RESERVED = 256  # This many are left unused at each end. The sandbox's own address is among them.

_TTL = 0  # a grant or a denial holds from the next lookup

# It takes a name, and whether the query is for an IPv4 address. It returns the address, "" if the
# name exists but no address was wanted, or None if there is no such name.
LookUp = Callable[[str, bool], str | None]


class StandInAddresses:
    """Hands out stand-in addresses. One thread calls `look_up`, and any may call `host_at`."""

    def __init__(self, dialler: Dialler) -> None:
        self._dialler = dialler
        self._address_of: dict[str, str] = {}  # the least recently asked for comes first
        self._name_at: dict[str, str] = {}
        usable = STAND_INS.num_addresses - 2 * _RESERVED
        addresses = (str(STAND_INS[_RESERVED + number % usable]) for number in count(1))
        self._unused = (address for address in addresses if address not in self._name_at)

    def look_up(self, name: str, wanted: bool) -> str | None:
        """Answer one query, as `LookUp` describes. A refused name is reported."""
        if is_loopback(name):
            return LOOPBACK[0]
        decision = self._dialler.decide(name, None)
        if decision.allowed or self._dialler.would_ask(name, None):
            return self._stand_in(name) if wanted else ""
        if wanted:
            self._dialler.report(decision)
        return None

    def host_at(self, address: str) -> str:
        """Return the name that a stand-in address was given to. Any other address means itself."""
        return self._name_at.get(address, address)

    def _stand_in(self, name: str) -> str:
        address = self._address_of.pop(name, None) or next(self._unused)
        self._address_of[name], self._name_at[address] = address, name
        if len(self._address_of) > limits.NAMES:
            del self._name_at[self._address_of.pop(next(iter(self._address_of)))]
        return address


def answer(packet: bytes, look_up: LookUp) -> bytes | None:
    """Return the reply to one DNS packet, or None for a packet that is not a plain query."""
    # dnspython is slow to import, and most commands look no name up.
    import dns.exception
    import dns.flags
    import dns.message
    import dns.opcode
    import dns.rcode
    import dns.rrset
    from dns.rdataclass import IN
    from dns.rdatatype import A

    try:
        query = dns.message.from_wire(packet, question_only=True)
    except (dns.exception.DNSException, ValueError):
        return None
    if query.flags & dns.flags.QR or query.opcode() != dns.opcode.QUERY:
        return None
    if len(query.question) != 1:
        return None
    question = query.question[0]
    response = dns.message.make_response(query, recursion_available=True)
    name = _host(question.name.to_text())
    wanted = (question.rdclass, question.rdtype) == (IN, A)
    address = look_up(name, wanted) if name else None
    if address is None:
        response.set_rcode(dns.rcode.NXDOMAIN)
    elif wanted:
        response.answer.append(dns.rrset.from_text(question.name, _TTL, IN, A, address))
    return response.to_wire()


def _host(text: str) -> str | None:
    try:
        host = parse_host(text)
    except ValueError:
        return None
    return host if as_address(host) is None else None
