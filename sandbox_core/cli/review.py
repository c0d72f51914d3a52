"""`pinfold review`: what a session did, on one screen."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing

import click

from sandbox_core.claude.supervisor.session_folder import folders_in_use
from sandbox_core.cli.invocation import Invocation, SharedVerb, json_option
from sandbox_core.cli.log import session_option, since_option
from sandbox_core.cli.verbs import pinfold
from sandbox_core.config.loader import LivePolicy
from sandbox_core.fs import atomic
from sandbox_core.fs.links import real_path
from sandbox_core.jobs.job_list import jobs_in
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.proposal import Proposal
from sandbox_core.review import screen
from sandbox_core.review.activity import Activity
from sandbox_core.review.file_history import FileHistory
from sandbox_core.review.overview import Overview, seconds_of
from sandbox_core.session.terminal_judge import judge_for
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.undo.timeline import Timeline
from sandbox_core.undo.undo_store import project_of


@click.command(cls=SharedVerb)
@session_option
@since_option
@click.option("--diff", is_flag=True, help="Show the whole change to files, in a pager.")
@click.option("--html", metavar="FILE", help="Write one page with every call and its diff.")
@json_option
def review(
    invocation: Invocation,
    session: str | None,
    since: str | None,
    diff: bool,
    html: str | None,
    as_json: bool,
) -> Proposal:
    """Show what the latest session did, and first what still needs you.

    \b
    Examples:
      pinfold review
      pinfold review --since 8h --diff
      pinfold review --session 3f9c02ab --html review.html
    """
    if diff + as_json + (html is not None) > 1:
        raise click.UsageError("Give only one of --diff, --html and --json.")
    in_terminal = invocation.in_terminal
    if html is not None and not in_terminal:
        raise PinfoldError("only the user writes the page, by running this in their own terminal.")

    def carry_out() -> tuple[int, str]:
        with closing(PinnedTree()) as tree:
            overview = _gather(invocation, session, since, tree, diff or html is not None)
            lines = screen.whole_diff(overview) if diff else screen.summary(overview)
            if html is not None:
                text = _write_page(overview, os.path.join(invocation.cwd, html))
            elif as_json:
                text = screen.as_json(overview)
            elif not in_terminal:
                text = invocation.fitted(line.text for line in lines)
            else:
                text = ""
                click.echo_via_pager(_styled(lines)) if diff else _print(lines)
        if in_terminal and not (diff or text) and sys.stdin.isatty() and sys.stdout.isatty():
            _settle(overview)
        if not overview.faults:
            return 0, text
        if not in_terminal:
            return 2, "\n".join((text, *(f"pinfold: {fault}" for fault in overview.faults)))
        click.echo(text, nl=bool(text))  # What could be read is still worth having.
        raise PinfoldError("\n".join(overview.faults))

    return Proposal(carry_out)


def _gather(
    invocation: Invocation, session: str | None, since: str | None, tree: PinnedTree, is_shown: bool
) -> Overview:
    """`is_shown` says that files' content will be shown, for which the secrets have to be known."""
    place = project_of(invocation.place) if invocation.in_terminal else invocation.place
    activity = Activity(place, session, since)
    # A call's record is begun a moment before its entry in the log.
    start = seconds_of(since) if since else seconds_of(activity.began) - 60
    session_in_use = invocation.session() if is_shown or not invocation.in_terminal else None
    policy = session_in_use.look().settings if session_in_use else LivePolicy(place).current()
    may_show = invocation.is_free_of_secrets() if session_in_use else lambda _: False
    redact = session_in_use.audit.without_known_secrets if session_in_use else str
    timeline, jobs = Timeline(place, judge_for), jobs_in(folders_in_use(place))
    history = FileHistory(place, policy.files, timeline, activity.session, start, tree)
    return Overview(place, invocation.cwd, policy, activity, history, jobs, may_show, redact)


def _write_page(overview: Overview, path: str) -> str:
    from sandbox_core.review import page  # Only this needs Jinja2 and Pygments.

    # A command could have left a link of that name, to have another file overwritten.
    if os.path.islink(path) or (os.path.exists(path) and not os.path.isfile(path)):
        raise PinfoldError(f"{path} is a link, a folder or a device. Give --html a file's name.")
    if not os.path.isdir(folder := real_path(os.path.dirname(path))):
        raise PinfoldError(f"the page was not written: there is no folder {folder}.")
    atomic.replace(os.path.join(folder, os.path.basename(path)), page.render(overview).encode())
    return printable(f"Wrote {path}.")


def _settle(overview: Overview) -> None:
    """Offer each unsettled item's commands, and run the one that the user picks."""
    items = [(key, item) for key, its in overview.unsettled.items() for item in its]
    if not (items and click.confirm(f"\nSettle {screen.counted(len(items), 'item')} one by one?")):
        return
    for key, item in items:
        click.echo(f"\n{screen.TITLES[key]}: {printable(item.what)}")
        for number, command in enumerate(item.commands, 1):
            click.echo(f"  {number}  {command}")
        choices = click.IntRange(0, len(item.choices))
        if chosen := click.prompt("Run which? 0 leaves it", default=0, type=choices):
            try:
                pinfold.main(item.choices[chosen - 1], "pinfold", standalone_mode=False)
            except click.Abort:  # The user said no to that command's own question.
                click.echo("It is left as it was.")
            except (PinfoldError, click.ClickException) as error:
                click.echo("\n".join(map(printable, f"pinfold: {error}".split("\n"))), err=True)


def _styled(lines: Iterable[screen.ScreenLine]) -> Iterator[str]:
    is_plain = bool(os.environ.get("NO_COLOR")) or os.environ.get("TERM") == "dumb"
    for text, colour, is_heading in lines:
        is_styled = (colour or is_heading) and not is_plain
        yield f"{click.style(text, fg=colour, bold=is_heading or None) if is_styled else text}\n"


def _print(lines: Iterable[screen.ScreenLine]) -> None:
    click.echo("".join(_styled(lines)), nl=False)
