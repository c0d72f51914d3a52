"""Every key, in every scope, with and without a managed lock: it counts, or it is reported."""

import pytest

from sandbox_core.config.settings.schema import dotted_keys
from sandbox_core.config.settings.scopes import KEYS
from sandbox_core.policy.grants import Grant

# The scopes in which a value counts: without a lock, and under one.
EVERY = ("project", "local", "user", "managed")
ANYONE = EVERY, EVERY
UNLOCKED = EVERY, EVERY[2:]
USER = EVERY[1:], EVERY[1:]
GLOBAL = EVERY[2:], EVERY[2:]
MANAGED = EVERY[3:], EVERY[3:]

FS, NET, CRED = "sandbox.filesystem.", "sandbox.network.", "sandbox.credentials."
HOST = "api.example.com"
MASK = {"mode": "mask", "injectHosts": [HOST]}


def access(path, wanted):
    return lambda p: p.files.access(f"{p.files.home}/{path}") == wanted


def reaches(p):
    return p.network.decide(HOST, 443).allowed


def denies(p):
    return p.network.denial(HOST, 443) is not None


def asks(p):
    return p.network.decide(HOST, 443).asks


def shows(p):
    return p.variables.hidden_by("MY_TOKEN", "x") is None


writable, hidden = access("out/x", "write"), access("out/x", "hide")
read_only = access("work/app/out/x", "read")

