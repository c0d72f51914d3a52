"""Where each spelling of a path leads, and which of two rules wins."""

import pytest

FS = "sandbox.filesystem."


@pytest.mark.parametrize(
    ("scope", "entry", "hidden", "shown"),
    [
        ("project", "secrets", "secrets/a", "sub/secrets/a"),
        ("project", "./secrets/", "secrets/a", "secrets-old/a"),
        ("project", "secrets/**", "secrets", "a"),
        ("local", "../other", "~/work/other/a", "other"),
        ("managed", "secrets", "secrets/a", "~/secrets"),
        ("user", "secrets", "~/.claude/secrets", "secrets"),
        ("user", "**/.env", "sub/.env", "sub/.env.example"),
        ("project", "~/notes", "~/notes/a", "~/notes2"),
        ("project", "/srv/data", "/srv/data/a", "srv/data"),
        ("project", "//srv/data", "/srv/data/a", "srv/data"),
        ("project", "*.pem", "a.pem", "sub/a.pem"),
        ("project", "**/*.pem", "sub/.a.pem", "~/a.pem"),
        ("project", "app/[id]", "app/[id]/page", "app/x"),
        ("project", "cafe\u0301", "caf\u00e9/a", "cafe/a"),
    ],
)
def test_a_sandbox_path_starts_at_its_file(scene, scope, entry, hidden, shown):
    policy = scene.load(**{scope: {FS + "denyRead": [entry]}})
    assert scene.access(policy, hidden) == "hide"
    assert scene.access(policy, shown) != "hide"


@pytest.mark.parametrize(
    ("scope", "pattern", "hidden", "shown"),
    [
        ("project", "//srv/data/**", "/srv/data/a", "srv/data/a"),
        ("project", "/srv/data/**", "srv/data/a", "/srv/data/a"),
        ("project", "/top", "top", "sub/top"),
        ("local", "/top", "top", "sub/top"),
        ("user", "/top", "~/.claude/top", "top"),
        ("user", "~/notes/*.txt", "~/notes/a.txt", "~/notes/a.md"),
        ("user", ".env", "sub/.env", "~/go/pkg/.env"),
        ("managed", "./.env", "sub/.env", "sub/.envy"),
        ("project", "secrets/**", "sub/secrets/a", "secrets2/a"),
        ("project", "./config/keys", "config/keys/a", "sub/config/keys/a"),
        ("project", "a (copy).txt", "a (copy).txt", "a.txt"),
        ("project", "a \\(copy\\).txt", "a (copy).txt", "a.txt"),
    ],
)
def test_a_permission_rule_has_claude_codes_anchors(scene, scope, pattern, hidden, shown):
    policy = scene.load(**{scope: {"permissions.deny": [f"Read({pattern})"]}})
    assert scene.access(policy, hidden) == "hide"
    assert scene.access(policy, shown) != "hide"


def test_an_edit_rule_locks_without_hiding_and_deny_beats_allow(scene):
    rules = {
        "permissions.allow": ["Edit(~/out/**)", "Edit(~/notes/open/**)"],
        "permissions.deny": ["Edit(~/out/fixed)", "Read(~/notes/**)"],
    }
    policy = scene.load(user=rules)
    names = ("~/out/a", "~/out/fixed", "~/notes/open/a")
    assert [scene.access(policy, name) for name in names] == ["write", "read", "hide"]


def test_webfetch_rules_bind_commands(scene):
    rules = {
        "permissions.allow": ["WebFetch(domain:*.Example.com.)"],
        "permissions.deny": ["WebFetch(domain:bad.example.com)"],
    }
    network = scene.load(project=rules).network
    hosts = ("a.b.example.com", "example.com", "bad.example.com")
    assert [network.decide(host, 443).allowed for host in hosts] == [True, False, False]


def test_wildcards_in_the_projects_own_path_are_plain_characters(scene):
    odd = "~/work/[a]*"
    scene.put(f"{odd}/.claude/settings.json", {FS + "denyRead": ["secret"]})
    policy = scene.load(start=odd)
    names = (f"{odd}/secret", f"{odd}/a", "~/work/a/secret")
    assert [scene.access(policy, name) for name in names] == ["hide", "write", "read"]


def test_the_narrower_read_rule_wins_and_a_wildcard_denial_holds_inside_an_opening(scene):
    rules = {FS + "denyRead": ["~/", "~/docs/private", "~/**/*.key"], FS + "allowRead": ["~/docs"]}
    policy = scene.load(user=rules)
    expected = {
        "~/a": "hide", "~/docs/a": "read", "~/docs/private/a": "hide", "~/docs/a.key": "hide",
        "a": "write",
    }  # fmt: skip
    assert {name: scene.access(policy, name) for name in expected} == expected


@pytest.mark.parametrize(
    "name",
    [
        ".claude/settings.local.json",
        ".mcp.json",
        "~/.claude/settings.json",
        "~/.bashrc",
        ".vscode/x",
    ],
)
def test_allow_write_does_not_lift_a_never_written_path(scene, name):
    policy = scene.load(managed={FS + "allowWrite": ["~", name]})
    assert (scene.access(policy, name), scene.access(policy, "~/a")) == ("read", "write")


def test_an_opening_follows_the_users_link_but_none_that_a_command_could_make(scene):
    scene.world.host("mkdir ~/real ~/other; ln -s real ~/mine; ln -s ~/other planted")
    policy = scene.load(local={FS + "allowWrite": ["~/mine", "planted"]})
    assert scene.access(policy, "~/real/a") == "write"
    assert scene.access(policy, "~/other/a") == "read"
    assert "a link that a command could have made" in scene.reported(policy, "local")
