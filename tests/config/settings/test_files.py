"""Which files are read, in what order, and what happens when one is broken."""

import codecs
import json
import os

import pytest

from sandbox_core.config.loader import LivePolicy, load, opted_in
from sandbox_core.config.settings.reader import MAX_BYTES, SettingsError

HIDE = {"sandbox.filesystem.denyRead": ["~/notes"]}
OPEN_KUBE = {"sandbox.filesystem.allowRead": ["~/.kube"]}
GOOD = """{
  "pinfold": {"enabled": true, "auditDays": 14},
  "sandbox": {
    "filesystem": {"denyRead": ["~/Caf\u00e9 notes"]}
  }
}
"""


def save(scene, data, scope="local"):
    path = scene.world.write(scene.files[scope], "")
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


def test_without_any_file_the_defaults_hold(scene):
    policy = scene.load()
    assert not policy.enabled and not policy.problems
    assert policy.fail_if_unavailable and policy.auto_allow and policy.allow_unsandboxed
    assert not policy.network.decide("example.com", 443).allowed
    names = ("a.txt", "~/a.txt", "~/.ssh/id_rsa", ".claude/settings.json")
    assert [scene.access(policy, name) for name in names] == ["write", "read", "hide", "read"]


def test_the_highest_value_wins_and_lists_are_joined(scene):
    key, scopes = "sandbox.network.allowedDomains", ["managed", "local", "project", "user"]
    modes = {"managed": "none", "local": "full", "project": "ticket", "user": "full"}
    while scopes:
        files = {s: {"pinfold.gitAccess": modes[s], key: [f"{s}.test"]} for s in scopes}
        policy = scene.load(**files)
        assert policy.git_access == modes[scopes[0]]
        assert policy.origins["pinfold.gitAccess"].file == str(scene.files[scopes[0]])
        found = {str(rule.pattern): rule.origin.file for rule in policy.network.allow}
        assert found == {f"{scope}.test": str(scene.files[scope]) for scope in scopes}
        scopes.pop(0)


def test_objects_merge_key_by_key(scene):
    key, noise = "sandbox.credentials.sigv4", "sandbox.ignoreViolations"
    policy = scene.load(
        user={key: {"streaming": "passthrough", "sigv4a": "passthrough"}, noise: {"*": ["/a"]}},
        local={key: {"streaming": "deny"}, noise: {"*": ["/b"]}},
    )
    assert policy.credentials.sigv4_passthrough == {"sigv4a"}
    assert policy.ignore_violations == {"*": ("/b", "/a")}


def test_several_masks_of_one_file_add_up_and_a_denial_beats_them(scene):
    key = "sandbox.credentials.files"
    masks = [{"path": "~/t", "mode": "mask", "extract": f"{name}=(.*)"} for name in "ab"]
    policy = scene.load(local={key: masks}, user={key: masks[:1]})
    assert [mask.extract for mask in policy.credentials.masks] == ["a=(.*)", "b=(.*)"]
    policy = scene.load(local={key: masks}, project={key: [{"path": "~/t", "mode": "deny"}]})
    assert not policy.credentials.masks and scene.access(policy, "~/t") == "hide"


def test_drop_ins_follow_the_managed_file_in_name_order(scene):
    folder = scene.managed / "managed-settings.d"
    scene.put("managed", {"pinfold.auditDays": 1, **HIDE})
    for days, name in enumerate(("10-a.json", "20-b.json", ".90-hidden.json", "99.json.bak"), 2):
        scene.put(folder / name, {"pinfold.auditDays": days})
    scene.put(folder / "05-lock.json", {"sandbox.network.allowManagedDomainsOnly": True})
    policy = scene.load()
    assert policy.audit_days == 3
    assert policy.network.lock.file == str(folder / "05-lock.json")
    assert scene.access(policy, "~/notes") == "hide"