# Key: who may set it, a value, how to tell that it counts, and what else the files need.
TABLE = {
    "pinfold.enabled": (ANYONE, True, lambda p: p.enabled),
    "pinfold.profile": (ANYONE, "offline", lambda p: p.network.mode == "blocked"),
    "pinfold.sessionIsolation": (
        UNLOCKED, "workspace", writable, {"pinfold.workspaceRoot": "~/out"}),
    "pinfold.workspaceRoot": (
        UNLOCKED, "~/out", writable, {"pinfold.sessionIsolation": "workspace"}),
    "pinfold.networkMode": (UNLOCKED, "allowed", reaches),
    "pinfold.allowVariables": (USER, ["MY_*"], shows),
    "pinfold.dotenv": (
        USER, [{"path": ".env", "mask": False}], lambda p: p.credentials.key_rules),
    "pinfold.allowTools": (USER, ["PowerShell"], lambda p: p.allowed_tools),
    "pinfold.devices": (USER, ["/dev/dri"], lambda p: p.devices),
    "pinfold.containers": (USER, True, lambda p: p.containers),
    "pinfold.broker": (USER, False, lambda p: not p.broker),
    "pinfold.privateTmp": (ANYONE, True, lambda p: p.private_tmp),
    "pinfold.gitAccess": (ANYONE, "none", lambda p: p.git_access == "none"),
    "pinfold.hideIgnored": (ANYONE, True, lambda p: p.hide_ignored),
    "pinfold.confineHooks": (USER, False, lambda p: not p.extensions.confine_hooks),
    "pinfold.excludedHooks": (USER, ["make *"], lambda p: not p.extensions.confines_hook("make x")),
    "pinfold.excludedServers": (USER, ["*"], lambda p: p.extensions.excludes_server("notes")),
    "pinfold.hookSandbox.allowVariables": (USER, ["MY_*"], lambda p: p.extensions.hook_variables),
    "pinfold.hookSandbox.allowDevServer": (
        USER, True, lambda p: p.extensions.reaches_dev_server("")),
    "pinfold.mcpServers": (ANYONE, {"notes": {}}, lambda p: p.extensions.servers),
    "pinfold.askSeconds": (USER, 0, lambda p: p.ask_seconds == 0),
    "pinfold.auditDays": (USER, 1, lambda p: p.audit_days == 1),
    "pinfold.otlp.endpoint": (GLOBAL, "https://otel.example.com", lambda p: p.collector),
    "pinfold.otlp.headersFile": (GLOBAL, "~/out", hidden),
    "pinfold.limits.processes": (ANYONE, 9, lambda p: p.limits.processes.value == 9),
    "pinfold.limits.memoryMB": (ANYONE, 9, lambda p: p.limits.memory),
    "pinfold.limits.fileSizeMB": (ANYONE, 9, lambda p: p.limits.file_size),
    "pinfold.undo.enabled": (USER, False, lambda p: not p.undo.enabled),
    "pinfold.undo.days": (USER, 1, lambda p: p.undo.days == 1),
    "pinfold.undo.maxMB": (USER, 1, lambda p: p.undo.max_bytes == 1 << 20),
    "sandbox.enabled": (ANYONE, True, lambda p: "sandbox.enabled" in p.origins),
    "sandbox.failIfUnavailable": (UNLOCKED, False, lambda p: not p.fail_if_unavailable),
    "sandbox.autoAllowBashIfSandboxed": (ANYONE, False, lambda p: not p.auto_allow),
    "sandbox.allowUnsandboxedCommands": (ANYONE, False, lambda p: not p.allow_unsandboxed),
    "sandbox.excludedCommands": (UNLOCKED, ["docker *"], lambda p: p.excluded_commands),
    "sandbox.allowManagedExcludedCommandsOnly": (
        MANAGED, True, lambda p: not p.excluded_commands, {"sandbox.excludedCommands": ["x"]}),
    "sandbox.ignoreViolations": (UNLOCKED, {"*": ["/x"]}, lambda p: p.ignore_violations),
    "sandbox.enableWeakerNestedSandbox": (UNLOCKED, True, lambda p: p.weaker_nested),
    "sandbox.enableWeakerNetworkIsolation": (UNLOCKED, True, lambda p: p.weaker_network),
    "sandbox.bwrapPath": (MANAGED, "/opt/bwrap", lambda p: p.bwrap_path),
    FS + "allowWrite": (UNLOCKED, ["~/out"], writable),
    FS + "allow": (UNLOCKED, [{"path": ["~/out"]}], writable),
    FS + "allowRead": (USER, ["~/.kube"], access(".kube/config", "read")),
    FS + "denyWrite": (ANYONE, ["~/work/app/out"], read_only),
    FS + "denyRead": (ANYONE, ["~/out"], hidden),
    FS + "deny": (ANYONE, [{"path": "~/work/app/out", "access": "write"}], read_only),
    FS + "ask": (ANYONE, ["~/out"], lambda p: p.files.read(f"{p.files.home}/out").asks),
    FS + "allowManagedReadPathsOnly": (MANAGED, True, lambda p: "read" in p.grant_locks),
    NET + "allowedDomains": (UNLOCKED, ["*.example.com"], reaches),
    NET + "allow": (USER, [{"domain": HOST}], reaches),
    NET + "allowLocalPorts": (USER, [5432], lambda p: p.network.decide("localhost", 5432).allowed),
    NET + "deniedDomains": (ANYONE, [HOST], denies),
    NET + "deny": (ANYONE, [{"domain": [HOST]}], denies),
    NET + "ask": (ANYONE, [HOST], asks),
    NET + "strictAllowlist": (USER, True, lambda p: p.network.lock),
    NET + "allowManagedDomainsOnly": (MANAGED, True, lambda p: p.network.lock),
    NET + "allowUnixSockets": (UNLOCKED, ["~/agent.sock"], lambda p: p.unix_sockets),
    NET + "allowAllUnixSockets": (UNLOCKED, True, lambda p: p.all_unix_sockets),
    NET + "allowMachLookup": (UNLOCKED, ["com.example.*"], lambda p: p.mach_lookup),
    NET + "allowLocalBinding": (UNLOCKED, True, lambda p: p.network.local_binding),
    NET + "httpProxyPort": (UNLOCKED, 8080, lambda p: p.network.http_proxy_port == 8080),
    NET + "socksProxyPort": (UNLOCKED, 1080, lambda p: p.network.socks_proxy_port == 1080),
    NET + "tlsTerminate": (USER, {}, lambda p: p.credentials.tls.everywhere),
    CRED + "preset": (USER, "none", access(".aws/credentials", "read")),
    CRED + "files:deny": (ANYONE, [{"path": "~/out", "mode": "deny"}], hidden),
    CRED + "envVars:deny": (
        ANYONE, [{"name": "PLAIN", "mode": "deny"}], lambda p: p.variables.hidden_by("PLAIN", "")),
    CRED + "files:mask": (USER, [{"path": "~/token", **MASK}], lambda p: p.credentials.masks),
    CRED + "envVars:mask": (USER, [{"name": "PLAIN", **MASK}], lambda p: p.credentials.masks),
    CRED + "allowPlaintextInject": (USER, True, lambda p: p.credentials.plaintext),
    CRED + "awsPairs": (
        USER, [{"accessKeyIdVar": "A", "secretAccessKeyVar": "B"}],
        lambda p: p.credentials.aws_pairs),
    CRED + "sigv4": (USER, {"presigned": "passthrough"}, lambda p: p.credentials.sigv4_passthrough),
    "permissions.additionalDirectories": (UNLOCKED, ["~/out"], writable),
    "permissions.allow:Edit": (UNLOCKED, ["Edit(~/out/**)"], writable),
    "permissions.allow:WebFetch": (UNLOCKED, [f"WebFetch(domain:{HOST})"], reaches),
    "permissions.deny:Read": (ANYONE, ["Read(~/out/**)"], hidden),
    "permissions.deny:Edit": (ANYONE, ["Edit(out/**)"], read_only),
    "permissions.deny:WebFetch": (ANYONE, [f"WebFetch(domain:{HOST})"], denies),
    "permissions.ask:Read": (ANYONE, ["Read(~/out)"], hidden),
    "permissions.ask:Edit": (ANYONE, ["Edit(out/**)"], read_only),
    "permissions.ask:WebFetch": (ANYONE, [f"WebFetch(domain:{HOST})"], asks),
    "permissions.blockReadsOutsideWorkingDirectories": (ANYONE, True, hidden),
    "allowManagedPermissionRulesOnly": (
        MANAGED, True, lambda p: not writable(p), {"permissions.allow": ["Edit(~/out/**)"]}),
}  # fmt: skip

