"""What a session does for undo, around each command and each write by a file tool."""

from __future__ import annotations

import fcntl
import json
import os
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sandbox_core.broker.verdicts import CALL_VARIABLE
from sandbox_core.config.loader import LivePolicy
from sandbox_core.config.rules.protected import claude_temp
from sandbox_core.confine.backend import Broker
from sandbox_core.fs.links import real_path
from sandbox_core.fs.stamps import Stamp, stamp
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.files import Effect, FileRules
from sandbox_core.policy.model import Policy, Undo
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import inside, lineage
from sandbox_core.report.audit.audit_log import new_call_id, session_id
from sandbox_core.undo import keeping
from sandbox_core.undo.coverage import COVERED, IN_TEMP, OUTSIDE, TEMPORARY, UNCOVERED, Coverage
from sandbox_core.undo.pruning import Pruner
from sandbox_core.undo.undo_store import DAY_NS, VERSION, Latest, Name, UndoStore

if TYPE_CHECKING:
    from sandbox_core.undo.records import UndoRecord
    from sandbox_core.undo.shadow.calls import ShadowedCalls
    from sandbox_core.writes.held.review import Change

_UPKEEP_SECONDS = 2  # What cannot be sealed or pruned for want of the lock is left for later.
_MAX_LABEL = 1000
_MANY_FILES, _MANY_BYTES = 10, 5 << 20
_MUCH_SPACE = 100 << 20
_NOT_RECORDED = (
    "pinfold: a command's changes could not all be recorded, so `pinfold undo` cannot reverse"
    " them all. Is the disk full?"
)


def why_unavailable(policy: Policy) -> str:
    """Why there is no undo, or an empty string."""
    if not policy.undo.enabled:
        return "pinfold.undo.enabled is false"
    return "commands run in Claude Code's own sandbox" if policy.builtin_forced else ""


def recorded_accept(place: Place, changes: Sequence[Change]) -> AbstractContextManager[None]:
    """Has the accepting of held changes recorded, where there is undo."""
    from sandbox_core.undo.held_changes import recording_accept

    if why_unavailable(policy := LivePolicy(place).current()) or not changes:
        return nullcontext()
    return recording_accept(place, changes, policy.undo.max_bytes)


def roots_of(place: Place, files: FileRules) -> dict[str, int]:
    """How undo covers each of these folders: the project, what was opened for it, and temp."""
    opened = (r for r in files.rules if r.effect is Effect.ALLOW_WRITE and not r.tools_only)
    chosen = {
        r.pattern.base for r in opened if r.origin.scope not in (Scope.DEFAULT, Scope.BUILTIN)
    }
    own = filter(None, (place.root, place.git_dir, place.common_dir))
    never = (
        str(place.folders.cache),
        f"{place.home}/.cache",
        str(place.folders.data),
        *claude_temp(place),
        "/dev",
        "/proc",
    )
    lasting = (path for path in chosen if not any(inside(path, each) for each in never))
    passing = dict.fromkeys(place.temp, TEMPORARY) | dict.fromkeys(never, UNCOVERED)
    return dict.fromkeys(lasting, COVERED) | passing | dict.fromkeys(own, COVERED)


