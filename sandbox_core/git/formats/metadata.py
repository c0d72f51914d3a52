"""The names in `.git`, `.hg`, `.sl` and `.jj` at which no content can do harm.

The user's own programs read these folders outside the sandbox. Whatever is written at a name that
is listed here, they run nothing and open no other file because of it. Any other name is unknown,
and a command's write to it is held. A name that is missing here thus costs the user an `accept`,
and never safety. The files whose content is checked (see `Role`) are left out on purpose.

Each table is a regular expression for a path from the folder down, in which a folder's own path
ends in a slash. No table matches a path unless it matches each folder on the way to it.
"""

from __future__ import annotations

import os
import re

# Programs write a file under such a name and then rename it, and never read another's.
_TEMPORARY = (
    r"(?:[^/]*(?:\.lock|\.new|\.tmp|\.sw[a-p]|~)"
    r"|(?:\.?tmp|\.probe-|_git2_|streamed_git2_|\.watchman-cookie-)[^/]*|sed\w{6})/?"
)


def _folder(name: str, *entries: str) -> str:
    """A folder and its entries, each of which is a list of expressions with spaces between."""
    return f"{name}/(?:{'|'.join((*' '.join(entries).split(), _TEMPORARY))})?"


def _trees(names: str) -> str:
    """Folders in which everything is harmless, at any depth."""
    return f"(?:{'|'.join(names.split())})/.*"


# Mercurial and Sapling share most of their layout.
_MERCURIAL = (
    r"""
    requires 00changelog\.i dirstate(?:[.-][^/]*)? branch bookmarks(?:\.current|\.pending)?
    localtags last-message\.txt wlock(?:\.break)? blackbox\.log(?:\.\d+)? sparse tempsparse
    (?:journal|undo)\.(?:backup\.[^/]+|bookmarks|branch|desc|dirstate|narrowspec[^/]*)
    (?:update|updatemerge|rebase|graft|shelved)state bisect\.state reponame namejournal
    """,
    _trees("cache wcache merge shelved shelve-backup strip-backup origbackups largefiles"),
    _trees("logexchange treestate blackbox runlog"),
    _folder(
        "store",
        r"""
        00[^/]+ requires fncache phaseroots(?:\.pending)? obsstore bookmarks narrowspec
        lock(?:\.break)? (?:journal|undo)\.(?:backup\.[^/]+|bookmarks|phaseroots|narrowspec)
        remotenames visibleheads tip
        """,
        _trees("data dh meta lfs metalog segments mutation hgcommits manifests allheads"),
        _trees("indexedlogdatastore indexedloghistorystore git gitmodules"),
    ),
)
_JUJUTSU = (
    r"\.gitignore",
    _folder("working_copy", "checkout tree_state type"),
    _folder(
        "repo",
        _trees("index op_heads op_store"),
        _folder("submodule_store", "type"),
        _folder("workspace_store", "index"),
        _folder("store", "type", _trees("extra git")),
    ),
)
_OBJECTS = _trees("[0-9a-f]{2} pack")
# What each worktree has for itself.
_WORKTREE = (
    r"""
    (?:[a-z_-]+_)?HEAD AUTO_MERGE MERGE_(?:MODE|AUTOSTASH) [a-z_]+MSG EDIT_DESCRIPTION
    BISECT_(?:ANCESTORS_OK|EXPECTED_REV|FIRST_PARENT|LOG|NAMES|RUN|START|TERMS)
    NOTES_MERGE_(?:PARTIAL|REF) REPLACE_EDITOBJ ADD_EDIT\.patch addp-hunk-edit\.diff locked
    sharedindex_\w{6} pinfold-ticket lint-staged_unstaged\.patch
    """,
    # git and gitoxide try under these names what the file system can do.
    r"t[a-z0-9]{6} (?:__file_link|__link_src_file|_test_executable_bit|ä)\d+",
    _trees("refs logs NOTES_MERGE_WORKTREE"),
    # Hooks have rules of their own. A submodule's folder is checked whole as it becomes one.
    _trees("hooks modules"),
    _folder(
        "info", r"exclude attributes sparse-checkout grafts refs(?:_\w{6})? lefthook\.checksum"
    ),
    _folder("reftable", r"0x[^/]+"),
    _folder("sequencer", "head todo abort-safety"),
    _folder(
        "rebase-merge",
        r"""
        head-name onto orig-head squash-onto interactive quiet verbose signoff done msgnum end
        message(?:-squash|-fixup)? current-fixups author-script amend stopped-sha patch autostash
        rewritten-(?:list|pending) refs-to-delete update-refs git-rebase-todo\.backup dropped
        strategy_opts gpg_sign_opt allow_rerere_autoupdate cdate_is_adate ignore_date
        (?:no-)?reschedule-failed-exec (?:drop|keep)_redundant_commits
        """,
    ),
    _folder(
        "rebase-apply",
        r"""
        \d+ next last info msg patch final-commit author-script original-commit rewritten
        applying rebasing abort-safety dirtyindex head-name onto orig-head autostash quiet verbose
        threeway sign signoff utf8 keep messageid scissors quoted-cr rerere-autoupdate
        allow_rerere_autoupdate gpg_sign_opt patch-merge-index
        """,
    ),
    _folder("sl", *_MERCURIAL),  # Sapling keeps its data here when it works in a git checkout.
)
_GIT = (
    *_WORKTREE,
    r"packed-refs shallow(?:_\w{6})? description gc\.(?:pid|log) fast_import_crash_\d+",
    _folder("worktrees", _folder("[^/]+", *_WORKTREE)),
    _folder("(?:branches|remotes)"),  # A file in one of these would name a remote.
    _folder("rr-cache", _folder("[0-9a-f]+", r"(?:pre|post|this)image(?:\.\d+)?")),
    _folder(
        "objects",
        _OBJECTS,
        r"loose-object-idx bitmap-ref-tips_\w{6} incoming_[^/]+",
        _folder("tmp_objdir-[^/]+", _OBJECTS),
        _folder("info", r"packs(?:_\w{6})? commit-graph", _trees("commit-graphs")),
    ),
    # The data of other tools, which can be too large to hold.
    _trees("lfs lost-found subtree-cache filter-repo gitversion_cache"),
    r"gitk\.cache machete \.graphite_(?:cache_persist|pr_info)",
    _folder(
        "annex",
        r"index(?:\.lck)? [^/]+\.lck",
        _trees("objects tmp othertmp misctmp transfer journal keysdb"),
    ),
)
TABLES = {
    ".git": _folder("", *_GIT),
    ".hg": _folder("", *_MERCURIAL),
    ".sl": _folder("", *_MERCURIAL),
    ".jj": _folder("", *_JUJUTSU),
}
OTHER_SYSTEMS = (".hg", ".sl", ".jj")

