"""Saving the harmless part of what the sandbox did to a repository's configuration."""

from __future__ import annotations

import os
from pathlib import Path

from sandbox_core.policy.decision import printable
from sandbox_core.repo import gitconfig, harmless, untrusted
from sandbox_core.repo.findings import leads_back
from sandbox_core.repo.gitconfig import Values
from sandbox_core.repo.shadow import Merged, Shadow
from sandbox_core.repo.untrusted import Content
from sandbox_core.repo.watch import Watch
from sandbox_core.repo.wording import some

MAX_CHANGES = 1000  # each value costs one run of git


class ConfigShadow(Shadow):
    limit = untrusted.MAX_TEXT

    def __init__(self, real: str, home: str, workshop: Path) -> None:
        super().__init__(real, home)
        self._workshop = workshop

    def merged(self, base: bytes, real: Content, copy: Content, notes: list[str]) -> Merged:
        before, users, wanted = map(gitconfig.parse, (base, real.data, copy.data))
        changes = {
            key: wanted.get(key, ())
            for key in {**before, **wanted}
            if before.get(key) != wanted.get(key) != users.get(key)
        }
        if sum(len(values) or 1 for values in changes.values()) > MAX_CHANGES:
            notes.append(self._note(f"one command may change at most {MAX_CHANGES} values"))
            return Merged(real)
        if dropped := [key for key, values in changes.items() if not self._may_save(key, values)]:
            notes.append(
                f"pinfold: did not save {some(dropped)} in {printable(self.real)}: git would obey"
                " that outside the sandbox, and only settings known to be harmless are saved.\n"
                "  For one command, use: git -c KEY=VALUE ...\n"
                "  To keep it, ask the user to run `git config` in their own terminal."
            )
        kept = {key: values for key, values in changes.items() if key not in dropped}
        if overruled := [key for key in kept if users.get(key) != before.get(key)]:
            notes.append(self._note(f"the user changed {some(overruled)} meanwhile"))
        kept = {key: values for key, values in kept.items() if key not in overruled}
        edited = Content(gitconfig.edited(real.data, kept, self._workshop)) if kept else real
        return Merged(edited, whole=not dropped)

    def _may_save(self, key: str, values: Values) -> bool:
        if key == "core.worktree":  # `git submodule update` sets it again after a deinit
            return leads_back(os.path.dirname(self.real), values, Watch())
        return harmless.is_harmless(key, values, harmless.IN_THE_USERS)
