"""A running sandbox together with its gateway. They start and end as one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from sandbox_core.confine.plan import Plan
from sandbox_core.confine.platforms import new_sandbox
from sandbox_core.egress.masking.vault import Vault
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.model import Policy
from sandbox_core.session.holding import Holding
from sandbox_core.session.probe import probe


class Enclosure:
    """`meanwhile` is work to do while the sandbox's own programs load."""

    def __init__(
        self,
        folder: Path,
        settings: Policy,
        meanwhile: Callable[[], object],
        environ: Mapping[str, str],
        vault: Vault,
        report: Callable[[Decision], None],
        holding: Holding,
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
            holding.start(self.sandbox, settings.broker)
            self.gateway = Gateway(network, environ, folder / "public", vault, report)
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
