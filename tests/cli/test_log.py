"""`pinfold log` and `pinfold suggest`, on what real commands were refused."""

import json
import signal
import subprocess

from tests.support.claude import BYPASS, PROMPTING, Claude
from tests.support.live import eventually
from tests.support.world import PINFOLD, SECRET, linux_only

# The proxy refuses by name, so nothing is looked up or dialled.
FETCH = "curl -sf http://{}/"


def entries(world, *options):
    return [
        json.loads(line) for line in world.pinfold("log", "--json", *options).stdout.splitlines()
    ]


def suggested(world):
    return json.loads(world.pinfold("suggest", "--json").stdout)


def log_file(world):
    (file,) = world.home.glob(".local/share/pinfold/private/projects/*/audit/*")
    return file


def test_an_empty_log_says_so(world):
    assert "No entries" in world.pinfold("log").stdout
    assert "Nothing to suggest" in world.pinfold("suggest").stdout


def test_commands_and_refusals_are_logged_without_secrets(world):
    world.run(f"API_TOKEN={SECRET} {FETCH.format('api.example.test')}; touch ~/note")
    command, *rest = entries(world)
    refusals = [entry for entry in rest if entry["kind"] != "exit"]
    assert (command["kind"], command["sandboxed"]) == ("command", True)
    assert [(r["action"], r["subject"]) for r in refusals] == [
        ("reach", "api.example.test"),
        ("write", "~/note"),
    ]
    assert entries(world, "--kind", "refusal") == refusals
    assert entries(world, "-n", "1") == refusals[1:]
    assert SECRET not in log_file(world).read_text()
    assert world.run(f"cat {log_file(world)}").returncode != 0


def test_a_grant_for_reads_is_told_from_a_whole_one(world):
    world.pinfold("allow", "host", "docs.test", "--read-only", "--save")
    world.pinfold("allow", "host", "api.test", "--save")
    shown = world.pinfold("log").stdout
    assert "docs.test (read-only) (saved)" in shown and "api.test (saved)" in shown


def test_an_entry_is_one_line_whatever_the_command_holds(world):
    world.run(": '\x1b[2J'\n: forged")
    (line,) = world.pinfold("log").stdout.splitlines()
    assert "\\x1b[2J" in line and "\\n: forged" in line


def test_a_damaged_line_is_skipped_and_counted(world):
    world.run(": first")
    with log_file(world).open("ab") as file:
        file.write(b'[1]\n\xff\n{"v": 99}\n' + b"[" * 100_000 + b'\n{"v": 1, "ti')
    world.run(": second")
    shown = world.pinfold("log").stdout
    assert "first" in shown and "second" in shown and "skipped 5 line(s)" in shown


