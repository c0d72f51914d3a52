"""Holds undo to the rules for commands, since what it puts back may be a command's own."""

from __future__ import annotations

import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from sandbox_core.broker import operations as op
from sandbox_core.broker.screen import Screen
from sandbox_core.config.loader import LivePolicy
from sandbox_core.confine.screening import screen_for
from sandbox_core.git.checks.paths import Role
from sandbox_core.git.process import GitError
from sandbox_core.host.place import Place
from sandbox_core.policy.grants import Grant
from sandbox_core.policy.model import Policy
from sandbox_core.undo.pinned_tree import NOT_A_FOLDER
from sandbox_core.undo.steps import Step
from sandbox_core.writes import moves, pins
from sandbox_core.writes.decision import Checked, Direct, Handling, Held
from sandbox_core.writes.held.copy import HOOKS, PLAIN, UNKNOWN
from sandbox_core.writes.judge import WriteJudge
from sandbox_core.writes.terms import Failure, Refusal

JudgeSource = Callable[[Place, Policy], AbstractContextManager[WriteJudge]]
# The judge checks every write to these by its name alone, wherever it lies.
_ALWAYS_CHECKED = re.compile(r"/\.git/config(\.worktree)?\Z")
_RUNS_LATER = "it is protected now, since it would run outside the sandbox"


