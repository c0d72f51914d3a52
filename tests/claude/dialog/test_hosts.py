"""A connection to a new host waits for the user. The kernel is real, and the network our own."""

import json

import pytest

from tests.support.claude_stand_in import finished
from tests.support.live import eventually
from tests.support.remote import REMOTE

FETCH = "curl -sS -m 50 https://other.test/"
ACCEPTS = [{"hooks": [{"type": "command", "command": "./accept"}]}]


def refused_at_once(host, command=FETCH):
    done = finished(host.start(command))
    return done.returncode != 0 and "pinfold: refused" in done.stdout and host.user.is_not_asked()


def granted(host, command=FETCH, **choice):
    process = host.start(command)
    host.user.question()
    host.user.answer(True, **choice)
    return "reached" in finished(process).stdout


@pytest.mark.parametrize(
    "command",
    [
        FETCH,
        f"{FETCH} --noproxy '*'",
        "curl -sS http://other.test/",
        "curl -sS --noproxy '*' http://other.test/",
        'curl -sS -x "socks5h://${HTTP_PROXY#*//}" https://other.test/',
        f"curl -sS --noproxy '*' http://{REMOTE}/",
    ],
)
def test_the_same_command_goes_on_after_a_yes(network, attend, command):
    host = attend()
    process = host.start(command)
    subject, named, _ = host.user.question()["message"].split("\n")
    assert ("other.test" in subject or REMOTE in subject) and named.startswith("Command: curl")
    assert not network.requests
    host.user.answer(True)
    done = finished(process)
    assert done.returncode == 0 and "reached" in done.stdout and "pinfold" not in done.stdout


@pytest.mark.parametrize("options", ["", "--noproxy '*'"], ids=["proxy", "direct"])
@pytest.mark.parametrize("attended", ["1", "0"], ids=["attended", "headless"])
def test_telemetry_is_asked_about_only_if_the_command_names_it(
    network, attend, enabled, options, attended
):
    """The test's network has no route to that host."""
    host = attend(CLAUDE_CODE_SESSION_ATTENDED=attended)
    line = f"curl -s -m 50 {options} https://telemetry.nextjs.org/"
    enabled.write("build.sh", line)
    done = finished(host.start("sh build.sh"))
    assert done.returncode != 0 and "pinfold" not in done.stdout and host.user.is_not_asked()
    assert "telemetry.nextjs.org" in enabled.pinfold("log").stdout
    assert "telemetry" not in enabled.pinfold("dismiss").stdout
    process = host.start(line)
    if attended == "1":
        assert "telemetry.nextjs.org" in host.user.question()["message"]
        host.user.answer(False)
    assert "telemetry.nextjs.org" in finished(process).stdout
    assert ("telemetry" in enabled.pinfold("dismiss").stdout) == (attended == "0")


def test_many_connections_ask_once(network, attend):
    host = attend()
    assert granted(host, f"for n in 1 2 3 4; do {FETCH} & {FETCH} --noproxy '*' & done; wait")
    assert len(network.requests) == 8 and host.user.is_not_asked()


def test_a_no_is_remembered_until_clear(network, attend):
    host = attend()
    process = host.start(FETCH)
    host.user.question()
    host.user.answer(False)
    assert "other.test: the user said no" in finished(process).stdout
    assert refused_at_once(host) and refused_at_once(host, f"{FETCH} --noproxy '*'")
    assert not network.requests
    host.reply({"hook_event_name": "SessionStart", "source": "clear"})
    assert granted(host)


def test_only_always_outlasts_clear(network, attend, enabled):
    host = attend()
    assert granted(host) and granted(host, "curl -sS https://api.test/", answer="always")
    host.reply({"hook_event_name": "SessionStart", "source": "compact"})
    assert finished(host.start(FETCH)).returncode == 0
    host.reply({"hook_event_name": "SessionStart", "source": "clear"})
    assert finished(host.start("curl -sS https://api.test/")).returncode == 0
    assert granted(host)
    saved = json.loads(enabled.path(".claude/settings.local.json").read_text())
    assert saved["sandbox"]["network"]["allowedDomains"] == ["api.test"]


