"""Which replies of a registry open another host to a pull, and for which requests."""

import h11
import pytest

from sandbox_core.containers.pulls import PullDialler
from sandbox_core.egress.failures import Refused
from sandbox_core.egress.outbound.asking import Asker
from sandbox_core.egress.outbound.dialler import Dialler
from sandbox_core.policy.hosts import HostPattern
from sandbox_core.policy.network import HostRule, NetworkRules
from sandbox_core.policy.origin import Origin, Scope

BLOB, THERE = "/v2/app/blobs/sha256:00", "https://store.test/layer?signature=1"


class Unused:
    """Stands for a connection, since nothing is dialled here."""


def referred(target=BLOB, location=THERE, method="GET"):
    shared = Dialler({}, None, lambda _: None, None, Asker())
    listed = HostRule(HostPattern("registry.test"), Origin(Scope.USER, "registry.test"))
    shared.rules = NetworkRules(allow=(listed,))
    pulls = PullDialler(shared)
    request = h11.Request(method=method, target=target, headers=[("Host", "registry.test")])
    reply = h11.Response(status_code=307, headers=[("Location", location)])
    pulls.note_reply("registry.test", 443, request, reply)
    return shared, pulls


def test_only_the_named_path_opens_for_reads_and_while_the_registry_is_allowed():
    shared, pulls = referred()
    pulls.admit_request(Unused(), "store.test", 443, ("GET", "/layer?signature=1", ()))
    assert not shared.decide("store.test", 443).allowed
    assert not pulls.decide("store.test", 22).allowed
    for head in (("GET", "/other", ()), ("PUT", "/layer", ()), ("POST", "/layer", ()), None):
        with pytest.raises(Refused):
            pulls.admit_request(Unused(), "store.test", 443, head)
    shared.rules = NetworkRules()
    assert not pulls.decide("store.test", 443).allowed


@pytest.mark.parametrize(
    "differs",
    [
        {"target": "/redirect"},
        {"target": f"{BLOB}?to=store.test"},
        {"method": "POST"},
        {"location": "http://store.test:443/layer"},
        {"location": "https://localhost/layer"},
        {"location": "https://[broken/layer"},
        {"location": "/elsewhere"},
    ],
)
def test_other_redirects_open_nothing(differs):
    shared, pulls = referred(**differs)
    assert pulls.rules == shared.rules
