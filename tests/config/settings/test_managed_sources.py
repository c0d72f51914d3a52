"""The server's settings, macOS profiles and the managed files, ranked as Claude Code ranks them."""

import json
import plistlib
from dataclasses import replace

import pytest

from sandbox_core.config.loader import LivePolicy, load, opted_in
from sandbox_core.config.settings import managed
from sandbox_core.config.settings.reader import SettingsError
from tests.claude.test_settings_search import refuses
from tests.config.conftest import nested
from tests.support.world import linux_only

HOSTS = "sandbox.network.allowedDomains"
SERVER = "~/.claude/remote-settings.json"
RANKS = ("server", "user_profile", "device_profile", "file")


@pytest.fixture
def deliver(scene):
    """Writes each source, and returns the place that has them."""
    profiles = {name: scene.world.base / f"{name}.plist" for name in RANKS[1:3]}

    def deliver(environ=(), form=plistlib.FMT_BINARY, **sources):
        for name, dotted in sources.items():
            if name in profiles:
                profiles[name].write_bytes(plistlib.dumps(nested(dotted), fmt=form))
            else:
                scene.put({"server": SERVER, "file": "managed"}[name], dotted)
        place = scene.place(**dict(environ))
        return replace(place, device_profiles=tuple(map(str, profiles.values())))

    return deliver


def hosts(policy):
    return {str(rule.pattern) for rule in policy.network.allow}


def said(policy):
    return "\n".join(map(str, policy.problems))


def own_host(name):
    return {HOSTS: [f"{name.replace('_', '-')}.test"]}


@pytest.mark.parametrize("top", range(4))
@pytest.mark.parametrize("form", [plistlib.FMT_BINARY, plistlib.FMT_XML])
def test_only_the_highest_source_counts_and_the_rest_are_reported(deliver, top, form):
    sources = {name: own_host(name) if n >= top else {} for n, name in enumerate(RANKS)}
    policy = load(deliver(form=form, **sources))
    assert hosts(policy) == {*own_host(RANKS[top])[HOSTS]}
    assert said(policy).count("outranks it") == 3 - top


@pytest.mark.parametrize("source", RANKS)
def test_each_source_opts_in_and_locks_as_the_administrators(scene, deliver, source):
    scene.put("user", {HOSTS: ["mine.test"], "pinfold.enabled": False})
    assert hosts(load(deliver())) == {"mine.test"} and not opted_in(deliver())
    lock = {"sandbox.network.allowManagedDomainsOnly": True, "pinfold.enabled": True}
    place = deliver(**{source: lock})
    assert opted_in(place) and load(place).locked_on and not hosts(load(place))


def test_merging_joins_lists_and_keeps_the_strictest_lock(deliver):
    exits = "sandbox.allowUnsandboxedCommands"
    server = {**own_host("server"), exits: True, "pinfold.auditDays": 1}
    file = {**own_host("file"), exits: False, "pinfold.auditDays": 2}
    merge = {"managedSourcesBehavior": "merge"}
    policy = load(deliver(server=server, file=file | merge))  # a lower one cannot choose it
    assert hosts(policy) == {"server.test"} and policy.allow_unsandboxed
    policy = load(deliver(server=server | merge))
    assert hosts(policy) == {"server.test", "file.test"} and not policy.problems
    assert not policy.allow_unsandboxed and policy.audit_days == 1


def test_a_source_with_no_policy_outranks_nothing(deliver):
    nothing = {"wslInheritsWindowsSettings": True, "model": None}
    assert hosts(load(deliver(server=nothing, file=own_host("file")))) == {"file.test"}


