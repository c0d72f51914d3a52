"""`pinfold jobs`: what still runs in this project's sessions, and stopping it."""

from __future__ import annotations

import json

import click

from sandbox_core.claude.supervisor.session_folder import folders_in_use
from sandbox_core.cli.invocation import ALONE, json_option, outside_the_sandbox, report
from sandbox_core.cli.terminal import display
from sandbox_core.host.place import Place
from sandbox_core.jobs import job_list
from sandbox_core.jobs.job_list import ListedJob
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.model import MB
from sandbox_core.policy.patterns import tilde
from sandbox_core.report.audit.scrub import scrub

VERSION = 1
_SHOWN = 100


@report("--json")
@click.group("jobs", invoke_without_command=True)
@json_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """List or stop what still runs in this project's sessions.

    A job is one command, with all that it started.

    \b
    Examples:
      pinfold jobs
      pinfold jobs stop 3f9c-12
      pinfold jobs stop --all
    """
    if context.invoked_subcommand:
        return
    place, jobs = _find("jobs", ALONE)
    if as_json:
        click.echo(
            json.dumps({"version": VERSION, "jobs": [job.as_json() for job in jobs]}, indent=2)
        )
    elif jobs:
        titles = [(title, "bold") for title in ("ID", "AGE", "MEMORY", "PORTS", "COMMAND")]
        display.table([titles, *map(_row, jobs)])
    else:
        _say_none(place)


@command.command("stop")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--all", "every", is_flag=True, help="Every job in this project's sessions.")
def stop(ids: tuple[str, ...], every: bool) -> None:
    """End jobs: SIGTERM, and SIGKILL two seconds later. Their sessions go on.

    \b
    Examples:
      pinfold jobs stop 3f9c-12
      pinfold jobs stop --all
    """
    if bool(ids) == every:
        raise click.UsageError("Give either the ids that `pinfold jobs` lists, or --all.")
    place, jobs = _find("jobs stop", "To end a job from here, use `ps` and `kill`.")
    if unknown := sorted({*ids} - {job.id for job in jobs}):
        raise PinfoldError(
            f"nothing was stopped: no running job has the id {', '.join(unknown)}. "
            "`pinfold jobs` lists them."
        )
    chosen = [job for job in jobs if every or job.id in ids]
    if not chosen:
        _say_none(place)
    left = [job.id for job in job_list.stop(chosen)]
    for job in chosen:
        if job.id not in left:
            display.line(f"Stopped {job.id}: {_short(job.command)}")
    if left:
        raise PinfoldError(f"killed, but not yet ended: {', '.join(left)}. A disk may be hanging.")


def _find(verb: str, advice: str) -> tuple[Place, list[ListedJob]]:
    place = outside_the_sandbox(verb, advice)
    return place, job_list.jobs_in(folders_in_use(place))


def _say_none(place: Place) -> None:
    display.line(f"No job is running in {tilde(place.root, place.home)}.")


def _row(job: ListedJob) -> list[str]:
    minutes, seconds = divmod(job.age, 60)
    hours, minutes = divmod(minutes, 60)
    age = f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s"
    ports = ",".join(map(str, job.usage.ports)) or "-"
    text, newest = job.command, scrub([*job.usage.commands.values()][-1])
    # `npm run dev` or a script's name does not say what is still running.
    shown = _short(text) + ("" if newest in text or text in newest else f"  [{_short(newest)}]")
    return [job.id, age, f"{max(round(job.usage.memory / MB), 1)} MB", ports, shown]


def _short(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _SHOWN else f"{line[:_SHOWN]}..."