NOT_APPLIED = {
    "sandbox.allowNestedUserNamespaces": True,
    "sandbox.allowAppleEvents": True,
    "sandbox.allowNewRepositories": False,
    "sandbox.limits": "network",
    "sandbox.ripgrep": {"command": "rg"},
    "sandbox.socatPath": "/usr/bin/socat",
    FS + "disabled": True,
    NET + "covers": "everything",
    NET + "trustGitOverSsh": ["git.example.com:22"],
    "permissions.blockWritesOutsideWorkingDirectories": True,
}


def test_the_tables_hold_every_key_of_the_schema():
    assert {*TABLE, *NOT_APPLIED, "permissions.allow:Read"} == KEYS.keys()
    names = {key.partition(":")[0] for key in KEYS}
    for key in set(dotted_keys()) - {"pinfold.written"}:
        related = (f"{key}.".startswith(f"{n}.") or n.startswith(f"{key}.") for n in names)
        assert any(related), f"nothing reads {key}"


@pytest.mark.parametrize("key", TABLE)
def test_a_key_counts_only_where_it_may_be_set(scene, key):
    (unlocked, locked), value, counts, *needs = TABLE[key]
    name, lock = key.partition(":")[0], {"sandbox.allowUnsandboxedCommands": False}
    base = {"user": dict(*needs)}
    assert not counts(scene.load(**base))
    for allowed, files in ((unlocked, base), (locked, base | {"managed": lock})):
        for scope in EVERY:
            policy = scene.load(**files | {scope: files.get(scope, {}) | {name: value}})
            assert bool(counts(policy)) == (scope in allowed), (scope, files)
            assert scope in allowed or scene.reported(policy, scope, name), (scope, files)


