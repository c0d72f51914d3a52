"""`pinfold credentials`: list the credentials within reach, and mask or unmask one."""

from __future__ import annotations

import json
import os

import click

from sandbox_core.cli.invocation import ALONE, here, json_option, outside_the_sandbox, report
from sandbox_core.cli.terminal import display
from sandbox_core.cli.terminal.consent import say
from sandbox_core.config.loader import load
from sandbox_core.config.settings.reader import read_settings
from sandbox_core.config.settings.sources import settings_files
from sandbox_core.credentials import advice, mask_entries
from sandbox_core.credentials.envfiles import key_rules
from sandbox_core.credentials.inventory import Credential, inventory, masking_now
from sandbox_core.credentials.masking import Masking
from sandbox_core.credentials.recipes import (
    User,
)
from sandbox_core.credentials.source import within_reach
from sandbox_core.fs.links import real_path
from sandbox_core.fs.observations import Observations
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.masks import is_dotenv
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import tilde
from sandbox_core.setup import enabling
from sandbox_core.setup.writer import editing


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
    masking = masking_now(policy, place)
    found = inventory(policy, masking, os.environ, place)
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
@click.option("--only", multiple=True, metavar="VARIABLE", help="In a .env file, just this key.")
def mask(name: str, hosts: tuple[str, ...], extract: str | None, only: tuple[str, ...]) -> None:
    """Let commands use a credential without seeing it.

    NAME is github, gitlab, aws, npm, docker, a variable or a file. It goes in your user settings.

    \b
    Examples:
      pinfold credentials mask github
      pinfold credentials mask gitlab --host git.example.com
      pinfold credentials mask API_TOKEN --host api.example.com
      pinfold credentials mask .env --host api.example.com
      pinfold credentials mask .env --only ACME_API_KEY --host api.example.com
      pinfold credentials mask ~/.netrc --host git.example.com --extract 'password (\\S+)'
    """
    place = here()
    if only and extract is not None:
        raise PinfoldError("--only and --extract do not go together.")
    if only:
        _mask_keys(place, name, only, hosts)
        return
    path = real_path(os.path.expanduser(name))
    with editing(place.user_settings, place.folders) as settings:
        was_unmasked = key_rules.mask_again(settings, path, (), place.home)
    if was_unmasked and not hosts and extract is None:
        _resync(place, path)
        say(f"The keys in {tilde(path, place.home)} are masked again.")
        return
    sources = mask_entries.to_mask(name, hosts, extract, _user(place, load(place)), say)
    with editing(place.user_settings, place.folders) as settings:
        for source in sources:
            mask_entries.add_entry(settings, source, place.home)
    say(f"In {tilde(place.user_settings, place.home)}:")
    for source in sources:
        if source.hosts:
            say(f"  {tilde(source.name, place.home)} is masked, for {', '.join(source.hosts)}.")
        elif len(sources) == 1:
            say(f"  {tilde(source.name, place.home)} is masked. To send it to a host, add --host.")
    policy, masking = _resync(place)
    for step in advice.next_steps(sources, policy, masking, place):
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
    names, change = mask_entries.to_unmask(name, only, policy, _user(place, policy))
    changed = {}
    for scope, file, folder in settings_files(place, Observations()):
        if scope in (Scope.USER, Scope.LOCAL) and mask_entries.has_entries(read_settings(file)):
            with editing(file, place.folders) as settings:
                found = mask_entries.change_entries(settings, names, change, place.home, folder)
            if found:
                changed[file] = found
    # With the entries gone, the default may still mask the file's keys.
    path = real_path(os.path.expanduser(name))
    masking = masking_now(load(place), place, filter(is_dotenv, [os.path.abspath(name)]))
    if path in (*masking.dotenvs, *masking.denied_files):
        with editing(place.user_settings, place.folders) as settings:
            key_rules.leave_real(settings, path, only, place.home)
        changed[place.user_settings] = [
            *dict.fromkeys([*changed.get(place.user_settings, ()), path])
        ]
    if not changed:
        # The name is not repeated, since it may be the secret itself, given by mistake.
        raise PinfoldError(
            "your settings have no mask of that name. To list them, run: pinfold credentials\n"
            "  For one value in a file, run: pinfold credentials unmask FILE --only VARIABLE"
        )
    policy, _ = _resync(place)
    for file, sources in changed.items():
        say(f"In {tilde(file, place.home)}:")
        for source in sources:
            say(f"  {advice.after_unmasking(source, only, policy, place)}")


def _mask_keys(place: Place, name: str, only: tuple[str, ...], hosts: tuple[str, ...]) -> None:
    """Mask these keys of a dotenv file again, if they were left real, and send them to `hosts`."""
    path = mask_entries.to_send(name, only, hosts, _user(place, load(place)))
    with editing(place.user_settings, place.folders) as settings:
        key_rules.mask_again(settings, path, only, place.home)
        for variable in only if hosts else ():
            key_rules.send(settings, path, variable, hosts, place.home)
    policy, masking = _resync(place, path)
    for step in advice.after_sending(path, only, hosts, policy, masking):
        say(step)


def _resync(place: Place, *dotenvs: str) -> tuple[Policy, Masking]:
    """Find out what is masked now, and bring Claude Code's deny rules in step with that."""
    masking = masking_now(load(place), place, dotenvs)
    return enabling.resync(place), masking


def _user(place: Place, policy: Policy) -> User:
    return User(place.home, os.environ, within_reach(policy.files, place.root))


def _row(credential: Credential, place: Place) -> tuple[display.Part, ...]:
    name = tilde(credential.name, place.home)
    if credential.state == "masked":
        name += f"  (sent to {', '.join(credential.hosts) or 'no host'})"
    colour = "red" if credential.state == "exposed" else "green"
    return (credential.state, colour), credential.kind, name
