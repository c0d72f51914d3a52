"""`pinfold credentials`: list the credentials within reach, and mask or unmask one."""

from __future__ import annotations

import json
import os
import re
import shlex
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from sandbox_core.cli.invocation import ALONE, here, json_option, outside_the_sandbox, report
from sandbox_core.cli.terminal import display
from sandbox_core.cli.terminal.consent import say
from sandbox_core.config.loader import load
from sandbox_core.config.settings.reader import container_at
from sandbox_core.confine.platforms import REMAPS
from sandbox_core.credentials.collecting import dotenv
from sandbox_core.credentials.collecting.extract import find_spans, translate
from sandbox_core.credentials.inventory import Credential, inventory
from sandbox_core.credentials.masking import Masking, Unmaskable
from sandbox_core.credentials.recipes import (
    RECIPES,
    SecretSource,
    User,
    hosts_of,
    names_of,
    sources_of,
)
from sandbox_core.credentials.source import within_reach
from sandbox_core.credentials.vault import Vault
from sandbox_core.fs.links import real_path
from sandbox_core.host.place import Place
from sandbox_core.host.stores import store_rules
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.hosts import HostPattern
from sandbox_core.policy.masks import Mask, is_dotenv
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import escape, tilde
from sandbox_core.setup import enabling
from sandbox_core.setup.unmasking import Entry, change_masks
from sandbox_core.setup.writer import editing

_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")


@report("--json")
@click.group("credentials", invoke_without_command=True)
@json_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """List credentials as exposed, hidden or masked. No value is ever shown.

    \b
    Examples:
      pinfold credentials
      pinfold credentials --json
      pinfold credentials mask github
      pinfold credentials unmask github
    """
    if context.invoked_subcommand:
        return
    place = outside_the_sandbox("credentials", ALONE)
    policy = load(place)
    masking = _masking(policy, place)
    stores = (rule.pattern for rule in store_rules(place, agent=False))
    found = inventory(policy, masking, os.environ, stores, place.root)
    problems = [str(problem) for problem in (*masking.fatal, *masking.problems)]
    if as_json:
        items = [{**vars(c), "rule": c.rule and str(c.rule)} for c in found]
        facts = {
            "version": 1,
            "enabled": policy.enabled,
            "credentials": items,
            "problems": problems,
            "notes": masking.unsendable,
        }
        click.echo(json.dumps(facts, indent=2))
        return
    if not policy.enabled:
        say("pinfold is not enabled here, so this holds only under `pinfold run`.")
    if found:
        display.table(_row(credential, place) for credential in found)
    else:
        say("No credentials found.")
    for problem in problems:
        say(f"Problem: {problem}")
    for note in masking.unsendable:
        say(note)
    if any(credential.state == "exposed" for credential in found):
        say('To hide one, give it an entry with "mode": "deny" in sandbox.credentials.')
    if any(credential.state != "masked" for credential in found):
        say("To let commands use one without seeing it, run: pinfold credentials mask NAME")


@command.command("mask")
@click.argument("name")
@click.option("--host", "hosts", multiple=True, help="A host that gets the real value. Repeatable.")
@click.option("--extract", metavar="REGEX", help="Mask only group 1 of each match.")
def mask(name: str, hosts: tuple[str, ...], extract: str | None) -> None:
    """Let commands use a credential without seeing it.

    NAME is github, gitlab, aws, npm, a variable or a file. The entry goes in your user settings.

    \b
    Examples:
      pinfold credentials mask github
      pinfold credentials mask gitlab --host git.example.com
      pinfold credentials mask API_TOKEN --host api.example.com
      pinfold credentials mask .env --host api.example.com
      pinfold credentials mask ~/.netrc --host git.example.com --extract 'password (\\S+)'
    """
    place = here()
    user = User(place.home, os.environ, within_reach(load(place).files, place.root))
    sources = _sources(name, hosts, extract, user)
    with editing(place.user_settings, place.folders) as settings:
        for source in sources:
            _add_entry(settings, source, place.home)
    say(f"In {tilde(place.user_settings, place.home)}:")
    for source in sources:
        if source.hosts:
            say(f"  {tilde(source.name, place.home)} is masked, for {', '.join(source.hosts)}.")
        elif len(sources) == 1:
            say(f"  {tilde(source.name, place.home)} is masked. To send it to a host, add --host.")
    policy = load(place)
    if policy.enabled:
        enabling.sync(place, policy)
    masking = _masking(policy, place)
    for step in _next_steps(sources, policy, masking, place):
        say(f"Still to do: {step}".rstrip())
    for note in masking.unsendable:
        say(note)


