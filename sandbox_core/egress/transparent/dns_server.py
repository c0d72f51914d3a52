"""The sandbox's resolver. It answers from the rules alone: no question ever leaves it."""

from __future__ import annotations

from collections.abc import Callable

import dns.exception
import dns.flags
import dns.message
import dns.opcode
import dns.rcode
import dns.rrset
from dns.rdataclass import IN
from dns.rdatatype import A

from sandbox_core.policy.hosts import as_address, parse_host

_TTL = 0  # a grant or a denial holds from the next lookup

# Given a name and whether its address is wanted: the address, "" for none, None for no such name.
LookUp = Callable[[str, bool], str | None]


def answer(packet: bytes, look_up: LookUp) -> bytes | None:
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
