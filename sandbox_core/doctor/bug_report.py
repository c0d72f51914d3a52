"""What a bug report needs, as plain text that can be read before it is sent."""

from __future__ import annotations

import os
import platform
import subprocess
from collections.abc import Iterator, Sequence
from importlib.metadata import version

from sandbox_core.doctor.finding import Check
from sandbox_core.git.program import git_program
from sandbox_core.host.place import Place
from sandbox_core.host.programs import system_program
from sandbox_core.log import logged
from sandbox_core.policy.decision import printable
from sandbox_core.report.audit.scrub import scrub

_LOG_LINES = 200


def bug_report(place: Place, checks: Sequence[Check]) -> str:
    lines = [
        f"pinfold {version('pinfold')}, Python {platform.python_version()}",
        f"{platform.platform()}, as {'root' if os.geteuid() == 0 else 'an ordinary user'}",
        *_programs(),
    ]
    for check in checks:
        lines += ["", f"{check.title}: {'passed' if check.passed else 'FAILED'}"]
        lines += (f"  {finding.level}: {finding.message}" for finding in check.findings)
    log = place.folders.log()
    records = log.read_text(errors="replace").splitlines() if log.exists() else []
    lines += ["", f"The end of {log}. For more detail, set PINFOLD_DEBUG=1 and try again."]
    lines += records[-_LOG_LINES:]
    return "\n".join(printable(scrub(line.replace(place.home, "~"))) for line in lines)


def _programs() -> Iterator[str]:
    for program in filter(None, (system_program("bwrap"), git_program())):
        with logged(OSError, subprocess.SubprocessError):
            yield subprocess.check_output([program, "--version"], text=True, timeout=10).strip()