class StepChecks:
    """Asks the judge about each step of one undo. `roots` are the folders the calls could write."""

    def __init__(self, judge: WriteJudge, roots: Iterable[str]) -> None:
        self._judge, self._terms = judge, judge.terms
        self._screen = Screen(screen_for(judge.terms.plan))
        self._origins: dict[Step, Role | str] = {}  # These date from before any step.
        self._ordinary: set[Step] = set()
        self._roots = tuple(f"{root.rstrip('/')}/" for root in roots)

    @classmethod
    @contextmanager
    def of(
        cls, place: Place, live: LivePolicy, roots: set[str], judge_for: JudgeSource
    ) -> Iterator[StepChecks]:
        """Check by today's rules, but reopen each root that was granted only for a session."""
        settings = live.current()
        own = (place.root, place.git_dir, place.common_dir)
        if lapsed := [r for r in roots if r not in own and settings.files.access(r) != "write"]:
            settings = live.current([Grant("write", root) for root in sorted(lapsed)])
        with judge_for(place, settings) as judge:
            yield cls(judge, roots)

    def objection(self, step: Step) -> str:
        """Why the step may not be taken, as far as that can be known beforehand."""
        if not f"{step.path}/".startswith(self._roots):
            return "it is outside the folders that the call could write"
        if step.moves_whole_folder:  # `may_rename` has passed it.
            return ""
        try:
            if self.is_ordinary(step):
                return ""
            if (
                step.destination
                and self._is_hidden(step.path)
                and not self._is_hidden(step.destination.path)
            ):
                return "it is hidden, and its earlier name is not"
            if step.target.kind == stat.S_IFLNK:
                moves.check_link(self._terms, step.path, step.target.text)
            self._decide(step)
        except Refusal as refusal:
            return refusal.reason
        except Failure:
            decision = self._terms.plan.files.write(step.path)
            return f"{decision.reason}: {decision.origin}" if decision.origin else decision.reason
        except (OSError, GitError) as error:
            if step.target.mode and getattr(error, "errno", 0) in NOT_A_FOLDER:
                return ""  # Its folder is yet to be put back, so `admit` decides.
            return f"it cannot be checked: {getattr(error, 'strerror', error)}"
        return ""

    def may_rename(self, old: str, new: str) -> bool:
        """Whether a command could rename the folder `old`, with all that is in it."""
        try:
            self._judge.check_rename(op.Rename(new, 0, old, stat.S_IFDIR, False))
        except (Failure, OSError, GitError):
            return False
        return True

    def admit(self, step: Step) -> Role | None:
        """Check a step just before it is taken, since each changes what the next means to git.

        Returns the role of a file whose content has to pass `checked`. Raises Failure.
        """
        if self.is_ordinary(step):
            return None
        handling, path = self._decide(step), step.path
        if step.target.kind == stat.S_IFLNK:
            moves.check_link(self._terms, path, step.target.text)
            pins.make_way(self._terms.git.place.folders, path)
        if step.live.kind != step.target.kind:
            self._judge.checked.before_making(self._terms, path, step.target.is_folder)
        return handling.role if isinstance(handling, Checked) and step.target.is_file else None

    def checked(self, step: Step, role: Role, data: bytes) -> bytes:
        """What may be written in place of `data`, to a file that git obeys. Raises Refusal."""
        is_put_back = not (step.is_forced or step.origin or step.content_of)
        was_obeyed = is_put_back and bool(_ALWAYS_CHECKED.search(step.path))
        try:
            return self._judge.checked.harmless(self._terms, step.path, role, data, was_obeyed)
        finally:
            self._screen.doubted |= self._terms.git.added_targets

    def is_ordinary(self, step: Step) -> bool:
        """Whether the broker would take this step without asking the judge."""
        if step in self._ordinary and step.path not in self._screen.doubted:
            return True
        folder, _, name = step.path.rpartition("/")
        if passes := step.target.kind != stat.S_IFLNK and self._screen.passes(folder, name):
            self._ordinary.add(step)
        return passes

    def _was_guarded(self, origin: Step, handling: Handling) -> bool:
        """Whether a file was guarded alike under the name that it is renamed back from.

        It is then the user's own hook or configuration, which may go along with its repository.
        """
        if origin.is_forced or (isinstance(handling, Checked) and handling.is_ruled):
            return False
        guard = _guard_of(handling)
        return guard != PLAIN and self._origins.get(origin) == guard

    def _is_hidden(self, path: str) -> bool:
        return self._terms.plan.files.access(path) == "hide"

    def _decide(self, step: Step) -> Handling:
        """Have the step decided as a command's write. What would be held is refused instead."""
        path, target, origin = step.path, step.target, step.origin
        if step.is_approved and self._terms.plan.files.write(path).asks:
            return Direct()
        handling = self._judge.decide(self._terms, self._as_operation(step))
        if origin and origin is not step and self._was_guarded(origin, handling):
            return Direct()
        if step.destination and not target.mode:
            self._origins[step] = _guard_of(handling)
        is_unknown = _guard_of(handling) == UNKNOWN and self._terms.git.is_always_unknown(path)
        if is_unknown and not (step.is_forced or origin):
            return Direct()  # No command's write had reached that name, so this is the user's file.
        # A call made it while the name was free, and nobody has changed it since.
        is_withdrawn = not (target.mode or step.is_forced)
        if isinstance(handling, Held) and not (step.is_approved or is_withdrawn):
            raise Refusal("write", path, _RUNS_LATER)
        if isinstance(handling, Checked):
            if not (target.mode or is_withdrawn):
                role, is_ruled = handling.role, handling.is_ruled
                self._judge.checked.check_removal(self._terms, path, role, is_ruled)
            if target.kind not in (0, stat.S_IFREG, stat.S_IFDIR):
                raise Refusal("write", path, "git reads it, so it has to be a plain file")
        return handling

    def _as_operation(self, step: Step) -> op.Operation:
        if step.target.mode:
            return (op.Mkdir if step.target.is_folder else op.Write)(step.path, step.live.kind)
        # A hidden file is removed as if its name were free, since a command may have made it under
        # a wildcard that hides only older files.
        return op.Unlink(step.path, 0 if self._is_hidden(step.path) else step.live.kind, "")


def _guard_of(handling: Handling) -> Role | str:
    """What a path is to its repository: a checked role, the nature of a held part, or PLAIN."""
    if isinstance(handling, Checked):
        return handling.role
    if isinstance(handling, Held) and handling.nature in (HOOKS, UNKNOWN):
        return handling.nature
    return PLAIN