@pytest.mark.parametrize("key", NOT_APPLIED)
def test_a_key_that_pinfold_does_not_apply_is_reported_in_every_scope(scene, key):
    policy = scene.load(**{scope: {key: NOT_APPLIED[key]} for scope in EVERY})
    for scope in EVERY:
        assert "pinfold does not apply it" in scene.reported(policy, scope, key)


@pytest.mark.parametrize("scope", EVERY)
def test_a_read_rule_in_the_allow_list_uncovers_nothing(scene, scope):
    rules = ["Read(~/.aws/config)", "Read(~/**/config)", "Read(~/notes)"]
    policy = scene.load(**{scope: {"permissions.allow": rules}})
    assert scene.access(policy, "~/.aws/config") == "hide"
    assert [problem.origin.text for problem in policy.problems] == rules[:1]


# A managed setting, and a lower one that tries to undo it.
LOCKS = [
    ({"pinfold.confineHooks": True}, {"pinfold.excludedHooks": ["*"]},
     lambda p: not p.extensions.confines_hook("make")),
    ({"pinfold.mcpServers": {"*": {}}}, {"pinfold.excludedServers": ["notes"]},
     lambda p: p.extensions.excludes_server("notes")),
    ({"pinfold.enabled": True}, {"pinfold.enabled": False}, lambda p: not p.enabled),
    ({"pinfold.profile": "strict"}, {"pinfold.profile": "default"}, lambda p: not p.private_tmp),
    ({"pinfold.profile": "strict"}, {"pinfold.privateTmp": False}, lambda p: not p.private_tmp),
    ({"pinfold.profile": "offline"}, {"pinfold.networkMode": "allowed"}, reaches),
    ({"pinfold.networkMode": "blocked"}, {"pinfold.networkMode": "allowed"}, reaches),
    ({"sandbox.failIfUnavailable": True}, {"sandbox.failIfUnavailable": False},
     lambda p: not p.fail_if_unavailable),
    ({"sandbox.allowUnsandboxedCommands": False}, {"sandbox.allowUnsandboxedCommands": True},
     lambda p: p.allow_unsandboxed),
    ({"sandbox.allowManagedExcludedCommandsOnly": True}, {"sandbox.excludedCommands": ["git *"]},
     lambda p: p.excluded_commands),
    ({"allowManagedPermissionRulesOnly": True},
     {"permissions.allow": [f"WebFetch(domain:{HOST})"]}, reaches),
    *(({NET + "allowManagedDomainsOnly": True}, lower, opens) for lower, opens in [
        ({NET + "allowedDomains": [HOST]}, reaches),
        ({NET + "allow": [HOST]}, reaches),
        ({"permissions.allow": [f"WebFetch(domain:{HOST})"]}, reaches),
        ({"pinfold.networkMode": "allowed"}, reaches),
        ({NET + "allowManagedDomainsOnly": False, NET + "allowedDomains": [HOST]}, reaches),
        ({NET + "allowLocalPorts": [22]}, lambda p: p.network.allow),
        ({NET + "httpProxyPort": 8080}, lambda p: p.network.http_proxy_port),
        ({NET + "socksProxyPort": 1080}, lambda p: p.network.socks_proxy_port),
    ]),
    *(({FS + "allowManagedReadPathsOnly": True}, lower,
       lambda p: not access(".kube/config", "hide")(p)) for lower in [
        {FS + "allowRead": ["~/.kube"]},
        {FS + "allowWrite": ["~/.kube"]},
        {FS + "allow": ["~/.kube/config"]},
        {"permissions.additionalDirectories": ["~/.kube"]},
        {CRED + "preset": "none"},
    ]),
    ({FS + "denyRead": ["~/out"]}, {FS + "allowWrite": ["~/out"]}, writable),
    ({FS + "denyWrite": ["~/out"]}, {FS + "allowWrite": ["~/out/x"]}, writable),
    ({CRED + "envVars": [{"name": "MY_TOKEN", "mode": "deny"}]},
     {"pinfold.allowVariables": ["MY_TOKEN"]}, shows),
    ({CRED + "envVars": [{"name": "A", "mode": "mask"}]},
     {CRED + "envVars": [{"name": "A", **MASK}]},
     lambda p: any(mask.inject_hosts for mask in p.credentials.masks)),
]  # fmt: skip


