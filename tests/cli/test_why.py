import json

import pytest


@pytest.mark.parametrize(
    ("kind", "target", "status", "words"),
    [
        ("read", "README.md", 0, "may read"),
        ("read", "~/.ssh/id_rsa", 1, "SSH"),
        ("read", "vault/key", 1, "sandbox.filesystem.denyRead"),
        ("write", "new/file", 0, "the project"),
        ("write", "~/reports/q4.csv", 1, "pinfold allow write ~/reports "),
        ("write", ".claude/settings.json", 1, "No setting opens it"),
        ("host", "localhost:5432", 0, "settings.local.json"),
        ("host", "new.test", 1, "pinfold allow host new.test"),
        ("host", "https://hr.test/x", 1, "deniedDomains"),
        ("command", "deploy now", 0, "OUTSIDE"),
        ("command", "deploy now; ls", 0, "`ls` is not"),
        ("command", "true && shred x", 1, "permissions.deny"),
        ("host", "a b", 2, "cannot judge"),
    ],
)
def test_it_gives_the_decision_and_the_rule(world, kind, target, status, words):
    world.host("mkdir ~/reports")
    world.settings("local", {"permissions": {"deny": ["Bash(shred *)"]}})
    world.sandbox(
        excludedCommands=["deploy *"],
        filesystem={"denyRead": ["vault"]},
        network={"allowedDomains": ["localhost:5432"], "deniedDomains": ["hr.test"]},
    )
    done = world.pinfold("why", kind, target)
    assert done.returncode == status and words in done.stdout, done.stdout


def test_json_names_the_file_and_the_key(enabled):
    enabled.sandbox(filesystem={"denyWrite": ["prod.json"]})
    answer = json.loads(enabled.pinfold("why", "write", "prod.json", "--json").stdout)
    assert (answer["version"], answer["allowed"]) == (1, False)
    assert answer["rule"]["key"] == "sandbox.filesystem.denyWrite"
    assert answer["rule"]["file"] == str(enabled.path(".claude/settings.local.json"))


@pytest.mark.parametrize(
    ("line", "asks"),
    [("git push -f", True), ("git pull", False), ("rm -rf /", True), ("rm -rfh build", False)],
)
def test_a_command_needs_no_quotes_and_a_prompt_is_foretold(world, line, asks):
    world.settings("local", {"permissions": {"ask": ["Bash(git push *)"]}})
    world.settings("user", {"pinfold": {"enabled": True}})
    answer = json.loads(world.pinfold("why", "command", *line.split(), "--json").stdout)
    assert (answer["subject"], answer["allowed"], answer["asks"]) == (line, True, asks)
    assert ("is asked first" in answer["reason"]) == asks


def test_only_a_command_may_be_several_words(world):
    assert world.pinfold("why", "read", "a", "b").returncode == 2
    assert "Examples" in world.pinfold("why", "read", "--help").stdout
