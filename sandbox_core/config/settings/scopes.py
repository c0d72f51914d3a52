"""Which scope may set which key."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class Who(Enum):
    ANYONE = "any file"
    UNLOCKED = "any file, but only user and managed settings under a managed lock"
    USER = "the user's own files and managed settings"
    GLOBAL = "user and managed settings"
    MANAGED = "managed settings"


class Key(NamedTuple):
    """Who may set one key, and how its values compare.

    `order` lists the values from the strictest. With it, `who` limits only those that are looser
    than `default`. `opens` names the kind of opening, which a lock or a profile can close.
    """

    who: Who
    opens: str = ""
    order: tuple[object, ...] = ()
    default: object = None
    unsupported: str = ""  # why any value but `default` has no effect
    lowest: bool = False  # every scope's value counts, and the lowest wins

    def looser(self, value: object, than: object) -> bool:
        return not self.order or self.order.index(value) > self.order.index(than)


def _switch(who: Who, opens: str = "", *, strict: bool = False, default: bool = False) -> Key:
    return Key(who, opens, (strict, not strict), default)


def _unsupported(why: str, default: object = None) -> Key:
    return Key(Who.ANYONE, default=default, unsupported=why)


ANYONE, UNLOCKED, USER, GLOBAL, MANAGED = Who
_TOOLS_ONLY = "Claude Code applies it to its file tools; commands follow sandbox.filesystem"

# "permissions.allow:Edit" stands for the Edit rules in permissions.allow.
KEYS: dict[str, Key] = {
    "pinfold.enabled": _switch(ANYONE, strict=True),
    "pinfold.profile": Key(ANYONE, default="default"),
    "pinfold.sessionIsolation": Key(UNLOCKED, "write", ("strict", "custom", "workspace"), "strict"),
    "pinfold.workspaceRoot": Key(UNLOCKED, "write"),
    "pinfold.networkMode": Key(UNLOCKED, "hosts", ("blocked", "custom", "allowed"), "custom"),
    "pinfold.allowVariables": Key(USER),
    "pinfold.dotenv": Key(USER),
    "pinfold.allowTools": Key(USER),
    "pinfold.devices": Key(USER),
    "pinfold.containers": _switch(USER),
    "pinfold.privateTmp": _switch(ANYONE, strict=True),
    "pinfold.broker": _switch(USER, strict=True, default=True),
    "pinfold.gitAccess": Key(ANYONE, "git", ("none", "ticket", "full"), "full"),
    "pinfold.hideIgnored": _switch(ANYONE, "git", strict=True),
    "pinfold.confineHooks": _switch(USER, "exclusions", strict=True, default=True),
    "pinfold.excludedHooks": Key(USER, "exclusions"),
    "pinfold.excludedServers": Key(USER, "exclusions"),
    "pinfold.hookSandbox.allowVariables": Key(USER),
    "pinfold.hookSandbox.allowDevServer": _switch(USER),
    "pinfold.mcpServers": Key(ANYONE),  # server_rules.py says who may give a server more
    "pinfold.askSeconds": Key(USER, default=60),
    "pinfold.auditDays": Key(USER, default=30),
    "pinfold.otlp.endpoint": Key(GLOBAL),
    "pinfold.otlp.headersFile": Key(GLOBAL),
    "pinfold.limits.processes": Key(ANYONE, lowest=True),
    "pinfold.limits.memoryMB": Key(ANYONE, lowest=True),
    "pinfold.limits.fileSizeMB": Key(ANYONE, lowest=True),
    "pinfold.undo.enabled": _switch(USER, strict=True, default=True),
    "pinfold.undo.days": Key(USER, default=7),
    "pinfold.undo.maxMB": Key(USER, default=2048),
    "sandbox.enabled": Key(ANYONE, default=False),
    "sandbox.failIfUnavailable": _switch(UNLOCKED, "exits", strict=True, default=True),
    "sandbox.autoAllowBashIfSandboxed": _switch(ANYONE, default=True),
    "sandbox.allowUnsandboxedCommands": _switch(ANYONE, "exits", default=True),
    "sandbox.excludedCommands": Key(UNLOCKED, "exclusions"),
    "sandbox.allowManagedExcludedCommandsOnly": Key(MANAGED, default=False),
    "sandbox.ignoreViolations": Key(UNLOCKED),
    "sandbox.enableWeakerNestedSandbox": _switch(UNLOCKED),
    "sandbox.enableWeakerNetworkIsolation": _switch(UNLOCKED),
    "sandbox.bwrapPath": Key(MANAGED),
    "sandbox.allowNestedUserNamespaces": _unsupported("it would undo every path rule", False),
    "sandbox.allowAppleEvents": _unsupported("Apple events are a way out of the sandbox", False),
    "sandbox.allowNewRepositories": _unsupported("new repositories are always allowed", True),
    "sandbox.limits": _unsupported("pinfold always limits files too", "all"),
    "sandbox.ripgrep": _unsupported("pinfold does not use ripgrep"),
    "sandbox.socatPath": _unsupported("pinfold does not use socat"),
    "sandbox.filesystem.allowWrite": Key(UNLOCKED, "write"),
    "sandbox.filesystem.allow": Key(UNLOCKED, "write"),
    "sandbox.filesystem.allowRead": Key(ANYONE, "read"),
    "sandbox.filesystem.denyWrite": Key(ANYONE),
    "sandbox.filesystem.denyRead": Key(ANYONE),
    "sandbox.filesystem.deny": Key(ANYONE),
    "sandbox.filesystem.ask": Key(ANYONE),
    "sandbox.filesystem.allowManagedReadPathsOnly": Key(MANAGED, default=False),
    "sandbox.filesystem.disabled": _unsupported("pinfold always limits files", False),
    "sandbox.network.allowedDomains": Key(UNLOCKED, "hosts"),
    "sandbox.network.allow": Key(USER, "hosts"),
    "sandbox.network.allowLocalPorts": Key(USER, "hosts"),
    "sandbox.network.deniedDomains": Key(ANYONE),
    "sandbox.network.deny": Key(ANYONE),
    "sandbox.network.ask": Key(ANYONE),
    "sandbox.network.strictAllowlist": Key(USER, default=False),
    "sandbox.network.allowManagedDomainsOnly": Key(MANAGED, default=False),
    "sandbox.network.allowUnixSockets": Key(UNLOCKED, "sockets"),
    "sandbox.network.allowAllUnixSockets": _switch(UNLOCKED, "sockets"),
    "sandbox.network.allowMachLookup": Key(UNLOCKED, "sockets"),
    "sandbox.network.allowLocalBinding": _switch(UNLOCKED),
    "sandbox.network.httpProxyPort": Key(UNLOCKED, "hosts"),
    "sandbox.network.socksProxyPort": Key(UNLOCKED, "hosts"),
    "sandbox.network.tlsTerminate": Key(USER),
    "sandbox.network.covers": _unsupported(
        "pinfold covers commands and WebFetch, but not Claude Code's own traffic", "commands"
    ),
    "sandbox.network.trustGitOverSsh": _unsupported("git over SSH is judged by host alone"),
    "sandbox.credentials.preset": Key(USER, "read", ("standard", "none"), "standard"),
    "sandbox.credentials.files:deny": Key(ANYONE),
    "sandbox.credentials.envVars:deny": Key(ANYONE),
    "sandbox.credentials.files:mask": Key(USER),
    "sandbox.credentials.envVars:mask": Key(USER),
    "sandbox.credentials.allowPlaintextInject": _switch(USER),
    "sandbox.credentials.awsPairs": Key(USER),
    "sandbox.credentials.sigv4": Key(USER),
    "permissions.additionalDirectories": Key(UNLOCKED, "write"),
    "permissions.allow:Read": Key(ANYONE),
    "permissions.allow:Edit": Key(UNLOCKED, "write"),
    "permissions.allow:WebFetch": Key(UNLOCKED, "hosts"),
    "permissions.deny:Read": Key(ANYONE),
    "permissions.deny:Edit": Key(ANYONE),
    "permissions.deny:WebFetch": Key(ANYONE),
    "permissions.ask:Read": Key(ANYONE),
    "permissions.ask:Edit": Key(ANYONE),
    "permissions.ask:WebFetch": Key(ANYONE),
    "permissions.blockReadsOutsideWorkingDirectories": _switch(ANYONE, strict=True),
    "permissions.blockWritesOutsideWorkingDirectories": _unsupported(_TOOLS_ONLY, False),
    "allowManagedPermissionRulesOnly": Key(MANAGED, default=False),
}

# Either of these, in managed settings, is "a managed lock".
LOCKS = {
    "sandbox.allowUnsandboxedCommands": False,
    "sandbox.network.allowManagedDomainsOnly": True,
}
# The managed switch that keeps each kind of opening for managed settings alone.
MANAGED_ONLY = {
    "hosts": "sandbox.network.allowManagedDomainsOnly",
    "read": "sandbox.filesystem.allowManagedReadPathsOnly",
    "exclusions": "sandbox.allowManagedExcludedCommandsOnly",
}