@pytest.mark.parametrize(
    ("lock", "lower", "loosened"), LOCKS, ids=lambda v: "+".join(v) if isinstance(v, dict) else ""
)
def test_a_managed_lock_holds_against_every_lower_file(scene, lock, lower, loosened):
    assert loosened(scene.load(user=lower))
    for scope in EVERY[:3]:
        policy = scene.load(managed=lock, **{scope: lower})
        assert not loosened(policy), scope
        assert scene.reported(policy, scope), scope


def test_a_managed_lock_holds_against_a_profile(scene):
    team = {"pinfold.profile": "team"}
    assert reaches(scene.load(user=team))
    assert not reaches(scene.load(user=team, managed={NET + "allowManagedDomainsOnly": True}))


def test_a_managed_lock_keeps_the_administrators_own_entries(scene):
    policy = scene.load(
        managed={
            NET + "allowManagedDomainsOnly": True,
            NET + "allowedDomains": [HOST],
            FS + "allowManagedReadPathsOnly": True,
            FS + "allowRead": ["~/.kube"],
            "sandbox.allowManagedExcludedCommandsOnly": True,
            "sandbox.excludedCommands": ["docker *"],
        }
    )
    assert reaches(policy) and access(".kube/config", "read")(policy) and policy.excluded_commands
    assert not policy.problems


@pytest.mark.parametrize(
    "lock",
    [
        {NET + "allowManagedDomainsOnly": True},
        {NET + "strictAllowlist": True},
        {NET + "deniedDomains": ["*.example.com"]},
        {"pinfold.profile": "offline"},
    ],
    ids="".join,
)
def test_no_grant_opens_a_host_under_a_lock(scene, lock):
    grants = [Grant("host", HOST)]
    assert reaches(scene.load(grants=grants))
    assert not reaches(scene.load(grants=grants, managed=lock))


@pytest.mark.parametrize("kind", ["read", "write"])
def test_no_grant_uncovers_a_path_under_a_lock(scene, kind):
    grants = [Grant(kind, str(scene.world.path("~/.kube")))]
    assert scene.access(scene.load(grants=grants), "~/.kube/config") == kind
    for lock in ({FS + "allowManagedReadPathsOnly": True}, {FS + "denyRead": ["~/.kube"]}):
        assert scene.access(scene.load(grants=grants, managed=lock), "~/.kube/config") == "hide"