# Pointers that lead to the git folder within or beside their own, which is guarded as git's.
_OWN_GIT = {
    "/.jj/repo/store/git_target": (b"git", b"../../../.git"),
    "/.sl/store/gitdir": (b"git",),
}
# These are Mercurial's locks, and its and gitoxide's tests of whether links work. No program
# opens one.
_INERT_LINK = re.compile(
    r"/(?:\.hg|\.sl|\.git/sl)/(?:(?:wlock|store/lock)(?:\.break)?"
    r"|w?cache/checklink(?:-(?!target)\w+)?)\Z|/__file_link\d+\Z"
)


def first_unknown(table: str, path: str) -> str | None:
    """The shortest start of `path` that `table` does not list, without a trailing slash."""
    is_listed = re.compile(table, re.IGNORECASE | re.DOTALL).fullmatch
    if is_listed(path):
        return None
    starts = (path[: slash.end()] for slash in re.finditer("/", path))
    return next((start for start in starts if not is_listed(start)), path).rstrip("/")


def is_inert(path: str, data: bytes) -> bool:
    """Whether a new file with an unknown name is harmless all the same. An empty one is."""
    return not data or any(path.endswith(name) and data in own for name, own in _OWN_GIT.items())


def is_inert_journal(data: bytes) -> bool:
    """Whether a transaction journal of Mercurial's names only files that are listed here.

    A line is `FILE OFFSET`, for the store, or `PLACE FILE BACKUP IS-CACHE`, with NULs between.
    """
    for fields in (os.fsdecode(line).split("\0") for line in data.splitlines()):
        place, names = (fields[0], fields[1:3]) if len(fields) > 2 else ("", fields[:-1])
        start = "/" if place == "plain" else "/store/"
        for name in filter(None, names):
            if (
                ".." in name.split("/")
                or name[0] == "/"
                or first_unknown(TABLES[".hg"], start + name)
            ):
                return False
    return True


def is_inert_link(path: str) -> bool:
    return bool(_INERT_LINK.search(path))
