"""Gathers, from the disk and from the session's memory, the facts that `decision` needs."""

from __future__ import annotations

import os
import stat

from sandbox_core.broker import operations as op
from sandbox_core.git.checks.paths import GitPaths, Role
from sandbox_core.policy.patterns import inside
from sandbox_core.writes.decision import Facts, Held, source_of, spares_new_file
from sandbox_core.writes.held.copy import HOOKS, UNKNOWN
from sandbox_core.writes.held.store import HeldStore
from sandbox_core.writes.terms import Terms

_MAX_MADE = 100_000


class FactFinder:
    """Finds the facts of each operation. Use it under the store's lock."""

    def __init__(self, store: HeldStore) -> None:
        self._store = store
        self._made: set[str] = set()

    def is_commands_own(self, path: str) -> bool:
        """Whether a command made the file at `path`, under a name that a wildcard hides."""
        return path in self._made

    def of(self, operation: op.Operation, terms: Terms) -> Facts:
        """The facts of `operation`. A free name that a wildcard spares becomes the commands'."""
        path, git, files = operation.path, terms.git, terms.plan.files
        if not operation.kind and len(self._made) < _MAX_MADE and spares_new_file(files, path):
            self._made.add(path)
        at_source = source_of(operation)
        source = self.of(at_source, terms) if at_source else None
        is_own, copy = path in self._made, self._copy_around(path)
        if not git.is_checked(path):
            return Facts(is_own, copy, source=source)
        return Facts(
            is_own,
            copy,
            concerns_git=True,
            unseen=_why_unseen(os.path.dirname(path)),
            role=git.role(path),
            is_config_lock=_is_config_lock(path, git),
            repository_part=None if copy else _repository_part(operation, git),
            is_absorbed=_is_absorbing(operation, git),
            source=source,
        )

    def _copy_around(self, path: str) -> Held | None:
        copy = self._store.covering(path)
        if copy is None or any(inside(path, copy.root + below) for below in copy.skipped):
            return None
        return Held(copy.root, copy.nature)


def _why_unseen(folder: str) -> OSError | None:
    try:
        os.stat(f"{folder}/.")
    except OSError as error:
        return error
    return None


def _is_config_lock(path: str, git: GitPaths) -> bool:
    return path.endswith(".lock") and git.role(path.removesuffix(".lock")) is Role.CONFIG


def _repository_part(operation: op.Operation, git: GitPaths) -> Held | None:
    """The part of a repository around the path that is held, though it is too new for a rule."""
    path = operation.path
    if hooks := git.hooks_folder(path):
        return Held(hooks, HOOKS)
    if hooks := git.configured_hooks(path):
        return Held(hooks)
    arriving = operation.source_kind if isinstance(operation, op.Rename | op.HardLink) else 0
    is_folder = isinstance(operation, op.Mkdir) or stat.S_IFDIR in (operation.kind, arriving)
    root = git.unknown(path, is_folder)
    return Held(root, UNKNOWN) if root else None


def _is_absorbing(operation: op.Operation, git: GitPaths) -> bool:
    return (
        isinstance(operation, op.Rename)
        and (operation.source_kind, operation.kind) == (stat.S_IFDIR, 0)
        and git.is_absorbing(operation.source, operation.path)
    )