def test_claude_config_dir_replaces_the_users_folder(scene):
    scene.put("user", {"pinfold.auditDays": 1})
    moved = scene.put("~/elsewhere/settings.json", {"sandbox.filesystem.allowWrite": ["~"]})
    policy = load(scene.place(CLAUDE_CONFIG_DIR=str(moved.parent)))
    assert policy.audit_days == 30 and scene.load().audit_days == 1
    assert scene.access(policy, "~/other") == "write"
    assert scene.access(policy, moved) == "hide"
    assert scene.access(policy, "~/elsewhere/.credentials.json") == "hide"


def test_the_roots_policy_holds_in_a_subfolder_and_in_a_worktree(scene):
    scene.world.host("mkdir sub; git worktree add -q ../side")
    scene.put("project", {"sandbox.filesystem.denyRead": ["secrets"]})
    scene.put("local", {"pinfold.enabled": True, "sandbox.filesystem.denyWrite": ["docs"]})
    below = scene.load(start="sub")
    assert scene.access(below, "secrets/a") == "hide"
    assert scene.access(below, "a.txt") == "write"
    assert scene.access(below, "sub/.claude/settings.json") == "read"
    side = scene.load(start="../side")
    assert side.enabled
    assert scene.access(side, "~/work/side/docs/a") == "read"
    assert scene.access(side, "~/work/side/a") == "write"


def test_a_tracked_local_file_is_the_repositorys_even_once_untracked(scene):
    scene.put("local", OPEN_KUBE)
    live = LivePolicy(scene.place())
    assert scene.access(live.current(), "~/.kube/config") == "read"
    scene.world.host("git add -f .claude")
    assert scene.access(live.current(), "~/.kube/config") == "hide"
    scene.world.host("git rm -qr --cached .claude")  # as a sandboxed command could
    policy = scene.load()
    assert scene.access(policy, "~/.kube/config") == "hide"
    fix = policy.problems[0].fix.partition("run: ")[2]
    scene.world.call(["sh", "-c", fix])
    assert scene.access(scene.load(), "~/.kube/config") == "read"


def test_a_local_file_that_a_tracked_link_leads_to_is_the_repositorys(scene):
    scene.put("shared/settings.local.json", OPEN_KUBE)
    scene.world.host("ln -s shared .claude")
    assert scene.access(scene.load(), "~/.kube/config") == "read"
    scene.world.host("git add .claude")
    assert scene.access(scene.load(), "~/.kube/config") == "hide"


def test_a_repository_cannot_skip_pinfold_through_the_environment(scene):
    assert not scene.load(local={"env.PINFOLD": "off"}).locked_on
    policy = scene.load(project={"env.PINFOLD": "off"})
    assert policy.locked_on and "cannot switch pinfold off" in scene.reported(policy, "project")


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + GOOD.encode(),
        GOOD.encode("utf-16"),
        GOOD.replace("\n", "\r\n"),
        GOOD.replace("  ", "\t").rstrip(),
        json.dumps(json.loads(GOOD), separators=(",", ":")),
        GOOD.replace("14", "14.0"),
        GOOD.replace("{", '{"$schema": "x", "model": "m", "permissions": {"defaultMode": "x"},', 1),
    ],
    ids=["bom", "utf-16", "crlf", "tabs", "escaped", "14.0", "other-keys"],
)
def test_a_file_is_read_as_editors_save_it(scene, data):
    save(scene, data)
    policy = scene.load()
    assert policy.enabled and policy.audit_days == 14 and not policy.problems
    assert scene.access(policy, "~/Caf\u00e9 notes/a") == "hide"


@pytest.mark.parametrize("data", [b"", b" \n", codecs.BOM_UTF8, b"{}"])
def test_an_empty_file_sets_nothing(scene, data):
    save(scene, data)
    assert not scene.load().problems