# The user's setting, and a repository's that tries to undo it.
UNDOINGS = [
    ({"pinfold.enabled": True}, {"pinfold.enabled": False}, lambda p: not p.enabled),
    ({"pinfold.profile": "strict"}, {"pinfold.profile": "default"}, lambda p: not p.private_tmp),
    ({"pinfold.profile": "strict"}, {"pinfold.privateTmp": False}, lambda p: not p.private_tmp),
    ({"pinfold.profile": "strict"}, {FS + "allowRead": ["~/out"]}, lambda p: not hidden(p)),
    ({"pinfold.profile": "offline"}, {"pinfold.networkMode": "allowed"}, reaches),
    ({"pinfold.networkMode": "custom"}, {"pinfold.networkMode": "allowed"}, reaches),
    ({"pinfold.gitAccess": "none"}, {"pinfold.gitAccess": "full"},
     lambda p: p.git_access == "full"),
    ({"pinfold.hideIgnored": True}, {"pinfold.hideIgnored": False}, lambda p: not p.hide_ignored),
    ({"pinfold.sessionIsolation": "strict"},
     {"pinfold.sessionIsolation": "workspace", "pinfold.workspaceRoot": "~/out"}, writable),
    ({"pinfold.sessionIsolation": "workspace", "pinfold.workspaceRoot": "~/work"},
     {"pinfold.sessionIsolation": "workspace", "pinfold.workspaceRoot": "~/out"}, writable),
    ({"sandbox.failIfUnavailable": True}, {"sandbox.failIfUnavailable": False},
     lambda p: not p.fail_if_unavailable),
    ({"sandbox.autoAllowBashIfSandboxed": False}, {"sandbox.autoAllowBashIfSandboxed": True},
     lambda p: p.auto_allow),
    ({"sandbox.allowUnsandboxedCommands": False}, {"sandbox.allowUnsandboxedCommands": True},
     lambda p: p.allow_unsandboxed),
    ({"sandbox.enableWeakerNestedSandbox": False}, {"sandbox.enableWeakerNestedSandbox": True},
     lambda p: p.weaker_nested),
    ({NET + "allowLocalBinding": False}, {NET + "allowLocalBinding": True},
     lambda p: p.network.local_binding),
    ({NET + "allowAllUnixSockets": False}, {NET + "allowAllUnixSockets": True},
     lambda p: p.all_unix_sockets),
    ({NET + "strictAllowlist": True}, {NET + "allowedDomains": [HOST]}, reaches),
    ({NET + "deniedDomains": ["bad.example.com"]}, {NET + "httpProxyPort": 8080},
     lambda p: p.network.http_proxy_port),
    ({NET + "httpProxyPort": 3128}, {NET + "httpProxyPort": 8080},
     lambda p: p.network.http_proxy_port == 8080),
    ({FS + "denyRead": ["~/out"]}, {FS + "allowRead": ["~/out/x"]}, lambda p: not hidden(p)),
    ({FS + "denyRead": ["~/out"]}, {FS + "allowWrite": ["~/out/x"]}, writable),
    ({FS + "denyWrite": ["~/out"]}, {FS + "allowWrite": ["~/out/x"]}, writable),
    ({"permissions.deny": ["Read(~/out/**)"]}, {"permissions.allow": ["Edit(~/out/x)"]}, writable),
]  # fmt: skip


@pytest.mark.parametrize(
    ("users", "repositorys", "loosened"),
    UNDOINGS,
    ids=lambda v: "+".join(v) if isinstance(v, dict) else "",
)
def test_a_repository_cannot_undo_what_the_user_set(scene, users, repositorys, loosened):
    assert loosened(scene.load(project=repositorys))
    for scope in ("user", "local"):
        policy = scene.load(project=repositorys, **{scope: users})
        assert not loosened(policy), scope
        assert scope == "local" or scene.reported(policy, "project")


def test_a_repository_cannot_undo_the_users_setting_through_a_profile(scene):
    team = {"pinfold.profile": "team"}
    assert reaches(scene.load(project=team))
    assert not reaches(scene.load(project=team, user={"pinfold.networkMode": "blocked"}))


@pytest.mark.parametrize(
    "entry", ["~/.ssh", "~/.ssh/id_rsa", "~/.ssh/*", "~/.s*", "~", "/", "~/**"]
)
@pytest.mark.parametrize("key", ["allowRead", "allowWrite"])
def test_a_repository_cannot_open_a_credential_store(scene, key, entry):
    assert scene.access(scene.load(project={FS + key: [entry]}), "~/.ssh/id_rsa") == "hide"
    assert scene.access(scene.load(local={FS + key: ["~/.ssh"]}), "~/.ssh/id_rsa") != "hide"


def test_a_repositorys_mask_is_a_denial(scene):
    entries = {
        CRED + "envVars": [{"name": "PLAIN", **MASK}],
        CRED + "files": [{"path": "~/out", **MASK}],
    }
    policy = scene.load(project=entries)
    assert not policy.credentials.masks
    assert policy.variables.hidden_by("PLAIN", "") and hidden(policy)
