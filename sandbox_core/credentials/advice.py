"""What to tell a user who has just masked or unmasked a credential."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Iterator

from sandbox_core.credentials.mask_entries import real_source
from sandbox_core.credentials.masking import Masking
from sandbox_core.credentials.recipes import (
    SecretSource,
)
from sandbox_core.host.place import Place
from sandbox_core.policy.hosts import HostPattern
from sandbox_core.policy.model import Policy
from sandbox_core.policy.patterns import tilde


def after_unmasking(source: str, only: tuple[str, ...], policy: Policy, place: Place) -> str:
    """Say what commands now see of a variable or a file."""
    shown = tilde(source, place.home)
    if left := [mask for mask in policy.credentials.masks if real_source(mask) == source]:
        if only:
            return f"{shown} is masked, but for {', '.join(only)}."
        return f"{shown} is still masked, by {left[0].origin}."
    if only and policy.files.read(source).allowed:
        return f"Commands see the real value of {', '.join(only)} in {shown}."
    done = f"{shown} is no longer masked"
    if not source.startswith("/"):
        if policy.variables.hidden_by(source, os.environ.get(source, "")):
            return f"{done}, and is unset for commands unless pinfold.allowVariables names it."
    elif any(file.is_shown and file.real == source for file in policy.credentials.tool_files):
        return f"{done}. Its secrets are hidden."
    elif not (decision := policy.files.read(source)).allowed:
        fix = f" To show it, run: pinfold allow read {shlex.quote(source)} --save"
        return f"{done}, and is hidden by {decision.origin}." + fix * decision.grantable
    return f"{done}: commands see the real value."


def after_sending(
    path: str, names: tuple[str, ...], hosts: tuple[str, ...], policy: Policy, masking: Masking
) -> Iterator[str]:
    """Say what becomes of the keys that `mask FILE --only VARIABLE` has named."""
    shown, patterns = tilde(path, policy.files.home), [*map(HostPattern.parse, hosts)]
    if path not in masking.dotenvs or not {*map(str, patterns)} <= {*masking.hosts[path]}:
        yield (
            f"That has no effect yet: the default does not mask {', '.join(names)} in {shown}. To "
            f"mask all that looks secret there, run: pinfold credentials mask {shlex.quote(path)}"
        )
        return
    sent = f", for {', '.join(hosts)}" if hosts else ""
    yield f"In {shown}, {', '.join(names)} is masked{sent}."
    yield from (f"Still to do: {step}" for step in _hosts_to_open(patterns, policy))


def _hosts_to_open(hosts: Iterable[HostPattern], policy: Policy) -> Iterator[str]:
    shut = [host for host in hosts if not policy.network.decide(host.host, host.port).allowed]
    if names := [str(host) for host in shut if not host.wild]:
        yield f"Masking opens no host. Run: pinfold allow host {shlex.join(names)} --save"
    for host in (host for host in shut if host.wild):
        yield f"Allow each host that you use under {host}: pinfold allow host NAME --save"


def next_steps(
    sources: list[SecretSource], policy: Policy, masking: Masking, place: Place
) -> Iterator[str]:
    """Yield what still keeps commands from using the credentials that were just masked."""
    ours = {source.name for source in sources}
    masks = [entry for entry in policy.credentials.masks if entry.source in ours]
    origins = {entry.origin for entry in masks}
    problems = (p for p in masking.problems if p.origin in origins)
    to_send = {source.name for source in sources if source.hosts}
    yield from dict.fromkeys(f"{problem.message} {problem.fix}" for problem in problems)
    for name in sorted(ours - to_send - {entry.source for entry in masks}):
        yield f"Another setting keeps {name} hidden. To see which, run: pinfold status"
    for name in sorted(to_send - {entry.source for entry in masks if entry.inject_hosts}):
        yield f"Another setting keeps {name} from being sent. To see which, run: pinfold status"
    hosts = dict.fromkeys(host for entry in masks for host in entry.inject_hosts)
    yield from _hosts_to_open(hosts, policy)
    region = os.path.join(place.home, ".aws/config")
    is_aws = any(name.startswith("AWS_") or "/.aws/" in name for name in ours)
    if is_aws and os.path.exists(region) and not policy.files.read(region).allowed:
        yield "If ~/.aws/config holds no secret, run: pinfold allow read ~/.aws/config --save"
