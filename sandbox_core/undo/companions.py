"""Files that mean something only together with others: a database's, and git's."""

from __future__ import annotations

import hashlib
import re
import tempfile
from pathlib import Path

from sandbox_core.git.formats import index
from sandbox_core.git.process import GitError
from sandbox_core.log import logged
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.undo.records import Side

LOGS = ("-wal", "-journal")  # SQLite applies these to whatever database it finds beside them.
SIDE_FILES = (*LOGS, "-shm")
_OBJECT = re.compile(
    r"(.*?)/(?:lfs/objects(?:/.*)?"
    r"|objects/(?:[0-9a-f]{2}(?:/[0-9a-f]{38,62})?|pack/pack-[0-9a-f]+\.\w+))",
    re.DOTALL,
)


def database_of(path: str) -> str:
    """The database that a side file belongs to. Any other path is returned as it is."""
    return path.rpartition("-")[0] if path.endswith(SIDE_FILES) else path


def git_dir_of_object(path: str) -> str:
    """The git folder in which `path` is an object or a pack, or else an empty string."""
    found = _OBJECT.fullmatch(path) if "/objects" in path else None
    return found[1] if found else ""


def is_packed(tree: PinnedTree, git_dir: str, ref: bytes) -> bool:
    return b" %s\n" % ref in _content(tree, f"{git_dir}/packed-refs")


def is_checked_out(tree: PinnedTree, git_dir: str, ref: bytes) -> bool:
    return _content(tree, f"{git_dir}/HEAD").rstrip() == b"ref: " + ref


def _content(tree: PinnedTree, path: str) -> bytes:
    with logged(OSError):
        return tree.read(path, index.MAX_BYTES) if tree.look(path).is_file else b""
    return b""


def staged(
    tree: PinnedTree, content: str, path: str, temp_folder: str
) -> index.IndexEntries | None:
    """The entries of git's index in the file `content`, which belongs at `path`, or None."""
    git_dir = path.rpartition("/")[0]
    common_dir = common_dir_of(git_dir)
    is_wide = False
    with logged(OSError):
        config = tree.read(f"{common_dir}/config", 1 << 20)
        is_wide = bool(re.search(rb"(?i)objectformat\s*=\s*sha256", config))
    with logged(OSError, GitError):
        data = tree.read(content, index.MAX_BYTES)
        if (plain := index.parse_plain(data, 32 if is_wide else 20)) is not None:
            return plain
        if data.startswith(b"DIRC"):
            repository = index.Repository("", git_dir, common_dir, "sha256" if is_wide else "sha1")
            with tempfile.TemporaryDirectory(dir=temp_folder) as folder:
                return index.parse_with_git(data, repository, Path(folder))
    return None


def blob_id(data: bytes, is_wide: bool) -> bytes:
    """git's id for `data`. `is_wide` means that the repository uses SHA-256."""
    digest = hashlib.sha256 if is_wide else hashlib.sha1
    return digest(b"blob %d\0%s" % (len(data), data)).digest()


def common_dir_of(git_dir: str) -> str:
    """The git folder that a linked worktree's own folder is a part of. Any other is its own."""
    return re.sub(r"/worktrees/[^/]+\Z", "", git_dir)


def looks_staged(entry: index.IndexEntry, side: Side, written: int) -> bool:
    """Whether git would take a file for unchanged, by an index that was `written` at that time."""
    is_older = side.modified <= written  # As in git, the test holds only for an older file.
    return is_older and (entry.size, entry.modified) == (side.size, side.modified // 10**9)


def stage_the_same(tree: PinnedTree, first: str, second: str, path: str, temp_folder: str) -> bool:
    """Whether two indexes differ only in the times that any `git status` may refresh."""
    one, other = (staged(tree, each, path, temp_folder) for each in (first, second))
    if one is None or other is None or one.keys() != other.keys():
        return False
    pairs = ((packed, other[name]) for name, packed in one.items() if packed != other[name])
    unpacked = ((index.entry(a), index.entry(b)) for a, b in pairs)
    return all((a.mode, a.blob) == (b.mode, b.blob) for a, b in unpacked)
