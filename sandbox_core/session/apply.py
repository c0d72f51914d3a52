"""A running sandbox together with its gateway. They start and end as one."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from sandbox_core.confine.backend import Sandbox, Unavailable
from sandbox_core.confine.plan import Plan
from sandbox_core.confine.platforms import new_sandbox
from sandbox_core.credentials.vault import Vault
from sandbox_core.egress.outbound.asking import Asker
from sandbox_core.jobs.monitor import Monitor
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.model import Policy
from sandbox_core.report.audit.audit_log import AuditLog
from sandbox_core.writes.holding import Holding

# The last two steps are the control: a sandbox in which nothing works has proved nothing.
_SCRIPT = """
(: >>"$1/public/probe") 2>/dev/null && exit 11
(: <"$1/probe") 2>/dev/null && exit 12
: <"$1/public/probe" && : >"$1/scratch/probe" && exit 42
"""
_FAULTS = {11: "a write outside its folders succeeded", 12: "a hidden file could be read"}


class RunningSandbox:
    """`meanwhile` is work to do while the sandbox's own programs load."""

    def __init__(
        self,
        folder: Path,
        settings: Policy,
        meanwhile: Callable[[], object],
        environ: Mapping[str, str],
        vault: Vault,
        report: Callable[[Decision], None],
        asker: Asker,
        holding: Holding,
        audit: AuditLog,
        note: Callable[[str], None],
    ) -> None:
        self._folder = folder
        self.proven = False
        self.wants_broker = settings.broker
        self.sandbox = new_sandbox(folder, settings)
        with ExitStack() as started:
            started.callback(self.sandbox.close)
            meanwhile()
            from sandbox_core.egress.gateway import Gateway

            network = self.sandbox.start()
            self.monitor = Monitor(self.sandbox, folder, audit, note)
            started.callback(self.monitor.close)
            holding.start(self.sandbox, settings.broker)
            self.gateway = Gateway(network, environ, folder / "public", vault, report, asker=asker)
            started.callback(self.gateway.close)
            self.gateway.start(settings.network)
            self._started = started.pop_all()

    def apply(self, plan: Plan) -> None:
        self.sandbox.apply(plan)
        if not self.proven:
            probe(self.sandbox, self._folder)
            self.proven = True

    def close(self) -> None:
        self._started.close()


def probe(sandbox: Sandbox, folder: Path) -> None:
    """Raises Unavailable."""
    for name in ("probe", "public/probe"):
        (folder / name).touch()
    reading, writing = os.pipe()
    with open(os.devnull, "rb") as nothing, open(reading, "rb") as output:
        try:
            argv = ["/bin/sh", "-c", _SCRIPT, "probe", str(folder)]
            process = sandbox.spawn(argv, {}, "/", (nothing.fileno(), writing, writing))
        finally:
            os.close(writing)
        said = " ".join(output.read().decode(errors="replace").split())
    if (status := process.wait()) != 42:
        fault = _FAULTS.get(status, f"its test ended with status {status} ({said})")
        raise Unavailable(
            f"the sandbox cannot be trusted on this machine: {fault}.\n"
            "  Run `pinfold doctor`, and check that no rule hides the system's own folders."
        )
