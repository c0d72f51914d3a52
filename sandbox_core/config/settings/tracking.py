"""Whether a settings.local.json is the user's own, or came with the repository."""

from __future__ import annotations

import hashlib
import os
from functools import lru_cache
from pathlib import Path

from sandbox_core.fs import disk
from sandbox_core.fs.links import real_path
from sandbox_core.fs.stamps import target_stamp
from sandbox_core.git.process import GitError, empty_repository, git
from sandbox_core.host.checkout import Checkout, find_checkout
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.decision import printable
from sandbox_core.policy.patterns import fold, inside, join, lineage

_PATIENCE = 10
IF_UNKNOWN = "Update the system's git, or mend the repository if `git status` fails there."


def is_tracked(place: Place, file: str) -> bool:
    """Whether git tracks `file`, or was ever seen to: a sandboxed command can edit the index.

    It is also true if git cannot say. `why_unknown` tells the two apart.
    """
    try:
        return _is_tracked(place, file)
    except GitError:
        return True


def why_unknown(place: Place, file: str) -> str:
    """Why git cannot say whether it tracks `file`. Empty if it can."""
    try:
        _is_tracked(place, file)
    except GitError as error:
        return str(error).rstrip(".")
    return ""


def _is_tracked(place: Place, file: str) -> bool:
    checkout = _checkout(place, os.path.dirname(os.path.dirname(file)))
    mark = tracked_mark(place, file)
    if disk.lexists(str(mark)):
        return True
    if checkout is None or checkout.git_dir is None:
        return False
    stamps = target_stamp(join(checkout.git_dir, "index")), target_stamp(file)
    if not _in_index(place, checkout, file, *stamps):
        return False
    with logged(OSError):  # inside the sandbox, where nothing is enforced from here
        place.folders.make_private(mark.parent)
        mark.touch()
    return True


@lru_cache(maxsize=64)
def tracked_mark(place: Place, file: str) -> Path:
    """Return the empty file that records that git tracked `file`. Only the user can remove it."""
    name = hashlib.sha256(os.fsencode(file)).hexdigest()[:16]
    return place.folders.private / "tracked-v1" / name


@lru_cache(maxsize=64)
def _checkout(place: Place, folder: str) -> Checkout | None:
    if folder in (place.root, place.start) and place.git_dir:
        return Checkout(place.root, place.main_root, place.git_dir, place.common_dir)
    return find_checkout(folder) if place.git_dir else None


@lru_cache(maxsize=64)
def _in_index(place: Place, checkout: Checkout, file: str, *stamps: object) -> bool:
    """Whether the index has `file`, its target, or a link or a submodule on the way to either.

    `stamps` are only there to make the cache miss once the index or the file changes.
    """
    paths = {path for path in (file, real_path(file)) if inside(path, checkout.root)}
    names = {os.path.relpath(path, checkout.root) for path in paths}
    folders = {os.path.dirname(name) or name for name in names}
    where = [f"--git-dir={checkout.git_dir}", f"--work-tree={checkout.root}"]
    query = ["ls-files", "-z", "--", *(f":(literal,icase){folder}" for folder in folders)]
    done = git([*where, *query], checkout.root, check=False, timeout=_PATIENCE)
    listed = _from_the_index_alone(place, checkout, query) if done.returncode else done.stdout
    tracked = {fold("/" + name) for name in os.fsdecode(listed).split("\0") if name}
    return any(step in tracked for name in names for step in lineage(fold("/" + name)))


def _from_the_index_alone(place: Place, checkout: Checkout, query: list[str]) -> bytes:
    """Run `query` on the index from an empty repository.

    The system's git may be older than the user's, and reject the repository's own configuration.
    """
    assert checkout.git_dir and checkout.common_dir
    key = ["config", "--file", join(checkout.common_dir, "config"), "extensions.objectformat"]
    try:
        place.folders.make_private(private := place.folders.private)
        with empty_repository(private, checkout.common_dir, "") as env:
            named = git(key, env["GIT_WORK_TREE"], env=env, check=False, timeout=_PATIENCE)
        object_format = os.fsdecode(named.stdout).strip() or "sha1"
        if named.returncode > 1 or object_format not in ("sha1", "sha256"):
            raise _unread(f"the format of {checkout.common_dir}", named.stderr or named.stdout)
        with empty_repository(private, checkout.common_dir, object_format) as env:
            for shared in Path(checkout.git_dir).glob("sharedindex.*"):  # half of a split index
                Path(env["GIT_DIR"], shared.name).symlink_to(shared)
            env["GIT_INDEX_FILE"] = index = join(checkout.git_dir, "index")
            done = git(query, env["GIT_WORK_TREE"], env=env, check=False, timeout=_PATIENCE)
    except OSError as error:  # as inside the sandbox, where the private folder is hidden
        raise _unread(checkout.git_dir, os.fsencode(error.strerror or "")) from None
    if done.returncode or b"error:" in done.stderr:  # a sparse folder may lack its tree
        raise _unread(index, done.stderr)
    return done.stdout


def _unread(what: str, said: bytes) -> GitError:
    cause = " ".join(os.fsdecode(said).split())
    return GitError(printable(f"the system's git could not read {what} ({cause})"))
