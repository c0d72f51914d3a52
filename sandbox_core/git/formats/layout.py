"""Where git finds a repository's data (gitrepository-layout(5))."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator

from sandbox_core.fs import disk, nofollow
from sandbox_core.fs.faults import raise_if_fault
from sandbox_core.fs.links import Route, follow
from sandbox_core.fs.observations import Observations
from sandbox_core.log import logged
from sandbox_core.policy.patterns import join

CONFIGS = ("config", "config.worktree")
MIGRATION_PREFIX = "ref_migration."  # `git refs migrate` first makes a folder of such a name.
TICKET_MARK = "pinfold-ticket"
INERT_COMMONDIR = b".\n"  # It names its own folder. git would stop at an empty one.
_HEAD = re.compile(rb"ref:\s*refs/|[0-9a-fA-F]{40}")
# This does not match reftable's stand-in for HEAD, which names the branch `.invalid`.
_BRANCH = re.compile(rb"ref: (refs/heads(?:/[^./\0][^/\0]*)+)")
_COMMIT = re.compile(rb"(?:[0-9a-f]{40}(?:[0-9a-f]{24})?)?")


def is_dot_git(path: str) -> bool:
    return os.path.basename(path).lower() == ".git"


def is_sample(hook: str) -> bool:
    """Whether it is one of the files that git or gitoxide put among a new repository's hooks."""
    return hook.endswith((".sample", "/docs.url"))


def may_be_git_dir(folder: str, watch: Observations) -> bool:
    """Whether git could take `folder` for a repository. It errs towards yes."""

    def has(name: str) -> bool:
        return bool(watch.kind(join(folder, name)))

    return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))


def is_git_dir(folder: str, watch: Observations) -> bool:
    """Whether git surely takes `folder` for a repository of its own. It errs towards no."""
    try:
        head = nofollow.read(watch.add(join(folder, "HEAD"))).data
    except OSError:
        return False
    parts = (watch.add(join(folder, name)) for name in ("objects", "refs", "commondir"))
    objects, refs, commondir = parts
    whole = all(os.path.isdir(part) and os.access(part, os.X_OK) for part in (objects, refs))
    return whole and not disk.kind(commondir) and bool(_HEAD.match(head))


def head_commit(git_dir: str, common_dir: str, watch: Observations) -> str | None:
    """The commit that is checked out, if it is plain to see. An unborn branch gives ""."""
    try:
        text = nofollow.read(watch.add(join(git_dir, "HEAD"))).data.strip()
        if branch := _BRANCH.fullmatch(text):
            if disk.kind(loose := watch.add(join(common_dir, os.fsdecode(branch[1])))):
                text = nofollow.read(loose).data.strip()
            elif disk.kind(packed := watch.add(join(common_dir, "packed-refs"))):
                before, found, _ = nofollow.read(packed).data.partition(b" %s\n" % branch[1])
                text = before.rpartition(b"\n")[2] if found else b""
            else:
                text = b""
    except OSError:
        return None
    return text.decode() if _COMMIT.fullmatch(text) else None


def content(path: str) -> bytes:
    """What a small file holds, or nothing if it cannot be read."""
    with logged(OSError):
        return nofollow.read(path).data
    return b""


def conflicts(git_dir: str, watch: Observations) -> list[str]:
    """The files that rerere will copy into its cache at the next commit."""
    entries = filter(None, content(watch.add(join(git_dir, "MERGE_RR"))).split(b"\0"))
    return [os.fsdecode(entry.partition(b"\t")[2]) for entry in entries]


def route(path: str, watch: Observations) -> Route:
    """Follow `path`, and have `watch` note each link on the way."""
    found = follow(path)
    for link in found.links:
        watch.add(link)
    return found


def pointed_at(file: str, watch: Observations) -> Route | None:
    """Where a `.git`, `commondir` or `gitdir` leads, if it is a pointer. Raises OSError."""
    kind = disk.kind(watch.add(file))
    if kind in (0, stat.S_IFDIR):
        return None
    if kind == stat.S_IFLNK and is_dot_git(file):
        linked = route(file, watch)
        # git would read a linked file as one more pointer.
        if linked.end and disk.kind(watch.add(linked.end)) != stat.S_IFDIR:
            return linked._replace(stopped_at=linked.path)
        return linked
    text = os.fsdecode(nofollow.read(file).data).rstrip("\r\n").partition("\0")[0]
    if is_dot_git(file):
        if not text.startswith("gitdir: "):
            return None
        text = text.removeprefix("gitdir: ")
    return route(os.path.join(os.path.dirname(file), text), watch)


def entries(folder: str, watch: Observations) -> list[os.DirEntry[str]]:
    """The entries of a real folder. Raises OSError if it cannot be listed."""
    if disk.kind(watch.add(folder)) != stat.S_IFDIR:
        return []
    try:
        os.stat(f"{folder}/.")  # A folder that can be listed but not entered fails too.
        with os.scandir(folder) as listing:
            return list(listing)
    except OSError as error:
        raise_if_fault(error, folder)
        raise


def inner_git_dirs(git_dir: str, watch: Observations) -> Iterator[str]:
    """The git folders of its worktrees and submodules. A submodule's name may hold slashes."""

    def folders(parent: str) -> list[str]:
        try:
            return [e.path for e in entries(parent, watch) if e.is_dir(follow_symlinks=False)]
        except OSError:
            return []  # The judge refuses any write to a folder that it cannot look into.

    yield from folders(join(git_dir, "worktrees"))
    pending = folders(join(git_dir, "modules"))
    while pending:
        folder = pending.pop()
        if may_be_git_dir(folder, watch):
            yield folder
        if not is_git_dir(folder, watch):
            pending += folders(folder)
