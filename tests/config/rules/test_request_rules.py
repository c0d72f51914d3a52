"""What entries with conditions mean, from the settings to the verdict."""

import pytest

from sandbox_core.config.loader import load
from sandbox_core.host.place import Place
from sandbox_core.policy.requests.rules import Request
from sandbox_core.policy.requests.rulings import judge

HOST = "api.test"


def policy_with(world, scope="user", **lists):
    network = {key: [{"domain": HOST, **rule} for rule in rules] for key, rules in lists.items()}
    world.sandbox(scope, network={"allowedDomains": [HOST], **network})
    return load(Place.find(str(world.project), world.env))


def verdict(policy, line, **headers):
    decision = judge(
        policy.network, Request(HOST, 443, *line.split(), (*headers.items(),))
    ).decision
    return "allow" if decision.allowed else "ask" if decision.asks else "deny"


def test_deny_ranks_above_ask_and_ask_above_allow(world):
    policy = policy_with(
        world, allow=[{"path": "/a"}], ask=[{"path": "/a/b"}], deny=[{"path": ["/z", "/a/b/c"]}]
    )
    lines = ("GET /a/x", "GET /A/b/x?y", "GET /a/b/c/d", "GET /ab")
    assert [verdict(policy, line) for line in lines] == ["allow", "ask", "deny", "ask"]


def test_a_wildcard_must_match_whole_only_where_it_opens(world):
    policy = policy_with(world, allow=[{"path": "/a/*"}, {"path": "/d"}], deny=[{"path": "/d/x*"}])
    lines = ("GET /a/b", "GET /a/b/c", "GET /d/xy/z", "GET /d/y/z", "GET /a%2fb", "PUT /a%2fb")
    assert [verdict(policy, x) for x in lines] == ["allow", "ask", "deny", "allow", "allow", "ask"]


@pytest.mark.parametrize(
    ("when", "line", "as_allow", "as_deny"),
    [
        ('request_method == "PUT" && request_port == 443', "PUT /a", "allow", "deny"),
        ('request_method == "PUT"', "GET /a", "ask", "allow"),
        ('request_method == "PUT"', "POST /a?_method=put", "ask", "deny"),
        ('request_path.startsWith("/admin")', "GET /%41dmin", "ask", "deny"),
        ('request_query.contains("force=1")', "GET /a?f%6frce=1", "allow", "deny"),
        ('request_headers["accept"] == "x"', "GET /a", "allow", "deny"),
        ('request_headers["absent"] == "x"', "GET /a", "ask", "deny"),
        ("request_host", "GET /a", "ask", "deny"),
    ],
)
def test_a_condition_that_is_in_doubt_opens_nothing(world, when, line, as_allow, as_deny):
    assert verdict(policy_with(world, allow=[{"when": when}]), line, accept="x") == as_allow
    assert verdict(policy_with(world, allow=[], deny=[{"when": when}]), line, accept="x") == as_deny


def test_an_exception_can_be_an_object(world):
    unless = [{"path": "/a", "when": 'request_method == "PUT"'}, {"mutations": ["x"]}]
    policy = policy_with(world, deny=[{"access": "write", "unless": unless, "path": None}])
    lines = ("PUT /a", "POST /a", "PUT /b", "GET /b")
    assert [verdict(policy, line) for line in lines] == ["allow", "deny", "deny", "allow"]
    assert "GraphQL" in str(policy.problems[0])


@pytest.mark.parametrize("key", ["allow", "ask", "deny"])
@pytest.mark.parametrize(
    "rule",
    [
        {"path": "repos"},
        {"path": "/a/../b"},
        {"path": "/a?b"},
        {"path": []},
        {"path": 3},
        {"paths": "/a"},
        {"access": "readonly"},
        {"when": "request_methd == 1"},
        {"unless": [{}]},
        {"yesLasts": "ever"},
    ],
    ids=str,
)
def test_a_rule_that_cannot_be_read_shuts_its_host_and_is_reported(world, key, rule):
    policy = policy_with(world, **{key: [rule]})
    assert verdict(policy, "GET /") == "deny"
    assert any("its host is shut" in str(problem) for problem in policy.problems)


def test_a_repository_cannot_widen_a_narrow_host_and_a_lock_asks_nobody(world):
    policy_with(world, allow=[{"access": "read"}])
    assert verdict(policy_with(world, "project", allow=[{}]), "POST /") == "ask"
    world.sandbox("user", network={"strictAllowlist": True})
    policy = policy_with(world, "project")
    assert (verdict(policy, "POST /"), verdict(policy, "GET /")) == ("deny", "allow")
