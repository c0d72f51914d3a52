"""What the settings say about hooks and MCP servers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.variables import VariableRule

EVERY = "*"  # In the settings, this stands for each server that is not named.


@dataclass(frozen=True)
class ExtensionRules:
    confine_hooks: Origin | None = None
    excluded_hooks: tuple[str, ...] = ()  # These are lines, in the syntax of Bash rules.
    hook_variables: tuple[VariableRule, ...] = ()
    # These servers are confined whatever they run. The keys are names, or EVERY.
    servers: Mapping[str, Origin] = field(default_factory=dict)
    excluded_servers: frozenset[str] = frozenset()
    # This says who may reach the commands' servers: by a server's name, EVERY, or "" for hooks.
    dev_server: Mapping[str, bool] = field(default_factory=dict)

    def confines_hook(self, line: str) -> bool:
        """Return whether this hook is confined if it is the project's, or runs its code."""
        if self.confine_hooks and self.excluded_hooks:
            from sandbox_core.policy.shell_exclusion import rule_matches

            return not any(rule_matches(rule, line) for rule in self.excluded_hooks)
        return self.confine_hooks is not None

    def excludes_server(self, name: str) -> bool:
        """Return whether the server is left alone. That beats any entry but an administrator's.

        An exclusion of EVERY covers only the servers that have no entry.
        """
        entry = self.servers.get(name) or self.servers.get(EVERY)
        if entry is None:
            return bool(self.excluded_servers & {name, EVERY})
        return name != EVERY and name in self.excluded_servers and entry.scope is not Scope.MANAGED

    def reaches_dev_server(self, server: str) -> bool:
        return self.dev_server.get(server, bool(server) and self.dev_server.get(EVERY, False))