@command.command("unmask")
@click.argument("name")
@click.option(
    "--only", multiple=True, metavar="VARIABLE", help="In a dotenv file, leave just this real."
)
def unmask(name: str, only: tuple[str, ...]) -> None:
    """Take a mask off. What a rule hides is then hidden again.

    NAME is github, gitlab, aws, npm, a variable or a file.

    \b
    Examples:
      pinfold credentials unmask github
      pinfold credentials unmask .env
      pinfold credentials unmask .env --only DATABASE_URL
    """
    place = outside_the_sandbox("credentials unmask")
    policy = load(place)
    user = User(place.home, os.environ, within_reach(policy.files, place.root))
    path = real_path(os.path.expanduser(name))
    names = {name, path, *(names_of(name.lower(), user) if name.lower() in RECIPES else ())}
    masks = [mask for mask in policy.credentials.masks if _identity(mask) in names]
    for origin in (mask.origin for mask in masks if mask.origin.scope is Scope.MANAGED):
        raise PinfoldError(f"only the administrator can take off {origin}.")
    change = _leaving_real(path, only, masks, user) if only else lambda entry: None
    changed = change_masks(place, names, change)
    if not changed:
        # Not quoted: it may be the secret itself, given by mistake.
        raise PinfoldError(
            "your settings have no mask of that name. To list them, run: pinfold credentials\n"
            "  For one value in a file, run: pinfold credentials unmask FILE --only VARIABLE"
        )
    policy = load(place)
    if policy.enabled:
        enabling.sync(place, policy)
    for file, sources in changed.items():
        say(f"In {tilde(file, place.home)}:")
        for source in dict.fromkeys(sources):
            say(f"  {_outcome(source, only, policy, place)}")


def _identity(mask: Mask) -> str:
    return real_path(mask.source) if mask.kind == "file" else mask.source


def _leaving_real(
    path: str, only: tuple[str, ...], masks: list[Mask], user: User
) -> Callable[[Entry], Entry | None]:
    """An entry with nothing left to mask goes, or it would hide the file."""
    extracts = (dotenv.leaving_real(mask.extract or "", only) for mask in masks)
    if not (masks and all(extracts)):
        raise PinfoldError(
            "--only goes with a dotenv file that `pinfold credentials mask` has masked "
            "without --extract."
        )
    text = user.read(path)
    if not dotenv.values(text).keys() >= set(only):
        raise PinfoldError(f"--only takes the name of a variable that {path} sets.")

    def change(entry: Entry) -> Entry | None:
        if (extract := dotenv.leaving_real(str(entry.get("extract")), only)) is None:
            return entry
        try:
            return {**entry, "extract": extract} if find_spans(extract, text) else None
        except Unmaskable as cause:
            raise PinfoldError(f"the entry for {path} was not changed: {cause}.") from None

    return change


def _outcome(source: str, only: tuple[str, ...], policy: Policy, place: Place) -> str:
    shown = tilde(source, place.home)
    if left := [mask for mask in policy.credentials.masks if _identity(mask) == source]:
        if only:
            return f"{shown} is masked, but for {', '.join(only)}."
        return f"{shown} is still masked, by {left[0].origin}."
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


def _next_steps(
    sources: list[SecretSource], policy: Policy, masking: Masking, place: Place
) -> Iterator[str]:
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
    shut = [host for host in hosts if not policy.network.decide(host.host, host.port).allowed]
    if names := [str(host) for host in shut if not host.wild]:
        yield f"Masking opens no host. Run: pinfold allow host {shlex.join(names)} --save"
    for host in (host for host in shut if host.wild):
        yield f"Allow each host that you use under {host}: pinfold allow host NAME --save"
    region = os.path.join(place.home, ".aws/config")
    is_aws = any(name.startswith("AWS_") or "/.aws/" in name for name in ours)
    if is_aws and os.path.exists(region) and not policy.files.read(region).allowed:
        yield "If ~/.aws/config holds no secret, run: pinfold allow read ~/.aws/config --save"


