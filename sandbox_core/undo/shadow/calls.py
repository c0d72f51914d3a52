"""Decides whose the changes are at each moment, from the commands and jobs that are running.

Only its time tells. A change during a call is that call's, and one between calls is the user's. If
a job ran between them, it is noted for the job's call, as uncertain.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager

from sandbox_core import log
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.model import Policy
from sandbox_core.undo.shadow.index_file import Span
from sandbox_core.undo.shadow.shadow_tree import ShadowTree
from sandbox_core.undo.undo_store import UndoStore

_READY = "Undo is ready."
_NOT_READY = "Undo is making its first copy, and will say when it is ready."


class ShadowedCalls:
    """Records one session's commands without a broker. Only `prepare` is for any thread.

    No error here fails a command. `seal` is as `ShadowTree` takes it.
    """

    def __init__(self, store: UndoStore, seal: Callable[[], None]) -> None:
        self._tree = ShadowTree(store, seal)
        self._running: dict[str, Span] = {}  # Each command's span by its id, oldest first.
        self._job: Span | None = None  # This is of the first command that left a job behind.
        self._has_failed = False

    def prepare(
        self, policy: Policy, roots: dict[str, int], tell: Callable[[str], object], patience: float
    ) -> str:
        """As `Recording.prepare`."""
        said: list[str] = []
        done = threading.Condition()

        def ready() -> None:
            text = f"{_READY} {self._tree.left_out()}".strip()
            with done:
                if said:
                    tell(f"pinfold: {text[0].lower()}{text[1:]}")
                said.append(text)
                done.notify()

        with done:
            self._tree.prepare(policy, roots, ready)
            done.wait(patience)
            said.append(_NOT_READY)
            return said[0]

    def begin(
        self,
        policy: Policy,
        roots: Callable[[], dict[str, int]],
        call: str,
        described: str,
        is_job: bool,
    ) -> None:
        self._running[call] = Span(described, is_job)
        with self._trying():
            self._tree.begin(policy, roots, self._owner() or self._running[call])

    def settle(self, running: Collection[str], idle: bool) -> None:
        """Takes in which commands still run, and whether the sandbox is `idle`."""
        for call in [call for call in self._running if call not in running]:
            ended = self._running.pop(call)._replace(is_uncertain=True)
            if not self._running:  # Until then, it cannot be told whether it has left a job.
                self._job = self._job or ended
        if idle:
            self._job = None
        self._follow()

    def leave_as_jobs(self) -> None:
        self._running = {c: span._replace(is_uncertain=True) for c, span in self._running.items()}
        self._follow()

    def excuse(self, paths: Iterable[str]) -> None:
        if self._tree.span:
            with self._trying():
                self._tree.excuse(paths)

    def has_failed(self) -> bool:
        """Whether some changes have gone unrecorded since this was last asked."""
        has_failed, self._has_failed = self._has_failed, False
        return has_failed or self._tree.is_behind

    def notices(self) -> list[str]:
        said = self._tree.left_out()
        return [f"pinfold: {said[0].lower()}{said[1:]}"] if said else []

    def close(self) -> None:
        self._tree.close()

    def _owner(self) -> Span | None:
        """The newest command in the foreground, or else the newest job."""
        spans = [*reversed(self._running.values()), *filter(None, [self._job])]
        return min(spans, key=lambda span: span.is_uncertain, default=None)

    def _follow(self) -> None:
        with self._trying():
            if (owner := self._owner()) != self._tree.span:
                self._tree.go_on_as(owner)
            elif owner:
                self._tree.keep_up()

    @contextmanager
    def _trying(self) -> Iterator[None]:
        try:
            yield
        except (OSError, PinfoldError) as error:
            log.failure("changes could not be noted for undo", error)
            self._has_failed = True
            self._tree.doubt()
