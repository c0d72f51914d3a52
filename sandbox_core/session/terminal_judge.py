"""A judge of writes for a program that has no session, such as `pinfold undo`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from sandbox_core.confine.plan import Plan
from sandbox_core.confine.platforms import REMAPS
from sandbox_core.credentials.masking import Masking
from sandbox_core.fs.watcher import Once
from sandbox_core.git.guard import GitGuard
from sandbox_core.host.place import Place
from sandbox_core.host.run_folders import temporary_folder
from sandbox_core.policy.model import Policy
from sandbox_core.session.look import Inspector
from sandbox_core.writes.held.store import HeldStore
from sandbox_core.writes.judge import WriteJudge
from sandbox_core.writes.terms import Terms


@contextmanager
def judge_for(place: Place, settings: Policy) -> Iterator[WriteJudge]:
    """Look at the disk once, and yield the judge that a command would meet.

    The store of held changes stays locked meanwhile, as it is for each of a broker's questions.
    """
    held, watcher = HeldStore(place), Once()
    with temporary_folder(place.folders) as folder, held.locked():
        guard = GitGuard(place, folder, can_redirect=REMAPS, watcher=watcher)
        inspector = Inspector(place, {}, folder, watcher, guard)
        # Even where commands have no broker, each of these writes is judged as one would have it.
        now = inspector.look(settings, lambda _: Masking(), held.configs(), brokered=True)
        plan = Plan(
            now.command_files,
            now.findings.places,
            links=now.findings.links,
            watched=now.git.watched(),
            tool_names=settings.files.tool_names(),
        )
        judge = WriteJudge(place, folder, held, report=lambda _: None)
        judge.terms = Terms(plan, now.git, {})
        yield judge
