"""`pinfold doctor`: whether pinfold is set up here, and whether the sandbox holds."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import asdict

import click

from sandbox_core.cli.checks.examination import examine
from sandbox_core.cli.checks.finding import Check
from sandbox_core.cli.unconfined import insist_on_outside
from sandbox_core.config.place import Place
from sandbox_core.policy.decision import printable

VERSION = 1
_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}
_INDENT = " " * 8


@click.command("doctor")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(as_json: bool) -> None:
    """Check the set-up, then probe the sandbox from inside.

    There are three gates: the sandbox confines, credentials are hidden or masked, and hosts are
    narrow. It exits with 1 if the set-up or a gate fails; a warning fails nothing. It changes no
    setting and contacts no host.

    \b
    Examples:
      pinfold doctor
      pinfold doctor --json | jq '.checks[].findings[] | select(.level == "fail")'
    """
    insist_on_outside("doctor")
    place = Place.find(os.getcwd(), os.environ)
    checks = examine(place, os.environ)
    failed = [check.name for check in checks if not check.passed]
    if as_json:
        report = {"version": VERSION, "project": place.root, "passed": not failed}
        click.echo(json.dumps({**report, "checks": list(map(_as_json, checks))}, indent=2))
    else:
        verdict = f"Failed: {', '.join(failed)}." if failed else "All three gates passed."
        text = "\n\n".join((*map(_as_text, checks), verdict))
        click.echo(text, color=False if os.environ.get("NO_COLOR") else None)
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


def _as_text(check: Check) -> str:
    lines = [click.style(f"{check.title}: {'passed' if check.passed else 'FAILED'}", bold=True)]
    for finding in check.findings:
        level = click.style(f"{finding.level:<4}", fg=_COLOURS.get(finding.level))
        lines.append(f"  {level}  {printable(finding.message)}")
        more = [f"Rule: {finding.origin}"] if finding.origin else []
        more += f"Fix: {finding.fix}".split("\n") if finding.fix else []
        lines += ((_INDENT + printable(line)).rstrip() for line in more)
    return "\n".join(lines)