class Recording:
    """Records one session's calls. Thread-safe. `scrub` takes the secrets out of a command."""

    def __init__(self, place: Place, folder: Path, scrub: Callable[[str], str]) -> None:
        self._place, self._scrub = place, scrub
        self._store = UndoStore(place)
        self._pruner = Pruner(self._store)
        # The session's id is in a file, so that a supervisor which replaces this one finds it.
        self._session_file = folder / "undo-session"
        self._lock = threading.RLock()
        self._limits = Undo()
        self._broker: Broker | None = None
        self._shadow: ShadowedCalls | None = None  # It takes the broker's place.
        self._untold: list[str] = []
        self._jobs: set[str] = set()  # These commands are to run in the background.
        self._following: tuple[object, ...] = ()
        self._running: dict[Name, bool] = {}  # For each open journal, whether it was told of.
        # The unsealed journals of file tools, each with its path and the stamp that this had
        # before.
        self._written: dict[Name, tuple[str, Stamp | None]] = {}
        self._told, self._latest = time.time_ns(), stamp(self._store.latest)

    def new_session(self, identity: str = "") -> None:
        """Sets the point to which `undo --session` goes back. The same `identity` resumes one."""
        with self._lock:
            self._settle_tools(for_good=True)
            self._session_file.write_text(session_id(identity or os.urandom(8).hex()))

    def session(self) -> str:
        """The session's id, which the audit log shares."""
        with self._lock:
            with suppress(FileNotFoundError):
                return self._session_file.read_text()
            self.new_session()
            return self._session_file.read_text()

    def prepare(self, policy: Policy, tell: Callable[[str], object], patience: float) -> str:
        """Starts the first copy, for a session without a broker. Returns a sentence on its state.

        If it is not ready within `patience` seconds, `tell` gets another once it is.
        """
        with self._lock:
            shadow = self._shadowed()
        return shadow.prepare(policy, roots_of(self._place, policy.files), tell, patience)

    def expect(self, command: str, is_job: bool) -> None:
        """Takes note of whether a command will run in the background, beside the user's work."""
        (self._jobs.add if is_job else self._jobs.discard)(command)

    def begin(
        self, broker: Broker | None, policy: Policy, command: str, call: str
    ) -> dict[str, str]:
        """Has the next command recorded, whose id is `call`.

        Returns the variable that describes it to the broker, if there is one.
        """
        with self._lock, logged(OSError, PinfoldError):
            self._limits = policy.undo
            self._settle_tools()
            if self._shadow and (broker or why_unavailable(policy)):
                self._close_shadow()
            if not (broker or why_unavailable(policy)):
                roots_now = partial(roots_of, self._place, policy.files)
                described = self._describe(command, call)
                self._shadowed().begin(policy, roots_now, call, described, command in self._jobs)
            elif broker and not why_unavailable(policy):
                self._broker = broker
                if self._following != (broker, policy.files, policy.undo):
                    self._store.make()
                    roots = roots_of(self._place, policy.files)
                    broker.record(self._store.folder, roots, policy.undo.max_bytes)
                    self._following = broker, policy.files, policy.undo
                return {CALL_VARIABLE: self._describe(command, call)}
        return {CALL_VARIABLE: ""} if broker else {}

    def settle(self, ended: bool, running: Collection[str], idle: bool) -> list[str]:
        """Seals the journals that are complete, and returns what there is to tell.

        It runs after each command, and now and then while a job runs. `running` has the ids of the
        commands that have not ended, and `idle` means that no job is left either.
        """
        with self._lock:
            if self._shadow:
                self._shadow.settle(running, idle)
                if ended:
                    self._untold += [_NOT_RECORDED] * self._shadow.has_failed()
                    self._untold += self._shadow.notices()
            with logged(OSError, PinfoldError):
                if ended and self._broker and self._broker.alive():
                    with suppress(ConnectionError):  # The sandbox has been closed.
                        self._untold += [_NOT_RECORDED] * bool(self._broker.tally())
                if self._broker or self._shadow:
                    due = self._due(ended)
                    if due or (self._store.is_disk_nearly_full() and self._store.listed()):
                        with self._store.locked(_UPKEEP_SECONDS):
                            self._seal_all(due)
            told, self._untold = self._untold, []
        return told

    def end_turn(self) -> None:
        """Takes note that the model has stopped, so that what still runs is in the background."""
        with self._lock:
            if self._shadow:
                self._shadow.leave_as_jobs()

    def before_tool(
        self,
        policy: Policy,
        tool: str,
        path: str,
        given: Mapping[str, Any],
        logged_as: str = "",
        result: tuple[str, str] = ("", ""),
    ) -> None:
        """Keeps the file that Edit, Write or NotebookEdit is about to change.

        `given` is the tool's input, and `logged_as` the call's id in the audit log. `result` is its
        id in Claude Code, and the transcript that will get its result. No error here fails it.
        """
        from sandbox_core.undo import merging, tool_writes
        from sandbox_core.undo.pinned_tree import PinnedTree

        with self._lock, logged(OSError, PinfoldError), closing(PinnedTree()) as tree:
            self._limits, path = policy.undo, real_path(path)
            self._settle_tools(again=path)
            roots, above = roots_of(self._place, policy.files), os.path.dirname(path)
            area = Coverage(roots, tree.beside("/.")[0]).of_file(above, path)
            if area == OUTSIDE or (area == IN_TEMP and not tree.look(path).size):
                return
            written = stamp(result[1]) if all(result) else None
            shown = path.removeprefix(f"{self._place.root}/")
            expected = tool_writes.expected(tree, tool, path, given)
            call = self._describe(
                f"{tool} {shown}",
                logged_as or new_call_id(),
                tool=tool,
                path=path,
                outline=None if expected is None else tool_writes.loose_digest(expected),
                result=(*result, written.size) if written else None,
                is_protected=policy.files.for_commands().access(path) != "write",
            )
            covered = [root for root, is_covered in roots.items() if is_covered]
            missing = [each for each in lineage(above) if tree.folder(each.rstrip("/")) is None]
            if self._shadow:
                self._shadow.excuse((path, *missing))
            with closing(self._store.begin_journal(call, covered, self._limits.max_bytes)) as noted:
                for folder in reversed(missing):
                    noted.absent(folder)
                noted.touch(*((-1, "") if missing else tree.beside(path)), path, keeping.WRITE)
            if name := Name.parse(noted.name):
                self._written[name] = path, stamp(path)
                # The user may edit the file before anyone has seen what the tool left.
                if expected and tree.look(path).is_file and path in noted.unsettled:
                    kept = f"{self._store.files(name)}/{noted.unsettled[path][0]}"
                    merging.keep_result(kept, expected)

    def renew(self, job: dict[str, str], label: str) -> None:
        """Has a job's further changes recorded as a new call. `job` came from `begin`.

        Otherwise a job that serves many commands would have one record, older than all of theirs.
        """
        with self._lock, logged(OSError, PinfoldError):
            if self._broker and (old := job.get(CALL_VARIABLE)):
                job[CALL_VARIABLE] = self._describe(label, new_call_id())
                self._broker.renew(old, job[CALL_VARIABLE])

    def news(self) -> list[str]:
        """What undos and redos have changed since the model was told. It mostly costs one stat."""
        with self._lock, logged(OSError, PinfoldError):
            self._settle_tools()
            if (now := stamp(self._store.latest)) != self._latest:
                self._latest, news = now, Latest.read(self._store).news
                fresh = [text for when, text in news if when > self._told]
                self._told = max([self._told, *(when for when, _ in news)])
                return fresh
        return []

    def close(self) -> None:
        """Seals what is left and prunes the store, once the sandbox has been closed."""
        with self._lock, logged(OSError, PinfoldError):
            self._settle_tools(for_good=True)
            has_recorded = bool(self._following or self._shadow)
            self._close_shadow()
            if self._following and os.path.isdir(self._store.shadow):  # The broker is back.
                self._store.drop_unused_shadows(self._limits.days)
            if self._store.added or (has_recorded and self._pruner.has_expired(self._limits)):
                with self._store.locked(_UPKEEP_SECONDS):
                    self._pruner.prune(self._limits)

    def _shadowed(self) -> ShadowedCalls:
        from sandbox_core.undo.shadow.calls import ShadowedCalls

        if self._shadow is None:
            self._shadow = ShadowedCalls(self._store, lambda: self._seal_all(self._due(False)))
        return self._shadow

    def _close_shadow(self) -> None:
        shadow, self._shadow = self._shadow, None
        if shadow:
            shadow.close()

    def _due(self, ended: bool) -> list[Name]:
        return [name for name in self._store.journals() if self._is_due(name, ended)]

    def _seal_all(self, names: Sequence[Name]) -> None:
        """Needs the store's lock."""
        with logged(OSError):  # On a full disk, a journal stays until it can be sealed.
            for name in names:
                self._untold += self._seal(name)
            self._pruner.prune_if_grown(self._limits)

    def _describe(self, command: str, call: str, **more: object) -> str:
        """The start of a new journal's name, a space, and the call's description as JSON."""
        about = {"version": VERSION, "command": self._scrub(command)[:_MAX_LABEL], **more}
        name = Name.new(self.session())._replace(call=call)
        return f"{name.prefix} {json.dumps(about)}"

    def _is_due(self, name: Name, ended: bool) -> bool:
        """Whether to read a journal now. Any session's is due once nothing writes it.

        A file tool's is left to its own session for a day, since its write may still come.
        """
        if name in self._written:
            return False
        with suppress(FileNotFoundError), open(self._store.journal(name), "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:  # A job is left, but the command's removals are news now.
                return ended and name not in self._running
            return b'"tool": ' not in file.read(1 << 14) or name.part < time.time_ns() - DAY_NS
        return False

    def _seal(self, name: Name) -> list[str]:
        from sandbox_core.undo import sealing

        with logged(FileNotFoundError, PinfoldError):  # The user is told of damage when it matters.
            record = sealing.read(self._store, name)
            is_ours = name.session == self._session_file.read_text()
            is_news = is_ours and not (self._running.get(name) or record.is_uncertain)
            told = [*self._loss_notices(record), *self._space_notices(record)] if is_news else []
            if record.is_running:
                self._running[name] = bool(told)
            else:
                self._running.pop(name, None)
                for other, (path, _) in [*self._written.items()]:
                    self._drop_if_overtaken(other, path, record)
                sealing.seal(record)
            return told
        return []

    def _drop_if_overtaken(self, name: Name, path: str, record: UndoRecord) -> None:
        """Drops the journal of a refused tool, whose file a later command found unchanged."""
        was = self._written[name][1]
        for entry in record.entries.values():
            if entry.path == path and entry.before.changed == (was.changed if was else 0):
                self._store.remove(name)
                del self._written[name]
                return

    def _loss_notices(self, record: UndoRecord) -> list[str]:
        """Notices of files that were not kept, and of a large removal that git cannot restore."""
        from sandbox_core.undo import removals

        def is_much(sizes: list[int]) -> bool:
            return len(sizes) >= _MANY_FILES or sum(sizes) >= _MANY_BYTES

        told = []
        if lost := sum(e.before.is_file for e in record.entries.values() if e.lost):
            told.append(
                f"pinfold: {lost} file{'s' * (lost > 1)} that a command changed or removed could"
                f" not be kept. `pinfold undo --id {record.name.call} --dry-run` says why."
            )
        if is_much([e.before.size for e in record.entries.values() if not e.after.mode]):
            removed = removals.beyond_git(record)
            if is_much([entry.before.size for entry in removed]):
                told.append(
                    f"pinfold: a command removed {len(removed):,} file{'s' * (len(removed) > 1)}"
                    " that git cannot restore. To have that back, run:"
                    f" pinfold undo --id {record.name.call}"
                )
        return told

    def _space_notices(self, record: UndoRecord) -> list[str]:
        """The notice for a removal that may have been meant to free space, and is kept."""
        gone = [
            e for e in record.entries.values()
            if e.before.is_file and not e.lost and e.moved_to < 0 and e.before.size > e.after.size
        ]  # fmt: skip
        least = keeping.SMALL if self._store.is_disk_nearly_full() else _MUCH_SPACE
        if sum(e.before.size - e.after.size for e in gone) < least:
            return []
        kept = (os.lstat(e.kept) for e in gone if os.path.lexists(e.kept))
        if (space := sum(map(keeping.space_of, kept))) < least:
            return []
        return [
            f"pinfold: undo keeps the {space >> 20:,} MB that a command removed, so that space is"
            " not free yet. To free it now, the user runs `pinfold undo --forget` in a terminal."
        ]

    def _settle_tools(self, for_good: bool = False, again: str = "") -> None:
        """Seals the journals of the file tools whose writes have come, or all of them `for_good`.

        A write that has not come may be waiting for the user, unless a tool names its path `again`.
        """
        due = [
            name for name, (path, was) in self._written.items()
            if for_good or path == again or stamp(path) != was
        ]  # fmt: skip
        if due:
            from sandbox_core.undo import sealing

            with logged(PinfoldError), self._store.locked(_UPKEEP_SECONDS):
                for name in due:
                    del self._written[name]
                    with suppress(FileNotFoundError):  # An undo has sealed it.
                        sealing.seal(sealing.read(self._store, name))
                self._pruner.prune_if_grown(self._limits)