@pytest.mark.parametrize(
    ("data", "line", "cause"),
    [
        (GOOD.replace("14}", "14,}"), 2, "a comma cannot come last"),
        (GOOD.replace('  "sandbox"', '  // mine\n  "sandbox"'), 3, "comments are not allowed"),
        (GOOD.replace('"sandbox"', "\u201csandbox\u201d"), 3, "straight double quotes"),
        (GOOD[:-4], 5, "not valid JSON"),
        (GOOD.encode("latin-1"), 4, "not UTF-8"),
        (GOOD.replace("14", "NaN"), None, "NaN is not a JSON value"),
        (GOOD.replace("14", '"14"'), 2, "pinfold.auditDays must be a whole number"),
        (GOOD.replace("true", '"true"'), 2, "pinfold.enabled must be true or false"),
        (GOOD.replace("[", "").replace("]", ""), 4, "sandbox.filesystem.denyRead must be a list"),
        (GOOD.replace('"auditDays": 14', '"profile": "ofline"'), 2, 'one of "default", "offline"'),
        (f"[{GOOD}]", 1, "one JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_broken_file_is_refused_with_its_line_and_still_opts_in(scene, data, line, cause):
    path = save(scene, data)
    with pytest.raises(SettingsError) as caught:
        scene.load()
    assert (caught.value.file, caught.value.line) == (str(path), line)
    assert cause in str(caught.value)
    assert opted_in(scene.place())


def test_a_broken_file_that_never_named_pinfold_does_not_opt_in(scene):
    save(scene, '{"model": ')
    assert not opted_in(scene.place())


def test_a_broken_file_stops_a_command_until_it_is_mended(world):
    path = world.write(".claude/settings.json", GOOD.replace("14}", "14,}"))
    done = world.pinfold("run", "--", "touch", "ran")
    assert done.returncode == 2 and f"{path}, line 2" in done.stdout
    assert not world.path("ran").exists()
    world.write(path, GOOD)
    assert world.pinfold("run", "--", "touch", "ran").returncode == 0


@pytest.mark.parametrize("scope", ["project", "local", "user", "managed"])
def test_a_file_that_breaks_keeps_its_last_good_content(scene, scope):
    scene.put(scope, HIDE)
    live = LivePolicy(scene.place())
    live.current()
    path = save(scene, "{", scope)
    scene.put("user" if scope == "local" else "local", {"pinfold.auditDays": 2})
    policy = live.current()
    assert scene.access(policy, "~/notes") == "hide" and policy.audit_days == 2
    assert str(path) in str(policy.problems[0])
    scene.put(scope, {})
    assert scene.access(live.current(), "~/notes") == "read" and not live.current().problems


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_what_is_not_a_file_is_refused_without_waiting(scene, make):
    path = save(scene, "")
    path.unlink()
    make(path)
    with pytest.raises(SettingsError, match="not a regular file"):
        scene.load()


@pytest.mark.parametrize(
    ("dotted", "cause"),
    [
        ({"padding": "x" * MAX_BYTES}, "limit of 2 MiB"),
        ({"sandbox.filesystem.denyRead": [0] * 10_001}, "limit of 10000"),
        ({"sandbox.filesystem.denyRead": ["a" * 4097]}, "limit of 4096 characters"),
        ({"permissions.deny": ["Read(a)"] * 50_001}, "limit of 50000"),
        ({"sandbox.credentials.files": [{"path": "a", "mode": "deny"}] * 501}, "limit of 500"),
        ({f"pinfold.key{n}": 1 for n in range(300)} | {"sandbox.x": 1}, "more than 200 mistakes"),
        (
            {
                "sandbox.credentials.files": [
                    {"path": "a", "mode": "mask", "maskClaims": ["a"] * 10_001}
                ]
            },
            "limit of 10000",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_oversized_settings_are_refused_at_a_stated_limit(scene, dotted, cause):
    with pytest.raises(SettingsError, match=cause) as caught:
        scene.load(project=dotted)
    assert len(str(caught.value)) < 300


def test_deep_nesting_is_refused(scene):
    save(scene, '{"sandbox": ' + "[" * 500_000 + "]" * 500_000 + "}")
    with pytest.raises(SettingsError, match="nested too deeply"):
        scene.load()