def _sources(
    name: str, hosts: tuple[str, ...], extract: str | None, user: User
) -> list[SecretSource]:
    if name.lower() in RECIPES:
        if extract is not None:
            raise click.UsageError("--extract goes with a variable or a file.")
        sources = sources_of(name.lower(), user, hosts)
    elif _VARIABLE.fullmatch(name) or name in user.environ:
        sources = [SecretSource(name, hosts or hosts_of(name, user), extract)]
    elif os.path.isfile(path := os.path.abspath(os.path.expanduser(name))):
        if extract is None and is_dotenv(path):
            extract = _dotenv_extract(name, user.read(path))
        if extract is None and len(user.read(path).split()) > 2:  # two may be "Bearer TOKEN"
            raise PinfoldError(
                f"{name} holds more than a secret. Say which part to mask, with --extract REGEX."
            )
        sources = [SecretSource(path, hosts, extract)]
    else:
        # Not quoted: it may be the secret itself, given by mistake.
        raise PinfoldError(f"NAME must be a variable, a file, or one of: {', '.join(RECIPES)}.")
    bound = {source.name for source in sources if source.hosts}
    for source in sources:
        # A program may only need its dotenv file to load.
        if source.name not in bound and not (source.is_file and is_dotenv(source.name)):
            raise PinfoldError(f"say where {source.name} may be sent, with --host HOST.")
        try:
            for host in source.hosts:
                HostPattern.parse(host)
            if source.extract is not None:
                translate(source.extract)
        except (ValueError, Unmaskable) as cause:
            raise PinfoldError(f"no entry was written for {source.name}: {cause}.") from None
    return sources


def _dotenv_extract(name: str, text: str) -> str:
    extract = dotenv.default_extract(text)
    try:
        spans = find_spans(extract, text)
    except Unmaskable as cause:
        raise PinfoldError(f"no entry was written for {name}: {cause}.") from None
    if not spans:
        raise PinfoldError(
            f"nothing in {name} looks like a secret that can be masked. "
            "Say which part to mask, with --extract REGEX."
        )
    rest = text
    for start, end in reversed(spans):
        rest = rest[:start] + rest[end:]
    if left := dotenv.secret_names(rest):
        say(f"Too short to mask, and so still shown: {', '.join(left)}.")
    return extract


def _add_entry(settings: dict[str, Any], source: SecretSource, home: str) -> None:
    """An entry that is already there keeps its other keys, and gains the hosts."""
    group, key = ("files", "path") if source.is_file else ("envVars", "name")
    name = escape(tilde(source.name, home)) if source.is_file else source.name
    entries = container_at(settings, f"sandbox.credentials.{group}", list)
    same = [entry for entry in entries if isinstance(entry, dict) and entry.get(key) == name]
    if any(entry.get("mode") == "deny" for entry in same):
        raise PinfoldError(
            f'{name} has a "deny" entry in sandbox.credentials.{group}. Remove it first.'
        )
    entry = next((entry for entry in same if entry.get("extract") == source.extract), None)
    if entry is None:
        entries.append(entry := {key: name, "mode": "mask"})
        if source.extract is not None:
            entry |= {"extract": source.extract, "onExtractNoMatch": "deny"}
            entry |= {"maskDuplicates": True} if source.is_file else {}
    hosts = container_at(entry, "injectHosts", list)
    hosts += [host for host in dict.fromkeys(source.hosts) if host not in hosts]


def _masking(policy: Policy, place: Place) -> Masking:
    # Not in /tmp, where a running sandbox could read and replace what is written.
    with tempfile.TemporaryDirectory(
        dir=place.folders.make_private(place.folders.private)
    ) as folder:
        vault = Vault(Path(folder), os.environ, can_mask_files=REMAPS)
        return vault.update(policy.credentials, within_reach(policy.files, place.root))


def _row(credential: Credential, place: Place) -> tuple[display.Part, ...]:
    name = tilde(credential.name, place.home)
    if credential.state == "masked":
        name += f"  (sent to {', '.join(credential.hosts) or 'no host'})"
    colour = "red" if credential.state == "exposed" else "green"
    return (credential.state, colour), credential.kind, name
