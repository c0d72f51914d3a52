"""Picks the dotenv files to mask, and repeats the settings' masks in the other worktrees.

Imports wait until a dotenv file turns up, and git is asked only about one that holds a key.
"""

from __future__ import annotations

import hashlib
import json
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from sandbox_core.credentials.masking import Masking, Unmaskable
from sandbox_core.credentials.source import MAX_DOTENV, read_source
from sandbox_core.fs import atomic
from sandbox_core.fs.links import real_path
from sandbox_core.fs.observations import Observations
from sandbox_core.fs.stamps import Stamp, target_stamp
from sandbox_core.git.process import GitError, git
from sandbox_core.git.worktrees import is_worktree_of, other_worktrees
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.memo import Memo
from sandbox_core.policy.masks import DOTENV_KEYS, Credentials, Mask, is_dotenv
from sandbox_core.policy.model import Policy
from sandbox_core.policy.patterns import inside, join
from sandbox_core.policy.sparing import DEPENDENCIES, Sparing

VERSION = 1
NAMES = (".env", ".env.*", "*.env", ".envrc")
_SAMPLES = (".example", ".sample", ".template", ".dist")
_PATIENCE = 10


def is_own_dotenv(path: str, place: Place) -> bool:
    """Whether `path` is named as a dotenv file is, and is neither a sample nor a dependency's."""
    if not is_dotenv(path) or path.endswith(_SAMPLES):
        return False
    sparing = Sparing((place.root, place.main_root), str(place.folders.cache))
    return sparing.kind_of(path) != DEPENDENCIES


def state_folder(place: Place) -> Path:
    """The folder for what all of a repository's sessions share about its dotenv files."""
    return place.folders.project_state(place.main_root) / "dotenv"


def last_masked(place: Place) -> tuple[str, ...]:
    """The repository's masked dotenv files, as a session or a verb last found them.

    Claude Code's deny rules are made from these, and must be in place before a session starts.
    """
    with logged(OSError, ValueError, KeyError, TypeError):  # The next search writes it afresh.
        return tuple(json.loads((state_folder(place) / "masked.json").read_bytes())["files"])
    return ()