def test_follow_prints_new_entries_and_ends_quietly(world):
    world.run(": before")
    argv, pipe = [*PINFOLD, "log", "--follow"], subprocess.PIPE
    with subprocess.Popen(
        argv,
        cwd=world.project,
        env=world.env,
        stdout=pipe,
        stderr=pipe,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as follower:
        try:
            assert "before" in follower.stdout.readline()
            world.run(": after")
            assert "after" in follower.stdout.readline()
            log_file(world).unlink()
            world.run(": anew, and longer than all that the old file held" + " so far" * 100)
            assert "anew" in follower.stdout.readline()
        finally:
            follower.send_signal(signal.SIGINT)
        assert follower.communicate() == ("", "")


def test_the_suggested_change_allows_what_was_refused_and_no_more(world):
    world.host("mkdir -p ~/reports/q4 ~/reports/q3")
    writes = "touch ~/reports/q4/a.csv ~/reports/q4/b.csv"
    assert world.run(f"{FETCH.format('api.example.test')}; {writes}").returncode != 0
    settings = suggested(world)["settings"]
    assert settings["sandbox"] == {
        "filesystem": {"allowWrite": ["~/reports/q4"]},
        "network": {"allowedDomains": ["api.example.test"]},
    }
    assert json.dumps(settings, indent=2) in world.pinfold("suggest").stdout
    world.settings("local", settings)
    assert world.run(writes).returncode == 0
    assert suggested(world)["settings"] == {}


def test_what_is_shut_on_purpose_is_never_suggested(world):
    world.write("~/.ssh/id_rsa")
    world.host("mkdir -p ~/bin")
    world.env["PATH"] += f":{world.home}/bin"
    world.sandbox(network={"deniedDomains": ["bad.example.test"]})
    world.run(f"cat ~/.ssh/id_rsa; touch ~/.gitconfig ~/bin/ls; {FETCH.format('bad.example.test')}")
    found = suggested(world)
    assert found["settings"] == {}
    assert {entry["what"] for entry in found["leftShut"]} == {
        "read ~/.ssh/id_rsa",
        "write ~/.gitconfig",
        "write ~/bin/ls",
        "reach bad.example.test",
    }


def test_a_session_logs_its_grants_its_tools_refusals_and_what_left_the_sandbox(enabled):
    enabled.sandbox(excludedCommands=["uname *"])
    with Claude(enabled.project, enabled.env, PROMPTING, approve=lambda _: True) as claude:
        claude.bash("uname -a")
        claude.bash("pinfold allow host api.example.test")
        claude.call("Write", file_path=str(enabled.path("~/.bashrc")), content="x")
        shown = claude.bash("pinfold log -n 9").text
    for words in ("[outside the sandbox] uname -a", "host api.example.test", "write ~/.bashrc"):
        assert words in shown


def test_the_values_of_hidden_variables_are_not_stored(world):
    world.sandbox(credentials={"envVars": [{"name": "PLAIN", "mode": "deny"}]})
    env = {"DB_PASSWORD": "it's a horse", "PLAIN": "blue meadow", "A_KEY": "on", "PET": "grey cat"}
    world.pinfold("run", "--", "echo", *env.values(), env=env)
    stored = log_file(world).read_text()
    assert "horse" not in stored and "meadow" not in stored and " on 'grey cat'" in stored


def test_no_suggestion_is_covered_by_another(world):
    names = ("other.test:8443", "other.test:443", "third.test:8443")
    world.run("; ".join(FETCH.format(name) for name in names))
    said = json.dumps(suggested(world))
    assert '"other.test"' in said and "other.test:8443" not in said and "third.test:8443" in said


def test_a_failure_has_its_status_and_a_success_costs_one_entry(world):
    world.run("true")
    assert [entry["kind"] for entry in entries(world)] == ["command"]
    world.run("exit 3")
    command, ended = entries(world)[1:]
    assert (ended["kind"], ended["status"], ended["call"]) == ("exit", 3, command["call"])
    assert "status 3: " in world.pinfold("log").stdout


@linux_only
def test_held_changes_and_what_the_user_decides_are_logged(world):
    world.run("echo {} >.mcp.json; echo x >.envrc; echo new >notes.txt")
    for words in (("accept", ".mcp.json"), ("reject", ".envrc"), ("undo", "notes.txt"), ("redo",)):
        assert world.pinfold(*words, "--yes").returncode == 0
    command, held, accept, reject, undo, redo = entries(world)
    assert (held["kind"], sorted(held["paths"])) == ("held", [".envrc", ".mcp.json"])
    assert (accept["kind"], accept["paths"]) == ("accept", [".mcp.json"])
    assert (reject["kind"], reject["paths"]) == ("reject", [".envrc"])
    assert (undo["kind"], undo["calls"], redo["kind"]) == ("undo", [command["call"]], "redo")


def test_entries_are_chosen_by_session_and_by_time(world):
    world.run(": first")
    old = entries(world)[0] | {"time": "2020-01-01T12:00:00Z"}
    log_file(world).write_text(json.dumps(old) + "\n")
    world.run(": second")
    assert entries(world, "--session", old["session"][:8]) == [old]
    assert entries(world, "--since", "1h") == entries(world)[1:]
    assert entries(world, "--since", "2020-01-01T12:00:00Z") == entries(world)
    for option, cause in (("--session", "no session has the id"), ("--since", "such as 30m")):
        done = world.pinfold("log", option, "nonsense")
        assert done.returncode == 2 and cause in done.stdout


def test_edits_and_the_calls_that_a_deny_rule_or_the_gate_refused_are_logged(enabled):
    for name in ("~/.aws/credentials", "~/.ssh/id_rsa"):
        enabled.write(name)
    with Claude(enabled.project, enabled.env, BYPASS) as claude:
        assert claude.bash("cat ~/.aws/credentials").failed
        assert not claude.call("Write", file_path=str(enabled.path("a.txt")), content="x").failed
        assert claude.call("WebFetch", url="ftp://a.test/", prompt="Read it.").failed
        claude.bash("echo Permission has been denied.; false")
        helper = claude.subagent()
        assert helper.call("Read", file_path=str(enabled.path("~/.ssh/id_rsa"))).failed
        written = lambda: enabled.home.glob(".claude/projects/*/*/subagents/*.jsonl")  # noqa: E731
        eventually(lambda: any('"is_error":true' in file.read_text() for file in written()))

    def refused():
        return sorted((e["action"], e["subject"]) for e in entries(enabled, "--kind", "refusal"))

    eventually(lambda: len(refused()) >= 3)
    assert refused() == [
        ("read", "~/.aws/credentials"),
        ("read", "~/.ssh/id_rsa"),
        ("use", "WebFetch"),
    ]
    (edit,) = entries(enabled, "--kind", "edit")
    assert (edit["tool"], edit["path"]) == ("Write", str(enabled.path("a.txt")))
