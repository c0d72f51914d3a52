"""Asking about single requests, from a command and from WebFetch."""

from tests.support.claude_stand_in import finished


def posts(host, path, answer=None):
    """Whether it arrived. With no `answer`, nobody may be asked."""
    process = host.start(f"curl -sS -m 50 -d x https://api.test{path}")
    if answer is not None:
        host.asked = host.user.question()["message"]
        host.user.answer(answer)
    return "reached" in finished(process).stdout and host.user.is_not_asked()


def test_a_yes_lasts_and_covers_what_its_rule_says(network, attend, enabled):
    rules = [
        {"path": "/once", "reason": "It deploys."},
        {"path": "/url", "yesLasts": "session"},
        {"path": "/repos", "yesCovers": "/repos/a/**"},
    ]
    asking = [{"domain": "api.test", **rule} for rule in rules]
    enabled.sandbox(network={"allowedDomains": ["api.test"], "ask": asking})
    host = attend()
    assert posts(host, "/free") and posts(host, "/once?key=1", True)
    assert "POST api.test/once, this once" in host.asked and "It deploys" in host.asked
    assert not posts(host, "/once", False) and not posts(host, "/once")
    assert posts(host, "/url/1", True) and posts(host, "/url/1") and posts(host, "/url/2", True)
    assert posts(host, "/repos/a/1", True) and "/repos/a/**" in host.asked
    assert posts(host, "/repos/a/2") and not posts(host, "/repos/b", False)
    host.reply({"hook_event_name": "SessionStart", "source": "clear"})
    assert not posts(host, "/repos/a/2", False)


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