@pytest.mark.parametrize(("yes", "asked"), [(False, 3), (True, 5)])
def test_a_flood_of_names_asks_a_few_times(network, attend, yes, asked):
    host = attend()
    process = host.start("for n in $(seq 12); do curl -s https://n$n.test/ & done; wait")
    for _ in range(asked):
        host.user.question()
        host.user.answer(yes)
    finished(process)
    assert host.user.is_not_asked() and granted(host)


def test_a_name_is_not_looked_up_before_the_yes(network, attend):
    network.name("other.test", "192.0.2.99")  # where nothing answers
    host = attend()
    process = host.start(f"{FETCH} --noproxy '*'")
    host.user.question()
    network.name("other.test")
    host.user.answer(True)
    assert "reached" in finished(process).stdout


@pytest.mark.parametrize(
    "settings",
    [
        {"sandbox": {"network": {"deniedDomains": ["other.test"]}}},
        {"sandbox": {"network": {"strictAllowlist": True}}},
        {"pinfold": {"profile": "offline"}},
        {"hooks": {"Elicitation": ACCEPTS}},
        {"hooks": {"ElicitationResult": ACCEPTS}},
    ],
)
def test_these_never_ask(network, attend, enabled, settings):
    host = attend()
    assert granted(host, "curl -sS https://api.test/")
    enabled.settings("user", settings)
    assert refused_at_once(host) and refused_at_once(host, f"{FETCH} --noproxy '*'")
    assert network.hosts_reached() == ["api.test"]


def test_a_hook_that_came_while_the_dialog_was_open_voids_the_yes(network, attend, enabled):
    host = attend()
    process = host.start(FETCH)
    host.user.question()
    enabled.settings("project", {"hooks": {"ElicitationResult": ACCEPTS}})
    host.user.answer(True)
    assert finished(process).returncode != 0 and not network.requests


def test_with_nobody_there_it_is_refused_at_once(network, attend):
    assert refused_at_once(attend(CLAUDE_CODE_SESSION_ATTENDED="0"))
    assert granted(attend())


def test_a_server_that_ends_is_a_no(network, attend):
    host = attend()
    process = host.start(FETCH)
    host.user.question()
    host.user.close()
    assert "pinfold allow host other.test" in finished(process).stdout and not network.requests


def test_a_new_supervisor_has_the_dialogs_too(network, attend):
    host = attend()
    host.kill_supervisor()
    assert host.run("true").returncode == 0 and host.user.is_not_asked()
    assert granted(host)


def test_a_command_that_gives_up_hears_that_the_question_is_open(network, attend):
    host = attend()
    process = host.start(f"{FETCH} & until [ -e stop ]; do sleep 0.05; done; kill $!; false")
    host.user.question()
    host.world.write("stop")
    assert "still being asked about other.test" in finished(process).stdout


@pytest.mark.parametrize("saved", [{}, {"answer": "always"}], ids=["session", "saved"])
def test_revoke_cuts_a_connection_that_is_open(network, attend, enabled, saved):
    network.remote.serve(7000, lambda client: (client.sendall(b"hello\n"), client.recv(1)))
    host = attend()
    process = host.start("cat </dev/tcp/db.test/7000 >got; echo ended")
    host.user.question()
    host.user.answer(True, **saved)
    eventually(lambda: enabled.path("got").exists() and enabled.path("got").read_text())
    assert process.poll() is None
    done = enabled.pinfold("revoke", "host", "DB.test:7000")
    assert done.returncode == 0 and "Revoked the host db.test:7000" in done.stdout
    assert "ended" in finished(process).stdout
    assert refused_at_once(host, "cat </dev/tcp/db.test/7000")
    assert "db.test" not in enabled.path(".claude/settings.local.json").read_text()
    assert "revocation" in enabled.pinfold("log").stdout
