"""Reads an index. git itself reads any that is not plainly written, away from its repository."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sandbox_core.fs import nofollow
from sandbox_core.fs.observations import Observations
from sandbox_core.git.formats import gitconfig, layout
from sandbox_core.git.process import GitError, empty_repository, git
from sandbox_core.log import logged

MAX_BYTES = 256 << 20
_SPELLED_OUT = (b"DIRC\0\0\0\2", b"DIRC\0\0\0\3")  # Version 4 abbreviates its names.
_TIMES_AND_SIZE = struct.Struct(">8xI12xI8xI")  # These are the mtime, the mode and the size.
_EXTENDED, _NAME_LENGTH = 0x4000, 0xFFF
# These bring entries from elsewhere: a split index, a sparse one, and a table of offsets.
_UNPLAIN = (b"link", b"sdir", b"EOIE")
_LISTED = re.compile(
    rb"(\d+) ([0-9a-f]+) \d\t([^\0]*)\0.*\n  mtime: (\d+):.*\n.*\n.*\n  size: (\d+)\t.*\n"
)

# This maps each name to its entry in git's own layout, which `entry` unpacks.
IndexEntries = dict[bytes, bytes]


@dataclass(frozen=True)
class Repository:
    """Where a working tree's data is, and how long its object ids are."""

    folder: str  # This is the working tree.
    git_dir: str
    common_dir: str
    object_format: str

    @property
    def index(self) -> str:
        return f"{self.git_dir}/index"


class IndexEntry(NamedTuple):
    """The fields of an entry by which git tells whether a file has changed."""

    modified: int  # This is in seconds.
    mode: int
    size: int
    blob: bytes


def repository_at(folder: str, git_dir: str, common_dir: str) -> Repository:
    """The repository with the object format that its configuration has now."""
    formats: gitconfig.Values = ()
    with logged(OSError, GitError):  # git cannot use it without its configuration.
        settings = gitconfig.parse(nofollow.read(f"{common_dir}/config").data)
        formats = settings.get("extensions.objectformat", ())
    return Repository(
        folder, git_dir, common_dir, "sha256" if formats[-1:] == ("sha256",) else "sha1"
    )


def checked_out_at(folder: str) -> Repository | None:
    """The repository that the `.git` in `folder` is, or points at."""
    route = layout.pointed_at(git_dir := f"{folder.rstrip('/')}/.git", Observations())
    git_dir = (route and route.end) or git_dir
    if not layout.may_be_git_dir(git_dir, Observations()):
        return None
    above, within = os.path.split(os.path.dirname(git_dir))
    return repository_at(folder, git_dir, above if within == "worktrees" else git_dir)


def entry(packed: bytes) -> IndexEntry:
    modified, mode, size = _TIMES_AND_SIZE.unpack_from(packed)
    return IndexEntry(modified, mode, size, packed[_TIMES_AND_SIZE.size :])


def entries(data: bytes, repository: Repository, private: Path) -> IndexEntries:
    """The entries of an index. Raises GitError for one that git does not accept."""
    plain = parse_plain(data, 32 if repository.object_format == "sha256" else 20)
    return parse_with_git(data, repository, private) if plain is None else plain


def parse_plain(data: bytes, id_size: int) -> IndexEntries | None:
    """Parse without starting git. Returns None wherever there is room for two readings."""
    if not data.startswith(_SPELLED_OUT):
        return None
    found, at, fixed = {}, 12, _TIMES_AND_SIZE.size + id_size
    for _ in range(int.from_bytes(data[8:12], "big")):
        flags = int.from_bytes(data[at + fixed : at + fixed + 2], "big")
        start = at + fixed + (4 if flags & _EXTENDED else 2)
        end = start + (flags & _NAME_LENGTH)
        if end == start or data.find(b"\0", start) != end:
            return None
        found[data[start:end]] = data[at : at + fixed]
        at += (end - at + 8) & ~7
    return None if any(data.find(name, at) >= 0 for name in _UNPLAIN) else found


def parse_with_git(data: bytes, repository: Repository, private: Path) -> IndexEntries:
    with _holding(data, repository, private) as env:
        listing = git(
            ["ls-files", "-z", "--stage", "--debug"], env["GIT_WORK_TREE"], env=env
        ).stdout
    return {
        name: _TIMES_AND_SIZE.pack(int(modified), int(mode, 8), int(size))
        + bytes.fromhex(blob.decode())
        for mode, blob, name, modified, size in _LISTED.findall(listing)
    }


def in_version(version: int, data: bytes, repository: Repository, private: Path) -> bytes:
    """The index as git writes it in this version: in one file, with every entry spelled out."""
    with _holding(data, repository, private) as env:
        options = [f"--index-version={version}", "--no-split-index", "--force-write-index"]
        git(["update-index", *options], env["GIT_WORK_TREE"], env=env)
        return Path(env["GIT_DIR"], "index").read_bytes()


def leads_out(names: Collection[bytes]) -> bool:
    """Whether a name lies outside the working tree, or in `.git`.

    git checks a name only as it enters the index, and trusts it from then on.
    """
    joined = b"/" + b"\0/".join(names).lower() + b"\0"
    return any(part in joined for part in (b"//", b"/../", b"/.git/", b"/.git\0"))


def refresh(repository: Repository, names: Collection[bytes], private: Path) -> None:
    """Have git record the times of these files, under its own lock. It stages nothing."""
    with _isolated(repository, private) as env:
        env |= {"GIT_INDEX_FILE": repository.index, "GIT_WORK_TREE": repository.folder}
        adding = ["add", "--refresh", "--pathspec-from-file=-", "--pathspec-file-nul"]
        git(adding, repository.folder, env=env, input=b"\0".join(names))
        git(["update-index", "--force-write-index"], repository.folder, env=env)


def may_hold(data: bytes, names: Collection[bytes]) -> bool:
    """Whether an index may have an entry at or under one of `names`, without parsing it."""
    # A split index keeps names in another file. Its extension is `link`, then a small length.
    if not data.startswith(_SPELLED_OUT) or b"link\0" in data:
        return True
    # Thousands of names mostly lie in a few folders, of which the index may have nothing.
    tops = {name.partition(b"/")[0] for name in names}
    if len(tops) * len(data) > MAX_BYTES:
        return True
    tops = {top for top in tops if top in data}
    names = [name for name in names if name.partition(b"/")[0] in tops] if tops else ()
    if len(names) * len(data) > MAX_BYTES:
        return True
    return any(name + end in data for name in names for end in (b"\0", b"/"))


@contextmanager
def _holding(data: bytes, repository: Repository, private: Path) -> Iterator[dict[str, str]]:
    """The variables for an isolated git whose index is `data`."""
    with _isolated(repository, private) as env:
        Path(env["GIT_DIR"], "index").write_bytes(data)
        # It is half of a split index.
        for shared in Path(repository.git_dir).glob("sharedindex.*"):
            Path(env["GIT_DIR"], shared.name).symlink_to(shared)
        yield env


@contextmanager
def _isolated(repository: Repository, private: Path) -> Iterator[dict[str, str]]:
    """The variables for a git with no configuration or hooks, and so nothing that it could run."""
    with empty_repository(private, repository.common_dir, repository.object_format) as env:
        yield env | {"GIT_LITERAL_PATHSPECS": "1"}
