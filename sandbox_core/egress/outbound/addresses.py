"""Which addresses an allowed host may turn out to have."""

from __future__ import annotations

import errno
import socket
from ipaddress import IPv4Address, ip_address, ip_network

from sandbox_core.policy.decision import Decision
from sandbox_core.policy.hosts import Address, as_address, authority
from sandbox_core.policy.network import NetworkRules, is_loopback

# The cloud metadata services that are not link-local: AWS, Google, Alibaba, Azure and Oracle.
_METADATA = frozenset(
    map(
        ip_address,
        (
            "fd00:ec2::254",
            "fd00:ec2::23",
            "fd20:ce::254",
            "100.100.100.200",
            "168.63.129.16",
            "192.0.0.192",
        ),
    )
)
_NAT64 = ip_network("64:ff9b::/96")  # RFC 6052: the last four bytes are an IPv4 address
_NOT_LOCAL = (
    errno.EADDRNOTAVAIL,
    errno.EAFNOSUPPORT,
    errno.EINVAL,
    errno.ENETUNREACH,
    errno.EHOSTUNREACH,
)


def objection(rules: NetworkRules, host: str, found: str, port: int) -> Decision | None:
    """Return the refusal, if `host` may not be reached at `found`, one of its addresses.

    Whoever controls an allowed name can point it anywhere, so each address is judged too.
    """
    address = as_address(found)
    assert address is not None
    if address in _NAT64:
        address = IPv4Address(address.packed[-4:])
    text = str(address)
    subject = authority(host, port)
    it_is = "it is" if host == text else f"it resolves to {text}, which is"
    if denial := rules.denial(text, port):
        fix = "No grant opens it. To allow it, ask the user to remove that rule."
        return Decision(False, "reach", subject, f"{it_is} denied", denial.origin, (fix,))
    if is_loopback(text):
        local = rules.decide("localhost", port)
        if local.allowed:
            return None
        reason = f"{it_is} this machine"
        return Decision(False, "reach", subject, reason, local.origin, local.fixes, local.grantable)
    if not (kind := _special(address)):
        return None
    # A repository may list hosts, but these addresses hand out credentials or lead back here.
    for rule in rules.allow:
        if (rule.pattern.host, rule.pattern.port) == (text, port) and rule.origin.scope.trusted:
            return None
    entry = authority(text, port)
    fix = f'To allow it, ask the user to add "{entry}" to allowedDomains in their own settings.'
    return Decision(False, "reach", subject, f"{it_is} {kind}", None, (fix,))


def _special(address: Address) -> str | None:
    if address in _METADATA:
        return "a cloud metadata service"
    if address.is_link_local:
        return "a link-local address"
    if address.is_multicast or address.packed[0] == 0 or address.packed == b"\xff" * 4:
        return "not the address of one host"
    return "this machine" if is_own(address) else None


def is_own(address: Address) -> bool:
    """Whether the address is one of this machine's. No packet is sent.

    The kernel is asked each time, since a laptop's addresses change.
    """
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.bind((str(address), 0))
            probe.connect(probe.getsockname())  # with ip_nonlocal_bind, any address binds
    except OSError as error:
        return error.errno not in _NOT_LOCAL
    return True
