"""The copy of one protected file or folder. It is the sandbox's, and the real path is the user's.

`base` is what the real path held when the two were last compared. Whatever differs from it at the
real path, the user changed, and whatever differs from it in the copy, a command did.
"""

from __future__ import annotations

import errno
import json
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from sandbox_core.fs import atomic, disk, nofollow
from sandbox_core.fs.nofollow import Content
from sandbox_core.git.formats import gitconfig, layout, metadata
from sandbox_core.git.formats.gitconfig import Settings, Values
from sandbox_core.git.process import GitError
from sandbox_core.policy.files import Effect, FileRules
from sandbox_core.policy.front_matter import front_matter_in, may_have_hooks
from sandbox_core.writes.held import stubs, versions
from sandbox_core.writes.held.versions import (
    FILE,
    FOLDER,
    OTHER,
    PathItem,
    Scanner,
    Version,
    Versions,
)

VERSION = 1
# A copy's *nature* says what its root is, where that changes how it is treated.
PLAIN = "plain"
HOOKS = "hooks"  # A nested repository's hooks, among which git's samples need no yes.
CONFIG = "config"  # A configuration file of git's. The copy is the real file with `keys` changed.
STATE = "state"  # A stopped rebase's state, which means nothing once the user has gone on with it.
PACKAGED = "packaged"  # A skill in a dependency folder, which each install writes anew.
UNKNOWN = "unknown"  # A name in a repository's data that is not known to be harmless.
MASKED = "masked"  # A dotenv file whose copy holds stand-ins. See `masked_copy`.

_SKILL = "/SKILL.md"
_MORE_THAN_A_SKILL = re.compile(
    r"/(\.(?!gitignore|gitkeep)|hooks|plugin\.json|skill\.md)", re.IGNORECASE
)

# It keeps a command's version of a path, when the user's takes its place in the copy.
SetAside = Callable[[str, PathItem], None]


