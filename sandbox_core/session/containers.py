"""Gives a running sandbox the container service, for as long as the settings want one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from sandbox_core.confine.linux.keeper_client import OwnNetwork
from sandbox_core.confine.linux.linux_sandbox import BubblewrapSandbox
from sandbox_core.confine.plan import Plan
from sandbox_core.containers import service
from sandbox_core.containers.logins import with_logins
from sandbox_core.containers.service import ContainerService, Surroundings
from sandbox_core.credentials.source import within_reach
from sandbox_core.credentials.vault import Vault
from sandbox_core.fs.links import real_path
from sandbox_core.jobs.monitor import MonitoredProcess
from sandbox_core.memo import Memo
from sandbox_core.report.audit.audit_log import AuditLog
from sandbox_core.report.mailbox import Mailbox, Topic
from sandbox_core.session.apply import RunningSandbox
from sandbox_core.snapshot import Snapshot


class Containers:
    """`start_job` takes a label, a command and its streams, and is called on another thread."""

    def __init__(
        self,
        running: RunningSandbox,
        now: Snapshot,
        folder: Path,
        vault: Vault,
        audit: AuditLog,
        mailbox: Mailbox,
        start_job: Callable[[str, Sequence[str], Sequence[int]], MonitoredProcess],
    ) -> None:
        assert isinstance(running.sandbox, BubblewrapSandbox)
        assert isinstance(running.network, OwnNetwork)
        self._now, self._vault = now, vault
        folders, project = now.place.folders, now.place.root
        self.variables = self._plain = service.variables(folders.project_cache(project))
        self._public, self._memo = folder / "public", Memo()
        self._service = ContainerService(
            Surroundings(
                running.sandbox,
                running.network,
                running.gateway,
                state=folders.project_state(project),
                public=self._public,
                start_job=partial(start_job, service.LABEL),
                authorities=self._authorities,
                tell=partial(mailbox.post, Topic.RESULT),
                record=lambda each: audit.record("container", name=each.name, image=each.image),
            )
        )

    def follow(self, now: Snapshot, plan: Plan, is_quiet: bool) -> None:
        self._now = now
        users = (*now.place.pointed("DOCKER_CONFIG"), f"{now.place.home}/.docker")[0]
        stand_in = now.masking.files.get(real_path(f"{users}/config.json"))
        self.variables = self._memo(with_logins, self._plain, stand_in, self._public)
        self._service.follow(plan, now.settings.files, now.masking.trust, is_quiet)

    def close(self) -> None:
        self._service.close()

    def _authorities(self) -> bytes:
        settings = self._now.settings
        writable = within_reach(settings.files, self._now.place.root)
        return self._vault.authorities(settings.credentials.tls, writable)
