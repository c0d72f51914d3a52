"""The third step: a running sandbox is made to match a plan."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from sandbox_core.confine.backend import Sandbox, Unavailable
from sandbox_core.confine.platforms import new_sandbox
from sandbox_core.credentials.vault import Vault
from sandbox_core.egress.outbound.asking import Asker
from sandbox_core.jobs.monitor import Monitor
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.model import Policy
from sandbox_core.report.audit.audit_log import AuditLog
from sandbox_core.report.mailbox import Mailbox
from sandbox_core.session.plan import Planned
from sandbox_core.toolchains.tool_homes import ToolHomes
from sandbox_core.undo import RECORDER
from sandbox_core.writes.holding import Holding

if TYPE_CHECKING:
    from sandbox_core.session.containers import Containers

# The last two steps are the control: a sandbox in which nothing works has proved nothing.
_SCRIPT = """
(: >>"$1/public/probe") 2>/dev/null && exit 11
(: <"$1/probe") 2>/dev/null && exit 12
: <"$1/public/probe" && : >"$1/scratch/probe" && exit 42
"""
_FAULTS = {11: "a write outside its folders succeeded", 12: "a hidden file could be read"}


class RunningSandbox:
    """A sandbox with its broker, its gateway and its monitor. They start and end as one."""

    def __init__(
        self,
        folder: Path,
        settings: Policy,
        environ: Mapping[str, str],
        *,
        holding: Holding,
        tools: ToolHomes,
        vault: Vault,
        asker: Asker,
        audit: AuditLog,
        mailbox: Mailbox,
        on_connection: Callable[[Decision], None],
        meanwhile: Callable[[], object],
    ) -> None:
        """`meanwhile` is work to do while the sandbox's own programs load."""
        self._folder, self._holding, self._tools = folder, holding, tools
        self.proven = False  # whether the probe has seen it refuse
        self.shortcomings: tuple[str, ...] = ()  # what it cannot do on this machine, once proven
        self.containers: Containers | None = None
        self.file_server_call: dict[str, str] = {}  # This is how undo knows containers' writes.
        self.wants_broker = settings.broker
        self.sandbox = new_sandbox(folder, settings, RECORDER)
        with ExitStack() as started:
            started.callback(holding.stop)
            started.callback(self.sandbox.close)
            meanwhile()
            from sandbox_core.egress.gateway import Gateway  # It loads during that wait too.

            self.network = network = self.sandbox.start()
            self.monitor = Monitor(self.sandbox, folder, audit, mailbox)
            started.callback(self.monitor.close)
            holding.start(self.sandbox, settings.broker)
            public = folder / "public"
            self.gateway = Gateway(network, environ, public, vault, on_connection, asker=asker)
            started.callback(self.gateway.close)
            self.gateway.start(settings.network)
            self._started = started.pop_all()

    def apply(self, planned: Planned, cwd: str | None = None) -> None:
        """Holds the next commands to the plan. `cwd` is that of a command about to start."""
        self._holding.follow(planned.terms)
        self.sandbox.apply(planned.plan)
        if not self.proven:
            probe(self.sandbox, self._folder)
            self.shortcomings = (*self.sandbox.limits(), *self._holding.limits)
            self.proven = True
        self._tools.link(self.sandbox.layered())
        self._holding.show(cwd)

    def tighten(self, planned: Planned) -> None:
        """Adds the plan's denials to the jobs that are running."""
        self._holding.follow(planned.terms)
        self.sandbox.tighten(planned.plan)
        self._holding.show()

    def end_containers(self) -> None:
        containers, self.containers = self.containers, None
        if containers:
            containers.close()

    def close(self) -> None:
        with self._started:
            self.end_containers()


def probe(sandbox: Sandbox, folder: Path) -> None:
    """Checks that the sandbox really refuses a write and a read. Raises Unavailable if not."""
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