class HeldCopy:
    """The copy of `root`, and its record. Use it under the store's lock.

    `below` is always a path relative to the root: it begins with a slash, or is empty for the root.
    """

    def __init__(self, folder: Path, root: str, nature: str = PLAIN, model: str = "") -> None:
        """`model` is the project's own counterpart of a root in a worktree."""
        self.folder, self.root, self.nature, self.model = folder, root, nature, model
        self.source = str(folder / "copy")
        self.base: Versions = {}
        self.tree: Versions = {}  # What the copy held at the last `sync`.
        # Paths that are not copied, since they are hidden or writable and so have their own mount.
        self.skipped: list[str] = []
        self.is_removed = False  # A command has removed the root, which no mount can show.
        # For each held key of git's, the user's values and the held ones.
        self.keys: dict[str, tuple[Values, Values]] = {}
        # The changes that the user has been told of (see `news`).
        self.told: dict[str, str] = {}
        self._real, self._own = Scanner(root, is_own=False), Scanner(self.source, is_own=True)
        self._saved = b""

    @property
    def is_folder(self) -> bool:
        return os.path.isdir(self.source)

    def load(self, text: bytes) -> None:
        if text != self._saved:
            fields = json.loads(text)
            self.base = {below: Version(*version) for below, version in fields["base"].items()}
            self.keys = {
                key: (tuple(was), tuple(now)) for key, (was, now) in fields["keys"].items()
            }
            self.skipped, self.is_removed = fields["skipped"], fields["removed"]
            self.told, self._saved = fields["told"], text

    def save(self) -> None:
        fields = {
            "version": VERSION, "root": self.root, "nature": self.nature, "model": self.model,
            "base": self.base, "keys": self.keys, "skipped": self.skipped,
            "removed": self.is_removed, "told": self.told,
        }  # fmt: skip
        if (text := json.dumps(fields).encode()) != self._saved:
            atomic.replace(str(self.folder / "record.json"), Content(text))
            self._saved = text

    def fill(self, is_folder: bool, files: FileRules, room: int) -> None:
        """Make the copy, of at most `room` bytes."""
        self.skipped = [*self._unheld("", files)]
        found = {} if stubs.is_stub(self.root) else self._real.scan(self.skipped)
        if sum(version.cost for version in found.values()) > room:
            raise versions.too_large(self.root)
        real = self._scan_real()
        if not _fits(real, is_folder):
            raise OSError(errno.EPERM, "only a plain file or folder can be held, as the same type")
        versions.put(
            self.source, PathItem(FOLDER if is_folder else FILE, mode=0o755 if is_folder else 0o644)
        )
        for below in sorted(real):
            self._take(below)
        self._make_mountpoints()
        self.tree = self._scan_own()

    def sync(self, set_aside: SetAside, files: FileRules | None = None) -> bool:
        """Brings the user's changes into the copy. False if it cannot follow, and has to go."""
        # The project may have been moved away for now, and then the copy waits unchanged.
        if not os.path.isdir(os.path.dirname(self.root)):
            self.tree = self._scan_own()
            return True
        before = self.skipped
        if files:
            self.skipped = [*self._unheld("", files)]
        real = self._scan_real()
        self._follow_skipped(before, set_aside)
        self.tree = self._scan_own()
        # Without the rules, a name that the user has added may be a hidden one, and has to wait.
        differing = _differing(real, self.base)
        changed = sorted(b for b in differing if files or b in self.base or b in self.tree)
        if not _fits(real, self.is_folder):
            for below in self.changed():
                self._keep_if_contested(below, None, set_aside)
            return False
        if changed and self.nature == CONFIG and real:
            self._follow_config(set_aside)
        elif changed:
            for below in changed:
                self._keep_if_contested(below, real.get(below), set_aside)
            # After a kill they are taken again, even if the user has gone back to the old content.
            self.base |= dict.fromkeys(changed, Version(OTHER))
            self.save()
            for below in (*reversed([b for b in changed if b not in real]), *changed):
                self._take(below)
        if changed:
            self.tree = self._scan_own()
        self._make_mountpoints()
        if self._pass_on_the_harmless() or self._pass_on_an_inert_file() or self._pass_on_a_skill():
            self.tree = self._scan_own()
        self.save()
        return True

    def changed(self) -> list[str]:
        """The paths that commands have changed. A folder counts only if nothing inside it does."""
        found = _differing(self.tree, self.base)
        implied = {above for below in found for above in _above(below)}
        kinds = {
            below: {t[below].kind for t in (self.tree, self.base) if below in t} for below in found
        }
        return sorted(below for below in found if below not in implied or kinds[below] != {FOLDER})

    def item(self, below: str) -> PathItem | None:
        return None if self.is_removed else versions.read(self.source + below)

    def real_item(self, below: str) -> PathItem | None:
        item = None if stubs.is_stub(self.root) else versions.read(self.root + below)
        return None if item and item.kind == OTHER else item

    def apply(self, below: str, item: PathItem | None) -> None:
        """Make the real path hold `item`, with the folders that it needs and the user's mode."""
        path, before = self.root + below, self.real_item(below)
        for above in _above(below) if item else ():
            if (there := disk.kind(self.root + above)) not in (0, stat.S_IFDIR):
                raise OSError(
                    errno.ENOTDIR, "a conflict: a file or a link is in its folder's place"
                )
            if not there:
                versions.put(self.root + above, PathItem(FOLDER))
            self.base[above] = Version(FOLDER)
        if item and item.kind != FOLDER:
            kept = (
                before.mode
                if before and before.kind in (FILE, versions.PROGRAM)
                else item.mode & 0o755
            )
            runs = (kept & 0o444) >> 2 if item.kind == versions.PROGRAM else 0
            item = item._replace(mode=kept & 0o666 | 0o600 | runs, modified=0)
        versions.put(path, item)
        if item and item.kind == FOLDER:
            os.utime(path)  # A stub is known by its time, and this is none any more.
        self._record(below, item)
        for above in reversed(_above(below)) if item is None else ():
            if above not in self.tree and not os.listdir(self.root + above):
                versions.put(self.root + above, None)
                self._record(above, None)
        self.keys = {}

    def revert(self, below: str) -> None:
        """Make the copy hold what the real path does."""
        real = self._scan_real()
        inner = [each for each in self.tree if each.startswith(f"{below}/") and each not in real]
        for each in (*sorted(inner, reverse=True), *(b for b in _above(below) if b in real), below):
            self._take(each)
        for above in reversed(_above(below)):
            if above not in real and not os.listdir(self.source + above):
                self._take(above)
        self.keys = {}

    def hold_keys(self, real: bytes, changes: Settings) -> None:
        """Show `real`, which is now the file's content, with `changes` on top."""
        users = gitconfig.parse(real)
        self.keys = {k: (users.get(k, ()), v) for k, v in changes.items() if v != users.get(k, ())}
        wanted = {key: values for key, (_, values) in self.keys.items()}
        self.hold_content(gitconfig.edited(real, wanted, self.folder) if wanted else real, real)

    def hold_content(self, wanted: bytes, real: bytes) -> None:
        """Makes the copy of a file hold `wanted`, with `real` as its base."""
        there = versions.read(self.root) or PathItem(FILE, mode=0o644)
        versions.put(self.source, there._replace(data=wanted, modified=0), in_place=True)
        if not stubs.is_stub(self.root):
            self.base = {"": there._replace(data=real).version}
        self.is_removed = False
        self.save()

    def is_faithful(self, below: str, version: Version | None) -> bool:
        """Whether the project's own protected original holds the same."""
        model = versions.read(self.model + below) if self.model else None
        return model is not None and model.version == version and not stubs.is_stub(self.model)

    def _follow_config(self, set_aside: SetAside) -> None:
        """Puts the held keys on top of the user's new file, but for those that they changed too."""
        real = (versions.read(self.root) or PathItem(FILE)).data
        try:
            users = gitconfig.parse(real)
            kept = {k: now for k, (was, now) in self.keys.items() if users.get(k, ()) in (was, now)}
            if len(kept) < len(self.keys) and (item := self.item("")):
                set_aside(self.root, item)
            self.hold_keys(real, kept)
        except GitError:  # the user is in the middle of an edit, and the sandbox's git fails too
            self.hold_content(real, real)

    def _keep_if_contested(self, below: str, real: Version | None, set_aside: SetAside) -> None:
        """Sets a command's version aside, if the user's version `real` is about to replace it."""
        contested = self.tree.get(below) not in (self.base.get(below), real)
        # A folder that the user has made a file takes with it what a command put inside.
        buried = [b for b in self.changed() if b.startswith(f"{below}/")] if real else []
        for each in (*([below] if contested else ()), *(buried if real != Version(FOLDER) else ())):
            if self.nature != STATE and (item := self.item(each)) and item.kind != FOLDER:
                set_aside(self.root + each, item)

    def _take(self, below: str) -> None:
        """Put the real path's item into the copy."""
        item, path = self.real_item(below), self.source + below
        self._record(below, item)
        if item:
            self.is_removed = False
            for above in _above(below):
                if disk.kind(self.source + above) != stat.S_IFDIR:
                    self._take(above)
            if below and item.kind != FOLDER and disk.kind(path) == stat.S_IFDIR:
                versions.remove_tree(path)
            versions.put(path, item, in_place=not below)
        elif not below:
            self.is_removed = not self.is_folder or not os.listdir(self.source)
        elif disk.kind(path) != stat.S_IFDIR or not os.listdir(path):
            with suppress(FileNotFoundError, NotADirectoryError):
                versions.put(path, None)

    def _pass_on_the_harmless(self) -> bool:
        """Applies the changes that need no yes, and returns whether there were any.

        Those are git's sample hooks, and a worktree's new file that equals the project's own.
        """
        passed = False
        for below in self.changed() if self.model or self.nature == HOOKS else ():
            is_sample = self.nature == HOOKS and layout.is_sample(below) and below.count("/") == 1
            # A file that is there already may be the user's own edit.
            is_new = below not in self.base
            if is_sample or (is_new and self.is_faithful(below, self.tree.get(below))):
                # It is read and checked again, since a command may have changed it since the scan.
                item = self.item(below)
                plain = item is None or item.kind in (FILE, versions.PROGRAM)
                if (is_sample and plain) or (item and self.is_faithful(below, item.version)):
                    self.apply(below, item)
                    passed = True
        return passed

    def _pass_on_an_inert_file(self) -> bool:
        """A new file at an unknown name needs no yes if its content names nothing."""
        if self.nature != UNKNOWN or self.is_folder or not self.changed():
            return False
        item, real = self.item(""), self.real_item("")
        is_new = disk.kind(self.root) == stat.S_IFREG and not (real and real.data)
        if not (is_new and item and item.kind == FILE and metadata.is_inert(self.root, item.data)):
            return False
        nofollow.overwrite(self.root, Content(item.data))
        self._record("", self.real_item(""))
        return True

    def _pass_on_a_skill(self) -> bool:
        """A package's skill needs no yes while it is only text, and scripts for commands to run.

        It needs one for hooks, for tools that it allows itself, and for what makes it a plugin.
        """
        if self.nature != PACKAGED or not (changed := self.changed()):
            return False
        items = {below: self.item(below) for below in changed}
        arriving = {below: item for below, item in items.items() if item}
        was, now = (
            front_matter_in(item.data) if item else b""
            for item in (self.real_item(_SKILL), items.get(_SKILL))
        )
        is_plain = all(item.kind in (FILE, versions.PROGRAM, FOLDER) for item in arriving.values())
        names = (below for below in (*self.base, *arriving) if below != _SKILL)
        gains_tools = b"allowed-tools" in now and now != was
        if arriving and (not is_plain or gains_tools or may_have_hooks(was + now)):
            return False
        if arriving and any(map(_MORE_THAN_A_SKILL.search, names)):
            return False
        for below in (*reversed([b for b in changed if b not in arriving]), *arriving):
            self.apply(below, items[below])
        return True

    def _record(self, below: str, item: PathItem | None) -> None:
        if item:
            self.base[below] = item.version
        else:
            self.base.pop(below, None)

    def _scan_real(self) -> Versions:
        """Scans the real path. What cannot be copied, such as a pipe, is skipped from then on."""
        tree = {} if stubs.is_stub(self.root) else self._real.scan(self.skipped)
        odd = [below for below, version in tree.items() if below and version.kind == OTHER]
        self.skipped = [*self.skipped, *odd]
        return {below: version for below, version in tree.items() if below not in odd}

    def _scan_own(self) -> Versions:
        tree = self._own.scan(self.skipped)
        self.is_removed = self.is_removed and len(tree) <= 1
        return {} if self.is_removed else tree

    def _follow_skipped(self, before: list[str], set_aside: SetAside) -> None:
        """Empties the copy at each path that has begun or ceased to be skipped."""
        for below in sorted({*before} ^ {*self.skipped}):
            for inner, version in Scanner(self.source + below, is_own=True).scan().items():
                is_change = below not in before and version != self.base.get(below + inner)
                if is_change and version.kind != FOLDER and (item := self.item(below + inner)):
                    set_aside(self.root + below + inner, item)
            versions.remove_tree(self.source + below)
            self.base = {b: v for b, v in self.base.items() if not f"{b}/".startswith(f"{below}/")}

    def _unheld(self, below: str, files: FileRules) -> Iterator[str]:
        """The paths that no copy may show: those hidden, and exceptions that commands write."""
        folder = self.root + below
        rules = [rule for rule in files.rules if not rule.catch_all or rule.touches(folder)]
        hiding = (rule.pattern for rule in rules if rule.effect is Effect.DENY_READ)
        excepted = (pattern for rule in rules for pattern in rule.unless)
        reached = any(pattern.reaches_into(folder) for pattern in (*hiding, *excepted))
        if not reached or versions.is_too_deep(below) or disk.kind(folder) != stat.S_IFDIR:
            return
        is_held = files.access(folder) != "write"
        with (
            suppress(FileNotFoundError, NotADirectoryError, PermissionError),
            os.scandir(folder) as entries,
        ):
            for entry in entries:
                access = files.access(entry.path)
                if access == "hide" or (is_held and access == "write"):
                    yield f"{below}/{entry.name}"
                elif entry.is_dir(follow_symlinks=False):
                    yield from self._unheld(f"{below}/{entry.name}", files)

    def _make_mountpoints(self) -> None:
        for below in self.skipped:
            if not disk.kind(self.source + below):
                is_folder = disk.kind(self.root + below) == stat.S_IFDIR
                with suppress(FileNotFoundError, NotADirectoryError):
                    versions.put(
                        self.source + below, PathItem(FOLDER if is_folder else FILE, mode=0)
                    )


def _fits(real: Versions, is_folder: bool) -> bool:
    """Whether the real path is absent, or of the same type as the copy."""
    return not real or real[""].kind in ((FOLDER,) if is_folder else (FILE, versions.PROGRAM))


def _differing(one: Versions, other: Versions) -> set[str]:
    return {below for below, _ in one.items() ^ other.items()}


def _above(below: str) -> list[str]:
    """The folders above `below`, from the root down."""
    return [below[:at] for at, character in enumerate(below) if character == "/"]
