"""Which replies of a registry open another host to a pull, and for which requests."""

from contextlib import nullcontext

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


def referred(target=BLOB, location=THERE, method="GET", header="Accept"):
    shared = Dialler({}, None, lambda _: None, None, Asker())
    listed = HostRule(HostPattern("registry.test"), Origin(Scope.USER, "registry.test"))
    shared.rules = NetworkRules(allow=(listed,))
    pulls = PullDialler(shared)
    redirect(pulls, "registry.test", target, location, method, header)
    return shared, pulls


def redirect(pulls, host, target, location, method="GET", header="Accept"):
    request = h11.Request(method=method, target=target, headers=[("Host", host), (header, "x")])
    reply = h11.Response(status_code=307, headers=[("Location", location)])
    pulls.note_reply(host, 443, request, reply)


def test_only_the_named_path_opens_for_reads_and_while_the_registry_is_allowed():
    shared, pulls = referred()
    pulls.admit_request(Unused(), "store.test", 443, ("GET", "/layer?signature=1", ()))
    assert not shared.decide("store.test", 443).allowed
    assert not pulls.decide("store.test", 22).allowed
    others = ("GET /other", "GET /layer?more", "PUT /layer?signature=1", "POST /layer?signature=1")
    for head in (*((*line.split(), ()) for line in others), None):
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
        {"header": "X-Forwarded-Host"},
        {"location": "http://store.test:443/layer"},
        {"location": "https://localhost/layer"},
        {"location": "https://[broken/layer"},
        {"location": "/elsewhere"},
    ],
)
def test_other_redirects_open_nothing(differs):
    shared, pulls = referred(**differs)
    assert pulls.rules == shared.rules


@pytest.mark.parametrize("query", ["signature=1", "to=next.test"])
def test_a_further_redirect_counts_only_for_the_request_that_was_named(query):
    _, pulls = referred()
    redirect(pulls, "store.test", f"/layer?{query}", "https://next.test/layer")
    assert pulls.decide("next.test", 443).allowed == (query == "signature=1")


@pytest.mark.parametrize(
    ("registry", "store", "opens"),
    [("public", "public", True), ("private", "private", True), ("public", "private", False)],
)
def test_a_public_registry_opens_nothing_on_a_private_network(monkeypatch, registry, store, opens):
    addresses = {"public": ["192.31.196.1"], "private": ["10.1.2.3"]}  # They are only judged.
    monkeypatch.setattr("sandbox_core.egress.outbound.addresses.is_own", lambda _: False)
    _, pulls = referred()
    pulls._admit(Unused(), "registry.test", 443, addresses[registry])
    with nullcontext() if opens else pytest.raises(Refused):
        pulls._admit(Unused(), "store.test", 443, addresses[store])
