"""No question stops the agent for long, and what nobody answered waits for the user."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.claude_stand_in import finished
from tests.support.world import SECRET, linux_only

NOTED = "The request is noted for the user. Carry on"
FETCH = "curl -sS -m 50 https://other.test/"
AWAY = {"hook_event_name": "UserPromptExpansion", "command_name": "pinfold:away"}


def calls(host, mode="bypassPermissions"):
    """One call for each question that the gate can put, by words of its waiting request."""
    tasks, diary = (str(host.world.path(name)) for name in (".vscode/tasks.json", "diary"))
    events = {
        "reach a.test": host.event("Bash", command="pinfold allow host a.test"),
        "write ~/reports": host.event("Bash", command="pinfold allow write ~/reports"),
        "pinfold revoke host": host.event("Bash", command="pinfold revoke host api.test"),
        "sandbox: touch": host.event("Bash", command="touch ~/x", dangerouslyDisableSandbox=True),
        "rm -rf ~": host.event("Bash", command="false && rm -rf ~"),
        "reach b.test": host.event("WebFetch", url="https://b.test/", prompt="p"),
        "reach c.test": host.event("Monitor", ws={"url": "wss://c.test/"}),
        "localhost:9/beta": host.event("WebFetch", url="http://localhost:9/beta", prompt="p"),
        "tasks.json": host.event("Write", file_path=tasks, content="{}"),
        "write ~/work/app/diary/a": host.event("Write", file_path=f"{diary}/a", content=""),
        "read ~/work/app/diary/a": host.event("Read", file_path=f"{diary}/a"),
        "read ~/work/app/diary/b": host.event("Grep", pattern="x", path=f"{diary}/b"),
        "read ~/work/app/diary/c": host.event("Glob", pattern="*", path=f"{diary}/c"),
        "read ~/work/app/diary/d": host.event("LSP", filePath=f"{diary}/d"),
    }
    return {words: {**event, "permission_mode": mode} for words, event in events.items()}


@pytest.fixture
def rules(enabled):
    enabled.host("mkdir -p diary/b diary/c")
    network = {
        "allowedDomains": ["localhost:9"],
        "ask": [{"domain": "localhost:9", "path": "/beta"}],
    }
    enabled.sandbox(filesystem={"ask": ["diary"]}, network=network)


def wait_for(world, seconds):
    world.settings("user", {"pinfold": {"askSeconds": seconds}})


def verdict(host, event):
    fields = host.reply(event)["hookSpecificOutput"]
    return fields["permissionDecision"], fields["permissionDecisionReason"]


def answered(host, event, yes):
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(verdict, host, event)
        host.asked = host.user.question()
        host.user.answer(yes)
        return reply.result()


def is_closed_unanswered(host):
    return host.user.question() and host.user.receive()["method"] == "notifications/cancelled"


def leave(host):
    return host.reply({**AWAY, "command_source": "plugin", "cwd": str(host.world.project)})


def speak(host, **fields):
    event = {"hook_event_name": "UserPromptSubmit", "prompt": "go", **fields}
    return host.reply(event).get("systemMessage", "")


def waiting(world):
    return world.pinfold("dismiss").stdout


def test_after_one_unanswered_question_every_kind_is_noted_at_once(rules, attend, enabled):
    wait_for(enabled, 1)
    host = attend()
    first, *_ = (events := calls(host)).values()
    assert "did not answer in time" in verdict(host, first)[1] and is_closed_unanswered(host)
    for event in (*events.values(), *calls(host, "default").values()):
        decision, reason = verdict(host, event)
        assert decision == "deny" and "nobody is there" in reason and NOTED in reason, reason
    listed = waiting(enabled)
    assert host.user.is_not_asked() and [words for words in events if words not in listed] == []
    assert f"pinfold: {len(events)} requests wait" in speak(host) and "wait" not in speak(host)

    wait_for(enabled, 60)
    for event in events.values():
        assert answered(host, event, False)[0] == "deny"
    assert waiting(enabled) == "No request waits.\n"


def test_a_yes_in_the_dialog_lets_each_kind_through(rules, attend):
    host = attend()
    for event in calls(host, "acceptEdits").values():
        assert answered(host, event, True)[0] == "allow"


def test_a_command_leaves_the_sandbox_once_for_a_yes_to_all_its_text(attend, enabled):
    host, line = attend(), f"true {'x' * 100}\ntouch ~/left"
    event = host.event("Bash", command=line, dangerouslyDisableSandbox=True)
    for yes in (False, True):
        answered(host, {**event, "permission_mode": "auto"}, yes)
        assert "OUTSIDE" in host.asked["message"] and "touch ~/left" in json.dumps(host.asked)
        finished(host.start(line))
        assert enabled.path("~/left").exists() == yes
    assert finished(host.start(line)).returncode == 1


def test_a_connection_is_noted_and_asked_about_again_but_a_no_lasts(network, attend, enabled):
    wait_for(enabled, 1)
    enabled.sandbox(
        network={"allowedDomains": ["api.test"], "ask": [{"domain": "api.test", "path": "/up"}]}
    )
    host = attend()
    named = {**host.event("Bash", command=FETCH), "permission_mode": "bypassPermissions"}
    assert verdict(host, named)[0] == "allow"
    assert NOTED in finished(host.start(FETCH)).stdout and is_closed_unanswered(host)
    for line in ("curl --noproxy '*' https://db.test/", "curl -d x https://api.test/up"):
        assert NOTED in finished(host.start(line)).stdout
    assert host.user.is_not_asked() and not network.requests
    assert all(words in waiting(enabled) for words in ("other.test", "db.test", "api.test/up"))

    wait_for(enabled, 60)
    assert "3 requests wait" in speak(host)
    process = host.start(FETCH)
    host.user.question()
    host.user.answer(False)
    finished(process)
    leave(host)
    assert NOTED not in finished(host.start(FETCH)).stdout and "other" not in waiting(enabled)
    speak(host)
    fetch = host.event("WebFetch", url="https://other.test/", prompt="p")
    assert "the user said no" in verdict(host, {**fetch, "permission_mode": "auto"})[1]
    assert "the user said no" in finished(host.start(FETCH)).stdout and host.user.is_not_asked()


@linux_only
@pytest.mark.parametrize("attended", ["1", "0"], ids=["away", "headless"])
def test_a_key_without_a_host_stays_masked_and_is_noted(network, attend, enabled, attended):
    enabled.write(".env", "ACME_TOKEN=plum-Otter-4471-Zq7Lm2\n")
    enabled.sandbox(network={"allowedDomains": ["api.test"]})
    host = attend(CLAUDE_CODE_SESSION_ATTENDED=attended)
    if attended == "1":
        leave(host)
    line = '. ./.env; curl -sS -H "Authorization: Bearer $ACME_TOKEN" https://api.test/'
    assert NOTED in finished(host.start(line)).stdout and host.user.is_not_asked()
    assert "api.test the real ACME_TOKEN" in waiting(enabled)
    assert "plum" not in str(network.requests)


def test_only_the_users_own_message_ends_their_absence(attend, enabled):
    host, transcript = attend(), enabled.write("~/transcript.jsonl", "")
    event = host.event("Bash", command="pinfold allow host a.test")
    assert host.reply({**AWAY, "command_source": "projectSettings", "cwd": "/"}) == {}
    assert verdict(host, event)[0] == "ask"
    assert "until your next message" in leave(host)["systemMessage"]
    speak(host, prompt="<task-notification>\n")
    assert verdict(host, event)[0] == "deny"
    for source, expected in (("system", "deny"), ("typed", "ask")):
        speak(host, prompt_id=source, transcript_path=str(transcript))
        with transcript.open("a") as file:
            print(json.dumps({"promptId": source, "promptSource": source}), file=file)
        assert verdict(host, event)[0] == expected


def test_a_typed_line_still_gets_its_dialog_and_the_answer_ends_the_absence(attend):
    host = attend()
    leave(host)
    finished(host.start("pinfold allow host a.test"))
    host.user.question()
    host.user.answer(False)
    event = host.event("Bash", command="pinfold allow host a.test")
    assert host.user.is_not_asked() and verdict(host, event)[0] == "ask"


@pytest.mark.parametrize(("seconds", "attended"), [(0, "1"), (60, "0")], ids=["never", "headless"])
def test_where_nobody_is_asked_a_refusal_says_so(rules, attend, enabled, seconds, attended):
    wait_for(enabled, seconds)
    host = attend(CLAUDE_CODE_SESSION_ATTENDED=attended)
    for event in calls(host, "default").values():
        decision, reason = verdict(host, event)
        assert decision == "deny" and reason.startswith("pinfold: refused to") and NOTED in reason
    assert host.user.is_not_asked()


@pytest.mark.parametrize("kind", ["variable", "socket"])
def test_a_request_for_a_variable_or_a_socket_waits_for_its_own_command(attend, enabled, kind):
    enabled.env["APP_SECRET"], path = SECRET, str(enabled.path("~/db.sock"))
    target = "APP_SECRET" if kind == "variable" else path
    command = f"pinfold allow {kind} {target} --save"
    with socket.create_server(path, family=socket.AF_UNIX):
        with attend(CLAUDE_CODE_SESSION_ATTENDED="0") as host:
            event = host.event("Bash", command=f"pinfold allow {kind} {target}")
            decision, reason = verdict(host, event)
            assert decision == "deny" and NOTED in reason
        listed = waiting(enabled)
        assert command in listed and SECRET not in listed
        enabled.host(command)
    assert waiting(enabled) == "No request waits.\n"


def test_a_request_outlives_its_session_until_it_is_settled(attend, enabled):
    with attend(CLAUDE_CODE_SESSION_ATTENDED="0") as host:
        for name in ("a", "b", "c"):
            verdict(host, host.event("Bash", command=f"pinfold allow host {name}.test"))
        line = f"TOKEN={SECRET} make\x1b[2J"
        verdict(host, host.event("Bash", command=line, dangerouslyDisableSandbox=True))
    assert "4 requests wait" in attend().greeting["systemMessage"]
    listed = waiting(enabled)
    assert SECRET not in listed and "\x1b" not in listed
    enabled.sandbox(network={"allowedDomains": ["a.test"], "deniedDomains": ["b.test"]})
    commands = [line.strip() for line in waiting(enabled).splitlines()[1::2]]
    assert len(commands) == 2 and "pinfold allow host c.test --save" in commands
    enabled.host("\n".join(commands))
    assert waiting(enabled) == "No request waits.\n"
    assert "no request waits under x" in enabled.pinfold("dismiss", "x").stdout
