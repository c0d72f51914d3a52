"""What the user is shown of the held changes, and accepting or rejecting exactly that."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from sandbox_core.fs import disk, nofollow
from sandbox_core.fs.links import real_path
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.patterns import inside, join, lineage, tilde
from sandbox_core.writes.held import versions
from sandbox_core.writes.held.copy import CONFIG, MASKED, HeldCopy
from sandbox_core.writes.held.line_diff import diff_lines, unified
from sandbox_core.writes.held.news import short
from sandbox_core.writes.held.store import CONFLICT, QUARANTINED, REMOVED, HeldStore
from sandbox_core.writes.held.users_git import UsersGit
from sandbox_core.writes.held.versions import FOLDER, OTHER, PathItem, Version

HELD = "held"
ONLY_IN_A_TERMINAL = "shared settings are accepted only by the user, in their own terminal."
_STATES = {
    HELD: "{action}",
    CONFLICT: "a conflict: you have changed it since, and your version stays",
    REMOVED: "removed already; `reject` puts it back",
    QUARANTINED: "in quarantine, at {source}",
}


@dataclass(frozen=True)
class Change:
    """One path that waits for the user's decision.

    `before` is what the real path holds, or held until it was REMOVED. `source` is the change's
    place in the store.
    """

    path: str
    state: str
    before: PathItem | None
    after: PathItem | None
    source: Path
    is_masked: bool = False  # Its diff shows no real key, though commands cannot read the path.

    @property
    def action(self) -> str:
        return "added" if self.before is None else "removed" if self.after is None else "changed"

    @property
    def mark(self) -> str:
        """A digest that differs if anything that the user was shown does."""
        both = (each and each.version for each in (self.before, self.after))
        return hashlib.sha256(ascii((self.path, self.state, *both)).encode()).hexdigest()

    def name(self, place: Place) -> str:
        return printable(short(self.path, place))

    def headline(self, place: Place) -> str:
        state = _STATES[self.state].format(
            action=self.action, source=tilde(str(self.source), place.home)
        )
        return f"{self.name(place)}: {state}"

    def diff(self, place: Place) -> list[str]:
        """The diff, in lines that are safe on a terminal. It omits nothing, even if binary."""
        name = self.name(place)
        old, new = _lines(self.before), _lines(self.after)
        if self.is_masked and self.state == REMOVED:
            old = ["(It holds keys, so it is not shown.)"]
        labels = [
            f"{sign} {name} ({item.kind})" if item else f"{sign} /dev/null"
            for sign, item in (("---", self.before), ("+++", self.after))
        ]
        return [*map(printable, labels), *unified(old, new)]


# It records, for undo, what is done to these changes within its block.
AcceptRecorder = Callable[[Place, Sequence[Change]], AbstractContextManager[None]]


class Review:
    """Lists one project's held changes, and applies or drops them."""

    def __init__(self, place: Place) -> None:
        self._place, self._store = place, HeldStore(place)

    def changes(self, names: Sequence[str] = (), cwd: str = "/") -> list[Change]:
        """All the changes, or those at or below `names`. A name that is a link names it too."""
        paths = [os.path.normpath(os.path.join(cwd, name)) for name in names]
        found: list[Change] = []
        if not self._store.is_empty():
            with self._locked():
                found += self._held()
                UsersGit(self._place, self._store).follow()
        for path in paths:
            if not any(_is_named(change, path) for change in found):
                raise PinfoldError(printable(f"nothing is held at {path}. See `pinfold changes`."))
        chosen = (c for c in found if not paths or any(_is_named(c, path) for path in paths))
        return sorted(chosen, key=lambda change: change.path)

    def is_shared_settings(self, change: Change) -> bool:
        """Whether it changes Claude Code's shared settings, their link's target or their folder."""
        named = join(self._place.root, ".claude/settings.json")
        is_named = re.search(r"/\.claude(/settings[^/]*\.json)?\Z", change.path, re.IGNORECASE)
        return bool(is_named) or inside(real_path(named), change.path)

    def accept(
        self, changes: Sequence[Change], in_terminal: bool, recorded: AcceptRecorder | None = None
    ) -> list[str]:
        """Applies the changes. Returns the reason for each that was not applied."""
        barred = [] if in_terminal else [*filter(self.is_shared_settings, changes)]
        changes = [change for change in changes if change not in barred]
        # Removals come first, from the inside out, and then the rest, from the outside in.
        going = sorted((c for c in changes if c.after is None), key=lambda c: c.path, reverse=True)
        ordered = [*going, *(change for change in changes if change.after is not None)]
        refusals = (
            printable(f"{short(c.path, self._place)}: {ONLY_IN_A_TERMINAL}") for c in barred
        )
        recording = recorded(self._place, ordered) if recorded else nullcontext()
        return [*self._each(ordered, self._accept, recording), *refusals]

    def reject(self, changes: Sequence[Change]) -> list[str]:
        """Drops the changes. Returns the reason for each that was not dropped."""
        return self._each(changes, self._reject, nullcontext())

    def _each(
        self,
        changes: Sequence[Change],
        act: Callable[[Change], None],
        recording: AbstractContextManager[None],
    ) -> list[str]:
        failures = []
        with self._locked(), recording:
            for change in changes:
                try:
                    act(change)
                except _Conflict as conflict:
                    failures.append(f"{short(change.path, self._place)}: {conflict}")
                except OSError as error:
                    failures.append(f"{short(change.path, self._place)}: {error.strerror}.")
            self._store.sync()
            users_git = UsersGit(self._place, self._store)
            self._store.release(staged=users_git.staged())
            users_git.follow(patient=True)
        return list(map(printable, failures))

    def _accept(self, change: Change) -> None:
        copy = self._copy_of(change)
        if change.state == QUARANTINED:
            _put_back(change)
            self._forget(change)
        elif change.state == REMOVED:
            if change.is_masked and disk.kind(change.path):
                raise _Conflict(
                    "the new file of that name may have only stand-ins for the keys, which are in "
                    f"{change.source}. Move the new file aside first."
                )
            self._forget(change)
        elif change.state == CONFLICT:
            raise _Conflict(_YOURS_STAYS)
        elif change.after and change.after.kind == OTHER:
            raise _Conflict("it is too large to show. Reject it.")
        elif copy is None:
            raise _Conflict("it is no longer held.")
        else:
            below = change.path[len(copy.root) :]
            with ExitStack() as stack:
                if copy.nature == CONFIG:
                    stack.enter_context(nofollow.locked(change.path))
                now = copy.real_item(below)
                shown = change.before and change.before.version
                # This same accept may have removed the folder already, along with its last file.
                emptied = now is None and shown == Version(FOLDER)
                if (now and now.version) != shown and not emptied:
                    raise _Conflict(_YOURS_STAYS)
                copy.apply(below, change.after)
            copy.save()

    def _reject(self, change: Change) -> None:
        if change.state == REMOVED:
            if disk.kind(change.path):
                raise _Conflict("a conflict: there is a new file of that name, which stays.")
            _make_folders_above(change.path)
            versions.put(change.path, change.before)
            self._forget(change)
        elif change.state != HELD:
            self._forget(change)
        elif copy := self._copy_of(change):
            copy.revert(change.path[len(copy.root) :])
            copy.save()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._store.between_calls(), self._store.locked():
            self._store.sync()
            yield

    def _held(self) -> Iterator[Change]:
        for copy in self._store.copies:
            for below in copy.changed():
                before, after = copy.real_item(below), copy.item(below)
                is_masked = copy.nature == MASKED
                yield Change(copy.root + below, HELD, before, after, copy.folder, is_masked)
        for kept in self._store.kept:
            item = kept.item
            pair = (item, None) if kept.reason == REMOVED else (versions.read(kept.path), item)
            yield Change(kept.path, kept.reason, *pair, kept.content, kept.has_keys)

    def _copy_of(self, change: Change) -> HeldCopy | None:
        return next((copy for copy in self._store.copies if copy.folder == change.source), None)

    def _forget(self, change: Change) -> None:
        for kept in self._store.kept:
            if kept.content == change.source:
                self._store.forget(kept)


class _Conflict(Exception):
    pass


_YOURS_STAYS = (
    "a conflict: you have changed it since, and your version stays."
    " To drop the held one, run `pinfold reject`."
)


def _put_back(change: Change) -> None:
    """Puts a kept item at its path, with the folders that it needs, unless another is there."""
    item, there = change.after, versions.read(change.path)
    if item is None or item.kind == OTHER:
        raise _Conflict(f"it has to be moved by hand, from {change.source}.")
    if there is None:
        _make_folders_above(change.path)
        versions.put(change.path, item)
    elif there.version != item.version:
        raise _Conflict(_YOURS_STAYS)


def _make_folders_above(path: str) -> None:
    for folder in reversed(list(lineage(os.path.dirname(path)))):
        if not disk.kind(folder):
            versions.put(folder, PathItem(FOLDER))


def _is_named(change: Change, path: str) -> bool:
    """Whether the change is at or below `path`, or is kept there: one path may have several."""
    paths = (path, real_path(path))
    return str(change.source) in paths or any(inside(change.path, each) for each in paths)


def _lines(item: PathItem | None) -> list[str]:
    return diff_lines(item.data, is_text_file=item.kind != versions.LINK) if item else []
