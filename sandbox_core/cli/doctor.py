"""`pinfold doctor`: whether pinfold is set up here, and whether the sandbox holds."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import asdict

import click

from sandbox_core.cli.invocation import ALONE, json_option, outside_the_sandbox, report
from sandbox_core.cli.terminal import display
from sandbox_core.doctor.bug_report import bug_report
from sandbox_core.doctor.examination import examine
from sandbox_core.doctor.finding import Check

VERSION = 1
_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}
_INDENT = " " * 8


@report("--json")
@click.command("doctor")
@json_option
@click.option("--report", "for_a_bug", is_flag=True, help="Print what a bug report needs.")
@click.option("--full", is_flag=True, help="Also run everyday tasks in a throwaway project.")
def command(as_json: bool, for_a_bug: bool, full: bool) -> None:
    """Check the set-up, then probe the sandbox from inside.

    There are three gates: the sandbox confines, credentials are hidden or masked, and hosts are
    narrow. It exits with 1 if the set-up or a gate fails; a warning fails nothing. It starts
    Claude Code once, with no prompt, to see that the hooks load. It changes no setting, and its
    probes contact no host.

    With --full it goes on to use git, npm, pip and the other tools that you have, through the
    hooks, as a session would. That takes a minute or two.

    \b
    Examples:
      pinfold doctor
      pinfold doctor --full
      pinfold doctor --report > report.txt
      pinfold doctor --json | jq '.checks[].findings[] | select(.level == "fail")'
    """
    if as_json and for_a_bug:
        raise click.UsageError("give --json or --report, not both.")
    place = outside_the_sandbox("doctor --full") if full else outside_the_sandbox("doctor", ALONE)
    checks = examine(place, os.environ)
    if full:
        from sandbox_core.doctor.full.trial import everyday_tasks

        checks.append(everyday_tasks(place, os.environ, _show_progress))
        _show_progress("")
    failed = [check.name for check in checks if not check.passed]
    if for_a_bug:
        click.echo(bug_report(place, checks))
    elif as_json:
        facts = {"version": VERSION, "project": place.root, "passed": not failed}
        click.echo(json.dumps({**facts, "checks": list(map(_as_json, checks))}, indent=2))
    else:
        for check in checks:
            _show(check)
        passed = "All three gates passed" + (", and no task failed." if full else ".")
        display.line(f"Failed: {', '.join(failed)}." if failed else passed)
    sys.exit(1 if failed else 0)


def _show_progress(title: str) -> None:
    if sys.stderr.isatty():
        click.echo(f"\r\x1b[K{title}", nl=False, err=True)


def _as_json(check: Check) -> dict[str, object]:
    findings = [
        {
            "level": f.level,
            "message": f.message,
            "fix": f.fix,
            "rule": f.origin and asdict(f.origin),
        }
        for f in check.findings
    ]
    return {"name": check.name, "passed": check.passed, "findings": findings}


def _show(check: Check) -> None:
    verdict = ("passed", "bold green") if check.passed else ("FAILED", "bold red")
    display.line((f"{check.title}: ", "bold"), verdict)
    for finding in check.findings:
        level = (f"  {finding.level}".ljust(len(_INDENT)), _COLOURS.get(finding.level, ""))
        display.line(level, finding.message)
        if finding.origin:
            display.line(_INDENT, (f"Rule: {finding.origin}", "dim"))
        for step in f"Fix: {finding.fix}".split("\n") if finding.fix else ():
            display.line(_INDENT, step)
    display.line()
