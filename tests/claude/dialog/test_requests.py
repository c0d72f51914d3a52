"""Asking about single requests, from a command and from WebFetch."""

from types import SimpleNamespace

import pytest

from sandbox_core.claude.admissions import Prompts
from sandbox_core.claude.protocol import GRANT, ToolCall
from sandbox_core.claude.tools.web_tools import WebTools
from sandbox_core.config.loader import load
from sandbox_core.host.place import Place
from tests.support.claude_stand_in import finished


def posts(host, path, answer=None, header="Accept: */*"):
    """Whether it arrived. With no `answer`, nobody may be asked."""
    process = host.start(f"curl -sS -m 50 -d x -H '{header}' 'https://api.test{path}'")
    if answer is not None:
        host.asked = host.user.question()["message"]
        host.user.answer(answer)
    host.said = finished(process).stdout
    return "reached" in host.said and host.user.is_not_asked()


def asking(world, *rules):
    asked = [{"domain": "api.test", **rule} for rule in rules]
    world.sandbox(network={"allowedDomains": ["api.test"], "ask": asked})


def test_a_yes_lasts_and_covers_what_its_rule_says(network, attend, enabled):
    rules = [
        {"path": "/once", "reason": "It deploys."},
        {"path": "/url", "yesLasts": "session"},
        {"path": "/repos", "yesCovers": "/repos/a/**"},
    ]
    asking(enabled, *rules)
    host = attend()
    assert posts(host, "/free") and posts(host, "/once?key=1", True)
    assert "POST api.test/once, this once" in host.asked and "It deploys" in host.asked
    assert not posts(host, "/once", False) and not posts(host, "/once")
    assert posts(host, "/url/1", True) and posts(host, "/url/1") and posts(host, "/url/2", True)
    assert posts(host, "/repos/a/1", True) and "/repos/a/**" in host.asked
    assert posts(host, "/repos/a/2") and not posts(host, "/repos/b", False)
    host.reply({"hook_event_name": "SessionStart", "source": "clear"})
    assert not posts(host, "/repos/a/2", False)


def test_an_override_is_named_and_needs_a_yes_of_its_own(network, attend, enabled):
    asking(enabled, {"path": "/a", "yesLasts": "session"})
    host = attend()
    assert posts(host, "/a/1", True) and posts(host, "/a/1") and "overridden" not in host.asked
    assert posts(host, "/a/1", True, "X-HTTP-Method-Override: DELETE")
    assert "POST api.test/a/1 (overridden to DELETE)" in host.asked
    assert not posts(host, "/a/1", False, "X-Original-URL: /a/2")
    assert "(overridden to /a/2)" in host.asked


def test_the_question_names_all_that_a_yes_covers(network, attend, enabled):
    asking(enabled, {"path": "/a/1", "yesLasts": "session"}, {"path": "/a", "yesCovers": "/a/**"})
    host = attend()
    assert posts(host, "/a/1", True) and posts(host, "/a/2") and "/a/**" in host.asked


def test_a_no_says_so_and_lasts_until_the_user_speaks(network, attend, enabled):
    asking(enabled, {"path": "/push"})
    host = attend()
    assert not posts(host, "/push", False) and "the user said no" in host.said
    assert not posts(host, "/push") and "their next message" in host.said
    host.reply({"hook_event_name": "UserPromptSubmit"})
    assert posts(host, "/push", True)


def test_a_yes_holds_if_the_host_was_opened_meanwhile(network, attend, enabled):
    enabled.sandbox(network={"allow": [{"domain": "api.test", "access": "read"}]})
    host = attend()
    process = host.start("curl -sS -m 50 -d x https://api.test/up")
    host.user.question()
    host.reply({"hook_event_name": GRANT, "kind": "host", "target": "api.test"})
    host.user.answer(True)
    assert "reached" in finished(process).stdout


def test_the_dialog_can_open_a_host_for_reads(network, attend):
    host = attend()
    process = host.start("curl -sS http://api.test/a & curl -sS http://api.test/b; wait")
    choices = host.user.question()["requestedSchema"]["properties"]["answer"]["enum"]
    host.user.answer(True, answer=next(each for each in choices if "reads" in each))
    assert finished(process).stdout.count("reached") == 2
    assert "reached" in finished(host.start("curl -sS https://api.test/")).stdout
    assert not posts(host, "/up", False) and posts(host, "/other", True)
    assert "reads only" in host.world.pinfold("status").stdout


def test_webfetch_gets_the_same_answers(host, enabled):
    rules = {"deny": [{"domain": "localhost:9", "path": "/admin"}]}
    rules |= {"ask": [{"domain": "localhost:9", "path": "/beta"}]}
    for listed, plain in (([], "ask"), (["localhost:9"], None)):
        enabled.sandbox(network={"allowedDomains": listed, **rules})
        urls = (f"http://localhost:9{path}" for path in ("/a", "/beta", "/%41dmin#x", "/ad\tmin"))
        found = [host.decision("WebFetch", url=url, prompt="p") for url in urls]
        assert found == [plain, "ask", "deny", "deny"]
    assert host.decision("Monitor", ws={"url": "ws://localhost:9/a"}) == "deny"


def test_webfetch_is_judged_by_the_query_that_it_sends(host, enabled):
    rule = {"domain": "localhost:9", "when": "request_query.contains('force')"}
    enabled.sandbox(network={"allowedDomains": ["localhost:9"], "deny": [rule]})
    urls = (f"http://localhost:9/a?{query}" for query in ("fo-rce", "fo\trce", "fo\nrce"))
    assert [host.decision("WebFetch", url=url, prompt="p") for url in urls] == [
        None,
        "deny",
        "deny",
    ]


@pytest.mark.parametrize(("address", "expected"), [("192.0.2.7", "ask"), ("127.0.0.1", "deny")])
def test_an_ask_rule_does_not_offer_webfetch_this_machine(world, address, expected):
    asking(world, {"path": "/beta"})
    policy = load(Place.find(str(world.project), world.env))
    session = SimpleNamespace(settings=lambda: policy, audit=SimpleNamespace(decision=id))
    call = ToolCall("WebFetch", {"url": "https://api.test/beta"}, "/")
    editor = SimpleNamespace(has_prompt_tool=True, absence=lambda afresh: None)
    reply = WebTools(session, editor, Prompts(), lambda _: [address]).before(call)
    assert reply["hookSpecificOutput"]["permissionDecision"] == expected
