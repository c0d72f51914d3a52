"""Reading and editing a copy of an index with git, away from its repository and working tree."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sandbox_core.config.git import git
from sandbox_core.repo.untrusted import Content

MAX_BYTES = 256 << 20
_FEW = 64  # names. With more, it is quicker to list the whole index.
_SPELLED_OUT = (b"DIRC\0\0\0\2", b"DIRC\0\0\0\3")  # version 4 abbreviates its names


@dataclass(frozen=True)
class Repository:
    folder: str  # the working tree
    git_dir: str
    common_dir: str
    object_format: str

    @property
    def index(self) -> str:
        return f"{self.git_dir}/index"


class Index:
    """With no configuration, hooks or files around it, there is nothing that git could run."""

    def __init__(self, bench: Path, repository: Repository, content: Content) -> None:
        self._bench = bench
        self._file = bench / ".git/index"
        self._modified = content.modified
        self._env = {
            "GIT_DIR": str(bench / ".git"),
            "GIT_WORK_TREE": str(bench),
            "GIT_OBJECT_DIRECTORY": f"{repository.common_dir}/objects",  # a sparse index needs it
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_LITERAL_PATHSPECS": "1",
        }
        (bench / ".git/refs").mkdir(parents=True)
        (bench / ".git/HEAD").write_text("ref: refs/heads/none\n")
        config = "[core]\nsplitIndex = false\n"
        if repository.object_format == "sha256":
            config += "repositoryFormatVersion = 1\n[extensions]\nobjectFormat = sha256\n"
        (bench / ".git/config").write_text(config)
        for shared in Path(repository.git_dir).glob("sharedindex.*"):  # half of a split index
            (bench / ".git" / shared.name).symlink_to(shared)
        self._file.write_bytes(content.data)

    def entries(self) -> set[bytes]:
        """Each is `MODE ID STAGE<tab>NAME`."""
        return set(self._git("ls-files", "-z", "--stage").split(b"\0")[:-1])

    def names(self, file: str) -> bytes:
        """Those in another index file, each ending in NUL."""
        return git(
            ["ls-files", "-z"], self._bench, env={**self._env, "GIT_INDEX_FILE": file}
        ).stdout

    def skipped(self, names: Collection[bytes]) -> dict[bytes, bool]:
        """Whether git leaves its file alone, for at least each entry at or under `names`."""
        narrowed = map(os.fsdecode, names if len(names) <= _FEW else ())
        lines = self._git("ls-files", "-z", "-t", "--", *narrowed).split(b"\0")[:-1]
        return {line[2:]: line.startswith(b"S") for line in lines if not line.startswith(b"M")}

    def skip(self, names: Collection[bytes], on: bool) -> None:
        flag = "--skip-worktree" if on else "--no-skip-worktree"
        self._feed(names, flag, "--stdin")

    def change(self, removed: Collection[bytes], added: Collection[bytes]) -> None:
        gone = [b"0 " + entry.partition(b" ")[2] for entry in removed]
        self._feed([*gone, *sorted(added)], "--index-info")

    def content(self) -> Content:
        # With a later time, git would trust entries of files that changed as it was written.
        return Content(self._file.read_bytes(), self._modified)

    def _feed(self, lines: Collection[bytes], *options: str) -> None:
        if lines:
            self._git("update-index", "-z", *options, input=b"\0".join(lines) + b"\0")

    def _git(self, *args: str, input: bytes | None = None) -> bytes:
        return git(args, self._bench, env=self._env, input=input).stdout


@contextmanager
def opened(repository: Repository, content: Content, workshop: Path) -> Iterator[Index]:
    import tempfile

    with tempfile.TemporaryDirectory(dir=workshop) as bench:
        yield Index(Path(bench), repository, content)


def may_hold(data: bytes, names: Collection[bytes]) -> bool:
    """Whether an index may have an entry at or under one of `names`. Saves starting git."""
    # A split index keeps names in another file. Its extension is `link`, then a small length.
    if not data.startswith(_SPELLED_OUT) or b"link\0" in data:
        return True
    if len(names) * len(data) > MAX_BYTES:
        return True
    return any(name + end in data for name in names for end in (b"\0", b"/"))


def name_of(entry: bytes) -> bytes:
    return entry.partition(b"\t")[2]
