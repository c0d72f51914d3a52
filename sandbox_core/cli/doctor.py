"""`pinfold doctor`: whether pinfold is set up here, and whether the sandbox holds."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import asdict

import click

from sandbox_core.cli.checks.bug_report import bug_report
from sandbox_core.cli.checks.examination import examine
from sandbox_core.cli.checks.finding import Check
from sandbox_core.cli.terminal import display
from sandbox_core.cli.terminal.unconfined import insist_on_outside
from sandbox_core.host.place import Place

VERSION = 1
_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}
_INDENT = " " * 8


@click.command("doctor")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--report", "for_a_bug", is_flag=True, help="Print what a bug report needs.")
def command(as_json: bool, for_a_bug: bool) -> None:
    """Check the set-up, then probe the sandbox from inside.

    There are three gates: the sandbox confines, credentials are hidden or masked, and hosts are
    narrow. It exits with 1 if the set-up or a gate fails; a warning fails nothing. It starts
    Claude Code once, with no prompt, to see that the hooks load. It changes no setting, and its
    probes contact no host.

    \b
    Examples:
      pinfold doctor
      pinfold doctor --report > report.txt
      pinfold doctor --json | jq '.checks[].findings[] | select(.level == "fail")'
    """
    if as_json and for_a_bug:
        raise click.UsageError("give --json or --report, not both.")
    insist_on_outside("doctor")
    place = Place.find(os.getcwd(), os.environ)
    checks = examine(place, os.environ)
    failed = [check.name for check in checks if not check.passed]
    if for_a_bug:
        click.echo(bug_report(place, checks))
    elif as_json:
        report = {"version": VERSION, "project": place.root, "passed": not failed}
        click.echo(json.dumps({**report, "checks": list(map(_as_json, checks))}, indent=2))
    else:
        for check in checks:
            _show(check)
        display.line(f"Failed: {', '.join(failed)}." if failed else "All three gates passed.")
    sys.exit(1 if failed else 0)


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
