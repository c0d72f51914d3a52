"""The git settings that cannot make git run a program. Whatever is not listed is taken to."""

from __future__ import annotations

import re
from collections.abc import Callable

from sandbox_core.git.formats.gitconfig import Values, split

# ssh can put the user and the host into a ProxyCommand, which a shell reads.
_HOST = r"(?:\w[\w.-]*|\[[0-9a-fA-F:.]+\])"
_SSH_PEER = rf"(?:\w[\w.+-]*@)?{_HOST}"
_NETWORK_URL = re.compile(
    rf"https?://(?:[\w.~%:+=@-]+@)?{_HOST}(?::\d+)?(?:/.*)?"
    rf"|(?:ssh|git|git\+ssh|ssh\+git)://{_SSH_PEER}(?::\d+)?/(?!-).*"
    rf"|{_SSH_PEER}:(?![:-]|//).*",
    re.ASCII,
)
STRATEGIES = frozenset({"ort", "recursive", "resolve", "octopus", "ours", "subtree"})


def local_path(url: str) -> str | None:
    """The path in a URL that git takes for a repository on this machine."""
    if url.startswith("file://"):
        from urllib.parse import unquote

        return (
            "/" + unquote(url.removeprefix("file://"), errors="surrogateescape").partition("/")[2]
        )
    return None if ":" in url.partition("/")[0] else url


def _word(value: str) -> bool:
    return value.isprintable() and not value.startswith("-")


def _url(value: str) -> bool:
    path = local_path(value)
    if path is None:
        return _word(value) and bool(_NETWORK_URL.fullmatch(value))
    # Even in a path, git skips what looks like a host in brackets.
    return _word(value) and path.isprintable() and "[" not in value + path


def _text(value: str) -> bool:
    return value.replace("\n", "").replace("\t", "").isprintable()


def _update_mode(value: str) -> bool:
    return value in ("checkout", "rebase", "merge", "none")


Table = dict[str, Callable[[str], bool]]
# Git takes the name of a remote that it does not know for a URL.
URL_KEYS = (
    "remote.*.url", "remote.*.pushurl", "remote.pushdefault", "branch.*.remote",
    "branch.*.pushremote", "submodule.*.url",
)  # fmt: skip
_WORD_KEYS = """
    branch.*.merge branch.*.rebase branch.*.vscode-merge-base branch.*.gh-merge-base
    branch.autosetupmerge branch.autosetuprebase
    remote.*.fetch remote.*.prune remote.*.gh-resolved
    submodule.*.active submodule.*.branch submodule.active
    user.name user.email user.signingkey commit.gpgsign tag.gpgsign gpg.format
    pull.rebase pull.ff push.default push.autosetupremote fetch.prune
    merge.ff merge.conflictstyle rebase.autostash rebase.autosquash rebase.updaterefs
    rerere.enabled init.defaultbranch color.ui
    core.autocrlf core.eol core.safecrlf core.filemode core.ignorecase core.quotepath
    lfs.repositoryformatversion lfs.*.access lfs.*.locksverify
"""
IN_THE_USERS: Table = {
    **dict.fromkeys(_WORD_KEYS.split(), _word),
    **dict.fromkeys(URL_KEYS, _url),
    "branch.*.description": _text,
    "remote.*.tagopt": lambda value: value in ("--tags", "--no-tags"),
    "submodule.*.update": _update_mode,
}
# What `git init` and `git clone` write. It would change the nature of an existing repository.
_SHAPE_KEYS = """
    core.repositoryformatversion core.bare core.logallrefupdates core.symlinks
    core.precomposeunicode core.sharedrepository core.sparsecheckout core.sparsecheckoutcone
    core.longpaths index.sparse gc.auto maintenance.auto advice.detachedhead
    extensions.objectformat extensions.refstorage extensions.worktreeconfig
    extensions.relativeworktrees receive.denynonfastforwards
    remote.*.mirror remote.*.promisor remote.*.partialclonefilter
"""
IN_A_NEW_ONE: Table = {**IN_THE_USERS, **dict.fromkeys(_SHAPE_KEYS.split(), _word)}


def general(key: str) -> str:
    """`branch.main.remote` as `branch.*.remote`."""
    section, subsection, name = split(key)
    return key if subsection is None else f"{section}.*.{name}"


def is_harmless(key: str, values: Values, table: Table) -> bool:
    check = table.get(general(key))
    if check is None or not _word(split(key)[1] or ""):
        return False
    return all(check("true" if value is None else value) for value in values)
