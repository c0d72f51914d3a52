"""The git settings, and their values, that make git run no program and open no other file.

Any other key or value is held. `IN_THE_USERS` is for the project's own repository, and
`IN_A_NEW_ONE` for every other, which a command may be making.
"""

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


def _one_of(pattern: str) -> Callable[[str], bool]:
    return lambda value: bool(re.fullmatch(pattern, value, re.IGNORECASE | re.ASCII))


def _each(keys: str, check: Callable[[str], bool]) -> Table:
    return dict.fromkeys(keys.split(), check)


Table = dict[str, Callable[[str], bool]]
# Git takes the name of a remote that it does not know for a URL.
URL_KEYS = (
    "remote.*.url", "remote.*.pushurl", "remote.pushdefault", "branch.*.remote",
    "branch.*.pushremote", "submodule.*.url",
)  # fmt: skip
_BOOLEAN = r"true|false|yes|no|on|off|\d*"
_SWITCHES = """
    remote.*.prune submodule.*.active commit.gpgsign tag.gpgsign push.autosetupremote fetch.prune
    rebase.autostash rebase.autosquash rebase.updaterefs rerere.enabled rerere.autoupdate
    core.filemode core.ignorecase core.quotepath core.sparsecheckout core.sparsecheckoutcone
    core.commitgraph core.untrackedcache fetch.writecommitgraph gc.writecommitgraph index.sparse
    extensions.worktreeconfig gc.auto maintenance.auto advice.detachedhead
    lfs.repositoryformatversion lfs.*.locksverify
"""
# git takes these for names, refspecs or pathspecs, and never for a file or a program.
_NAMES = """
    branch.*.merge branch.*.vscode-merge-base branch.*.gh-merge-base remote.*.fetch
    remote.*.gh-resolved submodule.*.branch submodule.active user.name user.email
    init.defaultbranch
"""
IN_THE_USERS: Table = {
    **_each(_SWITCHES, _one_of(_BOOLEAN)),
    **_each(_NAMES, _word),
    **dict.fromkeys(URL_KEYS, _url),
    **_each("pull.rebase branch.*.rebase", _one_of(f"{_BOOLEAN}|merges|interactive")),
    **_each("pull.ff merge.ff", _one_of(f"{_BOOLEAN}|only")),
    "branch.autosetupmerge": _one_of(f"{_BOOLEAN}|always|inherit|simple"),
    "branch.autosetuprebase": _one_of("never|local|remote|always"),
    "branch.*.description": _text,
    "color.ui": _one_of(f"{_BOOLEAN}|auto|always|never"),
    "core.autocrlf": _one_of(f"{_BOOLEAN}|input"),
    "core.eol": _one_of("lf|crlf|native"),
    "core.repositoryformatversion": _one_of("0|1"),
    "core.safecrlf": _one_of(f"{_BOOLEAN}|warn"),
    "gpg.format": _one_of("openpgp|x509|ssh"),
    "lfs.*.access": _one_of("none|basic|private|negotiate"),
    "maintenance.strategy": _one_of("none|incremental|gc|geometric"),
    "merge.conflictstyle": _one_of("merge|diff3|zdiff3"),
    "push.default": _one_of("nothing|current|upstream|tracking|simple|matching"),
    "remote.*.tagopt": _one_of("--tags|--no-tags"),
    "submodule.*.update": _one_of("checkout|rebase|merge|none"),
    # This is a key's id, an address or a public key. The path of a private key is held.
    "user.signingkey": _one_of(
        r"(0x)?[0-9a-f]+!?|\w[\w.+-]*@[\w.-]+|key::[ -~]+|[\w~/][ -~]*\.pub"
    ),
}
# `git init` and `git clone` write these. They would change the nature of an existing repository.
_SWITCHES_AT_CREATION = """
    core.bare core.symlinks core.precomposeunicode core.longpaths extensions.relativeworktrees
    receive.denynonfastforwards remote.*.mirror remote.*.promisor
"""
IN_A_NEW_ONE: Table = {
    **IN_THE_USERS,
    **_each(_SWITCHES_AT_CREATION, _one_of(_BOOLEAN)),
    "core.logallrefupdates": _one_of(f"{_BOOLEAN}|always"),
    "core.sharedrepository": _one_of(
        "true|false|umask|group|all|world|everybody|[012]|0[67][0-7][0-5]"
    ),
    "extensions.objectformat": _one_of("sha1|sha256"),
    "extensions.refstorage": _one_of("files|reftable"),  # A URL here would name another folder.
    "remote.*.partialclonefilter": _one_of(r"blob:none|blob:limit=\d+[kmg]?|tree:\d+"),
}


def general(key: str) -> str:
    """A key with its subsection as a star, such as `branch.*.remote` for `branch.main.remote`."""
    section, subsection, name = split(key)
    return key if subsection is None else f"{section}.*.{name}"


def is_harmless(key: str, values: Values, table: Table) -> bool:
    """Whether `table` lists the key, and accepts each of its values."""
    check = table.get(general(key))
    if check is None or not _word(split(key)[1] or ""):
        return False
    return all(check("true" if value is None else value) for value in values)
