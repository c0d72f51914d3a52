"""A setting is enforced or reported: nothing is skipped in silence."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sandbox_core.config.rules.rows import rows
from sandbox_core.config.settings.reader import SettingsError
from sandbox_core.config.settings.schema import dotted_keys
from sandbox_core.config.settings.scopes import KEYS
from sandbox_core.setup.foreign import Conversion
from tests.support.world import SECRET

FS, NET = "sandbox.filesystem.", "sandbox.network."


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        (FS + "denyread", ["a"], 'Did you mean "denyRead"?'),
        (NET + "allowedDomain", ["a"], 'Did you mean "allowedDomains"?'),
        ("sandbox.filesytem", {}, 'Did you mean "filesystem"?'),
        ("pinfold.enable", True, 'Did you mean "enabled"?'),
        ("sandbx", {}, 'Did you mean "sandbox"?'),
        ("Pinfold", {}, 'Did you mean "pinfold"?'),
        ("permissions.denny", [], 'Did you mean "deny"?'),
        ("sandbox.denyRead", ["a"], "It belongs at sandbox.filesystem.denyRead"),
        ("allowedDomains", ["a"], "It belongs at sandbox.network.allowedDomains"),
        ("sandbox.zzz", 1, "not a known key"),
        (FS + "denyRead", [""], "it is empty"),
        (FS + "denyRead", ["!keep"], "use an allowRead entry"),
        (FS + "denyRead", ["$HOME/notes"], "variables are not expanded"),
        (FS + "denyRead", ["~dev/notes"], "only ~/ is expanded"),
        (FS + "denyRead", ["*.{pem,key}"], "braces are not expanded"),
        (FS + "denyRead", ["secrets "], "ends with a space"),
        (FS + "denyRead", ["C:\\Users\\dev"], "folders are separated by /"),
        (FS + "denyRead", ["*/../x"], "cannot follow a wildcard"),
        (FS + "allowWrite", [".claude/settings.json"], "it opens nothing"),
        (NET + "allowedDomains", ["https://example.com/"], "without a scheme or a path"),
        (NET + "allowedDomains", ["example.com:0"], "a port is a number"),
        (NET + "allowedDomains", ["localhost"], "write localhost:PORT"),
        (NET + "deny", [{"domain": "a.test", "yesLasts": "request"}], "no effect outside"),
        (NET + "allowUnixSockets", ["~/docker.sock"], "amounts to the whole host"),
        ("pinfold.devices", ["/dev/../etc"], "a device is a path under /dev"),
        ("pinfold.sessionIsolation", "workspace", "without pinfold.workspaceRoot"),
        ("sandbox.excludedCommands", [" "], "it is empty"),
        ("permissions.allow", ["Edit(.claude/hooks/**)"], "it opens nothing"),
        ("permissions.allow", ["Edit(.git/config)"], "does not open git's hooks or configuration"),
        ("permissions.deny", ["Write(secrets/**)"], "Write Edit(secrets/**)"),
        ("permissions.deny", ["Read(secrets"], "malformed"),
        ("permissions.deny", ["Read(/etc/shadow)"], "an absolute path begins with //"),
        ("permissions.deny", ["WebFetch(example.com)"], "Write WebFetch(domain:NAME)"),
    ],
    ids=str,
)
def test_a_mistake_is_reported_and_the_rest_of_the_file_holds(scene, key, value, said):
    scene.load(local={key: value, "pinfold.auditDays": 2})
    policy = scene.load()  # the second time, from what was remembered
    assert said in scene.reported(policy, "local")
    assert policy.audit_days == 2


def test_a_key_written_with_dots_or_written_twice_is_reported(scene):
    text = '{"sandbox.filesystem.denyRead": ["a"], "pinfold": {}, "pinfold": {}}'
    scene.world.write(scene.files["local"], text)
    twice, dotted = map(str, scene.load().problems)
    assert '"pinfold" is written twice' in twice
    assert "as nested objects" in dotted


def test_claude_codes_own_keys_are_left_alone(scene):
    keys = ("model", "env", "hooks", "enabledPlugins", "statusLine", "permissions.defaultMode")
    rules = {"permissions.allow": ["Bash(ls *)", "Read(~/x)", "WebSearch", "mcp__a__b"]}
    assert not scene.load(local=dict.fromkeys(keys, "x") | rules).problems


@pytest.mark.parametrize(
    "fault",
    [
        {"mode": "masked"},
        {"mode": "mask", "injectHosts": "a.test"},
        {"mode": "mask", "maskClaims": ["sub"]},
        {"mode": "mask", "decode": "jwt", "extract": "(.*)"},
        {},
    ],
    ids=str,
)
def test_a_faulty_credential_entry_is_denied(scene, fault):
    policy = scene.load(local={"sandbox.credentials.envVars": [{"name": "PLAIN", **fault}]})
    assert policy.variables.hidden_by("PLAIN", "") and not policy.credentials.masks
    assert "denied" in scene.reported(policy, "local")


def test_a_mask_is_reported_only_if_none_of_its_hosts_can_be_reached(scene):
    mask = {"name": "A", "mode": "mask", "injectHosts": ["a.test", "b.test"]}
    keys = {"sandbox.credentials.envVars": [mask]}
    (problem,) = scene.load(user=keys).problems
    assert "pinfold allow host a.test" in problem.fix
    assert not scene.load(user=keys | {NET + "allowedDomains": ["b.test"]}).problems


def test_an_error_never_quotes_the_value(scene):
    with pytest.raises(SettingsError) as caught:
        scene.load(local={"sandbox.credentials.envVars": SECRET})
    assert SECRET not in str(caught.value)


NAMES = sorted({key.rpartition(".")[2] for key in dotted_keys()} | {"path", "name", "domain"})
TEXTS = st.sampled_from(["deny", "mask", "team", "~", "Read(*)", "Edit(/)", "WebFetch(domain:*)"])
TEXTS |= st.text("a/~*.[]\\!:\0\ud800 ", max_size=6)
ENTRIES = st.dictionaries(st.sampled_from(["path", "name", "domain", "mode", "extract"]), TEXTS)
VALUES = st.lists(TEXTS | ENTRIES, max_size=3) | st.recursive(
    st.none() | st.booleans() | st.integers(-1, 70000) | TEXTS,
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(NAMES), inner),
    max_leaves=4,
)


@settings(max_examples=400, suppress_health_check=list(HealthCheck))
@given(
    scope=st.sampled_from(["project", "user", "managed"]),
    key=st.sampled_from([key.partition(":")[0] for key in KEYS]),
    value=VALUES,
)
def test_any_value_gives_a_policy_or_a_clear_refusal(scene, scope, key, value):
    try:
        policy = scene.load(**{scope: {key: value}})
        content = json.loads(scene.files[scope].read_text())
        if key.startswith(("sandbox.", "pinfold.")):
            Conversion(content, str(scene.files[scope]), (), for_user=True)
    except SettingsError as error:
        assert error.file == str(scene.files[scope]) and str(error).isprintable()
    else:
        assert rows(policy) and all(str(problem).isprintable() for problem in policy.problems)