def test_an_outranked_source_keeps_its_locks_the_opt_in_and_the_collector(scene, deliver):
    only = "sandbox.network.allowManagedDomainsOnly"
    scene.put("user", {HOSTS: ["mine.test"]})
    file = {
        **own_host("file"),
        only: True,
        "permissions.allow": ["WebFetch(domain:docs.test)", "Edit(~/out/**)"],
        "pinfold.enabled": True,
        "pinfold.otlp.endpoint": "https://otel.test",
    }
    place = deliver(server={**own_host("server"), only: False}, file=file)
    policy = load(place)
    assert hosts(policy) == {"server.test", "file.test", "docs.test"}
    assert opted_in(place) and policy.locked_on and policy.collector
    assert scene.access(policy, "~/out/x") == "read"


@pytest.mark.parametrize(
    "environ", [{"ANTHROPIC_BASE_URL": "https://llm.test"}, {"CLAUDE_CODE_USE_BEDROCK": "1"}]
)
def test_with_another_provider_the_servers_copy_outranks_nothing(deliver, environ):
    assert hosts(load(deliver(environ, server=own_host("server")))) == {"server.test"}
    policy = load(deliver(environ, file=own_host("file")))
    assert hosts(policy) == {"file.test"} and "another provider" in said(policy)
    usual = {"ANTHROPIC_BASE_URL": "https://api.anthropic.com/", "CLAUDE_CODE_USE_BEDROCK": "0"}
    assert hosts(load(deliver(usual))) == {"server.test"}


def test_a_delivery_reaches_a_running_session_and_a_broken_one_loses_nothing(scene, deliver):
    live = LivePolicy(deliver(file=own_host("file")))
    assert not live.current().problems
    scene.world.write(SERVER, "{")
    assert hosts(live.current()) == {"file.test"} and "not valid JSON" in said(live.current())
    deliver(server=own_host("server"))
    assert hosts(live.current()) == {"server.test"}
    scene.world.write(SERVER, "{")
    assert hosts(live.current()) == {"server.test"}
    with pytest.raises(SettingsError, match="remote-settings"):
        load(deliver())


def many_times_over():
    part = ["x"]
    for _ in range(40):
        part = [part, part]
    return plistlib.dumps({"a": part}, fmt=plistlib.FMT_BINARY)


@pytest.mark.parametrize(
    "data", [b"bplist00", b"<plist><dict>", b"{}", plistlib.dumps([1]), many_times_over()], ids=len
)
def test_a_profile_that_cannot_be_read_gives_no_policy(scene, deliver, data):
    (scene.world.base / "device_profile.plist").write_bytes(data)
    with pytest.raises(SettingsError, match="device_profile"):
        load(deliver())


def test_policy_that_is_not_on_disk_is_reported(scene, deliver, monkeypatch):
    helper = {"policyHelper": {"path": "/opt/policy"}}
    assert "cannot read the policy" in said(load(deliver(file=helper)))
    assert "has not saved" in said(load(deliver(file={"forceRemoteSettingsRefresh": True})))
    assert not load(deliver(server={})).problems
    windows = scene.world.write("~/windows.json", json.dumps({"wslInheritsWindowsSettings": True}))
    monkeypatch.setattr(managed, "WINDOWS_FILE", str(windows))
    monkeypatch.setenv("WSL_DISTRO_NAME", "Ubuntu")
    assert "Windows' policy" in said(load(deliver()))


def test_the_hooks_see_an_opt_in_from_the_server(scene):
    scene.put(SERVER, {"model": "opus"})
    assert not refuses(scene.world)
    scene.put(SERVER, {"pinfold.enabled": True})
    assert refuses(scene.world)


@linux_only
def test_the_servers_settings_bind_commands_which_cannot_write_them(scene):
    world = scene.world
    world.write("~/notes", "visible")
    world.sandbox("user", filesystem={"allowWrite": ["~"]})
    write = f"echo {{}} > {SERVER}"
    assert world.run("cat ~/notes && touch ~/made").returncode == 0
    assert world.run(write).returncode and not world.path(SERVER).exists()
    scene.put(SERVER, {"sandbox.filesystem.denyRead": ["~/notes"]})
    assert world.run(write).returncode and world.run(f"rm {SERVER}").returncode
    assert "visible" not in world.run("cat ~/notes").stdout