class EnvFiles:
    """Adds the masks that no setting spells out. Not thread-safe."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self._memo = Memo()
        self.masked = last_masked(place)  # Any thread may read this.
        self._ever = {*self.masked}  # These have been masked, so git's word does not unmask them.
        self._checkouts: tuple[Observations, tuple[str, ...]] | None = None
        # This has each candidate's stamp, its real path, and whether it is to be masked.
        self._examined: dict[str, tuple[Stamp, str, bool]] = {}

    def masking(
        self,
        settings: Policy,
        found: Collection[str],
        update: Callable[[Credentials], Masking],
        *,
        admit: bool = True,
    ) -> Masking:
        """Have `update` mask what the settings name, and the keys in the files that were `found`.

        Without `admit`, no file is masked for the first time. A running command may have just
        written it, and must be able to read back what it wrote.
        """
        credentials = settings.credentials
        written = [mask for mask in credentials.masks if mask.kind == "file"]
        if found or written or self._ever or self._place.root != self._place.main_root:
            checkouts = self._all_checkouts()
            more = [*self._in_other_checkouts(written, settings, checkouts, admit)]
            usual = (join(self._place.main_root, name) for name in (".env", ".env.local"))
            seen = (*found, *usual) if admit else ()
            paths = self._memo(_with_twins, frozenset((*seen, *self._ever)), checkouts)
            more += self._default_masks(paths if admit else self._ever, settings, checkouts)
            credentials = self._memo(replace, credentials, masks=(*credentials.masks, *more))
        masking = update(credentials)
        self._ever.update(masking.dotenvs)
        self._memo(self._store, masking.dotenvs, settings)
        return masking

    def _all_checkouts(self) -> tuple[str, ...]:
        if self._checkouts is None or self._checkouts[0].changed():
            place, observations = self._place, Observations()
            others = other_worktrees(place, observations)
            proven = (root for root in others if observations.see(is_worktree_of, root, place))
            self._checkouts = observations, (place.root, *proven)
        return self._checkouts[1]

    def _in_other_checkouts(
        self, masks: list[Mask], settings: Policy, checkouts: tuple[str, ...], admit: bool
    ) -> Iterator[Mask]:
        named = {mask.source for mask in masks}
        for mask in masks:
            for twin in _twins(mask.source, checkouts) - named:
                is_due = admit or twin in self._ever or not is_dotenv(twin)
                is_file = is_due and os.path.isfile(twin) and real_path(twin) == twin
                if is_file and settings.files.access(twin) != "hide":
                    yield replace(mask, source=twin)

    def _default_masks(
        self, paths: Iterable[str], settings: Policy, checkouts: tuple[str, ...]
    ) -> Iterator[Mask]:
        for path in sorted({real for each in paths if (real := self._to_mask(each))}):
            names = _twins(path, checkouts) | {path}
            rules = tuple(
                rule
                for rule in settings.credentials.key_rules
                if any(rule.pattern.depth(name) is not None for name in names)
            )
            opted_out = any(rule.is_real and not rule.name for rule in rules)
            # A mask shows the rest of its file, so it must not replace a denial.
            if not opted_out and settings.files.access(path) != "hide":
                yield Mask("file", path, DOTENV_KEYS, key_rules=rules)

    def _to_mask(self, path: str) -> str | None:
        """Return the real path of the file at `path`, if it holds keys and git does not have it."""
        stamp = target_stamp(path)
        if stamp is None or stamp.kind != stat.S_IFREG:
            return None
        known = self._examined.get(path)
        if known is None or known[0] != stamp or stamp.is_recent():
            real = real_path(path)
            known = stamp, real, self._holds_own_keys(real)
            if not stamp.is_recent():
                self._examined[path] = known
        return known[1] if known[2] else None

    def _holds_own_keys(self, real: str) -> bool:
        from sandbox_core.credentials.envfiles.masker import has_keys
        from sandbox_core.credentials.envfiles.syntax import decoded, statements

        try:
            content = read_source(real, lambda _: False, MAX_DOTENV)[1]
        except FileNotFoundError:
            return False
        except Unmaskable:  # It may hold anything. Masking fails likewise, and then hides it.
            return is_dotenv(real) and not _staged_as(real)
        # A command can point a link named `.env` at any file, such as a program that a hook needs.
        text = decoded(content)
        is_one = is_dotenv(real) or all(each.is_readable for each in statements(text))
        if not (is_one and has_keys(text)):
            return False
        staged = _staged_as(real)
        # A command can forge an entry in an index, but not the digest of what it has never seen.
        blob = b"blob %d\0%s" % (len(content), content)
        is_whole = staged in (hashlib.new(name, blob).hexdigest() for name in ("sha1", "sha256"))
        return not (is_whole if real in self._ever else staged)

    def _store(self, masked: tuple[str, ...], settings: Policy) -> None:
        """Record what is masked. What this session may not read is for another one to judge."""
        if not (masked or self.masked):
            return
        before = last_masked(self._place)
        others = (p for p in before if settings.files.access(p) == "hide" and os.path.isfile(p))
        now = tuple(sorted({*masked, *others}))
        if now != before:
            record = json.dumps({"version": VERSION, "files": now}).encode()
            with logged(OSError):  # Inside a sandbox the folder is hidden, and nothing needs it.
                folder = self._place.folders.make_private(state_folder(self._place))
                atomic.replace(folder / "masked.json", record)
        self.masked = now


def _twins(path: str, checkouts: tuple[str, ...]) -> set[str]:
    """Return the same path in each of the repository's checkouts, if it lies in one of them."""
    own = max((root for root in checkouts if inside(path, root)), key=len, default=None)
    return {root + path[len(own) :] for root in checkouts} if own else set()


def _with_twins(paths: frozenset[str], checkouts: tuple[str, ...]) -> frozenset[str]:
    return paths.union(*(_twins(path, checkouts) for path in paths))


def _staged_as(path: str) -> str:
    """Return the id of the blob that git's index has for `path`, or nothing."""
    folder, name = os.path.split(path)
    with logged(GitError, OSError):
        query = ["ls-files", "--stage", "--", f":(literal){name}"]
        fields = git(query, folder, check=False, timeout=_PATIENCE).stdout.split()
        return fields[1].decode() if fields else ""
    return ""
