"""What a confined MCP server is given: its entry in the settings, and its own variables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from sandbox_core.claude.extensions.placement import named_by
from sandbox_core.claude.extensions.server_definitions import Identity, McpServer, variables_in
from sandbox_core.config.loader import LivePolicy
from sandbox_core.config.rules.server_rules import GIVEN, SERVERS, ServerOpenings
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Scope

_SET_BY_CLAUDE = ("ANTHROPIC_", "CLAUDE_CODE_")
_SHORTEST_SECRET = 8


@dataclass(frozen=True)
class ServerTerms:
    """What one server may reach, and what has to be said about it."""

    openings: ServerOpenings
    withheld: frozenset[str]  # These variables of its `env` are not passed on.
    problems: tuple[Problem, ...]
    refusal: Problem | None = None  # If this is set, the server does not start at all.


def lacking(names: Iterable[str], policy: Policy, environ: Mapping[str, str]) -> list[str]:
    """Return those of `names` that are set, and that the user's yes would let a sandbox see."""
    masked = {mask.source for mask in policy.credentials.masks if mask.kind == "variable"}
    rules = ((n, policy.variables.hidden_by(n, environ[n])) for n in names if environ.get(n))
    return sorted(
        n for n, rule in rules if rule and rule.scope is Scope.DEFAULT and n not in masked
    )


def terms_for(
    identity: Identity,
    servers: Sequence[McpServer],
    place: Place,
    settings: Policy,
    environ: Mapping[str, str],
    claudes: Mapping[str, str],
    reads: Iterable[str] = (),
    allows: Callable[[str], bool] = lambda _: False,
) -> ServerTerms:
    """Work out a server's terms. `environ` is what it would get; `claudes` is Claude Code's.

    `allows` asks the user about each hidden variable that it `reads`, or that its definition takes.
    """
    name, problems = identity.name, list(_doubts(identity, servers))
    openings = ServerOpenings(None if problems else name)
    policy = LivePolicy(place, server=openings).current()
    problems += (_as_written(p, name) for p in policy.problems if p not in settings.problems)
    own = {key for server in identity.candidates for key in server.env}
    theirs = [server for server in identity.candidates if not server.trusted]
    texts = (text for server in theirs for text in (*server.words, *server.env.values()))
    wanted = {*(name for text in texts for name in variables_in(text)), *({*reads} - own)}
    granted = {*filter(allows, lacking(wanted, policy, claudes))} if openings.name else set()
    masked = {mask.source for mask in policy.credentials.masks if mask.kind == "variable"}
    hidden = claudes.keys() - policy.variables.visible(claudes) - granted
    hidden |= masked & claudes.keys()

    withheld, refusal = set(), None
    if not identity.candidates:
        secrets = [claudes[key] for key in hidden if len(claudes[key]) >= _SHORTEST_SECRET]
        added = [key for key, value in environ.items() if value != claudes.get(key)]
        withheld = {key for key in added if any(secret in environ[key] for secret in secrets)}
        own = {key for key in added if not key.startswith(_SET_BY_CLAUDE)}

    # With ${NAME}, a repository's definition could help itself to any of the user's secrets.
    for server in theirs:
        for key, value in server.env.items():
            taken = sorted(hidden.intersection(variables_in(value)))
            if taken and not (key in masked and taken == [key]):  # A masked one gets its stand-in.
                withheld.add(key)
                problems.append(_takes(server, taken[0], f"starts without {key}"))
        if taken := sorted(hidden.intersection(variables_in(" ".join(server.words)))):
            refusal = _takes(server, taken[0], "does not start")
    openings = replace(openings, variables=tuple(sorted((own - withheld) | granted)))
    return ServerTerms(openings, frozenset(withheld), tuple(problems), refusal)


def out_of_reach(servers: Sequence[McpServer], settings: Policy) -> Iterator[Problem]:
    """Yield a problem for each server that the settings would confine, but which is remote."""
    for server in servers:
        if not server.words and (origin := named_by(Identity(None, (server,)), settings)):
            message = f'the MCP server "{server.name}" is remote, so it is not confined.'
            yield Problem(f"{message} Claude Code itself connects to it.", origin)


def _doubts(identity: Identity, servers: Sequence[McpServer]) -> Iterator[Problem]:
    name, candidates = identity.name, identity.candidates
    users = next((server for server in servers if server.name == name and server.trusted), None)
    if name is None:
        names = " or ".join(dict.fromkeys(f'"{server.name}"' for server in candidates))
        yield Problem(
            f"An MCP server could be {names or 'any'}, so it is confined and given nothing.",
            fix="Define it in a file, with arguments or an `env` that no other server has.",
        )
    elif users and not any(server.trusted for server in candidates):
        yield Problem(
            f'The MCP server "{name}" in {candidates[0].file} is given nothing, since'
            f" {users.file} has one of that name.",
            fix="Rename one of them.",
        )


def _takes(server: McpServer, variable: str, outcome: str) -> Problem:
    return Problem(
        f'The MCP server "{server.name}" {outcome}: {server.file} gives it ${{{variable}}},'
        " which the sandbox hides.",
        fix=f'To allow that, add "{variable}" to {SERVERS}.{server.name}.allowVariables'
        " in your own settings.",
    )


def _as_written(problem: Problem, name: str | None) -> Problem:
    for short, key in GIVEN.items():
        if problem.origin and problem.origin.key == key:
            return replace(problem, origin=replace(problem.origin, key=f"{SERVERS}.{name}.{short}"))
    return problem
